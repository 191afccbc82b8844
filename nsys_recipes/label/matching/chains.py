"""Follow each wait to the far end of its chain, on the workers.

A rank that came late because it had itself been waiting passes the blame on. It does so if, since
the two last met on the same communicator, it waited for at least half as long as it made the other
wait. The kernel at which that half is reached takes over. In a ring or a pipeline, not every call
on a communicator is with the same rank, so only those with that rank count as meeting it.

A chain can lead to any rank. So the job's kernels are numbered, rank after rank and in the traces'
order, and each *partition* of consecutive ranks has one table in which any worker can look them up.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...common.arrays import Array, Rows, groups, pair_key, split_key, starts_run
from ...parallel.executor import Executor
from ...trace.intervals import last_at_or_before
from ...trace.model import NONE, Columns
from ...trace.scratch import Scratch, Stored

# Each round doubles the length of the chains that are followed: to 4,096 ranks. Noise in the clocks
# can make a cycle, so there must be a limit.
_ROUNDS_OF_PASSING_ON = 12


@dataclass(frozen=True, eq=False, repr=False)
class WaitTable(Columns):
    """The waits of one partition of ranks, with a row for each communication kernel."""

    wait_ns: Array
    waited_for: Array  # a kernel's number, or NONE
    buffered: Array
    waited_before: Array  # the sum of the waits in the partition's earlier rows
    after_previous: Array  # the row after its rank's previous call on its communicator
    since: Array  # of a message, the number of the first kernel that can excuse `waited_for`


def after_previous_calls(endpoint: Array) -> Array:
    """Return for each of a rank's kernels the row after its endpoint's previous kernel, or 0."""
    order = np.argsort(endpoint, kind="stable")
    since = np.empty(len(order), np.int64)
    since[order] = np.where(starts_run(endpoint[order]), 0, np.roll(order, 1) + 1)
    return since


def since_previous_exchange(own: Array, awaited: Array, is_for_others: Array) -> Array:
    """Find for each end of a message the first kernel whose wait can excuse the other side.

    That is the one after the other side's previous exchange with this rank. It is that exchange
    itself if it waited mostly for a third rank, as `is_for_others` says of each end. `own` and
    `awaited` are the kernels of the two sides, as the `pair_key` of rank and row. So is the result.
    """
    (rank, row), (peer, awaited_row) = split_key(own), split_key(awaited)
    _, link = np.unique([pair_key(rank, peer), pair_key(peer, rank)], return_inverse=True)
    to_peer, from_peer = link.reshape(2, -1)
    exchanges, exchange = np.unique(pair_key(to_peer, row), return_inverse=True)
    is_no_excuse = np.bincount(exchange, ~is_for_others) > 0

    previous = np.searchsorted(exchanges, pair_key(from_peer, awaited_row)) - 1
    previous_link, previous_row = split_key(exchanges[previous])
    has_previous = (previous != NONE) & (previous_link == from_peer)
    return pair_key(peer, np.where(has_previous, previous_row + is_no_excuse[previous], 0))


def _by_partition(first: Array, numbers: Array) -> Iterator[tuple[int, Array, Array]]:
    """Split kernel numbers by partition, given the number of each partition's first kernel.

    Yields a partition's index, the indices in `numbers` of its kernels, and their rows in its
    table.
    """
    partition = last_at_or_before(first, numbers).astype(np.min_scalar_type(len(first)))
    for index, indices in groups(partition).items():
        yield index, indices, numbers[indices] - first[index]


def look_up(
    partitions: list[Stored[WaitTable]] | list[Stored[Rows]], column: str, numbers: Array
) -> Array:
    """Read one column's value for each kernel number, from the partition that has the kernel."""
    values = np.empty(len(numbers), np.int64)
    for index, indices, rows in _by_partition(np.cumsum([0, *map(len, partitions)]), numbers):
        values[indices] = partitions[index].mapped(column)[rows]
    return values


def _first_successors(
    tables: list[Stored[WaitTable]], scratch: Scratch, partition: int
) -> Stored[Rows]:
    """Store for each kernel of a partition the kernel that takes over its blame, or else itself."""
    first = np.cumsum([0, *map(len, tables)])
    own = tables[partition].columns("wait_ns", "waited_for", "since")
    waiting = np.flatnonzero(own["waited_for"] != NONE)
    half_ns = (own["wait_ns"][waiting] + 1) // 2
    following = np.arange(first[partition], first[partition + 1])
    for index, indices, late in _by_partition(first, own["waited_for"][waiting]):
        waited_before = tables[index].mapped("waited_before")
        reached_at = last_at_or_before(waited_before, waited_before[late] - half_ns[indices])
        since = own["since"][waiting[indices]]
        after_previous = tables[index].mapped("after_previous")[late]
        passes_on = reached_at >= np.where(since == NONE, after_previous, since - first[index])
        following[waiting[indices[passes_on]]] = first[index] + reached_at[passes_on]
    return scratch.put_rows({"kernel": following})


def _doubled(
    successors: list[Stored[Rows]], scratch: Scratch, partition: int
) -> tuple[Stored[Rows], bool]:
    """Replace each kernel's successor by its successor's successor (pointer jumping).

    Also returns whether that changed any kernel of the partition.
    """
    following = successors[partition].read()["kernel"]
    first = sum(map(len, successors[:partition]))
    passing = np.flatnonzero(following != first + np.arange(len(following)))
    further = look_up(successors, "kernel", following[passing])
    leads_further = bool((further != following[passing]).any())
    following[passing] = further
    return scratch.put_rows({"kernel": following}), leads_further


def far_ends(
    tables: list[Stored[WaitTable]], scratch: Scratch, executor: Executor
) -> list[Stored[Rows]]:
    """Store for each partition a column `kernel`: the one whose wait began each kernel's chain."""
    partitions = range(len(tables))
    successors = executor.map_batches(partial(_first_successors, tables, scratch), partitions)
    for _ in range(_ROUNDS_OF_PASSING_ON):
        doubled = executor.map_batches(partial(_doubled, successors, scratch), partitions)
        successors = [successor for successor, _ in doubled]
        if not any(leads_further for _, leads_further in doubled):
            break
    return successors
