"""Follow each wait to the far end of its chain, on the workers.

A rank that came late because it had itself been waiting passes the blame on. It does so if, since
its previous call on the same communicator, it waited for at least half as long as it made the other
wait. The kernel at which that half is reached takes over.

A chain can lead to any rank. So the job's kernels are numbered, rank after rank and in the traces'
order, and each *block* of ranks has one table in which any worker can look them up.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...common.arrays import Array, Rows, groups, starts_run
from ...parallel.executor import Executor
from ...trace.intervals import last_at_or_before
from ...trace.model import NONE, Columns
from ...trace.scratch import Scratch, Stored

# Each round doubles the length of the chains that are followed: to 4,096 ranks. Noise in the clocks
# can make a cycle, so there must be a limit.
_ROUNDS_OF_PASSING_ON = 12


@dataclass(frozen=True, eq=False, repr=False)
class Ledger(Columns):
    """A row for each kernel of a block."""

    wait_ns: Array
    waited_for: Array  # a kernel's number, or NONE
    buffered: Array
    waited_before: Array  # by the block's earlier rows together
    since: Array  # the row after its rank's previous call on its communicator


def after_previous_calls(endpoint: Array) -> Array:
    """For each of a rank's kernels, the row after the previous one of its endpoint, or 0."""
    order = np.argsort(endpoint, kind="stable")
    since = np.empty(len(order), np.int64)
    since[order] = np.where(starts_run(endpoint[order]), 0, np.roll(order, 1) + 1)
    return since


def _by_block(first: Array, numbers: Array) -> Iterator[tuple[int, Array, Array]]:
    """Each block that has some of those kernels, their positions among them, and their rows."""
    block = last_at_or_before(first, numbers).astype(np.min_scalar_type(len(first)))
    for index, positions in groups(block).items():
        yield index, positions, numbers[positions] - first[index]


def look_up(
    blocks: list[Stored[Ledger]] | list[Stored[Rows]], column: str, numbers: Array
) -> Array:
    """That column's value for each of those kernels."""
    values = np.empty(len(numbers), np.int64)
    for index, positions, rows in _by_block(np.cumsum([0, *map(len, blocks)]), numbers):
        values[positions] = blocks[index].mapped(column)[rows]
    return values


def _first_step(ledgers: list[Stored[Ledger]], scratch: Scratch, block: int) -> Stored[Rows]:
    """For each kernel, the one that takes over its blame, or else itself."""
    first = np.cumsum([0, *map(len, ledgers)])
    own = ledgers[block].columns("wait_ns", "waited_for")
    waiting = np.flatnonzero(own["waited_for"] != NONE)
    half_ns = (own["wait_ns"][waiting] + 1) // 2
    following = np.arange(first[block], first[block + 1])
    for index, positions, late in _by_block(first, own["waited_for"][waiting]):
        waited_before = ledgers[index].mapped("waited_before")
        reached_at = last_at_or_before(waited_before, waited_before[late] - half_ns[positions])
        passes_on = reached_at >= ledgers[index].mapped("since")[late]
        following[waiting[positions[passes_on]]] = first[index] + reached_at[passes_on]
    return scratch.put_rows({"kernel": following})


def _doubled(steps: list[Stored[Rows]], scratch: Scratch, block: int) -> tuple[Stored[Rows], bool]:
    """Two steps in one, and whether that leads any further."""
    following = steps[block].read()["kernel"]
    first = sum(map(len, steps[:block]))
    passing = np.flatnonzero(following != first + np.arange(len(following)))
    further = look_up(steps, "kernel", following[passing])
    leads_further = bool((further != following[passing]).any())
    following[passing] = further
    return scratch.put_rows({"kernel": following}), leads_further


def far_ends(
    ledgers: list[Stored[Ledger]], scratch: Scratch, executor: Executor
) -> list[Stored[Rows]]:
    """Store for each block a column `kernel`: the one whose wait began each kernel's chain."""
    blocks = range(len(ledgers))
    steps = executor.map_batches(partial(_first_step, ledgers, scratch), blocks)
    for _ in range(_ROUNDS_OF_PASSING_ON):
        doubled = executor.map_batches(partial(_doubled, steps, scratch), blocks)
        steps = [step for step, _ in doubled]
        if not any(leads_further for _, leads_further in doubled):
            break
    return steps
