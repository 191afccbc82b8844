"""The rows of the table `collectives`, one for each matched call, and the kernels that are in each.

A call is a collective with a kernel on every recorded member, or the messages between two kernels.
A kernel that exchanges with two peers is in two calls. Its waiting counts for the one that it
waited for, so the calls' waits add up to the kernels'.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, Rows, groups, joined_rows, pair_key, split_key, sums
from ...label.alignment.messages import MessagePairs
from ...label.groups.communicators import PAIR
from ...label.matching.batches import CallBatch, MessageBatch, Series
from ...label.matching.waits import Waited
from ...label.timeline.window import StepNumbers
from ...label.work import UNMATCHED
from ...trace.intervals import Extent
from ...trace.model import NONE, Columns
from ...trace.scratch import Scratch, Stored


@dataclass(frozen=True, eq=False, repr=False)
class Memberships(Columns):
    """The links between kernels and calls, with a row for each call that a kernel is in."""

    rank: Array
    row: Array  # among its rank's communication kernels
    call: Array  # a row of the table, or while they are stored, of their part of it
    peer: Array  # the other rank, if the call has two; else NONE
    awaited: Array  # the rank that the kernel waits for, in any of its calls; or NONE
    starts_first: Array  # it starts first in its call, on the timeline; of equals, the lowest rank
    starts_last: Array  # it starts last in its call; of equals, the highest rank


class Batch(NamedTuple):
    """A worker's task: batches of matched calls, and what puts them on the timeline."""

    call_batches: list[CallBatch[Waited]]
    shift_ns: dict[int, int]  # by rank: from its own time to the timeline
    steps: dict[int, StepNumbers]  # by rank
    window: Extent


class Part(NamedTuple):
    """The calls of a batch that touch the window."""

    calls: Stored[Rows]  # in the order of time. Texts are numbers here, and NONE stands for null
    memberships: Stored[Memberships]  # by rank


class _OnTimeline(NamedTuple):
    """A series of calls with its kernels' times on the timeline, as members x calls."""

    series: Series[Waited]
    start: Array  # on the timeline
    end: Array

    @classmethod
    def of(cls, series: Series[Waited], batch: Batch) -> tuple["_OnTimeline", Array]:
        """Keep the calls that touch the window and whose waits are all known.

        Also returns the mask that selects them from `series`.
        """
        shift_ns = np.array([[batch.shift_ns[rank]] for rank in series.ranks.tolist()])
        start, end = series.kernels.start + shift_ns, series.kernels.end + shift_ns
        low_ns, high_ns = batch.window
        counts = (end.max(axis=0) >= low_ns) & (start.min(axis=0) <= high_ns)
        counts &= (series.kernels.wait_ns != UNMATCHED).all(axis=0)
        if counts.all():
            return cls(series, start, end), counts
        return cls(series.take(counts), start[:, counts], end[:, counts]), counts

    def _step_of(self, member: Array, steps: dict[int, StepNumbers]) -> Array:
        """Return the step in which each call starts on the given one of its members."""
        step = np.full(len(member), NONE)
        for index, calls in groups(member).items():
            own = steps[int(self.series.ranks[index])]
            step[calls] = own.at(self.series.kernels.start[index, calls])
        return step

    def rows(
        self, communicator: int, size: Array, wait_ns: Array, steps: dict[int, StepNumbers]
    ) -> Rows:
        """Make the table's columns for these calls.

        `wait_ns` is members x calls: the part of each kernel's waiting that counts for that call.
        """
        kernels, ranks, arrival = self.series.kernels, self.series.ranks, self.series.start
        calls = np.arange(len(size))
        last = arrival.argmax(axis=0)
        last_but_one_ns, last_ns = np.sort(arrival, axis=0)[-2:]
        longest = wait_ns.argmax(axis=0)
        longest_ns = wait_ns[longest, calls]
        transfer_ns = (kernels.duration - kernels.wait_ns).clip(0)
        return {
            "communicator": np.full(len(calls), communicator, np.int32),
            "operation": kernels.op[0],
            "bytes": size,
            "members": np.full(len(calls), len(ranks)),
            "step": self._step_of(last, steps),
            "start_ns": self.start.min(axis=0),
            "end_ns": self.end.max(axis=0),
            "last_rank": ranks[last],
            "late_ns": last_ns - last_but_one_ns,
            "wait_ns": wait_ns.sum(axis=0),
            "transfer_ns": transfer_ns.mean(axis=0).round().astype(np.int64),
            "longest_wait_ns": longest_ns,
            "waiting_rank": ranks[longest],
            "report_ns": kernels.start[longest, calls],
            "cause_rank": np.where(longest_ns > 0, kernels.cause[longest, calls], NONE),
        }

    def memberships(self, first_call: int) -> Memberships:
        """List the kernels of these calls, member after member. Calls count from `first_call`."""
        ranks, calls = self.series.ranks.astype(np.int32), self.series.calls
        peers = ranks[::-1] if len(ranks) == PAIR else np.full_like(ranks, NONE)
        member = np.arange(len(ranks))[:, None]
        return Memberships(
            rank=np.repeat(ranks, calls),
            row=self.series.kernels.row.ravel(),
            call=np.tile(first_call + np.arange(calls), len(ranks)),
            peer=np.repeat(peers, calls),
            awaited=self.series.kernels.awaited.ravel(),
            starts_first=(member == self.start.argmin(axis=0)).ravel(),
            starts_last=(member[::-1] == self.start[::-1].argmax(axis=0)).ravel(),
        )


