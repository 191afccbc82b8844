"""Match each communicator's collectives and messages on the workers, and store the matches.

Every member is aligned to the *reference*, the member with most collectives. So a large
communicator can be split among workers in *chunks* of consecutive members. A match is stored as an
*endpoint row*: the kernel's row among that member's kernels of this communicator.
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
    """A communicator whose collectives are to be matched across its members."""

    name: str
    members: list[MemberCalls]
    slack_ns: int
    delegates: frozenset[int] = frozenset()  # indices of the members that stand for their nodes


class _Task(NamedTuple):
    """One chunk of members, to be aligned to the reference by a worker."""

    name: str  # of the communicator
    reference: MemberCalls
    members: list[MemberCalls]
    are_delegates: Array
    slack_ns: int


class _Chunk(NamedTuple):
    """The matches that were found on one chunk of consecutive members."""

    members: int
    endpoint_rows: Stored[Rows]  # members x collectives, flattened; NONE where one is not found
    found: Stored[Rows]  # for each collective, whether all `members` and all `delegates` have it
    is_whole: bool  # every collective was found on every member of the chunk


class Aligned(NamedTuple):
    """The endpoint row of each of the reference's collectives on each member, or NONE."""

    collectives: int  # how many the reference has
    chunks: list[_Chunk]

    @property
    def is_whole(self) -> bool:
        """Whether every collective was found on every member."""
        return all(chunk.is_whole for chunk in self.chunks)

    def of_members(self) -> list[Stored[Rows]]:
        """Return for each member a handle to its column `endpoint_row`."""
        count = self.collectives
        return [
            chunk.endpoint_rows.part(member * count, (member + 1) * count)
            for chunk in self.chunks
            for member in range(chunk.members)
        ]

    def found_on_all(self, of: str) -> Array:
        """Say for each collective whether it was found on all "members", or all "delegates"."""
        return np.asarray(np.all([chunk.found.columns(of)[of] for chunk in self.chunks], axis=0))

    def endpoint_rows(self, calls: slice) -> Array:
        """Read the endpoint rows of a range of collectives, as members x collectives."""
        return np.vstack(
            [
                np.array(
                    chunk.endpoint_rows.mapped("endpoint_row").reshape(chunk.members, -1)[:, calls]
                )
                for chunk in self.chunks
            ]
        )


def _align_chunk(scratch: Scratch, task: _Task) -> _Chunk:
    """Find the reference's collectives on each member of a chunk, and store the result."""
    reference = task.reference.sequence()
    endpoint_rows = np.empty((len(task.members), len(reference)), np.int32)
    for index, member in enumerate(task.members):
        if member is task.reference:
            endpoint_rows[index] = reference.row
            continue
        with deciding(f"Matching {task.name}, ranks {task.reference.rank} and {member.rank}"):
            endpoint_rows[index] = rows_of_partners(reference, member.sequence(), task.slack_ns)
    is_found = endpoint_rows != NONE
    found = {"members": is_found.all(axis=0), "delegates": is_found[task.are_delegates].all(axis=0)}
    stored = scratch.put_rows({"endpoint_row": endpoint_rows.ravel()})
    return _Chunk(len(endpoint_rows), stored, scratch.put_rows(found), bool(is_found.all()))


def _tasks(communicator: ToAlign, executor: Executor) -> list[_Task]:
    """Split a communicator's members into chunks. There are none if it has no collectives."""
    members = communicator.members
    reference = max(members, key=lambda member: member.size)
    if not len(reference.collectives):
        return []
    are_delegates = np.array([member in communicator.delegates for member in range(len(members))])
    return [
        _Task(
            communicator.name,
            reference,
            members[chunk],
            are_delegates[chunk],
            communicator.slack_ns,
        )
        for chunk in executor.slices(len(members), reference.size)
    ]


def align_all(communicators: list[ToAlign], scratch: Scratch, executor: Executor) -> list[Aligned]:
    """Find each communicator's collectives on all its members."""
    tasks = [_tasks(each, executor) for each in communicators]
    chunks = executor.map_nested(
        partial(_align_chunk, scratch), tasks, lambda task: task.reference.size * len(task.members)
    )
    return [Aligned(len(own[0].found) if own else 0, own) for own in chunks]


@dataclass(frozen=True, eq=False, repr=False)
class Paired(Columns):
    """The `MessagePairs` of a communicator, one route after another."""

    sender: Array
    receiver: Array
    sent: Array
    received: Array
    size: Array

    def routes(self) -> list[MessagePairs]:
        """Split the table into its routes (sender to receiver), in the order they were stored."""
        by_route = groups(pair_key(self.sender, self.receiver)).values()
        routes = (self.take(rows) for rows in sorted(by_route, key=lambda rows: rows[0]))
        return [
            MessagePairs(int(own.sender[0]), int(own.receiver[0]), own.sent, own.received, own.size)
            for own in routes
        ]


class ToPair(NamedTuple):
    """A communicator whose sends are to be paired with its receives."""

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
