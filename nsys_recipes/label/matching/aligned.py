"""Match communicators' collectives and messages on the workers, and store what was found.

Every member is aligned to the one with most collectives, so a large communicator is shared out by
its members.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, Rows, groups, pair_key
from ...common.decisions import deciding
from ...parallel.executor import MEMBER_SIZE, Executor
from ...trace.model import NONE, Columns
from ...trace.scratch import Scratch, Stored
from ..alignment.collectives import rows_of_partners
from ..alignment.messages import MessagePairs, match_messages
from .members import MemberCalls, Sender, correspondents_of


class ToAlign(NamedTuple):
    """A communicator's members."""

    name: str
    parties: list[MemberCalls]
    slack_ns: int
    delegates: frozenset[int] = frozenset()  # the members that stand for their hosts


class _Task(NamedTuple):
    name: str  # of the communicator
    reference: MemberCalls
    parties: list[MemberCalls]
    are_delegates: Array
    slack_ns: int


class _Share(NamedTuple):
    """What was found on some consecutive members."""

    members: int
    places: Stored[Rows]  # members x collectives, row after row
    found: Stored[Rows]  # for each collective, whether all `members` and all `delegates` have it
    is_whole: bool


class Aligned(NamedTuple):
    """Where each member has each collective of the member with most, or NONE."""

    collectives: int
    shares: list[_Share]

    @property
    def is_whole(self) -> bool:
        """Whether all have all."""
        return all(share.is_whole for share in self.shares)

    def of_members(self) -> list[Stored[Rows]]:
        """The column `place` of each."""
        count = self.collectives
        return [
            share.places.part(member * count, (member + 1) * count)
            for share in self.shares
            for member in range(share.members)
        ]

    def found_on_all(self, of: str) -> Array:
        """For each collective. `of` is "members" or "delegates"."""
        return np.asarray(np.all([share.found.columns(of)[of] for share in self.shares], axis=0))

    def places(self, calls: slice) -> Array:
        """Members x those collectives."""
        return np.vstack(
            [
                np.array(share.places.mapped("place").reshape(share.members, -1)[:, calls])
                for share in self.shares
            ]
        )


def _align_share(scratch: Scratch, task: _Task) -> _Share:
    reference = task.reference.sequence()
    places = np.empty((len(task.parties), len(reference)), np.int32)
    for index, member in enumerate(task.parties):
        if member is task.reference:
            places[index] = reference.row
            continue
        with deciding(f"Matching {task.name}, ranks {task.reference.rank} and {member.rank}"):
            places[index] = rows_of_partners(reference, member.sequence(), task.slack_ns)
    is_found = places != NONE
    found = {"members": is_found.all(axis=0), "delegates": is_found[task.are_delegates].all(axis=0)}
    stored = scratch.put_rows({"place": places.ravel()})
    return _Share(len(places), stored, scratch.put_rows(found), bool(is_found.all()))


def _tasks(communicator: ToAlign, executor: Executor) -> list[_Task]:
    parties = communicator.parties
    reference = max(parties, key=lambda party: party.size)
    if not len(reference.collectives):
        return []
    are_delegates = np.array([member in communicator.delegates for member in range(len(parties))])
    return [
        _Task(
            communicator.name,
            reference,
            parties[members],
            are_delegates[members],
            communicator.slack_ns,
        )
        for members in executor.slices(len(parties), reference.size)
    ]


def align_all(communicators: list[ToAlign], scratch: Scratch, executor: Executor) -> list[Aligned]:
    """Find each communicator's collectives on all its members."""
    tasks = [_tasks(each, executor) for each in communicators]
    shares = executor.map_nested(
        partial(_align_share, scratch), tasks, lambda task: task.reference.size * len(task.parties)
    )
    return [Aligned(len(own[0].found) if own else 0, own) for own in shares]


@dataclass(frozen=True, eq=False, repr=False)
class Paired(Columns):
    """The `MessagePairs` of a communicator, one route after another."""

    sender: Array
    receiver: Array
    sent: Array
    received: Array
    size: Array

    def routes(self) -> list[MessagePairs]:
        """In the order in which they were stored."""
        by_route = groups(pair_key(self.sender, self.receiver)).values()
        routes = (self.take(rows) for rows in sorted(by_route, key=lambda rows: rows[0]))
        return [
            MessagePairs(int(own.sender[0]), int(own.receiver[0]), own.sent, own.received, own.size)
            for own in routes
        ]


class ToPair(NamedTuple):
    """A communicator that has messages."""

    name: str
    senders: list[Sender]
    slack_ns: int


def _pair(scratch: Scratch, task: ToPair) -> Stored[Paired] | None:
    with deciding(f"Matching the messages of {task.name}"):
        pairs = match_messages(correspondents_of(task.senders), task.slack_ns)
    routes = [
        Paired(np.full(len(sent), sender), np.full(len(sent), receiver), sent, received, size)
        for sender, receiver, sent, received, size in pairs
    ]
    return scratch.put(Paired.concat(routes)) if routes else None


def pair_all(
    communicators: list[ToPair], scratch: Scratch, executor: Executor
) -> list[Stored[Paired] | None]:
    """Pair each communicator's sends with its receives; None where no route could be paired."""
    return executor.map_in_batches(
        partial(_pair, scratch),
        communicators,
        lambda task: sum(len(sender.kernels) + MEMBER_SIZE for sender in task.senders),
    )
