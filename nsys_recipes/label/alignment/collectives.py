"""Pair each collective with the same one on the other members, and each send with its receive.

Most traces have no sequence numbers, and they begin at different points. But members issue their
calls in one order, so two sequences differ by a shift, and time says which: the members of a
collective run at the same moment, and no receive ends before its send starts.

These are pure functions of one communicator's arrays. They know nothing of ranks or of the job.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, groups
from ...trace.intervals import last_at_or_before, nearest
from ...trace.model import NONE, Events, Op, is_among, waits_for_all

# Each run of lost records changes the shift. A sequence with more runs is not worth matching.
_MOST_SHIFTS = 6

# Where calls follow each other closely, the nearest end can be a neighbour's. So the shifts around
# the one with most votes are tried too.
_NEIGHBOURING_SHIFTS = np.arange(-2, 3)

# A shift competes if it fits this part of what the best one fits: at the edges, a wrong shift can
# fit one or two more.
_ABOUT_AS_MANY = 0.8

# A constant distance between ends may be the clocks' error, so it only breaks near ties.
_WEIGHT_OF_CONSTANT_DISTANCE = 0.05

# Sequences of the same calls meet almost throughout the time that both cover.
_LEAST_MATCHED_SHARE = 0.8

# This part must run together before the order alone is trusted with the rest.
_LEAST_MEETING_SHARE = 0.5


@dataclass(frozen=True, eq=False, repr=False)
class Sequence(Events):
    """One member's collectives in order, on a clock that all members share."""

    row: Array  # among its rank's communication kernels
    op: Array
    size: Array  # NONE unless it must be equal on all members
    number: Array  # as in Calls


@dataclass(frozen=True, eq=False, repr=False)
class Exchanges(Events):
    """One member's sends and receives in order, with their kernels' times on the shared clock."""

    row: Array
    sends: Array
    peer: Array  # counted within the group
    size: Array


class Correspondent(NamedTuple):
    """A member that sends or receives."""

    position: int | None  # within the group
    exchanges: Exchanges
    first_ns: int  # its capture's extent, on the shared clock
    last_ns: int


class MessagePairs(NamedTuple):
    """Kernel `sent[i]` of one member sends the message that `received[i]` of another receives."""

    sender: int  # index into the members
    receiver: int
    sent: Array  # rows
    received: Array
    size: Array


def must_meet(op: Array) -> Array:
    """Whether it always does. A send can be buffered, and an all-to-all's splits can be empty."""
    return waits_for_all(op) & ~is_among(op, (Op.ALL_TO_ALL, Op.SEND_RECV))


def by_number(a: Sequence, b: Sequence) -> Array | None:
    """As `align`, by the profiler's sequence numbers. None unless each call has one of its own."""
    for calls in (a, b):
        if (calls.number == NONE).any() or len(np.unique(calls.number)) < len(calls):
            return None
    _, in_a, in_b = np.intersect1d(a.number, b.number, assume_unique=True, return_indices=True)
    if not same_call(a, in_a, b, in_b).all():
        return None
    found = np.full(len(a), NONE)
    found[in_a] = in_b
    return found


def same_call(a: Sequence, in_a: Array, b: Sequence, in_b: Array) -> Array:
    """Whether operation and size allow each pair of kernels to be one collective."""
    size_a, size_b = a.size[in_a], b.size[in_b]
    sizes_fit = (size_a == size_b) | (size_a < 0) | (size_b < 0)
    return np.asarray((a.op[in_a] == b.op[in_b]) & sizes_fit)


