"""From a communication kernel to the NCCL calls that launched it, and what those say of it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array, groups, starts_run
from ..intervals import last_at_or_before
from ..model import NEVER, NONE, Calls, Columns, Kernels, Op, Trace
from .names import ALL_TO_ALL_RANGE
from .ranges import enclosing_name

# An exchange with this many peers is no pipeline's: a stage has at most two neighbours.
_MORE_THAN_NEIGHBOURS = 3


@dataclass(frozen=True, eq=False, repr=False)
class Messages(Columns):
    """The sends and receives that kernels carry out, in order."""

    row: Array  # of the kernel, among the communication kernels
    sends: Array  # else it receives
    peer: Array  # counted within the group, or NONE
    size: Array


@dataclass(frozen=True, eq=False, repr=False)
class Linked(Columns):
    """What the calls say of each communication kernel; NONE where they say nothing."""

    group: Array
    op: Array
    size: Array


class _Claimed(NamedTuple):
    """For each of a thread's launches, its calls: those from `first` up to `stop`."""

    first: Array
    stop: Array
    is_shared: Array  # another kernel was launched for the same calls


def _outermost_group_start(calls: Calls, moment: Array) -> Array:
    """For a moment that follows an ncclGroupEnd, when that group began; else NEVER."""
    change = (calls.op == Op.GROUP_START).astype(np.int64) - (calls.op == Op.GROUP_END)
    depth = np.cumsum(change)
    depth -= np.minimum(np.minimum.accumulate(depth), 0)  # a capture can begin inside a group
    opens_outermost = (change == 1) & (depth == 1)
    began = np.maximum.accumulate(np.where(opens_outermost, calls.start, NEVER))
    last = last_at_or_before(calls.start, moment)
    ends_group = (last != NONE) & (calls.op[last] == Op.GROUP_END)
    return np.where(ends_group, began[last], NEVER)


def _claim(calls: Calls, operations: Calls, launches: Array) -> _Claimed:
    """Share out one thread's `operations`, which are its `calls` without the group brackets.

    A launch inside a call belongs to that call. Grouped calls return at once and are launched when
    the group ends, so any other launch takes the calls since the previous launch or group start.
    """
    group_began = _outermost_group_start(calls, launches)
    in_group = group_began > NEVER
    stop = np.searchsorted(operations.start, launches, side="right")
    in_call = (stop > 0) & (launches <= operations.end[stop - 1])

    after_previous_launch = np.append(0, stop[:-1])
    after_group_start = np.searchsorted(operations.start, group_began)
    first = np.where(in_call, stop - 1, np.maximum(after_previous_launch, after_group_start))
    groups_are_traced = (calls.op == Op.GROUP_END).any()
    if groups_are_traced:  # then a launch outside all calls and groups has no calls
        first = np.where(in_call | in_group, first, stop)

    shares_with_previous = (np.diff(stop) == 0) & (in_call | in_group)[1:]
    is_shared = np.append(shares_with_previous, False) | np.append(False, shares_with_previous)
    return _Claimed(first, stop, is_shared)


