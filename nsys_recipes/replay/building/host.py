"""Find when a rank's host waits for its GPU. All the rest is the host's *own time*.

The threads of a process count as one host, as PyTorch's take turns.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, distinct, summed_by, which_names
from ...common.vocabulary import Activity
from ...label.host.activities import Activities
from ...label.rank import LabelledRank
from ...trace.intervals import Spans, covered, join, last_at_or_before, split, union
from ...trace.model import NONE, at
from ..graph import BLOCKING_CALL, COPY
from .limits import Limits, limits_for
from .tasks import HOST, Sort, Tasks

# CUDA queues about a thousand launches, events included. Then a launch waits for room.
_DEEP_QUEUE = 256

# A pause that ends just after the GPU's work does is a wait that CUDA's calls do not show, as for
# JAX's futures. What is left of it after the GPU's end is at most such a part of it, and of a step.
_MOST_SHARE_AFTER_A_PAUSE = 0.1
_MOST_SHARE_OF_A_STEP = 0.015


class Host(NamedTuple):
    """The times at which one rank's host waits for its GPU, or does other work than launching."""

    waiting: Spans  # sorted and disjoint
    activities: Activities
    limits: Limits
    explains_latency: bool = True

    def own_time(self, times: Array) -> Array:
        """Convert sorted times to a clock that stands still while the host waits."""
        return np.asarray(times - covered(self.waiting, np.full_like(times, times[0]), times))

    def pauses(self, times: Array) -> tuple[Array, Array]:
        """Find the main activity from each of the sorted times to the next, and its own time."""
        whole, parts = split(self.activities.spans, distinct(times))
        own_ns = parts.end - parts.start - covered(self.waiting, *parts)
        row = last_at_or_before(times, parts.start)
        own_ns[(row == NONE) | (row == len(times) - 1)] = 0
        keys = {"row": row.clip(0), "activity": self.activities.activity[whole]}
        totals = summed_by(keys, {"ns": own_ns})
        longest_last = np.argsort(totals["ns"], kind="stable")
        row = totals["row"][longest_last]
        activity, pause_ns = np.zeros(len(times), np.int8), np.zeros(len(times), "f4")
        activity[row], pause_ns[row] = totals["activity"][longest_last], totals["ns"][longest_last]
        return activity, pause_ns


def _as_blocking_calls(spans: Spans, sort: Array | int) -> Tasks:
    """Make a blocking call of each span, as a task that starts and ends when the call returns."""
    return Tasks.of(spans.end, spans.end, spans.start, stream=HOST, part=BLOCKING_CALL, sort=sort)


def _blocking_calls(rank: LabelledRank, tasks: Tasks) -> Tasks:
    """Make a task of each recorded CUDA call that waits for the GPU.

    cudaFree waits, and then works for long. That second part is the host's own time.
    """
    calls = rank.launcher_calls
    calls = calls.take(calls.blocks.astype(bool))
    names = rank.trace.cuda_call_names
    is_of_an_event = which_names(names, lambda name: "Event" in name)
    is_of_a_stream = which_names(names, lambda name: "Stream" in name or "Memcpy" in name)
    sort = np.select(
        [is_of_an_event, is_of_a_stream],
        [Sort.WAITS_FOR_ONE, Sort.WAITS_FOR_A_STREAM],
        Sort.WAITS_FOR_ALL,
    )
    earlier = last_at_or_before(tasks.launch, calls.start)
    drained = at(np.maximum.accumulate(tasks.end), earlier).clip(calls.start + 1, calls.end)
    frees = rank.activities.at(calls.start) == Activity.ALLOCATOR
    spans = Spans(calls.start, np.where(frees, drained, calls.end))
    return _as_blocking_calls(spans, sort[calls.name])


def _full_queue(rank: LabelledRank, tasks: Tasks) -> tuple[Spans, Tasks]:
    """Find the calls that are slow because the launch queue is full.

    Returns their spans, and the last of each series as a blocking call. One is enough to keep the
    host from running ahead, and one for each would make a node of every kernel.
    """
    calls = rank.launcher_calls
    calls = calls.take(~calls.blocks.astype(bool))
    ends = np.sort(tasks.end)
    queued = np.arange(len(tasks)) - np.searchsorted(ends, tasks.launch)
    is_deep = queued >= _DEEP_QUEUE
    before = last_at_or_before(tasks.launch, calls.start - 1).clip(0)
    after = np.searchsorted(tasks.launch, calls.end).clip(max=len(tasks) - 1)
    rows = np.flatnonzero(is_deep[before] & is_deep[after])
    series = np.cumsum(~is_deep)[before[rows]]
    is_last = np.diff(series, append=-1) != 0
    return calls.take(rows).spans, _as_blocking_calls(
        calls.take(rows[is_last]).spans, Sort.WAITS_FOR_ONE
    )


