"""Find which task of a rank waits for which on another stream: as recorded, or else inferred.

Every dependency leads from a task to one that was launched later and started after it had ended. So
they make no cycle, and none contradicts the recording.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, groups, pair_key, renumber, split_key, starts_run
from ...common.vocabulary import COMPUTE, LABELS
from ...label.kernels.phases import Phase
from ...trace.intervals import last_at_or_before
from ...trace.model import NEVER, NONE, StreamWaits, Trace, at
from ..graph import BLOCKING_CALL
from .limits import Limits
from .tasks import BEGINNING, HOST, Sort, Tasks

# An event on a stream without work stands for what that stream has waited for. Such chains are
# followed this far. NCCL's own are two or three long.
_LONGEST_CHAIN = 6

_DP = LABELS.index("dp")

Pairs = tuple[Array, Array]  # sources and their targets, as rows of the tasks


class Dependencies(NamedTuple):
    """The dependencies between one rank's tasks, as rows of those tasks."""

    previous: Array  # for each task, the one before it on its stream, or the beginning, or NONE
    source: Array  # target[i] waits for source[i], which is on another stream
    target: Array
    are_recorded: bool  # whether the trace has the events that streams wait for


def _latest(is_chosen: Array) -> Array:
    """Find for each row the last chosen row before it, or NONE."""
    rows = np.where(is_chosen, np.arange(len(is_chosen)), NONE)
    return np.append(NONE, np.maximum.accumulate(rows)[:-1])


def _previous(tasks: Tasks, by_stream: dict[int, Array]) -> Array:
    previous = np.full(len(tasks), NONE)
    for stream, rows in by_stream.items():
        if stream not in (HOST, BEGINNING):
            previous[rows] = np.append(0, rows[:-1])
    return previous


def _latest_on(streams: Array, before: Array, times: Array, by_stream: dict[int, Array]) -> Array:
    """Find for each pair in `streams` and `before` the stream's last row before then, or NONE.

    `times` has the time of each row, and `by_stream` the rows of each stream.
    """
    found = np.full(len(streams), NONE)
    for stream, asking in groups(streams).items():
        if (rows := by_stream.get(stream)) is not None:
            found[asking] = at(rows, np.searchsorted(times[rows], before[asking]) - 1)
    return found


def _by_events(tasks: Tasks, by_stream: dict[int, Array], waits: StreamWaits) -> Iterator[Pairs]:
    """Yield the dependencies that recorded waits for CUDA events give.

    An event stands for its stream's last task, and for the waits on that stream since.
    """
    waits_by_stream = groups(waits.stream)
    target = np.full(len(waits), NONE)
    for stream, asking in waits_by_stream.items():
        if (rows := by_stream.get(stream)) is not None:
            following = np.searchsorted(tasks.launch[rows], waits.issued[asking])
            target[asking] = np.append(rows, NONE)[following]

    def on(streams: Array, before: Array) -> tuple[Array, Array]:
        task = _latest_on(streams, before, tasks.launch, by_stream)
        wait = _latest_on(streams, before, waits.issued, waits_by_stream)
        return task, np.where(at(waits.issued, wait) > at(tasks.launch, task), wait, NONE)

    awaited_task, awaited_wait = on(waits.source, waits.recorded)
    _, earlier_wait = on(waits.stream, waits.issued)
    wait = np.flatnonzero(target != NONE)
    target = target[wait]
    for depth in range(_LONGEST_CHAIN):
        yield awaited_task[wait], target
        further = [awaited_wait, earlier_wait] if depth else [awaited_wait]
        wait = np.concatenate([each[wait] for each in further])
        target = np.tile(target, len(further))
        target, wait = split_key(np.unique(pair_key(target, wait)[wait != NONE]))


def _just_ended(tasks: Tasks, rows: Array, tolerance_ns: int, limits: Limits) -> Array:
    """Find for each of those tasks the one that ended just before its start, or NONE."""
    on_gpu = np.flatnonzero(tasks.part != BLOCKING_CALL)
    by_end = on_gpu[np.argsort(tasks.end[on_gpu], kind="stable")]
    start = tasks.start[rows]
    latest_ns = np.minimum(start + tolerance_ns, np.maximum(tasks.end[rows] - 1, start))
    is_blocking = tasks.part[rows] == BLOCKING_CALL
    position = last_at_or_before(
        tasks.end[by_end], np.where(is_blocking, start + tolerance_ns, latest_ns)
    )
    ended = at(by_end, position)
    # What the host launches after a call can end within the tolerance too.
    ended = np.where(ended > rows, at(by_end, last_at_or_before(tasks.end[by_end], start)), ended)
    return np.where(start - at(tasks.end, ended) <= limits.most_latency, ended, NONE)


def _of_blocking_calls(
    tasks: Tasks, by_stream: dict[int, Array], limits: Limits
) -> Iterator[Pairs]:
    """Yield the tasks that each blocking call waits for.

    A call that waits for one stream is taken to wait for the stream of the last launch.
    """
    blocking = np.flatnonzero(tasks.part == BLOCKING_CALL)
    yield _just_ended(tasks, blocking, limits.host_tolerance, limits), blocking
    of_a_stream = np.flatnonzero(tasks.sort == Sort.WAITS_FOR_A_STREAM)
    yield _latest(tasks.part != BLOCKING_CALL)[of_a_stream], of_a_stream
    of_all = np.flatnonzero(tasks.sort == Sort.WAITS_FOR_ALL)
    for stream, rows in by_stream.items():
        if stream != HOST:
            yield at(rows, np.searchsorted(rows, of_all) - 1), of_all


