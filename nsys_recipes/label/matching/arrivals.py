"""Work out how long each kernel of a batch of matched calls waits, and for which other kernel.

A kernel waits from its own start until the last of its counterparts has started. The root of a
broadcast can end sooner, and then it has not waited for those that started later.
"""

from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array, pair_key
from ...trace.model import NONE, Columns, waits_for_all
from ..alignment.sequences import must_run_together
from ..endpoints.traffic import KernelsByEndpoint
from ..work import UNMATCHED
from .batches import MessageBatch, Series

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

    @classmethod
    def unmatched(cls, kernel: Array) -> "KernelWaits":
        """Make a table of the given kernels in which no wait is known yet."""
        count = len(kernel)
        return cls(kernel, np.full(count, UNMATCHED), np.full(count, NONE), np.zeros(count, bool))

    def note(self, rows: Array, wait_ns: Array, waited_for: Array) -> None:
        """Record waits for some rows, keeping the longest: a kernel waits for its last peer."""
        np.maximum.at(self.wait_ns, rows, wait_ns)
        is_longest = (wait_ns == self.wait_ns[rows]) & (wait_ns > 0)
        self.waited_for[rows[is_longest]] = waited_for[is_longest]


def last_to_start_in_time(start: Array, end: Array) -> Array:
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


def _ids(series: Series[KernelsByEndpoint]) -> Array:
    return pair_key(series.ranks[:, None], series.kernels.row)


def in_collectives(series: Series[KernelsByEndpoint]) -> tuple[KernelWaits, Array]:
    """Find the wait of each kernel in a series of collectives.

    Also returns how far apart the members' ends are, for each synchronising collective.
    """
    ids, start, end, op = _ids(series), series.start, series.end, series.kernels.op[0]
    # Where all must run together, a start after another's end only shows the clocks' error.
    ran_apart = ~must_run_together(op) & (start.max(axis=0) > end.min(axis=0))
    awaited = np.tile(start.argmax(axis=0), (len(ids), 1))
    awaited[:, ran_apart] = last_to_start_in_time(start[:, ran_apart], end[:, ran_apart])
    wait_ns = np.minimum(np.take_along_axis(start, awaited, axis=0), end) - start
    waited_for = np.where(wait_ns > 0, np.take_along_axis(ids, awaited, axis=0), NONE)
    buffered = np.tile(ran_apart, len(ids))
    waits = KernelWaits(ids.ravel(), wait_ns.clip(UNMATCHED).ravel(), waited_for.ravel(), buffered)
    return waits, np.ptp(end[:, waits_for_all(op) & ~ran_apart], axis=0)


def in_messages(batch: MessageBatch[KernelsByEndpoint]) -> KernelWaits:
    """Find the wait of each kernel that sends to or receives from a known peer.

    A send that ends before its receive starts was buffered, and neither of them waited. But a send
    that took long, and ends only just before, shows the clocks' drift. A kernel's wait is known
    only if all of its messages were paired.
    """
    exchanged = batch.read()
    waits = [
        KernelWaits.unmatched(pair_key(rank, kernels.row))
        for rank, kernels in zip(batch.members.ranks, exchanged.kernels)
    ]
    needed = []
    for own, stored in zip(waits, batch.messages):
        messages = stored.read()
        needed.append(np.bincount(messages.row[messages.peer >= 0], minlength=len(own)))
    unpaired = [count.copy() for count in needed]

    for route in exchanged.routes:
        series = exchanged.on(route)
        start, end = series.start, series.end
        explained_ns = np.minimum(batch.unfitted_drift_ns, (end[0] - start[0]) // _LONG_FOR_ITS_GAP)
        is_buffered = end[0] + explained_ns < start[1]
        wait_ns = (np.minimum(start[::-1], end) - start).clip(0) * ~is_buffered
        ends = ((route.sender, route.sent), (route.receiver, route.received))
        for (member, rows), own_ns, peers in zip(ends, wait_ns, _ids(series)[::-1]):
            waits[member].buffered[rows[is_buffered]] = True
            waits[member].note(rows, own_ns, peers)
            np.subtract.at(unpaired[member], rows, 1)

    for own, count in zip(waits, unpaired):
        own.wait_ns[count > 0] = UNMATCHED
        own.waited_for[count > 0] = NONE
    return KernelWaits.concat([own.take(count > 0) for own, count in zip(waits, needed)])
