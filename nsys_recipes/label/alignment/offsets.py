"""Find the offset between two clocks from two members' collectives, however far apart they are.

At the right shift between the sequences, the ends of their kernels differ by a constant, or by
a steady drift. So a shift scores by how many ends it pairs, times how much tighter they are than
chance would make them.
"""

from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...common.decisions import above, at_least, below, note
from ...trace.model import NONE
from .pairings import (
    FOR_CLOCKS,
    USUAL_CLOCK_ERROR_NS,
    Pairings,
    enough_pairs,
    middle,
    pairs_at,
    scatter,
)
from .sequences import Sequence, by_number
from .single_waits import single_waits

# The search goes this many shifts to each side.
_FARTHEST_SHIFT = 20_000

# It takes this many pairs that run together to show that the clocks are right as they are.
_FEWEST_PAIRS_AS_THEY_ARE = 4

# Most pairs must have the same step counter. Those at a step's edge can fall on either side.
_SAME_STEP_SHARE = 0.8

# Crystals are off by tens of parts in a million, and NTP slews a clock by 500 at most.
_MOST_DRIFT = 500e-6

# A line fits fewer pairs than this by chance.
_FEWEST_PAIRS_FOR_A_DRIFT = 4
# A drift is believed if it leaves at most this part of the ends' scatter.
_LEFT_BY_A_DRIFT = 0.5
# With few pairs it must leave less: at most this part for each.
_LEFT_FOR_EACH_PAIR = 0.025

# An offset of this part of the captures' length could also mean that they are of different steps.
_FAR_APART = 0.5
# Such a shift's *rivals* are the others that pair at least this part as many calls.
_PAIRS_OF_A_RIVAL = 0.5
# Its ends must scatter this many times less than any rival's, if it pairs both sequences whole.
_TIGHTER_THAN_RIVALS = 3
# More shifts pair only a part of them, so one of those fits by chance more easily.
_TIGHTER_IF_IN_PART = 8


class Side(NamedTuple):
    """The collectives of one of the two members whose clocks are compared."""

    calls: Sequence
    step: Array  # for each call, the counter in the name of its step, or NONE


class Offset(NamedTuple):
    """The correction to add to the second clock, and how much the ends then scatter."""

    offset_ns: int
    scatter_ns: float
    drift: float = 0  # how much more to add for each nanosecond after `anchor_ns`
    anchor_ns: int = 0  # on the second clock

    def at(self, times: Array) -> Array:
        """Return what to add at some times of the second clock."""
        return np.asarray(self.offset_ns + drifted(self.drift, times - self.anchor_ns))


def drifted(drift: float, elapsed: Array) -> Array:
    """Return what a drift adds up to over each elapsed time, in whole nanoseconds."""
    return np.asarray((drift * elapsed).round().astype(np.int64))


