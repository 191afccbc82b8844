"""How long each kernel of a slab waits, and for which other kernel.

A kernel waits from its own start until the last of its counterparts has started. The root of a
broadcast can end sooner, and then it has not waited for those that started later.
"""

from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array, pair_key
from ...trace.model import NONE, Columns, waits_for_all
from ..alignment.sequences import must_run_together
from ..endpoints.traffic import Sorted
from ..work import UNMATCHED
from .batches import MessageBatch, Series

# A buffered send is quick. One that is so many times as long as the gap to its receive has waited.
_LONG_FOR_ITS_GAP = 4


@dataclass(frozen=True, eq=False, repr=False)
class Met(Columns):
    """A kernel's ID is the `pair_key` of its rank and its row."""

    kernel: Array
    wait_ns: Array  # UNMATCHED if that is unknown
    waited_for: Array  # a kernel, or NONE
    buffered: Array  # its counterparts did not all run with it, so its length is not the transfer

    @classmethod
    def unmatched(cls, kernel: Array) -> "Met":
        """Those kernels, with nothing known of them."""
        count = len(kernel)
        return cls(kernel, np.full(count, UNMATCHED), np.full(count, NONE), np.zeros(count, bool))

    def note(self, rows: Array, wait_ns: Array, waited_for: Array) -> None:
        """A kernel with several peers waits for the last of them."""
        np.maximum.at(self.wait_ns, rows, wait_ns)
        is_longest = (wait_ns == self.wait_ns[rows]) & (wait_ns > 0)
        self.waited_for[rows[is_longest]] = waited_for[is_longest]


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


def _ids(series: Series[Sorted]) -> Array:
    return pair_key(series.ranks[:, None], series.kernels.row)


def in_collectives(series: Series[Sorted]) -> tuple[Met, Array]:
    """And how far apart the ends of each synchronising collective are."""
    ids, start, end, op = _ids(series), series.start, series.end, series.kernels.op[0]
    # Where all must meet, a start after another's end only shows the clocks' error.
    ran_apart = ~must_run_together(op) & (start.max(axis=0) > end.min(axis=0))
    awaited = np.tile(start.argmax(axis=0), (len(ids), 1))
    awaited[:, ran_apart] = last_to_start_in_time(start[:, ran_apart], end[:, ran_apart])
    wait_ns = np.minimum(np.take_along_axis(start, awaited, axis=0), end) - start
    waited_for = np.where(wait_ns > 0, np.take_along_axis(ids, awaited, axis=0), NONE)
    buffered = np.tile(ran_apart, len(ids))
    met = Met(ids.ravel(), wait_ns.clip(UNMATCHED).ravel(), waited_for.ravel(), buffered)
    return met, np.ptp(end[:, waits_for_all(op) & ~ran_apart], axis=0)


def in_messages(slab: MessageBatch[Sorted]) -> Met:
    """A send that ends before its receive starts was buffered, and neither of them waited.

    But one that took long, and ends only just before, shows the clocks' drift. A kernel's wait is
    known only if all of its messages were paired.
    """
    exchanged = slab.read()
    met = [
        Met.unmatched(pair_key(rank, kernels.row))
        for rank, kernels in zip(slab.members.ranks, exchanged.kernels)
    ]
    needed = []
    for own, stored in zip(met, slab.messages):
        messages = stored.read()
        needed.append(np.bincount(messages.row[messages.peer >= 0], minlength=len(own)))
    unpaired = [count.copy() for count in needed]

    for route in exchanged.routes:
        series = exchanged.on(route)
        start, end = series.start, series.end
        explained_ns = np.minimum(slab.unfitted_drift_ns, (end[0] - start[0]) // _LONG_FOR_ITS_GAP)
        is_buffered = end[0] + explained_ns < start[1]
        wait_ns = (np.minimum(start[::-1], end) - start).clip(0) * ~is_buffered
        ends = ((route.sender, route.sent), (route.receiver, route.received))
        for (member, places), own_ns, peers in zip(ends, wait_ns, _ids(series)[::-1]):
            met[member].buffered[places[is_buffered]] = True
            met[member].note(places, own_ns, peers)
            np.subtract.at(unpaired[member], places, 1)

    for own, count in zip(met, unpaired):
        own.wait_ns[count > 0] = UNMATCHED
        own.waited_for[count > 0] = NONE
    return Met.concat([own.take(count > 0) for own, count in zip(met, needed)])
