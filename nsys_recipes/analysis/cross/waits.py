"""Split each communication kernel into waiting and transfer, and trace each wait to its cause.

A kernel waits from its own start until the last of its counterparts has started. The root of a
broadcast can end sooner, and then it has not waited for those that started later.
"""

from typing import NamedTuple

import numpy as np

from ...classify.communicators import Member
from ...classify.job import Job
from ...common.arrays import Array, starts_run
from ...intervals import last_at_or_before
from ...model import NONE, waits_for_all
from .clocks import Clocks
from .matches import MatchedJob, Matches
from .matching import must_meet

UNMATCHED = -1

# Each round doubles the length of the chains of waits that are followed: to 4,096 ranks. Noise in
# the clocks can make a cycle, so there must be a limit.
_ROUNDS_OF_PASSING_ON = 12

# A buffered send is quick. One that is so many times as long as the gap to its receive has waited.
_LONG_FOR_ITS_GAP = 4


class RankWaits(NamedTuple):
    """A value for each of a rank's communication kernels."""

    wait_ns: Array  # UNMATCHED if that is unknown
    cause: Array  # the rank at the far end of the chain of waits, or NONE
    buffered: Array  # its counterparts did not all run with it, so its length is not the transfer


class Waits(NamedTuple):
    """Of the whole job."""

    by_rank: dict[int, RankWaits]
    scatter_ns: int  # how far the ends of one collective usually differ: the noise of these figures


class _Timed(NamedTuple):
    """Some of a member's kernels: their numbers in the ledger, and times on the shared clock."""

    ids: Array
    start: Array
    end: Array


def last_to_start_in_time(start: Array, end: Array) -> Array:
    """Members x collectives: for each, the member that started last before it ended.

    Starts and ends are sorted together, so that each end has as many starts before it as count.
    """
    members = len(start)
    order = np.argsort(np.vstack([start, end]), axis=0, kind="stable")
    starts_so_far = np.empty_like(order)
    np.put_along_axis(starts_so_far, order, np.cumsum(order < members, axis=0), axis=0)
    by_start = np.argsort(start, axis=0, kind="stable")
    return np.take_along_axis(by_start, starts_so_far[members:] - 1, axis=0)


