"""From a communication kernel to the calls that launched it, and to the ranges around those."""

import re
from dataclasses import dataclass

import numpy as np

from ..intervals import Array, Spans, containing, groups, union
from ..model import NEVER, Calls, Columns, Kernels, Op, Trace
from .names import ALL_TO_ALL_RANGE


@dataclass(frozen=True)
class Messages(Columns):
    """The sends and receives that kernels carry out, in order."""

    row: Array  # of the kernel, among the communication kernels
    sends: Array
    peer: Array
    size: Array


@dataclass(frozen=True)
class Linked(Columns):
    """What the calls say of each communication kernel; -1 where they say nothing."""

    group: Array
    op: Array
    size: Array


def _outermost_group_start(calls: Calls, moment: Array) -> Array:
    """When the ncclGroupStart that each moment falls under began; NEVER outside a group."""
    step = (calls.op == Op.GROUP_START).astype(np.int64) - (calls.op == Op.GROUP_END)
    depth = np.cumsum(step)
    depth -= np.minimum(np.minimum.accumulate(depth), 0)  # a capture can begin inside a group
    began = np.maximum.accumulate(np.where((step == 1) & (depth == 1), calls.start, NEVER))
    last = np.searchsorted(calls.start, moment, side="right") - 1
    return np.where((last >= 0) & (calls.op[last] == Op.GROUP_END), began[last], NEVER)


def _pairs(calls: Calls, kernels: Kernels) -> tuple[Array, Array, Array]:
    """Rows of kernels and of their calls, and which kernels share their group of calls with another.

    A launch inside a call belongs to that call. Grouped calls return at once and are launched when the
    group ends, so any other launch takes the calls since the thread's previous launch or group start.
    """
    found = [np.zeros((2, 0), np.int64)]
    shared = np.zeros(len(kernels), bool)
    by_thread = groups(calls.thread)
    for thread, rows in groups(np.where(kernels.issued > NEVER, kernels.thread, -1)).items():
        mine = by_thread.get(thread, rows[:0])
        work = mine[calls.op[mine] < Op.GROUP_START]
        if not len(work):
            continue
        moments, moment_of = np.unique(kernels.issued[rows], return_inverse=True)  # replays share a moment
        began = _outermost_group_start(calls.take(mine), moments)
        stop = np.searchsorted(calls.start[work], moments, side="right")
        first = np.maximum(np.r_[0, stop[:-1]], np.searchsorted(calls.start[work], began))
        inside = (stop > 0) & (moments <= calls.end[work][stop - 1])
        first = np.where(inside, stop - 1, first)
        if (calls.op[mine] == Op.GROUP_END).any():  # then groups are traced, and no group means no calls
            first = np.where(inside | (began > NEVER), first, stop)
        same = (np.diff(stop) == 0) & (inside[1:] | (began[1:] > NEVER))
        shared[rows] = (np.r_[same, False] | np.r_[False, same])[moment_of]
        count = (stop - first)[moment_of]
        offset = np.arange(count.sum()) - np.repeat(np.cumsum(count) - count, count)
        found.append(np.stack([np.repeat(rows, count), work[np.repeat(first[moment_of], count) + offset]]))
    row, call = np.concatenate(found, axis=1)
    order = np.argsort(row, kind="stable")
    return row[order], call[order], shared


def under_ranges(trace: Trace, kernels: Kernels, pattern: re.Pattern[str]) -> Array:
    """For each kernel, the name of a matching range around its launch on the same thread, or -1."""
    found = np.full(len(kernels), -1)
    matches = np.array([bool(pattern.search(name)) for name in trace.range_names], bool)
    if matches.any():
        ranges = trace.ranges.take(matches[trace.ranges.name])
        for thread, rows in groups(kernels.thread).items():
            mine = ranges.take(ranges.thread == thread)
            cover: Spans = union(mine.start, mine.end)
            rows = rows[containing(cover, kernels.issued[rows]) >= 0]
            found[rows] = mine.name[np.searchsorted(mine.start, kernels.issued[rows], side="right") - 1]
    return found


def link(trace: Trace, kernels: Kernels, named_op: Array) -> tuple[Linked, Messages]:
    """`kernels` are the trace's communication kernels, and `named_op` is what their names say."""
    count = len(kernels)
    row, call, shared = _pairs(trace.calls, kernels)
    calls = trace.calls.take(call)

    def extreme(reduce: np.ufunc, values: Array, absent: int) -> Array:
        result = np.full(count, absent, np.int64)
        rows, first = np.unique(row, return_index=True)
        result[rows] = reduce.reduceat(values, first) if len(rows) else absent
        return result

    def total(values: Array, where: Array) -> Array:
        return extreme(np.add, np.where(where, values, 0).astype(np.int64), 0)

    group = extreme(np.maximum, calls.group, -1)
    # A group over several communicators launches a kernel for each, in an order that the trace does not show.
    mixed = group != extreme(np.minimum, calls.group, -1)
    sends, receives = calls.op == Op.SEND, calls.op == Op.RECV
    call_op = np.where(sends | receives, Op.SEND_RECV, calls.op)
    op = extreme(np.maximum, call_op, Op.UNKNOWN)
    uniform = (op == extreme(np.minimum, call_op, Op.UNKNOWN)) & ~mixed
    op = np.where(uniform & (op != Op.UNKNOWN), op, named_op)
    size = np.maximum(total(calls.size, ~receives), total(calls.size, receives))

    # An all-to-all made of sends and receives addresses every member, the sender included.
    sent = total(sends, sends)
    everyone = (sent >= 2) & (sent == total(receives, receives)) & (extreme(np.maximum, calls.peer, -1) == sent - 1)
    everyone &= total(calls.peer, sends) == sent * (sent - 1) // 2
    exchange = op == Op.SEND_RECV
    everyone &= everyone[exchange].all() or (sent >= 3)  # a pipeline stage's two neighbours can look the same
    spread = exchange & (everyone | (under_ranges(trace, kernels, ALL_TO_ALL_RANGE) >= 0))
    op[spread] = Op.ALL_TO_ALL
    size[spread] = (total(calls.size, ~receives) // np.maximum(sent, 1))[spread]

    size[(extreme(np.minimum, calls.size, -1) < 0) | shared | ~uniform] = -1
    group[mixed] = -1
    point = (sends | receives) & (op == Op.SEND_RECV)[row] & ~mixed[row]
    messages = Messages(row[point], sends[point], calls.peer[point].astype(np.int32), calls.size[point])
    return Linked(group, op.astype(np.int8), size), messages