def drift_of(elapsed: Array, distance: Array, pairs: Array) -> Array:
    """Measure how fast distances grow along the last axis. Returns 0 where no drift stands out.

    It is the median slope between pairs that lie half the sequence apart, so a few cannot spoil it.
    `pairs` counts the distinct pairs, as probes can repeat.
    """
    half = max(distance.shape[-1] // 2, 1)
    distance = distance - distance[..., :1]
    rise = distance[..., -half:] - distance[..., :half]
    run = np.maximum(elapsed[..., -half:] - elapsed[..., :half], 1)
    slope = np.median(rise / run, axis=-1)
    left = scatter(distance - slope[..., None] * elapsed, FOR_CLOCKS) / scatter(
        distance, FOR_CLOCKS
    )
    stands_out = left < np.minimum(_LEFT_BY_A_DRIFT, _LEFT_FOR_EACH_PAIR * pairs)
    stands_out &= pairs >= _FEWEST_PAIRS_FOR_A_DRIFT
    return np.where(stands_out & (np.abs(slope) <= _MOST_DRIFT), slope, 0)


class _Lines(NamedTuple):
    """For each shift, the line through the distances between its ends: the fields of `Offset`."""

    offset_ns: Array
    scatter_ns: Array
    drift: Array
    anchor_ns: Array

    @classmethod
    def through(cls, pairings: Pairings, pairs: Array) -> "_Lines":
        """Fit a line for each shift. `pairs` counts the calls that each shift pairs."""
        ends = pairings.b.end[pairings.in_b]
        anchor_ns = ends[:, ends.shape[1] // 2]
        elapsed = ends - anchor_ns[:, None]
        distance = pairings.end_distance_ns
        drift = drift_of(elapsed, distance, pairs)
        distance -= (drift[:, None] * elapsed).astype(np.int64)
        return cls(middle(distance), scatter(distance, FOR_CLOCKS), drift, anchor_ns)

    def offset(self, index: int) -> Offset:
        return Offset(*(column[index].item() for column in self))


def _shifts_to_try(a: Sequence, b: Sequence) -> Array:
    lowest = max(FOR_CLOCKS.fewest_pairs - len(a), -_FARTHEST_SHIFT)
    highest = min(len(b) - FOR_CLOCKS.fewest_pairs, _FARTHEST_SHIFT - 1)
    return np.arange(lowest, highest + 1)


def _steps_agree(step_a: Array, step_b: Array) -> Array:
    """Say for each shift whether most of its pairs that have step counters have equal ones."""
    both_count = (step_a != NONE) & (step_b != NONE)
    equal = (both_count & (step_a == step_b)).sum(axis=1)
    return np.asarray(equal > _SAME_STEP_SHARE * both_count.sum(axis=1))


def _offset_by_numbers(a: Sequence, b: Sequence, found: Array) -> Offset | None:
    """Fit the offset to the calls that `by_number` has matched, if they are enough."""
    in_a = np.flatnonzero(found != NONE)
    if not at_least("count of equal sequence numbers", len(in_a), FOR_CLOCKS.fewest_pairs):
        return None
    pairings = Pairings(a, b, in_a[None], found[None, in_a])
    return _Lines.through(pairings, np.array(len(in_a))).offset(0)


class _Shifts:
    """The fit of two sequences at each shift. Every array has a value for each shift."""

    def __init__(self, first: Side, second: Side) -> None:
        a, b = first.calls, second.calls
        shorter, longer = sorted((len(a), len(b)))
        shifts = _shifts_to_try(a, b)
        pairings = Pairings.probed(a, b, shifts)
        self._pairs = pairs = pairs_at(a, b, shifts)
        self._extent_ns = min(np.ptp(a.end), np.ptp(b.end))
        self.lines = lines = _Lines.through(pairings, pairs)
        scatter_by_chance = (np.ptp(a.end) + 1) / (len(a) - 1)
        self.score = (pairs - 1) * np.log(scatter_by_chance / lines.scatter_ns)

        # With an offset between `lowest` and `highest`, all probed pairs run together.
        elapsed = b.end[pairings.in_b] - lines.anchor_ns[:, None]
        drift_ns = (lines.drift[:, None] * elapsed).astype(np.int64)
        lower, upper = pairings.offset_bounds(FOR_CLOCKS.slack_ns)
        lowest, highest = (lower - drift_ns).max(axis=1), (upper - drift_ns).min(axis=1)
        self.can_run_together = lowest <= highest
        self.fit_as_they_are = (lowest <= 0) & (highest >= 0)
        self.fit_as_they_are &= pairs >= min(shorter, _FEWEST_PAIRS_AS_THEY_ARE)
        self.steps_agree = _steps_agree(first.step[pairings.in_a], second.step[pairings.in_b])
        self.are_whole = pairs == longer

        self._are_alike = pairings.same_call.mean(axis=1) >= FOR_CLOCKS.fitting_share
        self.plausible = self._are_alike & (pairs >= enough_pairs(a, b, FOR_CLOCKS))
        self.plausible &= self.can_run_together | (self.score > 0)

    def could_be_chance(self, index: int) -> bool:
        """Say whether a shift moves the captures far, though others fit about as well."""
        offset_ns = abs(self.lines.offset_ns[index])
        if below("offset in ns", offset_ns, _FAR_APART * self._extent_ns):
            return False
        is_rival = self._are_alike & (self._pairs >= _PAIRS_OF_A_RIVAL * self._pairs[index])
        is_rival[index] = False
        scatter_ns = self.lines.scatter_ns
        rival_ns = scatter_ns[is_rival].min(initial=np.inf)
        factor = _TIGHTER_THAN_RIVALS if self.are_whole[index] else _TIGHTER_IF_IN_PART
        return below(
            "scatter of the next best shift over its own", rival_ns / scatter_ns[index], factor
        )


def _offset_by_shifts(first: Side, second: Side) -> Offset | None:
    """Find the offset at which the two sequences fit. Returns None if no shift is plausible.

    A steady job scores about as well a whole step off. So before the score decides, each of these
    narrows the choice, as far as any shift meets it: some offset lets all pairs run together; the
    clocks do so as they are; the steps' counters agree; both sequences are paired whole.

    Captures of different steps fit too, at a large offset. So for such an offset the counters
    must agree; or without counters, the fit must be too good for chance.
    """
    a, b = first.calls, second.calls
    if not at_least("count of collectives", min(len(a), len(b)), FOR_CLOCKS.fewest_pairs):
        return None
    if (found := by_number(a, b)) is not None:
        return _offset_by_numbers(a, b, found)
    shifts = _Shifts(first, second)
    plausible = shifts.plausible
    have_counters = (first.step != NONE).any() and (second.step != NONE).any()
    if have_counters:
        is_near = np.abs(shifts.lines.offset_ns) <= USUAL_CLOCK_ERROR_NS
        plausible &= shifts.fit_as_they_are | is_near | shifts.steps_agree
    if not above("count of plausible shifts", plausible.sum(), 0):
        return None
    preferences = {
        "let all pairs run together": shifts.can_run_together,
        "need no offset for that": shifts.fit_as_they_are,
        "pair equal step counters": shifts.steps_agree,
        "pair all calls": shifts.are_whole,
    }
    for words, preferred in preferences.items():
        if above(f"count of those that {words}", (plausible & preferred).sum(), 0):
            plausible &= preferred
    best = int(np.flatnonzero(plausible)[shifts.score[plausible].argmax()])
    if not have_counters and shifts.could_be_chance(best):
        return None
    found_offset = shifts.lines.offset(best)
    note(f"offset {found_offset.offset_ns:,} ns, drift {found_offset.drift:.2g}")
    return found_offset


def blind_offset(first: Side, second: Side) -> Offset | None:
    """Find the offset of the second clock from the first, or return None.

    Where the sequences do not fit as a whole, a single wait shows that the clocks are right.
    """
    found = _offset_by_shifts(first, second)
    is_loose = found is None or found.scatter_ns > USUAL_CLOCK_ERROR_NS
    if is_loose and (pairs := single_waits(first.calls, second.calls)):
        return Offset(0, float(np.abs(pairs.end_distance_ns).max()))
    return found
