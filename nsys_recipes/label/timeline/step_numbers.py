"""Number the steps alike on all ranks, whose captures can begin at different ones or lose some."""

import numpy as np

from ...common.arrays import Array
from ...trace.intervals import covered, nearest
from ...trace.model import NONE
from ..matching.clocks import Clocks
from ..ranks.rank import Rank


def _ahead_by_counters(rank: Rank, reference: Rank) -> int:
    """Count the steps from the reference's first to this rank's first, by their names' counters.

    Returns 0 if either has no counter.
    """
    own, others = rank.steps.counter, reference.steps.counter
    if own[0] == NONE or others[0] == NONE:
        return 0
    counts_per_step = int(np.median(np.diff(others))) if len(others) > 1 else 1
    return int(own[0] - others[0]) // counts_per_step


def _after(reference_ends: Array, ends: Array, step_ns: float) -> Array:
    """Return for each end the index of the reference's step that ends with it, or would have."""
    closest = nearest(reference_ends, ends)
    is_outside = (ends < reference_ends[0]) | (ends > reference_ends[-1])
    beyond = np.where(is_outside, (ends - reference_ends[closest]) / step_ns, 0)
    return np.asarray(closest + beyond.round().astype(np.int64))


def _numbered_after(reference: Rank, rank: Rank, shift_ns: dict[int, int]) -> Array:
    """Number a rank's steps like the reference's steps that end at the same time.

    The numbers count up by one, except across damaged records, where some steps may be missing.
    """
    steps = rank.steps
    reference_ends = reference.steps.end + shift_ns[reference.number]
    ends = steps.end + shift_ns[rank.number]
    step_ns = float(np.median(reference.steps.duration))
    ahead = _after(reference_ends, ends, step_ns) - np.arange(len(steps))
    in_both = (ends > reference_ends[0] - step_ns / 2) & (ends < reference_ends[-1] + step_ns / 2)

    damage_so_far = covered(rank.recording.doubtful.spans, np.zeros_like(steps.end), steps.end)
    numbers = np.arange(len(steps))
    least_ahead = -np.inf
    for rows in np.split(numbers.copy(), np.flatnonzero(np.diff(damage_so_far)) + 1):
        voters = rows[in_both[rows]] if in_both[rows].any() else rows
        least_ahead = max(least_ahead, np.median(ahead[voters]).round())
        numbers[rows] += int(least_ahead)
    return numbers


def number_steps(ranks: list[Rank], shift_ns: dict[int, int], clocks: Clocks) -> dict[int, Array]:
    """Return the numbers of each rank's steps, from 0. Steps that end together get the same one.

    Each clock domain goes by its rank with most steps. Between domains, only the counters in the
    steps' names can tell.
    """
    numbers = {rank.number: np.zeros(0, np.int64) for rank in ranks}
    with_steps = [rank for rank in ranks if len(rank.steps)]
    with_steps.sort(key=lambda rank: -len(rank.steps))
    references: dict[int, Rank] = {}
    for rank in with_steps:
        reference = references.setdefault(clocks.domain[rank.number], rank)
        domain_ahead = _ahead_by_counters(reference, with_steps[0])
        numbers[rank.number] = _numbered_after(reference, rank, shift_ns) + domain_ahead
    lowest = min((numbers[rank.number][0] for rank in with_steps), default=0)
    return {rank: own - lowest for rank, own in numbers.items()}
