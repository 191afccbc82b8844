"""The sequence aligner: pair two members' calls at candidate shifts, and measure how they fit."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...trace.intervals import nearest
from .sequences import Sequence, same_call

# A search over many shifts compares only this many evenly spread pairs, the *probes*, at each.
PROBES = 48

# This is added to every scatter, so that a ratio of two tiny ones means nothing.
_TIMESTAMP_ERROR_NS = 100

# Clocks that NTP or PTP keeps in time are this close.
USUAL_CLOCK_ERROR_NS = 2_000_000


class Tolerance(NamedTuple):
    """The limits within which a shift counts as fitting, for one use of the aligner."""

    fewest_pairs: int
    least_paired_share: float  # of the shorter sequence
    fitting_share: float  # of the probes
    slack_ns: int  # two kernels of one collective can seem to miss each other by this much
    finest_ns: int  # no scatter is taken to be less
    counted_share: float  # of the distances, the nearest that count in a scatter


# To show that two ranks share a communicator, the fit must be too good for chance. Captures cover
# much the same time, so all probes fit but one at each edge, and the GPUs of one node agree to a
# microsecond or two. The few calls at which a rank came late are the evidence, so all count.
FOR_MEMBERSHIP = Tolerance(
    fewest_pairs=3,
    least_paired_share=1 / 2,
    fitting_share=0.95,
    slack_ns=2_000,
    finest_ns=0,
    counted_share=1,
)

# Between known members on two nodes, some shift is right. The network lies between their kernels,
# and a few probes may be off, for lost records or a late thread.
FOR_CLOCKS = Tolerance(
    fewest_pairs=2,
    least_paired_share=1 / 3,
    fitting_share=0.9,
    slack_ns=25_000,
    finest_ns=1_000,
    counted_share=0.9,
)


def middle(distances: Array) -> Array:
    """Return the median along the last axis. Of two in the middle, it is the greater."""
    index = distances.shape[-1] // 2
    return np.asarray(np.partition(distances, index, axis=-1)[..., index])


def scatter(distances: Array, tolerance: Tolerance) -> Array:
    """Measure how unsteady distances are: their mean deviation from the median, by last axis."""
    deviation = np.abs(distances - middle(distances)[..., None])
    counted = math.ceil(tolerance.counted_share * distances.shape[-1])
    smallest = np.partition(deviation, counted - 1, axis=-1)[..., :counted]
    return np.asarray(np.maximum(smallest.mean(axis=-1) + _TIMESTAMP_ERROR_NS, tolerance.finest_ns))


def pairs_at(a: Sequence, b: Sequence, shifts: Array) -> Array:
    """Count the calls that each shift pairs."""
    return np.asarray(np.minimum(len(a), len(b) - shifts) - np.maximum(-shifts, 0))


def enough_pairs(a: Sequence, b: Sequence, tolerance: Tolerance) -> float:
    """Return how many calls a shift must pair to be believed."""
    return max(tolerance.fewest_pairs, tolerance.least_paired_share * min(len(a), len(b)))


def shifts_by_clocks(a: Sequence, in_a: Array, ends_of_b: Array) -> Array:
    """For each of `a[in_a]`, return the shift to the call of `b` that ends nearest to it."""
    return np.asarray(nearest(ends_of_b, a.end[in_a]) - in_a)


def probes_among(counts: Array | int) -> Array:
    """Pick `PROBES` evenly spread indices below each count, along a new last axis."""
    last = np.asarray(counts)[..., None] - 1
    return np.asarray((np.linspace(0, 1, PROBES) * last).round().astype(int))


@dataclass(frozen=True)
class Pairings:
    """Calls `a[in_a]` paired with calls `b[in_b]`.

    The indices have a row for each candidate shift and a column for each probe. They are flat where
    one shift is examined in full. Every measure has their shape.
    """

    a: Sequence
    b: Sequence
    in_a: Array
    in_b: Array

    @classmethod
    def probed(cls, a: Sequence, b: Sequence, shifts: Array) -> "Pairings":
        """Pair the probes at each shift."""
        first = np.maximum(-shifts, 0)
        in_a = first[:, None] + probes_among(pairs_at(a, b, shifts))
        return cls(a, b, in_a, in_a + shifts[:, None])

    @classmethod
    def at_shift(cls, a: Sequence, b: Sequence, in_a: Array, shift: int) -> "Pairings":
        """Pair all of `a[in_a]` that have a partner at one shift."""
        in_a = in_a[(in_a + shift >= 0) & (in_a + shift < len(b))]
        return cls(a, b, in_a, in_a + shift)

    def take(self, chosen: Array) -> "Pairings":
        """Keep some shifts or, of a single shift, some pairs."""
        return Pairings(self.a, self.b, self.in_a[chosen], self.in_b[chosen])

    @property
    def same_call(self) -> Array:
        """Whether operation and size allow each pair to be one collective."""
        return same_call(self.a, self.in_a, self.b, self.in_b)

    @property
    def start_distance_ns(self) -> Array:
        """How much later the kernel of `a` starts than its partner."""
        return np.asarray(self.a.start[self.in_a] - self.b.start[self.in_b])

    @property
    def end_distance_ns(self) -> Array:
        """How much later the kernel of `a` ends than its partner."""
        return np.asarray(self.a.end[self.in_a] - self.b.end[self.in_b])

    def offset_bounds(self, slack_ns: int) -> tuple[Array, Array]:
        """Return the least and the most to add to the clock of `b` for a pair to run together."""
        lowest = self.a.start[self.in_a] - self.b.end[self.in_b] - slack_ns
        highest = self.a.end[self.in_a] - self.b.start[self.in_b] + slack_ns
        return lowest, highest

    def run_together(self, slack_ns: int, offset_ns: Array | int = 0) -> Array:
        """Say whether each pair of kernels overlaps, with `offset_ns` added to the clock of `b`."""
        lowest, highest = self.offset_bounds(slack_ns)
        return np.asarray((lowest <= offset_ns) & (offset_ns <= highest))
