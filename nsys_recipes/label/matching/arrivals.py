"""Work out how long each kernel of a batch of matched calls waits, and for which other kernel.

A kernel waits from its own start until the last of its counterparts has started. The root of a
broadcast can end sooner, and then it has not waited for those that started later. So can a send:
their data goes into a buffer. While earlier data fills that buffer, they are *stuck*, and wait
until the other side starts the earlier call that empties it.

    sender     [send 1]  [send 2 . . . . . . . .]
    receiver                            [receive 1]     [receive 2]
                         |--- waiting --|
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array, pair_key
from ...trace.intervals import last_at_or_before
from ...trace.model import NONE, Columns, waits_for_all
from ..alignment.sequences import must_run_together
from ..endpoints.traffic import KernelsByEndpoint
from ..work import UNMATCHED
from .batches import Exchanged, MessageBatch, Series
from .chains import since_previous_exchange

# A buffered send is quick. One that is so many times as long as the gap to its receive has waited.
_LONG_FOR_ITS_GAP = 4


@dataclass(frozen=True, eq=False, repr=False)
class KernelWaits(Columns):
    """The wait of each kernel, and the kernel that it waited for.

    Kernels are named by ID: the `pair_key` of their rank and their row in the trace's order.
    """

    kernel: Array
    wait_ns: Array  # UNMATCHED if that is unknown
    waited_for: Array  # a kernel, or NONE
    buffered: Array  # its counterparts did not all run with it, so its length is not the transfer
    since: Array  # of a message, the first kernel that can excuse `waited_for` (chains.py); or NONE

    @classmethod
    def unmatched(cls, kernel: Array) -> "KernelWaits":
        """Make a table of the given kernels in which no wait is known yet."""
        count = len(kernel)
        waited_for, since = np.full((2, count), NONE)
        return cls(kernel, np.full(count, UNMATCHED), waited_for, np.zeros(count, bool), since)

    def note(self, rows: Array, wait_ns: Array, waited_for: Array) -> None:
        """Record waits for some rows, keeping the longest: a kernel waits for its last peer."""
        np.maximum.at(self.wait_ns, rows, wait_ns)
        is_longest = (wait_ns == self.wait_ns[rows]) & (wait_ns > 0)
        self.waited_for[rows[is_longest]] = waited_for[is_longest]


def _last_to_start_in_time(start: Array, end: Array) -> Array:
    """Find for each kernel the member that started last before that kernel ended.

    The arguments and the result are members x collectives. Starts and ends are sorted together,
    which gives the number of starts that precede each end.
    """
    members = len(start)
    order = np.argsort(np.vstack([start, end]), axis=0, kind="stable")
    starts_so_far = np.empty_like(order)
    np.put_along_axis(starts_so_far, order, np.cumsum(order < members, axis=0), axis=0)
    by_start = np.argsort(start, axis=0, kind="stable")
    return np.take_along_axis(by_start, starts_so_far[members:] - 1, axis=0)


def awaited_kernels(start: Array, end: Array, ran_apart: Array) -> tuple[Array, Array]:
    """Find the kernel that each kernel of a series of collectives waits for: its member and call.

    `ran_apart` marks the calls in which a member ended before another started. A member that is
    stuck waits for the last to start an earlier call, if that is in the series. All other arrays
    are members x collectives.
    """
    last_member = start.argmax(axis=0)
    member = np.tile(last_member, (len(start), 1))
    call = np.tile(np.arange(start.shape[1]), (len(start), 1))
    own_start, own_end, own_call = start[:, ran_apart], end[:, ran_apart], call[:, ran_apart]
    in_time = _last_to_start_in_time(own_start, own_end)

    all_started_ns = np.maximum.accumulate(start.max(axis=0))
    earlier = last_at_or_before(all_started_ns, own_end)
    is_stuck = (earlier != NONE) & (earlier < own_call)
    is_stuck &= all_started_ns[earlier] > np.take_along_axis(own_start, in_time, axis=0)
    member[:, ran_apart] = np.where(is_stuck, last_member[earlier], in_time)
    call[:, ran_apart] = np.where(is_stuck, earlier, own_call)
    return member, call


def in_collectives(series: Series[KernelsByEndpoint]) -> tuple[KernelWaits, Array]:
    """Find the wait of each kernel in a series of collectives.

    Also returns how far apart the members' ends are, for each synchronising collective.
    """
    ids = pair_key(series.ranks[:, None], series.kernels.row)
    start, end, op = series.start, series.end, series.kernels.op[0]
    # Where all must run together, a start after another's end only shows the clocks' error.
    ran_apart = ~must_run_together(op) & (start.max(axis=0) > end.min(axis=0))
    awaited = awaited_kernels(start, end, ran_apart)
    wait_ns = np.minimum(start[awaited], end) - start
    waits = KernelWaits(
        kernel=ids.ravel(),
        wait_ns=wait_ns.clip(UNMATCHED).ravel(),
        waited_for=np.where(wait_ns > 0, ids[awaited], NONE).ravel(),
        buffered=np.tile(ran_apart, len(ids)),
        since=np.full(ids.size, NONE),
    )
    return waits, np.ptp(end[:, waits_for_all(op) & ~ran_apart], axis=0)


def awaited_receives(start: Array, end: Array, drift_ns: int) -> Array:
    """Find for each send of a route the message whose receive it waits for, or NONE.

    That is its own, unless it ended before that receive started. It was then buffered, and is stuck
    if an earlier receive started while it ran. But a send that took long, and ends only just before
    a receive, shows the clocks' drift. `start` and `end` have the sends and then the receives.
    """
    own = np.arange(start.shape[1])
    latest_end = end[0] + np.minimum(drift_ns, (end[0] - start[0]) // _LONG_FOR_ITS_GAP)
    earlier = last_at_or_before(np.maximum.accumulate(start[1]), latest_end)
    is_stuck = (earlier != NONE) & (start[1, earlier] > start[0])
    return np.select([start[1] <= latest_end, is_stuck], [own, earlier], NONE)


@dataclass(frozen=True, eq=False, repr=False)
class _Ends(Columns):
    """The two ends of each message. Kernels are numbered member after member."""

    kernel: Array
    awaited: Array  # the kernel of the other side that it waits for, if it waits
    wait_ns: Array
    buffered: Array


def _ends(exchanged: Exchanged[KernelsByEndpoint], first: Array, drift_ns: int) -> Iterator[_Ends]:
    """Yield each route's sends and its receives. `first` numbers each member's first kernel."""
    for route in exchanged.routes:
        series = exchanged.on(route)
        start, end = series.start, series.end
        sends, receives = first[route.sender] + route.sent, first[route.receiver] + route.received
        awaited = awaited_receives(start, end, drift_ns)
        is_buffered = awaited != np.arange(len(awaited))
        of_sends_ns = (np.minimum(start[1, awaited], end[0]) - start[0]).clip(0)
        of_receives_ns = (np.minimum(start[0], end[1]) - start[1]).clip(0)
        yield _Ends(sends, receives[awaited], of_sends_ns * (awaited != NONE), is_buffered)
        yield _Ends(receives, sends, of_receives_ns, is_buffered)


def _message_counts(batch: MessageBatch[KernelsByEndpoint]) -> Array:
    """Count each kernel's messages with a known peer, member after member."""
    counts = []
    for kernels, stored in zip(batch.members.kernels, batch.messages):
        messages = stored.read()
        counts.append(np.bincount(messages.row[messages.peer >= 0], minlength=len(kernels)))
    return np.concatenate(counts)


