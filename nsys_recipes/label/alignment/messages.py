"""Pair each send with its receive.

A *route* leads from one sender to one receiver. Its messages keep their order, and no receive ends
before its send has started.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, groups
from ...common.decisions import at_most
from ...trace.intervals import last_at_or_before
from ...trace.model import Events

# Of the shifts that the clocks' error allows, this many are tried.
_MOST_SHIFTS_WITHIN_SLACK = 6


@dataclass(frozen=True, eq=False, repr=False)
class Exchanges(Events):
    """One member's sends and receives in order, with their kernels' times on the shared clock."""

    row: Array  # among the kernels of the member's endpoint
    sends: Array  # true for a send, false for a receive
    peer: Array  # its position within the group
    size: Array


class Correspondent(NamedTuple):
    """A member that sends or receives."""

    position: int | None  # within the group
    exchanges: Exchanges
    first_ns: int  # its capture's extent, on the shared clock
    last_ns: int


class MessagePairs(NamedTuple):
    """The paired messages of one route: kernel `sent[i]` sends what `received[i]` receives."""

    sender: int  # index into the members
    receiver: int
    sent: Array  # rows among the kernels of the sender's endpoint
    received: Array  # rows among those of the receiver's
    size: Array


def _pair_up(
    sender: Correspondent,
    sent: Exchanges,
    received: Exchanges,
    slack_ns: int,
) -> tuple[Array, Array, Array] | None:
    """Pair the sends and receives on one route. Returns the rows of both, and the sizes.

    A receive takes at most the latest send that had started when it ended. At some time nothing is
    in flight, so the tightest of these bounds is the shift. Outside the sender's capture there is
    no bound.

        receive                       0   1   2
        latest send started by then   4   4   6
        the shift is at most          4   3   4     so receive 0 takes send 3

    With too little slack, one error of the clocks gives every receive the send before its own; with
    too much, the one after. Of the shifts that the slack allows, that with the closest ends wins.
    """
    while_recorded = (received.end >= sender.first_ns) & (received.end <= sender.last_ns + slack_ns)
    bounding = np.flatnonzero(while_recorded)
    if not len(bounding):
        return None
    lowest, highest = (
        int((last_at_or_before(sent.start, received.end[bounding] + ns) - bounding).min())
        for ns in (0, slack_ns)
    )

    def paired_receives(shift: int) -> Array:
        return np.arange(max(-shift, 0), min(len(received), len(sent) - shift))

    def distance_of_ends(shift: int) -> float:
        receives = paired_receives(shift)
        distance = np.abs(received.end[receives] - sent.end[receives + shift])
        return float(np.median(distance)) if len(distance) else np.inf

    shift = min(range(lowest, highest + 1)[:_MOST_SHIFTS_WITHIN_SLACK], key=distance_of_ends)
    receives = paired_receives(shift)
    sends = receives + shift
    # A wrong shift, as after lost records, shows as sizes that differ.
    unequal = (sent.size[sends] != received.size[receives]).sum()
    what = f"count of unequal sizes on the route from member {sender.position}"
    if not at_most(what, unequal, 0):
        return None
    return sent.row[sends], received.row[receives], sent.size[sends]


def _by_peer(exchanges: Exchanges) -> dict[int, Exchanges]:
    return {peer: exchanges.take(rows) for peer, rows in groups(exchanges.peer).items()}


def match_messages(members: list[Correspondent], slack_ns: int) -> list[MessagePairs]:
    """Pair the messages on each route between members. The clocks may be off by `slack_ns`."""
    index_at = {
        member.position: index
        for index, member in enumerate(members)
        if member.position is not None
    }
    inboxes = [_by_peer(member.exchanges.take(~member.exchanges.sends)) for member in members]
    pairs = []
    for position, sender in index_at.items():
        exchanges = members[sender].exchanges
        for peer, sent in _by_peer(exchanges.take(exchanges.sends)).items():
            receiver = index_at.get(peer)
            if receiver is None or receiver == sender:
                continue
            received = inboxes[receiver].get(position)
            if received and (rows := _pair_up(members[sender], sent, received, slack_ns)):
                pairs.append(MessagePairs(sender, receiver, *rows))
    return pairs