class _CallsOfKernels:
    """Each kernel's calls, as pairs sorted by kernel, with ways to sum them up by kernel."""

    def __init__(self, all_calls: Calls, kernels: Kernels) -> None:
        self.is_shared = np.zeros(len(kernels), bool)
        pairs = [np.zeros((2, 0), np.int64)]
        calls_by_thread = groups(all_calls.thread)
        for thread, rows in groups(np.where(kernels.issued > NEVER, kernels.thread, NONE)).items():
            on_thread = calls_by_thread.get(thread, rows[:0])
            operations = on_thread[all_calls.op[on_thread] < Op.GROUP_START]
            if not len(operations):
                continue
            # All replays of a graph's kernel were issued at one moment.
            launches, launch_of = np.unique(kernels.issued[rows], return_inverse=True)
            claimed = _claim(all_calls.take(on_thread), all_calls.take(operations), launches)
            self.is_shared[rows] = claimed.is_shared[launch_of]
            count = (claimed.stop - claimed.first)[launch_of]
            nth = np.arange(count.sum()) - np.repeat(np.cumsum(count) - count, count)
            call = operations[np.repeat(claimed.first[launch_of], count) + nth]
            pairs.append(np.stack([np.repeat(rows, count), call]))

        kernel, call = np.concatenate(pairs, axis=1)
        order = np.argsort(kernel, kind="stable")
        self.kernel = kernel[order]
        self.calls = all_calls.take(call[order])
        self._first_pairs = np.flatnonzero(starts_run(self.kernel))

    def _reduce(self, operation: np.ufunc, values: Array, absent: int) -> Array:
        result = np.full(len(self.is_shared), absent, np.int64)
        if len(values):
            result[self.kernel[self._first_pairs]] = operation.reduceat(values, self._first_pairs)
        return result

    def highest(self, values: Array, absent: int = NONE) -> Array:
        return self._reduce(np.maximum, values, absent)

    def lowest(self, values: Array, absent: int = NONE) -> Array:
        return self._reduce(np.minimum, values, absent)

    def total(self, values: Array, where: Array) -> Array:
        return self._reduce(np.add, np.where(where, values, 0).astype(np.int64), 0)

    def count(self, where: Array) -> Array:
        return self.total(where, where)


def _addresses_everyone(pairs: _CallsOfKernels, is_exchange: Array) -> Array:
    """Which exchanges are an all-to-all: sends and receives for all members, the sender included.

    With n sends, the peers must then be 0 to n - 1.
    """
    calls = pairs.calls
    sends = calls.op == Op.SEND
    sent = pairs.count(sends)
    everyone = (sent > 1) & (sent == pairs.count(calls.op == Op.RECV))
    everyone &= pairs.highest(calls.peer) == sent - 1
    everyone &= pairs.total(calls.peer, sends) == sent * (sent - 1) // 2
    # A pipeline stage's two neighbours can look the same, but not in every one of its exchanges.
    if not everyone[is_exchange].all():
        everyone &= sent >= _MORE_THAN_NEIGHBOURS
    return np.asarray(everyone)


def link(trace: Trace, kernels: Kernels, named_op: Array) -> tuple[Linked, Messages]:
    """`kernels` are the trace's communication kernels, and `named_op` is what their names say."""
    pairs = _CallsOfKernels(trace.calls, kernels)
    calls = pairs.calls
    sends = calls.op == Op.SEND
    receives = calls.op == Op.RECV

    # A group over several communicators launches a kernel for each, in an order that is not shown.
    group = pairs.highest(calls.group)
    is_mixed = group != pairs.lowest(calls.group)
    group[is_mixed] = NONE

    call_op = np.where(sends | receives, Op.SEND_RECV, calls.op)
    op = pairs.highest(call_op, Op.UNKNOWN)
    has_one_op = (op == pairs.lowest(call_op, Op.UNKNOWN)) & ~is_mixed
    op = np.where(has_one_op & (op != Op.UNKNOWN), op, named_op)

    bytes_out = pairs.total(calls.size, ~receives)
    size = np.maximum(bytes_out, pairs.total(calls.size, receives))

    is_exchange = op == Op.SEND_RECV
    named_so = enclosing_name(trace, kernels, ALL_TO_ALL_RANGE) != NONE
    is_all_to_all = is_exchange & (named_so | _addresses_everyone(pairs, is_exchange))
    op[is_all_to_all] = Op.ALL_TO_ALL
    bytes_per_peer = bytes_out // np.maximum(pairs.count(sends), 1)
    size[is_all_to_all] = bytes_per_peer[is_all_to_all]
    size[(pairs.lowest(calls.size) < 0) | pairs.is_shared | ~has_one_op] = NONE

    carries_messages = (op == Op.SEND_RECV) & ~is_mixed
    is_message = (sends | receives) & carries_messages[pairs.kernel]
    messages = Messages(pairs.kernel, sends, calls.peer.astype(np.int32), calls.size)
    return Linked(group, op.astype(np.int8), size), messages.take(is_message)