class _Alignment:
    """Finds the kernels of `a` in `b`, one shift at a time."""

    def __init__(self, a: Sequence, b: Sequence, slack_ns: int) -> None:
        self.found = np.full(len(a), NONE)
        self._a = a
        self._b = b
        self._slack_ns = slack_ns
        self._is_free = np.ones(len(b), bool)
        self._sorted_ends = np.maximum.accumulate(b.end)
        b_has_begun = a.end >= b.start[0] - slack_ns
        b_goes_on = a.start <= self._sorted_ends[-1] + slack_ns
        self.expected = np.flatnonzero(b_has_begun & b_goes_on)

    def _fitting(self, shift: int, may_run_apart: Array) -> Array:
        """The unmatched kernels of `a` that can be matched at that shift."""
        a, b = self._a, self._b
        in_a = np.flatnonzero(self.found == NONE)
        in_a = in_a[(in_a + shift >= 0) & (in_a + shift < len(b))]
        in_b = in_a + shift
        last_start = np.maximum(a.start[in_a], b.start[in_b])
        first_end = np.minimum(a.end[in_a], b.end[in_b])
        times_fit = (last_start <= first_end + self._slack_ns) | may_run_apart[in_a]
        return np.asarray(in_a[self._is_free[in_b] & same_call(a, in_a, b, in_b) & times_fit])

    def _unsteadiness(self, shift: int, in_a: Array) -> float:
        distance = (self._a.end[in_a] - self._b.end[in_a + shift]).astype(float)
        mean = distance.mean()
        return float(np.abs(distance - mean).mean() + _WEIGHT_OF_CONSTANT_DISTANCE * abs(mean))

    def match_best_shift(self, may_run_apart: Array) -> bool:
        """Each unmatched kernel votes for the shift to the nearest end. False if nothing fits.

        Of the shifts that fit about equally many, the right one has the steadiest ends.
        """
        voters = self.expected[self.found[self.expected] == NONE]
        if not len(voters):
            return False
        votes = nearest(self._sorted_ends, self._a.end[voters]) - voters
        shifts, counts = np.unique(votes, return_counts=True)
        tried = shifts[counts.argmax()] + _NEIGHBOURING_SHIFTS
        fitting = {shift: self._fitting(shift, may_run_apart) for shift in tried.tolist()}
        most = max(map(len, fitting.values()))
        if not most:
            return False
        contenders = [shift for shift in fitting if len(fitting[shift]) >= _ABOUT_AS_MANY * most]
        best = min(contenders, key=lambda shift: self._unsteadiness(shift, fitting[shift]))
        self.found[fitting[best]] = fitting[best] + best
        self._is_free[fitting[best] + best] = False
        return True

    def match_by_order(self, may_run_apart: Array) -> None:
        """Match those of the marked kernels whose matched neighbours have one shift."""
        matched = np.flatnonzero(self.found != NONE)
        in_a = np.flatnonzero((self.found == NONE) & may_run_apart)
        if not len(matched) or not len(in_a):
            return
        shifts = self.found[matched] - matched
        after = np.searchsorted(matched, in_a)
        shift = shifts[(after - 1).clip(0)]
        in_b = in_a + shift
        fits = (shift == shifts[after.clip(max=len(matched) - 1)]) & (in_b >= 0)
        fits &= in_b < len(self._b)
        in_a, in_b = in_a[fits], in_b[fits]
        fits = self._is_free[in_b] & same_call(self._a, in_a, self._b, in_b)
        self.found[in_a[fits]] = in_b[fits]


def align(a: Sequence, b: Sequence, slack_ns: int) -> Array:
    """For each kernel of `a`, its index in `b`, or NONE. The clocks may be off by `slack_ns`."""
    nowhere = np.full(len(a), NONE)
    if not len(a) or not len(b):
        return nowhere
    if (found := by_number(a, b)) is not None:
        return found
    alignment = _Alignment(a, b, slack_ns)
    # The members of a broadcast need not run together. Only the main shift is trusted with those.
    may_run_apart = ~waits_for_all(a.op)
    for _ in range(_MOST_SHIFTS):
        if not alignment.match_best_shift(may_run_apart):
            break
        may_run_apart = np.zeros(len(a), bool)

    of_b_during_a = int(((b.end >= a.start[0]) & (b.start <= a.end.max())).sum())
    could_match = min(len(alignment.expected), of_b_during_a)
    if (alignment.found != NONE).sum() >= _LEAST_MEETING_SHARE * could_match:
        alignment.match_by_order(~must_meet(a.op))
    matched = (alignment.found != NONE).sum()
    return alignment.found if matched >= _LEAST_MATCHED_SHARE * could_match else nowhere


def match_collectives(sequences: list[Sequence], slack_ns: int) -> Array:
    """Members x collectives: the row of each member's kernel, or NONE where it was not found.

    The collectives are those of the longest sequence, to which all others are aligned.
    """
    longest = max(sequences, key=len)
    rows = np.empty((len(sequences), len(longest)), np.int32)
    for member, sequence in enumerate(sequences):
        if sequence is longest:
            rows[member] = sequence.row
        else:
            rows[member] = np.append(sequence.row, NONE)[align(longest, sequence, slack_ns)]
    return rows


def on_all_members(rows: Array) -> Array:
    """Of what `match_collectives` gives, the collectives that were found on every member."""
    return np.asarray(rows[:, (rows != NONE).all(axis=0)])


def _pair_up(
    sender: Correspondent,
    sent: Exchanges,
    received: Exchanges,
    slack_ns: int,
) -> tuple[Array, Array, Array] | None:
    """The rows of the sends and receives on one route, which keeps their order, and their sizes.

    A receive takes at most the latest send that had started when it ended. At some time nothing is
    in flight, so the tightest of these bounds is the shift. Outside the sender's capture there is
    no bound.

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

    shift = min(range(lowest, highest + 1)[:_MOST_SHIFTS], key=distance_of_ends)
    receives = paired_receives(shift)
    sends = receives + shift
    # A wrong shift, as after lost records, shows as sizes that differ.
    if (sent.size[sends] != received.size[receives]).any():
        return None
    return sent.row[sends], received.row[receives], sent.size[sends]


def _by_peer(exchanges: Exchanges) -> dict[int, Exchanges]:
    return {peer: exchanges.take(rows) for peer, rows in groups(exchanges.peer).items()}


def match_messages(members: list[Correspondent], slack_ns: int) -> list[MessagePairs]:
    """The pairs on each route from one member to another. The clocks may be off by `slack_ns`."""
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
