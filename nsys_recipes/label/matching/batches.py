"""Cut a job's matches into pieces for the workers, and read the kernels that met in each.

A *slab* has all members of a communicator, and as many of its consecutive collectives as fit a
batch. So a communicator that spans the job is shared out by time. Its messages are a slab of their
own, as a kernel with several peers ties their routes together.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from ...common.arrays import Array
from ...parallel.executor import MEMBER_SIZE
from ...trace.scratch import Stored
from ..alignment.collectives import on_all_members
from ..alignment.messages import MessagePairs
from ..endpoints.operations import Messages
from ..endpoints.traffic import Sorted
from .aligned import Aligned, Paired
from .matches import MatchedJob
from .members import Clock

# The ranks' tables: as they were scanned, or later with their waits.
Kernels = TypeVar("Kernels", bound=Sorted)


@dataclass(frozen=True, eq=False)
class Series(Generic[Kernels]):
    """Calls between the same members. All arrays of `kernels` are members x calls."""

    ranks: Array
    clocks: Sequence[Clock]
    kernels: Kernels

    @classmethod
    def of(cls, ranks: Array, clocks: Sequence[Clock], kernels: list[Kernels]) -> "Series[Kernels]":
        """From each member's kernels."""
        stacked = {
            name: np.array([getattr(own, name) for own in kernels]) for name in kernels[0].columns()
        }
        return cls(ranks, clocks, type(kernels[0])(**stacked))

    @property
    def calls(self) -> int:
        """How many there are."""
        return int(self.kernels.start.shape[1])

    def take(self, calls: Array) -> "Series[Kernels]":
        """Those calls."""
        columns = {name: values[:, calls] for name, values in self.kernels.columns().items()}
        return Series(self.ranks, self.clocks, type(self.kernels)(**columns))

    def _shared(self, times: Array) -> Array:
        return np.array([clock.shared(own) for clock, own in zip(self.clocks, times)])

    @cached_property
    def start(self) -> Array:
        """On the shared clock."""
        return self._shared(self.kernels.start)

    @cached_property
    def end(self) -> Array:
        """Likewise."""
        return self._shared(self.kernels.end)


@dataclass(frozen=True, eq=False)
class Members(Generic[Kernels]):
    """A communicator's members."""

    number: int  # among the job's matches
    ranks: Array
    clocks: list[Clock]
    kernels: list[Stored[Kernels]]


@dataclass(frozen=True, eq=False)
class CollectiveBatch(Generic[Kernels]):
    """Some of a communicator's collectives."""

    members: Members[Kernels]
    aligned: Aligned
    calls: slice

    @property
    def size(self) -> int:
        """For a batch."""
        return len(self.members.ranks) * int(self.calls.stop - self.calls.start + MEMBER_SIZE)

    def read(self) -> Series[Kernels]:
        """Those that were found on all members."""
        kernels = []
        for stored, places in zip(
            self.members.kernels, on_all_members(self.aligned.places(self.calls))
        ):
            first, stop = (places.min(), places.max() + 1) if len(places) else (0, 0)
            kernels.append(stored.part(first, stop).read().take(places - first))
        return Series.of(self.members.ranks, self.members.clocks, kernels)


class Exchanged(Generic[Kernels]):
    """A communicator's paired messages, and all kernels of each of its members."""

    def __init__(self, members: Members[Kernels], paired: Paired) -> None:
        self._crew = members
        self.kernels = [stored.read() for stored in members.kernels]
        self.routes: list[MessagePairs] = paired.routes()

    def between(self, members: Sequence[int], places: Sequence[Array] | Array) -> Series[Kernels]:
        """Those members' kernels at those places."""
        return Series.of(
            self._crew.ranks[list(members)],
            [self._crew.clocks[member] for member in members],
            [self.kernels[member].take(own) for member, own in zip(members, places)],
        )

    def on(self, route: MessagePairs) -> Series[Kernels]:
        """The sender's kernels and the receiver's."""
        return self.between((route.sender, route.receiver), (route.sent, route.received))


@dataclass(frozen=True, eq=False)
class MessageBatch(Generic[Kernels]):
    """All of a communicator's messages."""

    members: Members[Kernels]
    paired: Stored[Paired]
    messages: list[Stored[Messages]]  # of each member, paired or not
    unfitted_drift_ns: int

    @property
    def size(self) -> int:
        """For a batch."""
        return sum(len(stored) + MEMBER_SIZE for stored in self.members.kernels)

    def read(self) -> Exchanged[Kernels]:
        """Its kernels."""
        return Exchanged(self.members, self.paired.read())


CallBatch = CollectiveBatch[Kernels] | MessageBatch[Kernels]


# Cuts that many calls of that many members each into batches.
Slicer = Callable[[int, int], list[slice]]


def call_batches(
    matched: MatchedJob, of_rank: Mapping[int, Stored[Kernels]], slices: Slicer
) -> Iterator[CallBatch[Kernels]]:
    """One communicator after another: its collectives in their order, and then its messages."""
    clocks = matched.clocks
    for number, (communicator, aligned, paired) in enumerate(matched.matches):
        members = communicator.members
        group = Members(
            number=number,
            ranks=np.array(communicator.recorded),
            clocks=[clocks.of(each.rank) for each in members],
            kernels=[each.own(of_rank[each.rank.number]) for each in members],
        )
        for calls in slices(aligned.collectives, len(members)):
            yield CollectiveBatch(group, aligned, calls)
        if paired is not None:
            messages = [each.messages for each in members]
            yield MessageBatch(group, paired, messages, clocks.unfitted_drift_ns(communicator))


def size_of(slab: CallBatch[Kernels]) -> int:
    """For a batch."""
    return slab.size
