"""Split each communication kernel into waiting and transfer, and trace each wait to its cause.

Workers find the waits batch by batch (arrivals.py), gather them by partitions of consecutive ranks,
follow their chains (chains.py), and store each rank's kernels again with all that is then known.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, Rows, percentile_of_parts, split_key
from ...parallel.executor import MEMBER_SIZE, Executor
from ...trace.intervals import last_at_or_before
from ...trace.model import NONE
from ...trace.scratch import Scratch, Stored
from ..endpoints.traffic import KernelsByEndpoint
from ..ranks.job import Job
from .arrivals import KernelWaits, in_collectives, in_messages
from .batches import CallBatch, MessageBatch, call_batches, size_of
from .chains import WaitTable, after_previous_calls, far_ends, look_up
from .matches import MatchedJob

_MEDIAN = 50


@dataclass(frozen=True, eq=False, repr=False)
class Waited(KernelsByEndpoint):
    """A rank's communication kernels, with what only the whole job could tell of them."""

    wait_ns: Array  # UNMATCHED if that is unknown
    awaited: Array  # the rank whose start ended the wait, or NONE
    cause: Array  # the rank at the far end of the chain of waits, or NONE
    buffered: Array  # its counterparts did not all run with it, so its length is not the transfer

    def in_trace_order(self) -> "Waited":
        """Return the kernels in the trace's order, instead of sorted by endpoint."""
        order = np.empty_like(self.row)
        order[self.row] = np.arange(len(order))
        return self.take(order)


class Waits(NamedTuple):
    """The communication kernels of the whole job, with their waits."""

    by_rank: dict[int, Stored[Waited]]
    scatter_ns: int  # how far the ends of one collective usually differ: the noise of these figures


class _Numbering(NamedTuple):
    """A numbering of all the job's communication kernels, rank after rank: see chains.py."""

    ranks: Array
    first_of_rank: Array  # the number of each rank's first kernel
    first_of_partition: Array  # the same for each partition, and then the count of all kernels

    def of_ids(self, ids: Array) -> Array:
        """Convert the kernel IDs of `KernelWaits` to numbers. NONE stays NONE."""
        rank, row = split_key(ids)
        return np.where(
            ids == NONE, NONE, self.first_of_rank[np.searchsorted(self.ranks, rank)] + row
        )

    def rank_of(self, numbers: Array) -> Array:
        """Return the rank of each kernel number. NONE stays NONE."""
        ranks = self.ranks[last_at_or_before(self.first_of_rank, numbers)]
        return np.where(numbers == NONE, NONE, ranks).astype(np.int32)


class _Found(NamedTuple):
    """The waits that one worker found in its batches of calls."""

    waits: Stored[KernelWaits]  # with kernel numbers instead of IDs, and sorted by those
    first_of_partition: Array  # the first row of each partition in `waits`, and then its length
    spreads: Stored[Rows]  # `ns`: how far apart the ends of each synchronising collective are


def _find(
    numbering: _Numbering, scratch: Scratch, batches: list[CallBatch[KernelsByEndpoint]]
) -> _Found:
    """Find and store the waits in some batches of calls."""
    parts, spreads = [], [np.zeros(0, np.int64)]
    for batch in batches:
        if isinstance(batch, MessageBatch):
            parts.append(in_messages(batch))
        else:
            part, spread = in_collectives(batch.read())
            parts.append(part)
            spreads.append(spread)
    waits = KernelWaits.concat(parts)
    waits = waits.take(np.argsort(waits.kernel, kind="stable"))
    waits = KernelWaits(
        numbering.of_ids(waits.kernel),
        waits.wait_ns,
        numbering.of_ids(waits.waited_for),
        waits.buffered,
        numbering.of_ids(waits.since),
    )
    return _Found(
        waits=scratch.put(waits),
        first_of_partition=np.searchsorted(waits.kernel, numbering.first_of_partition),
        spreads=scratch.put_rows({"ns": np.concatenate(spreads)}),
    )


class _ToGather(NamedTuple):
    """One partition of ranks, with the waits that were found for its kernels."""

    first: int  # the number of its first kernel
    kernels: list[Stored[KernelsByEndpoint]]  # of each of its ranks
    found: list[Stored[KernelWaits]]


