"""The offset between two clocks from two members' sequences alone, however far apart they are.

At the right shift between the sequences, the ends of their kernels differ by a constant, or by
a steady drift. So a shift scores by how many ends it pairs, times how much tighter they are than
chance would make them.
"""

import math
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...trace.model import NONE
from ..groups.timing import USUAL_CLOCK_ERROR_NS
from .collectives import Sequence, by_number, same_call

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

# Crystals are off by tens of parts in a million, and NTP slews a clock by 500 at most.
_MOST_DRIFT = 500e-6

# A drift is believed from so many pairs on, if it leaves no more than this part of their scatter.
# A line fits a few pairs by chance, so it must leave less of theirs.
_FEWEST_PAIRS_FOR_A_DRIFT = 4
_LEFT_BY_A_DRIFT = 0.5
_LEFT_FOR_EACH_PAIR = 0.025

# An offset of this part of the captures' length could also mean that they are of different steps.
# Then the ends must scatter so many times less than they do at other shifts of many pairs. More
# shifts pair a part of the sequences than the whole, so one of those fits by chance more easily.
_FAR_APART = 0.5
_TIGHTER_THAN_RIVALS = 3
_TIGHTER_IF_IN_PART = 8
_PAIRS_OF_A_RIVAL = 0.5


class Side(NamedTuple):
    """One of the two members."""

    calls: Sequence
    step: Array  # for each call, the counter in the name of its step, or NONE


class Offset(NamedTuple):
    """What to add to the second clock, and how much the ends then scatter."""

    offset_ns: int
    scatter_ns: float
    drift: float = 0  # how much more to add for each nanosecond after `moment_ns`
    moment_ns: int = 0  # on the second clock

    def at(self, moments: Array) -> Array:
        """What to add at those moments of the second clock."""
        return np.asarray(self.offset_ns + drifted(self.drift, moments - self.moment_ns))


def drifted(drift: float, elapsed: Array) -> Array:
    """What a drift adds up to over those times, in whole nanoseconds."""
    return np.asarray((drift * elapsed).round().astype(np.int64))


