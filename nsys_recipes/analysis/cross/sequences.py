"""Cut a communicator's members out of their ranks' traffic, in the form that matching takes."""

from collections.abc import Callable

import numpy as np

from ...classify.communicators import Communicator, Member
from ...common.arrays import Array
from ...model import NONE, Op, is_among
from .matching import Correspondent, Exchanges, Sequence

# Puts a rank's own times on the clock that all members share.
OnSharedClock = Callable[[Array], Array]

# All members give these the same size. In an all-to-all they need not.
_EVEN_SIZED = (Op.ALL_REDUCE, Op.ALL_GATHER, Op.REDUCE_SCATTER, Op.BROADCAST, Op.REDUCE)


def collective_rows(member: Member) -> Array:
    """Its kernels other than sends and receives to known peers."""
    traffic = member.rank.traffic
    is_collective = traffic.collectives.endpoint == member.endpoint_index
    is_collective[traffic.messages.row[traffic.messages.peer >= 0]] = False
    return np.flatnonzero(is_collective)


def sequence_of(member: Member, rows: Array, shared: OnSharedClock) -> Sequence:
    """Those of its kernels."""
    kernels = member.rank.traffic.collectives.take(rows)
    size = np.where(is_among(kernels.op, _EVEN_SIZED), kernels.size, NONE)
    return Sequence(
        shared(kernels.start), shared(kernels.end), rows, kernels.op, size, kernels.number
    )


def _position(communicator: Communicator, member: Member) -> int | None:
    """Its number within the group, by which calls name their peers.

    Where that is not recorded and some members are unknown, a pipeline's neighbours give it away.
    """
    group = member.endpoint.group
    if group and group.position is not None:
        return group.position
    if communicator.size == len(communicator.ranks):
        return communicator.ranks.index(member.rank.number)
    match np.unique(member.messages.peer).tolist():
        case [before, after] if after == before + 2:
            return int(before + 1)
        case [1] if member is communicator.members[0]:
            return 0
        case [before] if member is communicator.members[-1]:
            return int(before + 1)
    return None


def correspondent_of(
    communicator: Communicator, member: Member, shared: OnSharedClock
) -> Correspondent:
    """Its sends and receives to known peers."""
    messages = member.messages
    messages = messages.take(messages.peer >= 0)
    kernels = member.rank.traffic.collectives
    exchanges = Exchanges(
        start=shared(kernels.start[messages.row]),
        end=shared(kernels.end[messages.row]),
        row=messages.row,
        sends=messages.sends.astype(bool),
        peer=messages.peer,
        size=messages.size,
    )
    recording = member.rank.recording
    first_ns, last_ns = shared(np.array([recording.first_ns, recording.last_ns])).tolist()
    return Correspondent(_position(communicator, member), exchanges, first_ns, last_ns)
