"""The offset between two clocks from two members' sequences alone, however far apart they are.

At the right shift between the sequences, the ends of their kernels differ by a constant. So a shift
scores by how many ends it pairs, times how much tighter they are than chance would make them.
"""

from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...model import NONE
from .matching import Sequence, by_number, same_call

# No timestamp is taken to be more exact than this.
FINEST_NS = 1_000

# The search's effort: the pairs that are probed for each shift, and the shifts to each side.
_PROBES = 48
_MOST_SHIFTS = 20_000

# A few probes may be off, for lost records or a late thread. This part of them counts.
_SOUND_SHARE = 0.9

# A shift must pair two calls to have a scatter, and a third of the shorter sequence to be believed.
_FEWEST_PAIRS = 2
_LEAST_PAIRED_SHARE = 1 / 3

# It takes this many pairs that run together to show that the clocks are right as they are.
_FEWEST_PAIRS_AS_THEY_ARE = 4

# Two members of one collective can seem to miss each other by this much.
_OVERLAP_SLACK_NS = 25_000

# Most pairs must have the same step counter. Those at a step's edge can fall on either side.
_SAME_STEP_SHARE = 0.8


class Side(NamedTuple):
    """One of the two members."""

    calls: Sequence
    step: Array  # for each call, the counter in the name of its step, or NONE


class Offset(NamedTuple):
    """What to add to the second clock, and how much the ends then scatter."""

    offset_ns: int
    scatter_ns: float


def _probes(a: Sequence, b: Sequence) -> tuple[Array, Array, Array]:
    """Shifts x probes: evenly spread indices into `a` and `b`. And each shift's count of pairs."""
    lowest = max(_FEWEST_PAIRS - len(a), -_MOST_SHIFTS)
    highest = min(len(b) - _FEWEST_PAIRS, _MOST_SHIFTS - 1)
    shifts = np.arange(lowest, highest + 1)
    first = np.maximum(-shifts, 0)
    pairs = np.minimum(len(a), len(b) - shifts) - first
    spread = (np.linspace(0, 1, _PROBES) * (pairs - 1)[:, None]).round().astype(int)
    in_a = first[:, None] + spread
    return in_a, in_a + shifts[:, None], pairs


def _steps_agree(step_a: Array, step_b: Array) -> Array:
    both_count = (step_a != NONE) & (step_b != NONE)
    equal = (both_count & (step_a == step_b)).sum(axis=1)
    return np.asarray(equal > _SAME_STEP_SHARE * both_count.sum(axis=1))


def _offset_of_pairs(distance: Array) -> Offset | None:
    if len(distance) < _FEWEST_PAIRS:
        return None
    offset = np.sort(distance)[len(distance) // 2]
    return Offset(int(offset), max(float(np.abs(distance - offset).mean()), FINEST_NS))


def blind_offset(first: Side, second: Side) -> Offset | None:
    """None if no shift is plausible.

    A steady job scores about as well a whole step off. So before the score decides, each of these
    narrows the choice, as far as any shift meets it: some offset lets all pairs run together; the
    clocks do so as they are; the steps' counters agree; both sequences are paired whole.
    """
    a, b = first.calls, second.calls
    shorter, longer = sorted((len(a), len(b)))
    if shorter < _FEWEST_PAIRS:
        return None
    if (found := by_number(a, b)) is not None:
        return _offset_of_pairs(a.end[found != NONE] - b.end[found[found != NONE]])
    in_a, in_b, pairs = _probes(a, b)
    distance = a.end[in_a] - b.end[in_b]
    offset = np.sort(distance, axis=1)[:, _PROBES // 2]
    deviation = np.sort(np.abs(distance - offset[:, None]), axis=1)
    scatter = np.maximum(deviation[:, : int(_SOUND_SHARE * _PROBES)].mean(axis=1), FINEST_NS)
    scatter_by_chance = (a.end.max() - a.end.min() + 1) / (len(a) - 1)
    score = (pairs - 1) * np.log(scatter_by_chance / scatter)

    # With an offset between these two, all probed pairs run together.
    lowest = (a.start[in_a] - b.end[in_b]).max(axis=1) - _OVERLAP_SLACK_NS
    highest = (a.end[in_a] - b.start[in_b]).min(axis=1) + _OVERLAP_SLACK_NS
    can_run_together = lowest <= highest
    plausible = same_call(a, in_a, b, in_b).mean(axis=1) >= _SOUND_SHARE
    plausible &= pairs >= _LEAST_PAIRED_SHARE * shorter
    plausible &= can_run_together | (score > 0)
    if not plausible.any():
        return None
    for preferred in (
        can_run_together,
        (lowest <= 0) & (highest >= 0) & (pairs >= min(shorter, _FEWEST_PAIRS_AS_THEY_ARE)),
        _steps_agree(first.step[in_a], second.step[in_b]),
        pairs == longer,
    ):
        if (plausible & preferred).any():
            plausible &= preferred
    best = np.flatnonzero(plausible)[score[plausible].argmax()]
    return Offset(int(offset[best]), float(scatter[best]))
