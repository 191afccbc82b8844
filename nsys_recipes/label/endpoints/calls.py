"""Link each communication kernel to the NCCL calls that launched it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, groups, starts_run
from ...trace.intervals import last_at_or_before
from ...trace.model import NEVER, NONE, Calls, Kernels, Op, Trace


def calls_that_launch(trace: Trace) -> Calls:
    """Return the trace's NCCL calls without those on a group of one rank.

    Those launch no NCCL kernel, and must not be taken for the next kernel's calls.
    """
    is_alone = np.array([group.size == 1 for group in trace.origin.groups] + [False])
    return trace.calls.take(~is_alone[trace.calls.group])


def as_called(kernels: Kernels, calls: Calls) -> Kernels:
    """Give each NCCL kernel the thread and the time of its call, in place of its launch's.

    A non-blocking communicator launches from a new thread, after the call has returned. Its caller
    waits for that before the next call. So a launch on a thread that makes no calls belongs to the
    latest call of any thread, unless that call has launched a kernel itself.
    """
    was_issued = (kernels.issued > NEVER) & (kernels.thread != NONE)
    is_on_a_caller = np.isin(kernels.thread, calls.thread)
    latest = last_at_or_before(calls.start, kernels.issued)
    answered = latest[was_issued & is_on_a_caller]
    rows = np.flatnonzero(was_issued & ~is_on_a_caller & (latest != NONE))
    rows = rows[~np.isin(latest[rows], answered)]
    if not len(rows):
        return kernels
    call = latest[rows]
    # The launches of one call are moved into it, 1 ns apart so that they stay distinct.
    launches, launch_of = np.unique(kernels.issued[rows], return_inverse=True)
    nth = launch_of - np.searchsorted(launches, calls.start[call])
    thread, issued = kernels.thread.copy(), kernels.issued.copy()
    thread[rows] = calls.thread[call]
    issued[rows] = np.minimum(calls.start[call] + nth, calls.end[call])
    return replace(kernels, thread=thread, issued=issued)


class _Claimed(NamedTuple):
    """The calls of each of a thread's launches: those from `first` up to `stop`."""

    first: Array
    stop: Array
    is_shared: Array  # another kernel was launched for the same calls


def _outermost_group_start(calls: Calls, time: Array) -> Array:
    """Find, for each time just after an ncclGroupEnd, when the outermost group began.

    A time whose latest call is not an ncclGroupEnd gets NEVER.
    """
    change = (calls.op == Op.GROUP_START).astype(np.int64) - (calls.op == Op.GROUP_END)
    depth = np.cumsum(change)
    depth -= np.minimum(np.minimum.accumulate(depth), 0)  # a capture can begin inside a group
    opens_outermost = (change == 1) & (depth == 1)
    began = np.maximum.accumulate(np.where(opens_outermost, calls.start, NEVER))
    last = last_at_or_before(calls.start, time)
    ends_group = (last != NONE) & (calls.op[last] == Op.GROUP_END)
    return np.where(ends_group, began[last], NEVER)


def _claim(calls: Calls, operations: Calls, launches: Array) -> _Claimed:
    """Assign one thread's calls to its launches.

    `operations` are its `calls` without ncclGroupStart and ncclGroupEnd. A launch inside a call
    belongs to that call. Grouped calls return at once and are launched when the group ends, so any
    other launch takes the calls since the previous launch or group start.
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


class CallsOfKernels:
    """The NCCL calls of each kernel, as (kernel, call) pairs sorted by kernel.

    `kernel`, `call` and `calls` have a row for each pair. The methods reduce an array with a value
    for each pair to one with a value for each kernel.
    """

    def __init__(self, all_calls: Calls, kernels: Kernels) -> None:
        self.is_shared = np.zeros(len(kernels), bool)
        pairs = [np.zeros((2, 0), np.int64)]
        calls_by_thread = groups(all_calls.thread)
        for thread, rows in groups(np.where(kernels.issued > NEVER, kernels.thread, NONE)).items():
            on_thread = calls_by_thread.get(thread, rows[:0])
            operations = on_thread[all_calls.op[on_thread] < Op.GROUP_START]
            if not len(operations):
                continue
            # All replays of a graph's kernel were issued at the same time.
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
        self.call = call[order]
        self.calls = all_calls.take(self.call)
        self._first_pairs = np.flatnonzero(starts_run(self.kernel))

    def _reduce(self, operation: np.ufunc, values: Array, absent: int) -> Array:
        result = np.full(len(self.is_shared), absent, np.int64)
        if len(values):
            result[self.kernel[self._first_pairs]] = operation.reduceat(values, self._first_pairs)
        return result

    def highest(self, values: Array, absent: int = NONE) -> Array:
        """Return the highest value among each kernel's calls, or `absent` if it has none."""
        return self._reduce(np.maximum, values, absent)

    def lowest(self, values: Array, absent: int = NONE) -> Array:
        """Return the lowest value among each kernel's calls, or `absent` if it has none."""
        return self._reduce(np.minimum, values, absent)

    def total(self, values: Array, where: Array) -> Array:
        """Sum, for each kernel, the values of its calls that `where` marks."""
        return self._reduce(np.add, np.where(where, values, 0).astype(np.int64), 0)

    def count(self, where: Array) -> Array:
        """Count, for each kernel, its calls that `where` marks."""
        return self.total(where, where)
