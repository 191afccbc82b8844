"""How much waiting each rank causes."""

from collections.abc import Iterable

import numpy as np

from ...common.arrays import Array
from ...label.matching.waits import Waited, Waits
from ...label.timeline.timeline import Timeline
from ...parallel.workers import MEMBER_SIZE, Workers
from ...trace.model import NONE
from ...trace.scratch import Shelf, Stored

# A rank, its kernels, and how many steps its scope has.
_Waiter = tuple[int, Stored[Waited], int]

# Ranks, and a time for each.
_Blamed = tuple[Array, Array]


def _most(parts: Iterable[_Blamed]) -> _Blamed:
    culprit, waited_ns = map(np.concatenate, zip(*parts))
    culprits, which = np.unique(culprit, return_inverse=True)
    most_ns = np.zeros(len(culprits))
    np.maximum.at(most_ns, which, waited_ns)
    return culprits, most_ns


def _by_one(rank: int, kernels: Stored[Waited], steps: int) -> _Blamed:
    own = kernels.columns("wait_ns", "cause", "is_analysed")
    rows = own["is_analysed"] & (own["cause"] != NONE) & (own["cause"] != rank)
    culprits, which = np.unique(own["cause"][rows], return_inverse=True)
    return culprits, np.bincount(which, own["wait_ns"][rows]) / max(steps, 1)


def _by_batch(_: Shelf, waiters: list[_Waiter]) -> _Blamed:
    return _most(_by_one(*waiter) for waiter in waiters)


def blame(waits: Waits, timeline: Timeline, workers: Workers) -> dict[int, float]:
    """By rank: the most that any one other rank waited because of it, per step."""
    waiters = [
        (rank, kernels, len(timeline.windows[rank].analysed.start))
        for rank, kernels in waits.by_rank.items()
    ]
    batches = workers.batches(waiters, lambda waiter: len(waiter[1]) + MEMBER_SIZE)
    culprits, most_ns = _most(workers.map(_by_batch, batches))
    return dict(zip(culprits.tolist(), most_ns.tolist()))
