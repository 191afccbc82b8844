"""Pair each collective with the same one on the other members, and each send with its receive.

Traces have no sequence numbers and begin at different points. But members issue their calls in one order,
so two sequences differ by a shift, and time says which: members of a collective run at the same moment,
and no receive ends before its send starts.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...classify.communicators import Communicator, Member
from ...intervals import Array, Spans, containing, groups, nearest
from ...model import SYNCHRONISING, Columns, Op

_EVEN_SIZED = (Op.ALL_REDUCE, Op.ALL_GATHER, Op.REDUCE_SCATTER, Op.BROADCAST, Op.REDUCE)


@dataclass(frozen=True)
class Sequence(Columns):
    """One member's kernels, on a common clock."""

    row: Array
    start: Array
    end: Array
    op: Array
    size: Array
    step: Array  # the counter in the name of its step, or -1

    @classmethod
    def of(cls, member: Member, rows: Array, shift: int) -> "Sequence":
        table = member.rank.collectives
        size = np.where(np.isin(table.op[rows], _EVEN_SIZED), table.size[rows], -1)
        steps = member.rank.steps
        step = np.r_[steps.counter, -1][containing(Spans(steps.start, steps.end), table.start[rows])]
        return cls(rows, table.start[rows] + shift, table.end[rows] + shift, table.op[rows], size, step)

    @property
    def synchronises(self) -> Array:
        # An exchange whose peers are not recorded counts as a collective only if it behaves like one.
        return np.isin(self.op, (*SYNCHRONISING, Op.SEND_RECV, Op.UNKNOWN))


class Pairs(NamedTuple):
    """Rows of a sender's kernels and of the receiver's kernels that take the same messages."""

    sender: Member
    receiver: Member
    sent: Array
    received: Array


def collective_rows(member: Member) -> Array:
    """Its kernels other than sends and receives to known peers."""
    messages = member.rank.messages
    rows = member.rows
    return rows[~np.isin(rows, messages.row[messages.peer >= 0])] if len(messages) else rows


def same_call(a: Sequence, i: Array, b: Sequence, j: Array) -> Array:
    return np.asarray((a.op[i] == b.op[j]) & ((a.size[i] == b.size[j]) | (a.size[i] < 0) | (b.size[j] < 0)))


def align(a: Sequence, b: Sequence, slack_ns: int) -> Array:
    """For each kernel of `a`, its index in `b`, or -1. Lost records change the shift, so it may take several."""
    found = np.full(len(a), -1)
    if not len(a) or not len(b):
        return found
    ends, strict = np.maximum.accumulate(b.end), a.synchronises
    expected = np.flatnonzero((a.end >= b.start[0] - slack_ns) & (a.start <= ends[-1] + slack_ns))
    free = np.ones(len(b), bool)
    for attempt in range(6):
        left = expected[found[expected] < 0]
        if not len(left):
            break
        votes, counts = np.unique(nearest(ends, a.end[left]) - left, return_counts=True)
        trials = []
        for shift in votes[counts.argmax()] + np.arange(-2, 3):
            i = np.flatnonzero(found < 0)
            i = i[(i + shift >= 0) & (i + shift < len(b))]
            j = i + shift
            together = np.maximum(a.start[i], b.start[j]) <= np.minimum(a.end[i], b.end[j]) + slack_ns
            i = i[free[j] & same_call(a, i, b, j) & (together | (~strict[i] & (attempt == 0)))]
            if len(i):
                apart = (a.end[i] - b.end[i + shift]).astype(float)
                trials.append((np.abs(apart - apart.mean()).mean() + 0.05 * abs(apart.mean()), shift, i))
        if not trials:
            break
        # Of the shifts that fit about equally many, the right one has the steadiest ends.
        most = max(len(i) for *_, i in trials)
        _, shift, i = min((t for t in trials if len(t[2]) >= 0.8 * most), key=lambda t: t[0])
        found[i], free[i + shift] = i + shift, False
    # Sequences that only meet here and there are not the same calls.
    both = min(len(expected), int(((b.end >= a.start[0]) & (b.start <= a.end.max())).sum()))
    return found if (found >= 0).sum() >= 0.8 * both else np.full(len(a), -1)


def match_collectives(sequences: list[Sequence], slack_ns: int) -> list[Sequence]:
    """Each member's kernels for the collectives that were found on all of them."""
    longest = max(sequences, key=len)
    found = [np.arange(len(s)) if s is longest else align(longest, s, slack_ns) for s in sequences]
    everywhere = np.min(found, axis=0) >= 0
    return [sequence.take(at[everywhere]) for sequence, at in zip(sequences, found)]


def _positions(c: Communicator) -> dict[int, Member]:
    """The members by their number within the group, which is how payloads name peers."""
    found = {}
    for member in c.members:
        group, messages = member.channel.group, member.rank.messages
        peers = np.unique(messages.peer[member.rank.collectives.channel[messages.row] == member.index]).tolist()
        if group and group.position is not None:
            found[group.position] = member
        elif c.size == len(c.ranks):
            found[c.ranks.index(member.rank.number)] = member
        elif len(peers) == 2 and peers[1] - peers[0] == 2:  # the middle of a pipeline
            found[peers[0] + 1] = member
        elif len(peers) == 1 and member is c.members[0] and peers[0] == 1:
            found[0] = member
        elif len(peers) == 1 and member is c.members[-1]:
            found[peers[0] + 1] = member
    return found


def match_messages(c: Communicator, shifts: dict[int, int], slack_ns: int) -> Iterator[Pairs]:
    members = _positions(c)
    queues: dict[tuple[int, int, bool], tuple[Array, Array]] = {}
    for position, member in members.items():
        messages = member.rank.messages
        messages = messages.take((member.rank.collectives.channel[messages.row] == member.index) & (messages.peer >= 0))
        for key, rows in groups(messages.peer * 2 + messages.sends).items():
            queues[position, key // 2, bool(key % 2)] = messages.row[rows], messages.size[rows]
    for (source, target, sends), (sent, sent_size) in queues.items():
        if not sends or source == target or (target, source, False) not in queues:
            continue
        sender, receiver = members[source], members[target]
        received, received_size = queues[target, source, False]
        started = sender.rank.collectives.start[sent] + shifts[sender.rank.number]
        ended = receiver.rank.collectives.end[received] + shifts[receiver.rank.number]
        # Receive j takes at most the latest send that had started. Some time the queue is empty, so the
        # tightest of these bounds is the shift. After the sender's capture ends there is no bound.
        seen = np.flatnonzero(ended <= sender.rank.last_ns + shifts[sender.rank.number] + slack_ns)
        seen = seen[ended[seen] >= sender.rank.first_ns + shifts[sender.rank.number]]
        if not len(seen):
            continue
        bounds = np.searchsorted(started, ended[seen] + slack_ns, side="right") - 1 - seen
        j = np.arange(len(received))
        j = j[(j + bounds.min() >= 0) & (j + bounds.min() < len(sent))]
        i = j + bounds.min()
        # A wrong shift, as after lost records, shows as sizes that differ.
        if (sent_size[i] == received_size[j]).all():
            yield Pairs(sender, receiver, sent[i], received[j])
