"""When a rank's host waits for its GPU. All its other time is its own.

The threads of a process count as one host, as PyTorch's take turns.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, which_names
from ...label.rank import LabelledRank
from ...trace.intervals import Spans, covered, join, last_at_or_before, union
from ..graph import BLOCK, COPY
from .tasks import HOST, Sort, Tasks

# From a launch, or the end of what a task depends on, to its start. Beyond this it is no latency.
MOST_LATENCY_NS = 100_000

# CUDA queues about a thousand launches, events included. Then a launch waits for room.
_DEEP_QUEUE = 256

# A pause that ends just after the GPU's work does is a wait that CUDA's calls do not show, as for
# JAX's futures. It is at least so long, and what is left after the GPU's end is at most so much.
_SHORTEST_PAUSE_NS = 1_000_000
_MOST_AFTER_A_PAUSE_NS = 2_000_000
_MOST_SHARE_AFTER_A_PAUSE = 0.1


class Host(NamedTuple):
    """Of one rank."""

    waiting: Spans  # a union
    most_latency_ns: int = MOST_LATENCY_NS

    def own_time(self, moments: Array) -> Array:
        """A clock that stands still while the host waits."""
        return np.asarray(
            moments - covered(self.waiting, np.full_like(moments, moments[0]), moments)
        )


def _blocks(spans: Spans, sort: Array | int) -> Tasks:
    return Tasks.of(spans.end, spans.end, spans.start, stream=HOST, part=BLOCK, sort=sort)


def _blocking_calls(rank: LabelledRank) -> Tasks:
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
    return _blocks(calls.spans, sort[calls.name])


def _full_queue(rank: LabelledRank, tasks: Tasks) -> tuple[Spans, Tasks]:
    """The calls that are slow because the queue is full; and the last of each series as a block.

    One block is enough to keep the host from running ahead, and a block for each would make a node
    of every kernel.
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
    return calls.take(rows).spans, _blocks(calls.take(rows[is_last]).spans, Sort.WAITS_FOR_ONE)


def _silent_waits(tasks: Tasks, waiting: Spans) -> Tasks:
    """The pauses between launches that seem to be waits for the GPU."""
    drained = np.maximum.accumulate(tasks.end)[:-1]
    pause = Spans(tasks.launch[:-1], tasks.launch[1:])
    length_ns, after_ns = pause.end - pause.start, pause.end - drained
    most_ns = np.minimum(_MOST_SHARE_AFTER_A_PAUSE * length_ns, _MOST_AFTER_A_PAUSE_NS)
    rows = np.flatnonzero(
        (length_ns >= _SHORTEST_PAUSE_NS) & (after_ns > 0) & (after_ns <= most_ns)
    )
    rows = rows[covered(waiting, pause.start[rows], pause.end[rows]) == 0]
    return _blocks(Spans(pause.start[rows], drained[rows]), Sort.WAITS_FOR_A_STREAM)


def _without_calls(tasks: Tasks, has_launches: bool) -> tuple[Tasks, Tasks]:
    """Where blocking calls are not recorded, only the time that a GPU starves is the host's.

    The host is taken to wait until each such gap, and after it to launch all up to the next.
    """
    ended = np.maximum.accumulate(tasks.end)
    starves = np.append(False, tasks.launch[1:] - ended[:-1] > MOST_LATENCY_NS) & has_launches
    launch = np.maximum.accumulate(np.where(starves, tasks.launch, tasks.launch[0]))
    before = np.flatnonzero(starves) - 1
    blocks = _blocks(Spans(launch[before], ended[before]), Sort.WAITS_FOR_ALL)
    return replace(tasks, launch=launch), blocks


def _between_launches(blocks: Tasks, tasks: Tasks) -> Tasks:
    """Cut each down to the part in which no other thread launches or blocks."""
    blocks = blocks.take((blocks.end > tasks.launch[0]) & (blocks.end <= tasks.launch[-1]))
    blocks = blocks.take(np.argsort(blocks.end, kind="stable"))
    launch = np.maximum(blocks.launch, tasks.launch[np.searchsorted(tasks.launch, blocks.end) - 1])
    launch[1:] = np.maximum(launch[1:], blocks.end[:-1])
    return replace(blocks, launch=launch).take(launch < blocks.end)


def _merged(tasks: Tasks, blocks: Tasks) -> Tasks:
    """What has no step or phase of its own takes that of the task before it."""
    tasks = Tasks.concat([tasks, blocks])
    tasks = tasks.take(np.argsort(tasks.launch, kind="stable"))

    def latest(is_known: Array) -> Array:
        return np.maximum.accumulate(np.where(is_known, np.arange(len(tasks)), 0))

    step = tasks.step[latest(tasks.part != BLOCK)]
    return replace(tasks, step=step, phase=tasks.phase[latest(tasks.part < COPY)])


def with_host(rank: LabelledRank, tasks: Tasks) -> tuple[Tasks, Host]:
    """The tasks with the host's waits among them."""
    trace = rank.trace
    if not trace.origin.has_cuda_calls or not trace.has_launches:
        tasks, blocks = _without_calls(tasks, trace.has_launches)
        # A short gap may now be the host's as well as the GPU's, so none is explained.
        return _merged(tasks, blocks), Host(union(blocks.launch, blocks.end), most_latency_ns=0)

    calls = _blocking_calls(rank)
    slow_launches, full_queues = _full_queue(rank, tasks)
    known = join(Spans(calls.launch, calls.end), slow_launches)
    blocks = Tasks.concat([calls, full_queues, _silent_waits(tasks, known)])
    blocks = _between_launches(blocks, tasks)
    waiting = join(Spans(blocks.launch, blocks.end), slow_launches)
    return _merged(tasks, blocks), Host(waiting)