def _by_two_members(routes: list[MessagePairs]) -> Iterator[tuple[list[int], Array, Array]]:
    """Merge the messages between each two members into calls, one for each pair of kernels.

    Yields the two members, their kernels' endpoint rows as 2 x calls, and each call's bytes in both
    directions together.
    """
    keys: dict[tuple[int, int], list[Array]] = {}
    sizes: dict[tuple[int, int], list[Array]] = {}
    for pairs in routes:
        endpoint_rows = {pairs.sender: pairs.sent, pairs.receiver: pairs.received}
        lower, higher = sorted(endpoint_rows)
        keys.setdefault((lower, higher), []).append(
            pair_key(endpoint_rows[lower], endpoint_rows[higher])
        )
        sizes.setdefault((lower, higher), []).append(pairs.size)
    for both in keys:
        distinct, call = np.unique(np.concatenate(keys[both]), return_inverse=True)
        size = np.concatenate(sizes[both])
        total = sums(call, size, len(distinct))
        total[call[size == NONE]] = NONE
        yield list(both), np.array(split_key(distinct)), total


def _waits_for_the_peer(
    series: Series[Waited], endpoint_rows: Array, uncounted: list[Array]
) -> Array:
    """Assign to the calls of two members the waits of each for the other.

    A wait goes to the first call that the other starts at its end, or later: a stuck send waits
    for an earlier receive than its own. `uncounted` has each member's waits that no call has taken
    yet, and is kept up to date.
    """
    until_peer_ns = np.minimum(series.start[::-1], series.end) - series.start
    is_for_peer = series.kernels.awaited == series.ranks[::-1, None]
    wait_ns = np.zeros_like(until_peer_ns)
    for member, (left_ns, own) in enumerate(zip(uncounted, endpoint_rows)):
        fitting = np.flatnonzero(is_for_peer[member] & (left_ns[own] <= until_peer_ns[member]))
        taken, first = np.unique(own[fitting], return_index=True)
        wait_ns[member, fitting[first]] = left_ns[taken]
        left_ns[taken] = 0
    return wait_ns


def _calls(call_batch: CallBatch[Waited], batch: Batch) -> Iterator[tuple[_OnTimeline, Rows]]:
    """Yield each series of calls in a batch, with its rows of the table."""
    number = call_batch.members.number
    if not isinstance(call_batch, MessageBatch):
        on_timeline, _ = _OnTimeline.of(call_batch.read(), batch)
        kernels = on_timeline.series.kernels
        yield (
            on_timeline,
            on_timeline.rows(number, kernels.size.max(axis=0), kernels.wait_ns, batch.steps),
        )
        return
    exchanged = call_batch.read()
    uncounted = [kernels.wait_ns.copy() for kernels in exchanged.kernels]
    for both, endpoint_rows, size in _by_two_members(exchanged.routes):
        on_timeline, counts = _OnTimeline.of(exchanged.between(both, endpoint_rows), batch)
        of_both = [uncounted[member] for member in both]
        wait_ns = _waits_for_the_peer(on_timeline.series, endpoint_rows[:, counts], of_both)
        yield on_timeline, on_timeline.rows(number, size[counts], wait_ns, batch.steps)


def list_calls(scratch: Scratch, batch: Batch) -> Part | None:
    """Store a batch's calls and memberships as a part of the table. Returns None without calls."""
    tables, memberships = [], []
    count = 0
    for call_batch in batch.call_batches:
        for on_timeline, rows in _calls(call_batch, batch):
            tables.append(rows)
            memberships.append(on_timeline.memberships(count))
            count += on_timeline.series.calls
    if not count:
        return None
    table = joined_rows(tables)
    order = np.argsort(table["start_ns"], kind="stable")
    members = Memberships.concat(memberships)
    members = replace(members, call=np.argsort(order)[members.call])
    return Part(
        scratch.put_rows({name: values[order] for name, values in table.items()}),
        scratch.put(members.take(np.argsort(members.rank, kind="stable"))),
    )