def _scatter(distance: Array) -> Array:
    """Along the last axis: the mean deviation from the median, without the farthest few."""
    count = distance.shape[-1]
    middle = np.sort(distance, axis=-1)[..., [count // 2]]
    deviation = np.sort(np.abs(distance - middle), axis=-1)
    sound = deviation[..., : math.ceil(_SOUND_SHARE * count)]
    return np.asarray(np.maximum(sound.mean(axis=-1), FINEST_NS))


def drift_of(elapsed: Array, distance: Array, pairs: Array) -> Array:
    """Along the last axis: how fast the distances grow, or 0 if that does not stand out.

    It is the median slope between pairs that lie half the sequence apart, so a few cannot spoil it.
    `pairs` counts the distinct ones.
    """
    half = max(distance.shape[-1] // 2, 1)
    distance = distance - distance[..., :1]
    rise = distance[..., -half:] - distance[..., :half]
    run = np.maximum(elapsed[..., -half:] - elapsed[..., :half], 1)
    slope = np.median(rise / run, axis=-1)
    left = _scatter(distance - slope[..., None] * elapsed) / _scatter(distance)
    stands_out = left < np.minimum(_LEFT_BY_A_DRIFT, _LEFT_FOR_EACH_PAIR * pairs)
    stands_out &= pairs >= _FEWEST_PAIRS_FOR_A_DRIFT
    return np.where(stands_out & (np.abs(slope) <= _MOST_DRIFT), slope, 0)


class _Lines(NamedTuple):
    """For each shift, the line through its distances: the fields of `Offset`."""

    offset_ns: Array
    scatter_ns: Array
    drift: Array
    moment_ns: Array

    @classmethod
    def through(cls, first_ends: Array, second_ends: Array, pairs: Array) -> "_Lines":
        """The ends are shifts x probes."""
        middle = second_ends.shape[1] // 2
        moment = second_ends[:, middle]
        elapsed = second_ends - moment[:, None]
        distance = first_ends - second_ends
        drift = drift_of(elapsed, distance, pairs)
        distance -= (drift[:, None] * elapsed).astype(np.int64)
        return cls(np.sort(distance, axis=1)[:, middle], _scatter(distance), drift, moment)

    def offset(self, shift: int) -> Offset:
        return Offset(*(column[shift].item() for column in self))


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


def _offset_by_numbers(a: Sequence, b: Sequence, found: Array) -> Offset | None:
    in_a = np.flatnonzero(found != NONE)
    if len(in_a) < _FEWEST_PAIRS:
        return None
    lines = _Lines.through(a.end[None, in_a], b.end[None, found[in_a]], np.array(len(in_a)))
    return lines.offset(0)


class _Shifts:
    """How well two sequences fit at each shift. Every array has a value for each."""

    def __init__(self, first: Side, second: Side) -> None:
        a, b = first.calls, second.calls
        shorter, longer = sorted((len(a), len(b)))
        in_a, in_b, pairs = _probes(a, b)
        self._pairs = pairs
        self._extent_ns = min(np.ptp(a.end), np.ptp(b.end))
        self.lines = lines = _Lines.through(a.end[in_a], b.end[in_b], pairs)
        scatter_by_chance = (np.ptp(a.end) + 1) / (len(a) - 1)
        self.score = (pairs - 1) * np.log(scatter_by_chance / lines.scatter_ns)

        # With an offset between these two, all probed pairs run together.
        drift_ns = (lines.drift[:, None] * (b.end[in_b] - lines.moment_ns[:, None])).astype(
            np.int64
        )
        lowest = (a.start[in_a] - b.end[in_b] - drift_ns).max(axis=1) - _OVERLAP_SLACK_NS
        highest = (a.end[in_a] - b.start[in_b] - drift_ns).min(axis=1) + _OVERLAP_SLACK_NS
        self.can_run_together = lowest <= highest
        self.fit_as_they_are = (lowest <= 0) & (highest >= 0)
        self.fit_as_they_are &= pairs >= min(shorter, _FEWEST_PAIRS_AS_THEY_ARE)
        self.steps_agree = _steps_agree(first.step[in_a], second.step[in_b])
        self.are_whole = pairs == longer

        self._are_alike = same_call(a, in_a, b, in_b).mean(axis=1) >= _SOUND_SHARE
        self.plausible = self._are_alike & (pairs >= _LEAST_PAIRED_SHARE * shorter)
        self.plausible &= self.can_run_together | (self.score > 0)

    def could_be_chance(self, shift: int) -> bool:
        """Whether it moves the captures far, though others fit about as well."""
        if abs(self.lines.offset_ns[shift]) < _FAR_APART * self._extent_ns:
            return False
        is_rival = self._are_alike & (self._pairs >= _PAIRS_OF_A_RIVAL * self._pairs[shift])
        is_rival[shift] = False
        scatter = self.lines.scatter_ns
        factor = _TIGHTER_THAN_RIVALS if self.are_whole[shift] else _TIGHTER_IF_IN_PART
        return bool((scatter[is_rival] < factor * scatter[shift]).any())


def blind_offset(first: Side, second: Side) -> Offset | None:
    """None if no shift is plausible.

    A steady job scores about as well a whole step off. So before the score decides, each of these
    narrows the choice, as far as any shift meets it: some offset lets all pairs run together; the
    clocks do so as they are; the steps' counters agree; both sequences are paired whole.

    Captures of different steps fit too, at a large offset. So for such an offset the counters
    must agree; or without counters, the fit must be too good for chance.
    """
    a, b = first.calls, second.calls
    if min(len(a), len(b)) < _FEWEST_PAIRS:
        return None
    if (found := by_number(a, b)) is not None:
        return _offset_by_numbers(a, b, found)
    shifts = _Shifts(first, second)
    plausible = shifts.plausible
    have_counters = (first.step != NONE).any() and (second.step != NONE).any()
    if have_counters:
        is_near = np.abs(shifts.lines.offset_ns) <= USUAL_CLOCK_ERROR_NS
        plausible &= shifts.fit_as_they_are | is_near | shifts.steps_agree
    if not plausible.any():
        return None
    for preferred in (
        shifts.can_run_together,
        shifts.fit_as_they_are,
        shifts.steps_agree,
        shifts.are_whole,
    ):
        if (plausible & preferred).any():
            plausible &= preferred
    best = int(np.flatnonzero(plausible)[shifts.score[plausible].argmax()])
    if not have_counters and shifts.could_be_chance(best):
        return None
    return shifts.lines.offset(best)
