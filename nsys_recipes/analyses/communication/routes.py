"""Measure how long transfers take on each *route*: a group, or a sender and its receiver."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, groups, pair_key, renumber
from ...label.job import LabelledJob
from ...label.matching.batches import CallBatch, MessageBatch, call_batches
from ...label.matching.waits import Waited
from ...label.work import UNMATCHED
from ...parallel.executor import MEMBER_SIZE, Executor
from ...trace.intervals import Spans, containing
from ...trace.model import NONE, SYNCHRONISING, Columns, Op, is_among
from ...trace.scratch import Scratch, Stored

# Of one route's operations and sizes, those that take most time are enough.
_MOST_KINDS_OF_CALL = 8


class Transfers(NamedTuple):
    """The calls of one operation and size on one route."""

    role: str
    ranks: tuple[int, ...]
    op: int
    size: int  # NONE if it was not recorded
    calls: int
    calls_per_step: float
    low_ns: float  # the lower quartile of their transfer times
    median_ns: float
    high_ns: float  # the upper quartile


@dataclass(frozen=True, eq=False, repr=False)
class _Calls(Columns):
    """The calls of one route within the analysed steps, as the first of its members has them."""

    op: Array
    size: Array
    transfer_ns: Array

    @classmethod
    def of(cls, kernels: Waited, transfer_ns: Array, kept: Array, analysed: Spans) -> "_Calls":
        """Keep those calls that start in the analysed steps. `kernels` are members x calls."""
        is_analysed = containing(analysed, kernels.start[0]) != NONE
        return cls(kernels.op[0], kernels.size[0], transfer_ns).take(kept & is_analysed)


class _ToTime(NamedTuple):
    calls: CallBatch[Waited]
    analysed: dict[int, Spans]  # the steps of each rank that is the first of a route


class _Route(NamedTuple):
    """One route with its stored calls, which are in one part for each batch."""

    role: str
    ranks: tuple[int, ...]
    steps: int  # the number of its first member's analysed steps
    parts: list[Stored[_Calls]]


def _collectives(kernels: Waited, analysed: Spans) -> _Calls:
    """Time the synchronising collectives whose size is equal on all members.

    The last to arrive waits for nobody, so the shortest kernel is the transfer, by any clock.
    """
    op, size = kernels.op[0], kernels.size[0]
    is_even = (kernels.size == size).all(axis=0) & ((size > 0) | (op != Op.ALL_TO_ALL))
    return _Calls.of(
        kernels, kernels.duration.min(axis=0), is_among(op, SYNCHRONISING) & is_even, analysed
    )


def _messages(kernels: Waited, analysed: Spans) -> _Calls:
    """Time the matched messages of one route that were not buffered.

    A kernel with two peers is as slow as the slower, so of the two ends the faster counts.
    """
    kept = ((kernels.wait_ns != UNMATCHED) & ~kernels.buffered).all(axis=0)
    return _Calls.of(kernels, (kernels.duration - kernels.wait_ns).min(axis=0), kept, analysed)


def _time_calls(scratch: Scratch, task: _ToTime) -> list[tuple[list[int], Stored[_Calls]]]:
    """Return for each route its sender and receiver, if it has such, and its calls."""
    if not isinstance(task.calls, MessageBatch):
        series = task.calls.read()
        return [([], scratch.put(_collectives(series.kernels, task.analysed[series.ranks[0]])))]
    exchanged = task.calls.read()
    return [
        (
            series.ranks.tolist(),
            scratch.put(_messages(series.kernels, task.analysed[series.ranks[0]])),
        )
        for series in map(exchanged.on, exchanged.routes)
    ]


def _to_time(labelled: LabelledJob, executor: Executor) -> Iterator[_ToTime]:
    """Yield a task for each batch of calls.

    Collectives with an unrecorded member are left out, as waiting for it could pass for transfer.
    """
    for calls in call_batches(labelled.matched, labelled.waits.by_rank, executor.slices):
        ranks = calls.members.ranks.tolist()
        is_of_messages = isinstance(calls, MessageBatch)
        if is_of_messages or labelled.matched.matches[calls.members.number].communicator.complete:
            firsts = ranks if is_of_messages else ranks[:1]
            yield _ToTime(
                calls, {rank: labelled.timeline.windows[rank].analysed for rank in firsts}
            )


def _sum_up(route: _Route) -> list[Transfers]:
    """Summarise a route's transfer times for each of its costliest operations and sizes."""
    calls = _Calls.concat([part.read() for part in route.parts])
    kind = renumber(pair_key(renumber(calls.size)[0], calls.op))[0]
    costliest = np.argsort(-np.bincount(kind, calls.transfer_ns))[:_MOST_KINDS_OF_CALL]
    rows_of_kind = groups(kind)
    transfers = []
    for rows in (rows_of_kind[each] for each in costliest.tolist()):
        op, size = int(calls.op[rows[0]]), int(calls.size[rows[0]])
        quartiles = np.percentile(calls.transfer_ns[rows], (25, 50, 75)).tolist()
        per_step = len(rows) / route.steps
        transfers.append(
            Transfers(route.role, route.ranks, op, size, len(rows), per_step, *quartiles)
        )
    return transfers


def time_routes(labelled: LabelledJob, scratch: Scratch, executor: Executor) -> list[Transfers]:
    """Measure the transfer times of each route's costliest calls, within the analysed steps."""
    tasks = list(_to_time(labelled, executor))
    answers = executor.map_in_batches(
        partial(_time_calls, scratch), tasks, lambda task: task.calls.size
    )

    routes: dict[tuple[int, ...], _Route] = {}
    for task, timed in zip(tasks, answers):
        number = task.calls.members.number
        communicator = labelled.matched.matches[number].communicator
        for pair, calls in timed:
            first = pair[0] if pair else communicator.members[0].rank.number
            ranks = tuple(sorted(pair)) or communicator.ranks
            steps = len(task.analysed[first].start)
            route = _Route(communicator.role, ranks, steps, [])
            routes.setdefault((number, *pair), route).parts.append(calls)
    summed = executor.map_in_batches(
        _sum_up, routes.values(), lambda route: sum(map(len, route.parts)) + MEMBER_SIZE
    )
    return [transfers for of_route in summed for transfers in of_route]