def _are_gradients(tasks: Tasks) -> Array:
    """Return a mask of the gradient reductions, which are not needed until backward is over."""
    is_reduction = (tasks.sort == Sort.COMMUNICATION) & (tasks.part == _DP) & ~tasks.gathers
    return np.asarray(is_reduction & (tasks.phase == Phase.BACKWARD))


def _by_program_order(tasks: Tasks, rows: Array) -> Pairs:
    """Guess that each task needs the one launched just before it, unless that reduces gradients."""
    source = _latest(tasks.part != BLOCKING_CALL)[rows]
    return np.where(_are_gradients(tasks)[source], NONE, source), rows


def _by_habit(tasks: Tasks, by_stream: dict[int, Array]) -> Iterator[Pairs]:
    """Guess dependencies from how frameworks use their streams.

    This also finds waits that cost nothing when recorded.

    Communication needs the compute that was launched before it. It is needed in turn by the time
    the next call on its stream is made; gradients, when the backward pass ends.
    """
    code, streams = renumber(tasks.stream)
    main_stream = streams[np.bincount(code, tasks.duration * (tasks.part == COMPUTE)).argmax()]
    is_main = tasks.stream == main_stream
    main = by_stream[int(main_stream)]
    calls = np.flatnonzero(tasks.communicates & ~is_main)
    yield _latest(is_main)[calls], calls

    due = calls.copy()
    for own in groups(tasks.stream[calls]).values():
        due[own[:-1]] = calls[own[1:]]
    after_backward = np.append(main[tasks.phase[main] != Phase.BACKWARD], len(tasks))
    pass_ends = after_backward[np.searchsorted(after_backward, calls)]
    due = np.where(_are_gradients(tasks)[calls], pass_ends, due)
    first_after = np.searchsorted(tasks.start[main], tasks.end[calls])
    yield calls, np.append(main, NONE)[np.maximum(np.searchsorted(main, due), first_after)]


def _possible(tasks: Tasks, found: list[Pairs], limits: Limits) -> Pairs:
    """Keep the pairs between different streams that agree with the recorded order and times."""
    source, target = map(np.concatenate, zip(*found))
    tolerance_ns = np.where(
        tasks.part[target] == BLOCKING_CALL, limits.host_tolerance, limits.gpu_tolerance
    )
    rows = (source != NONE) & (source < target) & (tasks.stream[source] != tasks.stream[target])
    rows &= tasks.end[source] <= tasks.start[target] + tolerance_ns
    return source[rows], target[rows]


def _by_timing(tasks: Tasks, previous: Array, known: Pairs, limits: Limits) -> Pairs:
    """Guess that a task which starts late, just as another ends, has waited for that one."""
    source, target = known
    ready = at(tasks.end, previous, NEVER)
    np.maximum.at(ready, target, tasks.end[source])
    is_late = tasks.start - ready > limits.late_after_a_task
    is_late &= tasks.start - tasks.launch > limits.late_after_a_launch
    rows = np.flatnonzero(is_late & (tasks.part != BLOCKING_CALL))
    ended = _just_ended(tasks, rows, limits.gpu_tolerance, limits)
    return np.where(at(tasks.end, ended, NEVER) > ready[rows], ended, NONE), rows


def _without_implied(tasks: Tasks, source: Array, target: Array) -> Pairs:
    """Drop the dependencies that others imply.

    A stream that has waited for a task need not wait for it again, nor for an earlier one.
    """
    code, streams = renumber(tasks.stream)
    route = code[source].astype(np.int64) * len(streams) + code[target]
    order = np.lexsort((-source, target, route))
    reached = np.maximum.accumulate(route[order] * len(tasks) + source[order])
    kept = order[starts_run(reached)]
    return source[kept], target[kept]


def find_dependencies(trace: Trace, tasks: Tasks, limits: Limits) -> Dependencies:
    """Find what each of a rank's tasks waits for.

    Recorded events say nothing of CUDA graphs, so there the edges are always inferred.
    """
    by_stream = groups(tasks.stream)
    previous = _previous(tasks, by_stream)
    found = list(_of_blocking_calls(tasks, by_stream, limits))
    waits = trace.stream_waits
    is_recorded = waits.recorded > NEVER
    on_gpu = np.flatnonzero(tasks.part != BLOCKING_CALL)
    source, target = _by_program_order(tasks, on_gpu)
    if is_recorded.any():
        is_replayed = (waits.issued >= tasks.launch[0]) & (waits.issued <= tasks.launch[-1])
        found += _by_events(tasks, by_stream, waits.take(is_recorded & is_replayed))
        in_a_graph = tasks.sort == Sort.IN_A_GRAPH
        source = np.where(in_a_graph[source] | in_a_graph[target], source, NONE)
    else:
        found += _by_habit(tasks, by_stream)
    known = _possible(tasks, [*found, (source, target)], limits)
    source, target = _possible(tasks, [known, _by_timing(tasks, previous, known, limits)], limits)
    return Dependencies(previous, *_without_implied(tasks, source, target), bool(is_recorded.any()))
