"""How long transfers take on each route: within a group, or between a sender and a receiver."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...classify.communicators import Communicator, Member
from ...common.arrays import Array, groups, pair_key, renumber
from ...intervals import containing
from ...model import SYNCHRONISING, Op, is_among
from .matches import MatchedJob, Matches
from .timeline import Timeline
from .waits import UNMATCHED, Waits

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


class _Calls(NamedTuple):
    """Of one route, as one of its members has them."""

    ranks: tuple[int, ...]
    member: Member
    rows: Array
    transfer_ns: Array


def _collectives(communicator: Communicator, rows: Array) -> _Calls:
    """The last to arrive waits for nobody, so the shortest kernel is the transfer, by any clock."""
    kernels = [
        member.rank.traffic.collectives.take(own) for member, own in zip(communicator.members, rows)
    ]
    sizes = np.array([own.size for own in kernels])
    op = kernels[0].op
    is_even = (sizes == sizes[0]).all(axis=0) & ((sizes[0] > 0) | (op != Op.ALL_TO_ALL))
    kept = is_among(op, SYNCHRONISING) & is_even
    shortest_ns = np.min([own.duration for own in kernels], axis=0)
    return _Calls(communicator.ranks, communicator.members[0], rows[0][kept], shortest_ns[kept])


def _messages(matches: Matches, waits: Waits) -> Iterator[_Calls]:
    """A kernel with two peers is as slow as the slower, so of the two ends the faster counts."""
    for pairs in matches.messages:
        sender, receiver = (matches.communicator.members[i] for i in (pairs.sender, pairs.receiver))
        kept = np.ones(len(pairs.sent), bool)
        transfers = []
        for member, rows in ((sender, pairs.sent), (receiver, pairs.received)):
            own = waits.by_rank[member.rank.number]
            kept &= (own.wait_ns[rows] != UNMATCHED) & ~own.buffered[rows]
            transfers.append(member.rank.traffic.collectives.duration[rows] - own.wait_ns[rows])
        ranks = tuple(sorted((sender.rank.number, receiver.rank.number)))
        yield _Calls(ranks, sender, pairs.sent[kept], np.minimum(*transfers)[kept])


def _summed_up(role: str, calls: _Calls, timeline: Timeline) -> Iterator[Transfers]:
    rank = calls.member.rank
    scope = timeline.placements[rank.number].scope
    kernels = rank.traffic.collectives.take(calls.rows)
    in_scope = containing(scope, kernels.start) >= 0
    kernels, transfer_ns = kernels.take(in_scope), calls.transfer_ns[in_scope]
    kind, _ = renumber(pair_key(renumber(kernels.size)[0], kernels.op))
    costliest = np.argsort(-np.bincount(kind, transfer_ns))[:_MOST_KINDS_OF_CALL]
    rows_of_kind = groups(kind)
    for rows in (rows_of_kind[each] for each in costliest.tolist()):
        op, size = int(kernels.op[rows[0]]), int(kernels.size[rows[0]])
        low, median, high = np.percentile(transfer_ns[rows], (25, 50, 75))
        per_step = len(rows) / len(scope.start)
        yield Transfers(role, calls.ranks, op, size, len(rows), per_step, low, median, high)


def time_routes(matched: MatchedJob, waits: Waits, timeline: Timeline) -> list[Transfers]:
    """Within the steady steps. With a member unrecorded, waiting could pass for transfer."""
    transfers: list[Transfers] = []
    for matches in matched.matches:
        communicator = matches.communicator
        routes = list(_messages(matches, waits))
        if communicator.complete and matches.collectives.size:
            routes.append(_collectives(communicator, matches.collectives))
        for calls in routes:
            transfers += _summed_up(communicator.role, calls, timeline)
    return transfers
