"""One member's collectives in call order, and what can be told of them without their times."""

from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ...trace.model import NONE, Events, Op, is_among, waits_for_all


@dataclass(frozen=True, eq=False, repr=False)
class Sequence(Events):
    """One member's collectives in call order."""

    row: Array  # among the kernels of the member's endpoint
    op: Array
    size: Array  # in bytes; NONE where it is unknown, or may differ between the members
    number: Array  # the profiler's sequence number, or NONE


def must_run_together(op: Array) -> Array:
    """Say which operations run on all members at one instant, without exception.

    A send can be buffered, and an all-to-all's splits can be empty.
    """
    return waits_for_all(op) & ~is_among(op, (Op.ALL_TO_ALL, Op.SEND_RECV))


def same_call(a: Sequence, in_a: Array, b: Sequence, in_b: Array) -> Array:
    """Say whether operation and size allow `a[in_a]` and `b[in_b]` to be the same collectives."""
    size_a, size_b = a.size[in_a], b.size[in_b]
    sizes_fit = (size_a == size_b) | (size_a < 0) | (size_b < 0)
    return np.asarray((a.op[in_a] == b.op[in_b]) & sizes_fit)


def by_number(a: Sequence, b: Sequence) -> Array | None:
    """Find each call of `a` in `b` by its sequence number. Returns its index there, or NONE.

    Returns None unless every call has a number of its own, and equal numbers are equal calls.
    """
    for calls in (a, b):
        if (calls.number == NONE).any() or len(np.unique(calls.number)) < len(calls):
            return None
    _, in_a, in_b = np.intersect1d(a.number, b.number, assume_unique=True, return_indices=True)
    if not same_call(a, in_a, b, in_b).all():
        return None
    found = np.full(len(a), NONE)
    found[in_a] = in_b
    return found
