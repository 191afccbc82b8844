"""Split each communication kernel into waiting and transfer, and trace each wait to its cause."""

from dataclasses import dataclass

import numpy as np

from ...classify.communicators import Communicator, Member
from ...classify.job import Job
from ...intervals import Array
from .clocks import Clocks
from .matching import Sequence, collective_rows, match_collectives, match_messages

UNMATCHED = -1


@dataclass(frozen=True)
class Waits:
    """By rank, a value for each of its collectives."""

    wait_ns: dict[int, Array]  # from its start until the last member started; UNMATCHED if that is unknown
    cause: dict[int, Array]  # the rank at the far end of the chain of waits, or -1
    buffered: dict[int, Array]  # its send and receive did not run together, so its length is not the transfer's
    scatter_ns: int  # how far the ends of one collective usually differ: the noise of these figures


class _Ledger:
    """All ranks' collectives in one numbering."""

    def __init__(self, job: Job) -> None:
        counts = [len(rank.collectives) for rank in job.ranks]
        self.edges = np.cumsum([0, *counts])
        self.first = {rank.number: int(edge) for rank, edge in zip(job.ranks, self.edges)}
        self.wait = np.full(self.edges[-1], UNMATCHED, np.int64)
        self.late = np.full(self.edges[-1], -1, np.int64)  # the kernel that it waited for
        self.buffered = np.zeros(self.edges[-1], bool)

    def ids(self, member: Member, rows: Array) -> Array:
        return np.asarray(rows + self.first[member.rank.number])

    def note(self, ids: Array, wait: Array, late: Array) -> None:
        """A kernel with several peers waits for the last of them."""
        np.maximum.at(self.wait, ids, wait)
        longest = (wait == self.wait[ids]) & (wait > 0)
        self.late[ids[longest]] = late[longest]


def _collectives(c: Communicator, shifts: dict[int, int], slack: int, ledger: _Ledger) -> Array:
    """Returns how far apart each matched collective's ends are."""
    members = c.members
    sequences = [Sequence.of(m, collective_rows(m), shifts[m.rank.number]) for m in members]
    matched = match_collectives(sequences, slack)
    start, end = np.array([s.start for s in matched]), np.array([s.end for s in matched])
    ids = np.array([ledger.ids(m, s.row) for m, s in zip(members, matched)])
    last = start.max(axis=0)
    late = np.broadcast_to(ids[start.argmax(axis=0), np.arange(len(last))], ids.shape)
    # The root of a broadcast can finish before others start; whom it waited for is then unknown.
    known = matched[0].synchronises | (last <= end)
    ledger.note(ids[known], (np.minimum(last, end) - start)[known], late[known])
    return np.asarray(np.ptp(end[:, matched[0].synchronises], axis=0))


def _messages(c: Communicator, shifts: dict[int, int], slack: int, ledger: _Ledger) -> None:
    matched = {m.rank.number: np.zeros(len(m.rank.collectives), np.int64) for m in c.members}
    for pairs in match_messages(c, shifts, slack):
        sides = ((pairs.sender, pairs.sent), (pairs.receiver, pairs.received))
        sent = pairs.sender.rank.collectives.end[pairs.sent] + shifts[pairs.sender.rank.number]
        asked = pairs.receiver.rank.collectives.start[pairs.received] + shifts[pairs.receiver.rank.number]
        buffered = sent < asked
        for (me, mine), (peer, theirs) in (sides, sides[::-1]):
            table, shift = me.rank.collectives, shifts[me.rank.number]
            arrived = peer.rank.collectives.start[theirs] + shifts[peer.rank.number] - shift
            wait = (np.minimum(arrived, table.end[mine]) - table.start[mine]).clip(0)
            wait[buffered] = 0
            ledger.buffered[ledger.ids(me, mine[buffered])] = True
            ledger.note(ledger.ids(me, mine), wait, ledger.ids(peer, theirs))
            np.add.at(matched[me.rank.number], mine, 1)
    for member in c.members:  # a kernel's wait is known only if all of its messages are
        messages, rows = member.rank.messages, member.rows
        needed = np.bincount(messages.row[messages.peer >= 0], minlength=len(member.rank.collectives))
        partial = ledger.ids(member, rows[matched[member.rank.number][rows] < needed[rows]])
        ledger.wait[partial], ledger.late[partial] = UNMATCHED, -1


def _causes(job: Job, ledger: _Ledger) -> Array:
    """A rank that came late because it had itself been waiting passes the blame on.

    It does so if, since its previous call on the same communicator, it waited for at least half as long
    as it made the other wait.
    """
    total = np.r_[0, np.cumsum(ledger.wait.clip(0))]
    previous = np.zeros(len(ledger.wait), np.int64)
    for rank, first in zip(job.ranks, ledger.edges):
        channel = rank.collectives.channel
        order = np.argsort(channel, kind="stable")
        follows = np.r_[False, np.diff(channel[order]) == 0][: len(order)]
        previous[first + order] = first + np.where(follows, np.roll(order, 1) + 1, 0)
    waiting = np.flatnonzero(ledger.late >= 0)
    late = ledger.late[waiting]
    reach = np.searchsorted(total, total[late] - (ledger.wait[waiting] + 1) // 2, side="right") - 1
    parent = np.arange(len(ledger.wait))
    passed = reach >= previous[late]
    parent[waiting[passed]] = reach[passed]
    for _ in range(12):  # each round doubles the length of the chains followed
        parent = parent[parent]
    numbers = np.array([rank.number for rank in job.ranks], np.int32)
    culprit = ledger.late[parent]
    return np.where(culprit >= 0, numbers[np.searchsorted(ledger.edges, culprit, side="right") - 1], -1)


def split_waits(job: Job, communicators: list[Communicator], clocks: Clocks) -> Waits:
    ledger, scatter = _Ledger(job), [np.zeros(0, np.int64)]
    for c in communicators:
        comparable = len({clocks.island[rank] for rank in c.recorded}) == 1
        if not job.coherent or len(c.members) < 2 or not comparable:
            continue
        shifts = {m.rank.number: m.rank.epoch_ns + clocks.offset_ns[m.rank.number] for m in c.members}
        # In a pipeline of several stages, exchanges without recorded peers cannot be paired.
        if c.role != "pp" or c.found_by == "ID" or c.size == 2:
            scatter.append(_collectives(c, shifts, clocks.slack_ns, ledger))
        if any(len(m.rank.messages) for m in c.members):
            _messages(c, shifts, clocks.slack_ns // 3, ledger)
    cause, spread = _causes(job, ledger), np.concatenate(scatter)
    cuts = {rank.number: slice(a, b) for rank, a, b in zip(job.ranks, ledger.edges, ledger.edges[1:])}
    return Waits(
        {rank: ledger.wait[rows] for rank, rows in cuts.items()},
        {rank: cause[rows] for rank, rows in cuts.items()},
        {rank: ledger.buffered[rows] for rank, rows in cuts.items()},
        int(np.median(spread)) if len(spread) else 0,
    )