def _gather(scratch: Scratch, partition: _ToGather) -> Stored[WaitTable]:
    """Store a partition's table of waits. Kernels for which none was found are unmatched."""
    after_previous = []
    count = 0
    for stored in partition.kernels:
        own = stored.columns("endpoint", "row")
        endpoint = np.empty_like(own["endpoint"])
        endpoint[own["row"]] = own["endpoint"]
        after_previous.append(count + after_previous_calls(endpoint))
        count += len(stored)
    waits = KernelWaits.unmatched(np.arange(count))
    for found in (stored.read() for stored in partition.found):
        rows = found.kernel - partition.first
        waits.wait_ns[rows] = found.wait_ns
        waits.waited_for[rows] = found.waited_for
        waits.buffered[rows] = found.buffered
        waits.since[rows] = found.since
    waited_ns = waits.wait_ns.clip(0)
    waited_before = np.cumsum(waited_ns) - waited_ns
    return scratch.put(
        WaitTable(
            wait_ns=waits.wait_ns,
            waited_for=waits.waited_for,
            buffered=waits.buffered,
            waited_before=waited_before,
            after_previous=np.concatenate(after_previous),
            since=waits.since,
        )
    )


class _ToSettle(NamedTuple):
    """One partition of ranks, with its waits and the far end of each wait's chain."""

    table: Stored[WaitTable]
    far_ends: Stored[Rows]
    ranks: list[Stored[KernelsByEndpoint]]


def _settle(
    numbering: _Numbering, tables: list[Stored[WaitTable]], scratch: Scratch, partition: _ToSettle
) -> list[Stored[Waited]]:
    """Store each rank's kernels again, with their waits and the ranks that caused those."""
    table = partition.table.columns("wait_ns", "waited_for", "buffered")
    awaited = numbering.rank_of(table["waited_for"])
    cause = numbering.rank_of(look_up(tables, "waited_for", partition.far_ends.read()["kernel"]))
    settled = []
    first_row = 0
    for stored in partition.ranks:
        kernels = stored.read()
        rows = first_row + kernels.row.astype(np.int64)
        first_row += len(kernels)
        waited = Waited(
            **kernels.columns(),
            wait_ns=table["wait_ns"][rows],
            awaited=awaited[rows],
            cause=cause[rows],
            buffered=table["buffered"][rows],
        )
        settled.append(scratch.put(waited))
    return settled


def _parts_in_partition(found: list[_Found], partition: int) -> list[Stored[KernelWaits]]:
    parts = (each.waits.part(*each.first_of_partition[partition : partition + 2]) for each in found)
    return [part for part in parts if len(part)]


def _wait_tables(
    numbering: _Numbering,
    partitions: list[list[Stored[KernelsByEndpoint]]],
    found: list[_Found],
    scratch: Scratch,
    executor: Executor,
) -> list[Stored[WaitTable]]:
    """Regroup what was found by communicator into a table for each partition of ranks."""
    to_gather = [
        _ToGather(int(first), kernels, _parts_in_partition(found, partition))
        for partition, (first, kernels) in enumerate(zip(numbering.first_of_partition, partitions))
    ]
    return executor.map_batches(partial(_gather, scratch), to_gather)


def split_waits(job: Job, matched: MatchedJob, scratch: Scratch, executor: Executor) -> Waits:
    """Find how long each matched kernel waits, and which rank began its chain of waits."""
    kernels = {rank.number: rank.traffic.kernels for rank in job.ranks}
    partitions = executor.batches(kernels.values(), lambda own: len(own) + MEMBER_SIZE)
    numbering = _Numbering(
        ranks=np.array(list(kernels)),
        first_of_rank=np.cumsum([0, *map(len, kernels.values())])[:-1],
        first_of_partition=np.cumsum([0, *(sum(map(len, partition)) for partition in partitions)]),
    )

    with scratch.temporary() as temporary:
        batches = executor.batches(call_batches(matched, kernels, executor.slices), size_of)
        found = executor.map_batches(partial(_find, numbering, temporary), batches)
        spreads = [each.spreads for each in found]
        scatter_ns = percentile_of_parts(lambda: (each.read()["ns"] for each in spreads), _MEDIAN)

        tables = _wait_tables(numbering, partitions, found, temporary, executor)
        to_settle = list(map(_ToSettle, tables, far_ends(tables, temporary, executor), partitions))
        of_partitions = executor.map_batches(
            partial(_settle, numbering, tables, scratch), to_settle
        )

    waited = [stored for of_partition in of_partitions for stored in of_partition]
    return Waits(dict(zip(kernels, waited)), int(scatter_ns))
