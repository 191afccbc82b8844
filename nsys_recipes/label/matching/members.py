"""Small handles to a communicator's members for the workers, and their calls as read from them."""

from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...parallel.executor import MEMBER_SIZE
from ...trace.model import NONE, Op, is_among
from ...trace.scratch import Stored
from ..alignment.messages import Correspondent, Exchanges
from ..alignment.offsets import drifted
from ..alignment.sequences import Sequence
from ..endpoints.operations import Messages
from ..endpoints.traffic import KernelsByEndpoint
from ..groups.communicators import Communicator, Member
from ..ranks.rank import Rank

# All members give these the same size. In an all-to-all they need not.
_EVEN_SIZED = (Op.ALL_REDUCE, Op.ALL_GATHER, Op.REDUCE_SCATTER, Op.BROADCAST, Op.REDUCE)


class Clock(NamedTuple):
    """The conversion of a rank's own times to the clock that all members share."""

    shift_ns: int
    drift: float  # how much more to add for each nanosecond after the anchor
    anchor_ns: int  # in the rank's own time

    @classmethod
    def of(cls, rank: Rank, offset_ns: int, drift: float, anchor_ns: int) -> "Clock":
        """Make a rank's clock from its offset, drift and anchor, which are as in `Clocks`."""
        epoch_ns = rank.recording.epoch_ns
        return cls(epoch_ns + offset_ns, drift, anchor_ns - epoch_ns)

    def shared(self, times: Array) -> Array:
        """Convert the rank's own times to the shared clock."""
        shifted = times + self.shift_ns
        if self.drift:
            shifted += drifted(self.drift, times - self.anchor_ns)
        return np.asarray(shifted)


class MemberCalls(NamedTuple):
    """One member's stored collectives and its clock, which is all that a worker needs of it."""

    rank: int
    collectives: Stored[KernelsByEndpoint]
    clock: Clock

    @classmethod
    def of(cls, member: Member, clock: Clock) -> "MemberCalls":
        """Take a member's collectives, leaving out its sends and receives with known peers."""
        rows = member.rows
        collectives = member.rank.traffic.kernels.part(rows.first, rows.first_exchange)
        return cls(member.rank.number, collectives, clock)

    @property
    def size(self) -> int:
        """The cost of reading this member, in the executor's unit of communication kernels."""
        return len(self.collectives) + MEMBER_SIZE

    def sequence(self) -> Sequence:
        """Read the collectives in call order, on the shared clock. `row` is their endpoint row."""
        kernels, shared = self.collectives.read(), self.clock.shared
        size = np.where(is_among(kernels.op, _EVEN_SIZED), kernels.size, NONE)
        rows = np.arange(len(kernels))
        return Sequence(
            shared(kernels.start), shared(kernels.end), rows, kernels.op, size, kernels.number
        )


class Sender(NamedTuple):
    """A member of a communicator that has messages."""

    kernels: Stored[KernelsByEndpoint]
    messages: Stored[Messages]
    clock: Clock
    position: int | None  # its number within the group, by which calls name their peers
    extent_ns: tuple[int, int]  # of its capture


def senders_of(communicator: Communicator, clocks: list[Clock]) -> list[Sender]:
    """Describe each member for the pairing of messages. `clocks` has one for each member."""
    all_are_known = communicator.size == len(communicator.ranks)
    known_positions = {rank: position for position, rank in enumerate(communicator.ranks)}
    senders = []
    for member, clock in zip(communicator.members, clocks):
        group, recording = member.endpoint.group, member.rank.recording
        position = group.position if group else None
        if position is None and all_are_known:
            position = known_positions[member.rank.number]
        extent_ns = recording.first_ns, recording.last_ns
        senders.append(Sender(member.kernels, member.messages, clock, position, extent_ns))
    return senders


def _position_by_peers(peers: list[int], is_first: bool, is_last: bool) -> int | None:
    """Infer a member's unrecorded position in a pipeline from its peers' positions, if possible."""
    match peers:
        case [before, after] if after == before + 2:
            return before + 1
        case [1] if is_first:
            return 0
        case [before] if is_last:
            return before + 1
    return None


def correspondents_of(senders: list[Sender]) -> list[Correspondent]:
    """Read each member's sends and receives with known peers, on the shared clock.

    The `row` of each is its kernel's row among the kernels of the member's endpoint.
    """
    correspondents = []
    for sender in senders:
        messages, position = sender.messages.read(), sender.position
        if position is None:
            peers = np.unique(messages.peer).tolist()
            position = _position_by_peers(peers, sender is senders[0], sender is senders[-1])
        messages = messages.take(messages.peer >= 0)
        kernels, shared = sender.kernels.columns("start", "end"), sender.clock.shared
        exchanges = Exchanges(
            start=shared(kernels["start"][messages.row]),
            end=shared(kernels["end"][messages.row]),
            row=messages.row,
            sends=messages.sends.astype(bool),
            peer=messages.peer,
            size=messages.size,
        )
        first_ns, last_ns = shared(np.array(sender.extent_ns)).tolist()
        correspondents.append(Correspondent(position, exchanges, first_ns, last_ns))
    return correspondents