def in_messages(batch: MessageBatch[KernelsByEndpoint]) -> KernelWaits:
    """Find the wait of each kernel that sends to or receives from a known peer.

    A kernel's wait is known only if all of its messages were paired.
    """
    exchanged = batch.read()
    ids = [pair_key(rank, own.row) for rank, own in zip(batch.members.ranks, exchanged.kernels)]
    first = np.cumsum([0, *map(len, ids)])
    ends = _Ends.concat(list(_ends(exchanged, first, batch.unfitted_drift_ns)))
    waits = KernelWaits.unmatched(np.concatenate(ids))
    waits.buffered[ends.kernel[ends.buffered]] = True
    waits.note(ends.kernel, ends.wait_ns, waits.kernel[ends.awaited])

    # A rank that waited mostly for this peer has no excuse in that for being late with it again.
    is_for_others = 2 * ends.wait_ns < waits.wait_ns[ends.kernel]
    own, awaited = waits.kernel[ends.kernel], waits.kernel[ends.awaited]
    is_decisive = waits.waited_for[ends.kernel] == awaited
    since = since_previous_exchange(own, awaited, is_for_others)
    waits.since[ends.kernel[is_decisive]] = since[is_decisive]

    needed = _message_counts(batch)
    is_unpaired = np.bincount(ends.kernel, minlength=len(waits)) < needed
    waits.wait_ns[is_unpaired] = UNMATCHED
    waits.waited_for[is_unpaired] = NONE
    return waits.take(needed > 0)
