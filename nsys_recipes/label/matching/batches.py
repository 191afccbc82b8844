"""Cut a job's matched calls into batches for the workers, and read the kernels of each batch.

A `CollectiveBatch` has all members of a communicator, and as many of its consecutive collectives as
fit the executor's batch size. So a communicator that spans the job is split by time. All its
messages form one `MessageBatch`, as a kernel with several peers ties their routes together.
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
from ..endpoints.traffic import KernelsByEndpoint
from .aligned import Aligned, Paired
from .matches import MatchedJob
from .members import Clock

# A rank's table of kernels: `KernelsByEndpoint` as scanned, or `Waited` once waits are known.
Kernels = TypeVar("Kernels", bound=KernelsByEndpoint)


@dataclass(frozen=True, eq=False)
class Series(Generic[Kernels]):
    """A series of calls between the same members. All arrays of `kernels` are members x calls."""

    ranks: Array
    clocks: Sequence[Clock]
    kernels: Kernels

    @classmethod
    def of(cls, ranks: Array, clocks: Sequence[Clock], kernels: list[Kernels]) -> "Series[Kernels]":
        """Stack one table of kernels for each member, all in the same order of calls."""
        stacked = {
            name: np.array([getattr(own, name) for own in kernels]) for name in kernels[0].columns()
        }
        return cls(ranks, clocks, type(kernels[0])(**stacked))

    @property
    def calls(self) -> int:
        """The number of calls."""
        return int(self.kernels.start.shape[1])

    def take(self, calls: Array) -> "Series[Kernels]":
        """Return a series of only the selected calls."""
        columns = {name: values[:, calls] for name, values in self.kernels.columns().items()}
        return Series(self.ranks, self.clocks, type(self.kernels)(**columns))

    def _shared(self, times: Array) -> Array:
        return np.array([clock.shared(own) for clock, own in zip(self.clocks, times)])

    @cached_property
    def start(self) -> Array:
        """The kernels' starts on the shared clock, as members x calls."""
        return self._shared(self.kernels.start)

    @cached_property
    def end(self) -> Array:
        """The kernels' ends on the shared clock, as members x calls."""
        return self._shared(self.kernels.end)


@dataclass(frozen=True, eq=False)
class Members(Generic[Kernels]):
    """A communicator's members: the rank, the clock and the stored kernels of each."""

    number: int  # the communicator's index in `MatchedJob.matches`
    ranks: Array
    clocks: list[Clock]
    kernels: list[Stored[Kernels]]


@dataclass(frozen=True, eq=False)
class CollectiveBatch(Generic[Kernels]):
    """A range of consecutive collectives of one communicator, on all its members."""

    members: Members[Kernels]
    aligned: Aligned
    calls: slice

    @property
    def size(self) -> int:
        """The cost of this batch, in the executor's unit of communication kernels."""
        return len(self.members.ranks) * int(self.calls.stop - self.calls.start + MEMBER_SIZE)

    def read(self) -> Series[Kernels]:
        """Read the kernels of the batch's collectives that were found on all members."""
        kernels = []
        for stored, rows in zip(
            self.members.kernels, on_all_members(self.aligned.endpoint_rows(self.calls))
        ):
            first, stop = (rows.min(), rows.max() + 1) if len(rows) else (0, 0)
            kernels.append(stored.part(first, stop).read().take(rows - first))
        return Series.of(self.members.ranks, self.members.clocks, kernels)


class Exchanged(Generic[Kernels]):
    """A communicator's paired messages, and all kernels of each of its members."""

    def __init__(self, members: Members[Kernels], paired: Paired) -> None:
        self._members = members
        self.kernels = [stored.read() for stored in members.kernels]
        self.routes: list[MessagePairs] = paired.routes()

    def between(self, members: Sequence[int], rows: Sequence[Array] | Array) -> Series[Kernels]:
        """Make a series of the given members' kernels, taking the given endpoint rows of each."""
        return Series.of(
            self._members.ranks[list(members)],
            [self._members.clocks[member] for member in members],
            [self.kernels[member].take(own) for member, own in zip(members, rows)],
        )

    def on(self, route: MessagePairs) -> Series[Kernels]:
        """Make a series of one route's messages: the sender's kernels, then the receiver's."""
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
        """The cost of this batch, in the executor's unit of communication kernels."""
        return sum(len(stored) + MEMBER_SIZE for stored in self.members.kernels)

    def read(self) -> Exchanged[Kernels]:
        """Read the members' kernels, and the pairs of sends and receives."""
        return Exchanged(self.members, self.paired.read())


CallBatch = CollectiveBatch[Kernels] | MessageBatch[Kernels]


# Takes the numbers of calls and of members, and returns the range of calls for each batch.
Slicer = Callable[[int, int], list[slice]]


def call_batches(
    matched: MatchedJob, of_rank: Mapping[int, Stored[Kernels]], slices: Slicer
) -> Iterator[CallBatch[Kernels]]:
    """Yield each communicator's batches: its collectives in their order, and then its messages.

    `of_rank` has each rank's table of communication kernels.
    """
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


def size_of(batch: CallBatch[Kernels]) -> int:
    """Return the cost of a batch of calls, as `Executor.batches` needs it."""
    return batch.size
