"""Measure how much waiting each rank causes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...label.job import LabelledJob
from ...label.matching.waits import Waited
from ...parallel.executor import MEMBER_SIZE, Executor
from ...trace.intervals import Spans, containing
from ...trace.model import NONE
from ...trace.scratch import Stored

# The ranks that caused waiting, and for each the wait per step in ns.
_Blamed = tuple[Array, Array]


class _Waiter(NamedTuple):
    rank: int
    kernels: Stored[Waited]
    analysed: Spans


def _most(parts: Iterable[_Blamed]) -> _Blamed:
    """Merge several results, keeping the longest wait for each rank that is blamed."""
    culprit, waited_ns = map(np.concatenate, zip(*parts))
    culprits, which = np.unique(culprit, return_inverse=True)
    most_ns = np.zeros(len(culprits))
    np.maximum.at(most_ns, which, waited_ns)
    return culprits, most_ns


def _by_one(waiter: _Waiter) -> _Blamed:
    """Sum one rank's waits per analysed step, by the other rank that caused them."""
    own = waiter.kernels.columns("start", "wait_ns", "cause")
    rows = containing(waiter.analysed, own["start"]) != NONE
    rows &= (own["cause"] != NONE) & (own["cause"] != waiter.rank)
    culprits, which = np.unique(own["cause"][rows], return_inverse=True)
    steps = max(len(waiter.analysed.start), 1)
    return culprits, np.bincount(which, own["wait_ns"][rows]) / steps


def _by_batch(waiters: list[_Waiter]) -> _Blamed:
    return _most(map(_by_one, waiters))


def blame(labelled: LabelledJob, executor: Executor) -> dict[int, float]:
    """Return for each rank the most that any one other rank waited because of it, per step."""
    waiters = [
        _Waiter(rank, kernels, labelled.timeline.windows[rank].analysed)
        for rank, kernels in labelled.waits.by_rank.items()
    ]
    batches = executor.batches(waiters, lambda waiter: len(waiter.kernels) + MEMBER_SIZE)
    culprits, most_ns = _most(executor.map_batches(_by_batch, batches))
    return dict(zip(culprits.tolist(), most_ns.tolist()))