class _Ledger:
    """All ranks' communication kernels in one numbering, with what is known of their waits."""

    def __init__(self, job: Job, clocks: Clocks) -> None:
        self._job = job
        self._clocks = clocks
        self._edges = np.cumsum([0, *(len(rank.traffic.collectives) for rank in job.ranks)])
        self._first_id = {rank.number: int(edge) for rank, edge in zip(job.ranks, self._edges)}
        self._wait_ns = np.full(self._edges[-1], UNMATCHED, np.int64)
        self._waited_for = np.full(self._edges[-1], NONE, np.int64)  # a kernel's number
        self._buffered = np.zeros(self._edges[-1], bool)

    def _timed(self, member: Member, rows: Array) -> _Timed:
        kernels = member.rank.traffic.collectives
        shared = self._clocks.of(member.rank)
        ids = rows.astype(np.int64) + self._first_id[member.rank.number]
        return _Timed(ids, shared(kernels.start[rows]), shared(kernels.end[rows]))

    def _note(self, ids: Array, wait_ns: Array, waited_for: Array) -> None:
        """A kernel with several peers waits for the last of them."""
        np.maximum.at(self._wait_ns, ids, wait_ns)
        is_longest = (wait_ns == self._wait_ns[ids]) & (wait_ns > 0)
        self._waited_for[ids[is_longest]] = waited_for[is_longest]

    def add_collectives(self, matches: Matches) -> Array:
        """Returns how far apart the ends of each synchronising collective are."""
        members, rows = matches.communicator.members, matches.collectives
        timed = [self._timed(member, own_rows) for member, own_rows in zip(members, rows)]
        ids, start, end = map(np.array, zip(*timed))  # members x collectives
        op = members[0].rank.traffic.collectives.op[rows[0]]
        synchronises = waits_for_all(op)
        # Where all must meet, a start after another's end only shows the clocks' error.
        ran_apart = ~must_meet(op) & (start.max(axis=0) > end.min(axis=0))
        awaited = np.tile(start.argmax(axis=0), (len(members), 1))
        awaited[:, ran_apart] = last_to_start_in_time(start[:, ran_apart], end[:, ran_apart])
        wait_ns = np.minimum(np.take_along_axis(start, awaited, axis=0), end) - start
        self._note(ids.ravel(), wait_ns.ravel(), np.take_along_axis(ids, awaited, axis=0).ravel())
        self._buffered[ids[:, ran_apart]] = True
        return np.asarray(np.ptp(end[:, synchronises & ~ran_apart], axis=0))

    def add_messages(self, matches: Matches) -> None:
        """A send that ends before its receive starts was buffered, and neither of them waited.

        But one that took long, and ends only just before, shows the clocks' drift.
        """
        members = matches.communicator.members
        drift_ns = self._clocks.unfitted_drift_ns(matches.communicator)
        paired_rows: list[list[Array]] = [[np.zeros(0, np.int64)] for _ in members]
        for pairs in matches.messages:
            sends = self._timed(members[pairs.sender], pairs.sent)
            receives = self._timed(members[pairs.receiver], pairs.received)
            explained_ns = np.minimum(drift_ns, (sends.end - sends.start) // _LONG_FOR_ITS_GAP)
            is_buffered = sends.end + explained_ns < receives.start
            for own, peer in ((sends, receives), (receives, sends)):
                wait_ns = (np.minimum(peer.start, own.end) - own.start).clip(0)
                wait_ns[is_buffered] = 0
                self._buffered[own.ids[is_buffered]] = True
                self._note(own.ids, wait_ns, peer.ids)
            paired_rows[pairs.sender].append(pairs.sent)
            paired_rows[pairs.receiver].append(pairs.received)
        for member, rows in zip(members, paired_rows):
            self._forget_partly_paired(member, np.concatenate(rows))

    def _forget_partly_paired(self, member: Member, paired_rows: Array) -> None:
        """A kernel's wait is known only if all of its messages were paired."""
        messages = member.messages
        kernel_count = len(member.rank.traffic.collectives)
        needed = np.bincount(messages.row[messages.peer >= 0], minlength=kernel_count)
        paired = np.bincount(paired_rows, minlength=kernel_count)
        ids = np.flatnonzero(paired < needed) + self._first_id[member.rank.number]
        self._wait_ns[ids] = UNMATCHED
        self._waited_for[ids] = NONE

    def _since_previous_call(self) -> Array:
        """For each kernel, its rank's first one after the previous call on its communicator."""
        since = np.zeros(len(self._wait_ns), np.int64)
        for rank, first_id in zip(self._job.ranks, self._edges):
            endpoint = rank.traffic.collectives.endpoint
            order = np.argsort(endpoint, kind="stable")
            after_previous = np.where(starts_run(endpoint[order]), 0, np.roll(order, 1) + 1)
            since[first_id + order] = first_id + after_previous
        return since

    def _first_waits(self) -> Array:
        """For each kernel, the one at the far end of its chain of waits.

        A rank that came late because it had itself been waiting passes the blame on. It does so
        if, since its previous call on the same communicator, it waited for at least half as long
        as it made the other wait. The kernel at which that half is reached takes over.
        """
        waited_before = np.append(0, np.cumsum(self._wait_ns.clip(0)))
        waiting = np.flatnonzero(self._waited_for != NONE)
        late = self._waited_for[waiting]
        half_ns = (self._wait_ns[waiting] + 1) // 2
        half_reached_at = last_at_or_before(waited_before, waited_before[late] - half_ns)
        passes_on = half_reached_at >= self._since_previous_call()[late]
        first_wait = np.arange(len(self._wait_ns))
        first_wait[waiting[passes_on]] = half_reached_at[passes_on]
        for _ in range(_ROUNDS_OF_PASSING_ON):
            first_wait = first_wait[first_wait]
        return first_wait

    def by_rank(self) -> dict[int, RankWaits]:
        """The waits with their causes."""
        numbers = np.array(list(self._first_id), np.int32)
        culprit = self._waited_for[self._first_waits()]
        cause = np.where(culprit == NONE, NONE, numbers[last_at_or_before(self._edges, culprit)])
        own_ids = map(slice, self._edges, self._edges[1:])
        return {
            rank: RankWaits(self._wait_ns[ids], cause[ids], self._buffered[ids])
            for rank, ids in zip(self._first_id, own_ids)
        }


def split_waits(job: Job, matched: MatchedJob) -> Waits:
    """The waits of all matched kernels."""
    ledger = _Ledger(job, matched.clocks)
    spreads = [np.zeros(0, np.int64)]
    for matches in matched.matches:
        spreads.append(ledger.add_collectives(matches))
        if matches.messages:
            ledger.add_messages(matches)
    spread = np.concatenate(spreads)
    return Waits(ledger.by_rank(), int(np.median(spread)) if len(spread) else 0)
