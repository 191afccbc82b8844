"""Split each communication kernel into waiting and transfer, and trace each wait to its cause.

Workers find the waits slab by slab (meetings.py), gather them by blocks of ranks, follow their
chains (chains.py), and store each rank's kernels again with all that is then known of them.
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
from ..endpoints.traffic import Sorted
from ..ranks.job import Job
from .arrivals import Met, in_collectives, in_messages
from .batches import CallBatch, MessageBatch, call_batches, size_of
from .chains import Ledger, after_previous_calls, far_ends, look_up
from .matches import MatchedJob

_MEDIAN = 50


@dataclass(frozen=True, eq=False, repr=False)
class Waited(Sorted):
    """A rank's communication kernels, with what only the whole job could tell of them."""

    wait_ns: Array  # UNMATCHED if that is unknown
    cause: Array  # the rank at the far end of the chain of waits, or NONE
    buffered: Array  # as in Met

    def in_trace_order(self) -> "Waited":
        """As the trace has them."""
        order = np.empty_like(self.row)
        order[self.row] = np.arange(len(order))
        return self.take(order)


class Waits(NamedTuple):
    """Of the whole job."""

    by_rank: dict[int, Stored[Waited]]
    scatter_ns: int  # how far the ends of one collective usually differ: the noise of these figures


class _Numbering(NamedTuple):
    """Of all the job's kernels: see chains.py."""

    ranks: Array
    first_of_rank: Array
    first_of_block: Array  # and then their count

    def of_ids(self, ids: Array) -> Array:
        """From those in `Met`. NONE stays."""
        rank, row = split_key(ids)
        return np.where(
            ids == NONE, NONE, self.first_of_rank[np.searchsorted(self.ranks, rank)] + row
        )

    def rank_of(self, numbers: Array) -> Array:
        """NONE stays."""
        ranks = self.ranks[last_at_or_before(self.first_of_rank, numbers)]
        return np.where(numbers == NONE, NONE, ranks).astype(np.int32)


class _Found(NamedTuple):
    """In a batch of slabs."""

    met: Stored[Met]  # with the kernels' numbers, and sorted by those
    first_of_block: Array  # its rows
    spreads: Stored[Rows]


def _find(numbering: _Numbering, scratch: Scratch, slabs: list[CallBatch[Sorted]]) -> _Found:
    parts, spreads = [], [np.zeros(0, np.int64)]
    for slab in slabs:
        if isinstance(slab, MessageBatch):
            parts.append(in_messages(slab))
        else:
            part, spread = in_collectives(slab.read())
            parts.append(part)
            spreads.append(spread)
    met = Met.concat(parts)
    met = met.take(np.argsort(met.kernel, kind="stable"))
    met = Met(
        numbering.of_ids(met.kernel), met.wait_ns, numbering.of_ids(met.waited_for), met.buffered
    )
    return _Found(
        met=scratch.put(met),
        first_of_block=np.searchsorted(met.kernel, numbering.first_of_block),
        spreads=scratch.put_rows({"ns": np.concatenate(spreads)}),
    )


class _ToGather(NamedTuple):
    """A block."""

    first: int  # the number of its first kernel
    kernels: list[Stored[Sorted]]  # of each of its ranks
    found: list[Stored[Met]]


def _gather(scratch: Scratch, block: _ToGather) -> Stored[Ledger]:
    since = []
    count = 0
    for stored in block.kernels:
        own = stored.columns("endpoint", "row")
        endpoint = np.empty_like(own["endpoint"])
        endpoint[own["row"]] = own["endpoint"]
        since.append(count + after_previous_calls(endpoint))
        count += len(stored)
    met = Met.unmatched(np.arange(count))
    for found in (stored.read() for stored in block.found):
        rows = found.kernel - block.first
        met.wait_ns[rows] = found.wait_ns
        met.waited_for[rows] = found.waited_for
        met.buffered[rows] = found.buffered
    waited_ns = met.wait_ns.clip(0)
    waited_before = np.cumsum(waited_ns) - waited_ns
    return scratch.put(
        Ledger(met.wait_ns, met.waited_for, met.buffered, waited_before, np.concatenate(since))
    )


class _ToSettle(NamedTuple):
    """A block."""

    ledger: Stored[Ledger]
    far_ends: Stored[Rows]
    ranks: list[Stored[Sorted]]


def _settle(
    numbering: _Numbering, ledgers: list[Stored[Ledger]], scratch: Scratch, block: _ToSettle
) -> list[Stored[Waited]]:
    """Store each rank's kernels again, with their waits and the ranks that caused those."""
    ledger = block.ledger.columns("wait_ns", "buffered")
    cause = numbering.rank_of(look_up(ledgers, "waited_for", block.far_ends.read()["kernel"]))
    settled = []
    first_row = 0
    for stored in block.ranks:
        kernels = stored.read()
        rows = first_row + kernels.row.astype(np.int64)
        first_row += len(kernels)
        waited = Waited(
            **kernels.columns(),
            wait_ns=ledger["wait_ns"][rows],
            cause=cause[rows],
            buffered=ledger["buffered"][rows],
        )
        settled.append(scratch.put(waited))
    return settled


def _parts_in_block(found: list[_Found], block: int) -> list[Stored[Met]]:
    parts = (each.met.part(*each.first_of_block[block : block + 2]) for each in found)
    return [part for part in parts if len(part)]


def _ledgers(
    numbering: _Numbering,
    blocks: list[list[Stored[Sorted]]],
    found: list[_Found],
    scratch: Scratch,
    executor: Executor,
) -> list[Stored[Ledger]]:
    """Regroup what was found by communicator into a table for each block of ranks."""
    to_gather = [
        _ToGather(int(first), kernels, _parts_in_block(found, block))
        for block, (first, kernels) in enumerate(zip(numbering.first_of_block, blocks))
    ]
    return executor.map_batches(partial(_gather, scratch), to_gather)


def split_waits(job: Job, matched: MatchedJob, scratch: Scratch, executor: Executor) -> Waits:
    """Find how long each matched kernel waits, and which rank began its chain of waits."""
    kernels = {rank.number: rank.traffic.kernels for rank in job.ranks}
    blocks = executor.batches(kernels.values(), lambda own: len(own) + MEMBER_SIZE)
    numbering = _Numbering(
        ranks=np.array(list(kernels)),
        first_of_rank=np.cumsum([0, *map(len, kernels.values())])[:-1],
        first_of_block=np.cumsum([0, *(sum(map(len, block)) for block in blocks)]),
    )

    with scratch.temporary() as temporary:
        batches = executor.batches(call_batches(matched, kernels, executor.slices), size_of)
        found = executor.map_batches(partial(_find, numbering, temporary), batches)
        spreads = [each.spreads for each in found]
        scatter_ns = percentile_of_parts(lambda: (each.read()["ns"] for each in spreads), _MEDIAN)

        ledgers = _ledgers(numbering, blocks, found, temporary, executor)
        to_settle = list(map(_ToSettle, ledgers, far_ends(ledgers, temporary, executor), blocks))
        of_blocks = executor.map_batches(partial(_settle, numbering, ledgers, scratch), to_settle)

    waited = [stored for of_block in of_blocks for stored in of_block]
    return Waits(dict(zip(kernels, waited)), int(scatter_ns))
