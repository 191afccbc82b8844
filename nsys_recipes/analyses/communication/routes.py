"""How long transfers take on each route: within a group, or between a sender and a receiver."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, groups, pair_key, renumber
from ...label.matching.arrivals import UNMATCHED
from ...label.matching.batches import CallBatch, MessageBatch, call_batches, size_of
from ...label.matching.matches import MatchedJob
from ...label.matching.waits import Waited, Waits
from ...label.timeline.timeline import Timeline
from ...parallel.workers import MEMBER_SIZE, Workers
from ...trace.model import SYNCHRONISING, Columns, Op, is_among
from ...trace.scratch import Shelf, Stored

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
    """Of one route within the steady steps, as the first of its members has them."""

    op: Array
    size: Array
    transfer_ns: Array

    @classmethod
    def of(cls, kernels: Waited, transfer_ns: Array, kept: Array) -> "_Calls":
        """`kernels` are members x calls."""
        return cls(kernels.op[0], kernels.size[0], transfer_ns).take(kept & kernels.is_analysed[0])


class _Route(NamedTuple):
    """Its calls are in a part for each slab."""

    role: str
    ranks: tuple[int, ...]
    steps: int  # in the scope of its first member
    parts: list[Stored[_Calls]]


def _collectives(kernels: Waited) -> _Calls:
    """The last to arrive waits for nobody, so the shortest kernel is the transfer, by any clock."""
    op, size = kernels.op[0], kernels.size[0]
    is_even = (kernels.size == size).all(axis=0) & ((size > 0) | (op != Op.ALL_TO_ALL))
    return _Calls.of(kernels, kernels.duration.min(axis=0), is_among(op, SYNCHRONISING) & is_even)


def _messages(kernels: Waited) -> _Calls:
    """A kernel with two peers is as slow as the slower, so of the two ends the faster counts."""
    kept = ((kernels.wait_ns != UNMATCHED) & ~kernels.buffered).all(axis=0)
    return _Calls.of(kernels, (kernels.duration - kernels.wait_ns).min(axis=0), kept)


def _time_calls(shelf: Shelf, slab: CallBatch[Waited]) -> list[tuple[list[int], Stored[_Calls]]]:
    """For each route, its sender and receiver if it has such, and its calls."""
    if not isinstance(slab, MessageBatch):
        return [([], shelf.put(_collectives(slab.read().kernels)))]
    exchanged = slab.read()
    return [
        (series.ranks.tolist(), shelf.put(_messages(series.kernels)))
        for series in map(exchanged.on, exchanged.routes)
    ]


def _sum_up(_: Shelf, route: _Route) -> list[Transfers]:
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


def time_routes(
    matched: MatchedJob, waits: Waits, timeline: Timeline, workers: Workers
) -> list[Transfers]:
    """Within the steady steps. With a member unrecorded, waiting could pass for transfer."""
    communicators = [each.communicator for each in matched.matches]
    slabs = [
        slab
        for slab in call_batches(matched, waits.by_rank, workers)
        if isinstance(slab, MessageBatch) or communicators[slab.members.number].complete
    ]
    routes: dict[tuple[int, ...], _Route] = {}
    for slab, timed in zip(slabs, workers.each(_time_calls, slabs, size_of)):
        communicator = communicators[slab.members.number]
        for pair, calls in timed:
            first = pair[0] if pair else communicator.members[0].rank.number
            ranks = tuple(sorted(pair)) or communicator.ranks
            steps = len(timeline.windows[first].analysed.start)
            route = _Route(communicator.role, ranks, steps, [])
            routes.setdefault((slab.members.number, *pair), route).parts.append(calls)
    summed = workers.each(
        _sum_up, routes.values(), lambda route: sum(map(len, route.parts)) + MEMBER_SIZE
    )
    return [transfers for of_route in summed for transfers in of_route]