def _silent_waits(tasks: Tasks, waiting: Spans, limits: Limits) -> Tasks:
    """Find the pauses between launches that seem to be waits for the GPU, as blocking calls."""
    drained = np.maximum.accumulate(tasks.end)[:-1]
    pause = Spans(tasks.launch[:-1], tasks.launch[1:])
    length_ns, after_ns = pause.end - pause.start, pause.end - drained
    step_ns = (tasks.end.max() - tasks.start[0]) / (tasks.step.max() + 1)
    most_ns = np.minimum(_MOST_SHARE_AFTER_A_PAUSE * length_ns, _MOST_SHARE_OF_A_STEP * step_ns)
    rows = np.flatnonzero(
        (length_ns >= limits.shortest_silent_wait) & (after_ns > 0) & (after_ns <= most_ns)
    )
    rows = rows[covered(waiting, pause.start[rows], pause.end[rows]) == 0]
    return _as_blocking_calls(Spans(pause.start[rows], drained[rows]), Sort.WAITS_FOR_A_STREAM)


def _without_calls(tasks: Tasks, has_launches: bool, limits: Limits) -> tuple[Tasks, Tasks]:
    """Make up launch times and blocking calls for a trace that records no blocking calls.

    Only the time in which the GPU starves is then the host's. The host is taken to wait until each
    such gap, and after it to launch everything up to the next.
    """
    ended = np.maximum.accumulate(tasks.end)
    starves = np.append(False, tasks.launch[1:] - ended[:-1] > limits.most_latency) & has_launches
    launch = np.maximum.accumulate(np.where(starves, tasks.launch, tasks.launch[0]))
    before = np.flatnonzero(starves) - 1
    blocking = _as_blocking_calls(Spans(launch[before], ended[before]), Sort.WAITS_FOR_ALL)
    return replace(tasks, launch=launch), blocking


def _between_launches(blocking: Tasks, tasks: Tasks) -> Tasks:
    """Cut each blocking call down to the part in which no other thread launches or blocks."""
    blocking = blocking.take((blocking.end > tasks.launch[0]) & (blocking.end <= tasks.launch[-1]))
    blocking = blocking.take(np.argsort(blocking.end, kind="stable"))
    launch = np.maximum(
        blocking.launch, tasks.launch[np.searchsorted(tasks.launch, blocking.end) - 1]
    )
    launch[1:] = np.maximum(launch[1:], blocking.end[:-1])
    return replace(blocking, launch=launch).take(launch < blocking.end)


def _merged(tasks: Tasks, blocking: Tasks) -> Tasks:
    """Merge the blocking calls into the tasks, in the order of launch.

    What has no step or phase of its own takes that of the task before it.
    """
    tasks = Tasks.concat([tasks, blocking])
    tasks = tasks.take(np.argsort(tasks.launch, kind="stable"))

    def latest(is_known: Array) -> Array:
        return np.maximum.accumulate(np.where(is_known, np.arange(len(tasks)), 0))

    step = tasks.step[latest(tasks.part != BLOCKING_CALL)]
    return replace(tasks, step=step, phase=tasks.phase[latest(tasks.part < COPY)])


def with_host(rank: LabelledRank, tasks: Tasks) -> tuple[Tasks, Host]:
    """Add the host's waits to a rank's GPU tasks. Returns all tasks, and when the host waits."""
    trace, limits = rank.trace, limits_for(tasks)
    if not trace.origin.has_cuda_calls or not trace.has_launches:
        tasks, blocking = _without_calls(tasks, trace.has_launches, limits)
        # A short gap may now be the host's as well as the GPU's, so none is explained.
        waiting = union(blocking.launch, blocking.end)
        host = Host(waiting, rank.activities, limits, explains_latency=False)
        return _merged(tasks, blocking), host

    calls = _blocking_calls(rank, tasks)
    slow_launches, full_queues = _full_queue(rank, tasks)
    known = join(Spans(calls.launch, calls.end), slow_launches)
    blocking = Tasks.concat([calls, full_queues, _silent_waits(tasks, known, limits)])
    blocking = _between_launches(blocking, tasks)
    waiting = join(Spans(blocking.launch, blocking.end), slow_launches)
    return _merged(tasks, blocking), Host(waiting, rank.activities, limits)
