"""Number the steps alike on all ranks, whose captures can begin at different ones or lose some."""

import numpy as np

from ...common.arrays import Array
from ...trace.intervals import covered, nearest
from ...trace.model import NONE
from ..matching.clocks import Clocks
from ..ranks.rank import Rank


def _ahead_by_counters(rank: Rank, reference: Rank) -> int:
    """How many steps after the reference's first its own first is, if their names say."""
    own, others = rank.steps.counter, reference.steps.counter
    if own[0] == NONE or others[0] == NONE:
        return 0
    counts_per_step = int(np.median(np.diff(others))) if len(others) > 1 else 1
    return int(own[0] - others[0]) // counts_per_step


def _after(reference_ends: Array, ends: Array, step_ns: float) -> Array:
    """For each end, the number of the reference's step that ends with it, or that would have."""
    closest = nearest(reference_ends, ends)
    is_outside = (ends < reference_ends[0]) | (ends > reference_ends[-1])
    beyond = np.where(is_outside, (ends - reference_ends[closest]) / step_ns, 0)
    return np.asarray(closest + beyond.round().astype(np.int64))


def _numbered_after(reference: Rank, rank: Rank, shift_ns: dict[int, int]) -> Array:
    """Its steps count up by one, except across damaged records, where some may be missing."""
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
    """By rank, from 0. Steps that end together have the same number.

    Each domain of clocks goes by its rank with most steps. Between domains, only counters can tell.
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
