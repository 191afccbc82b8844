"""Whether two sequences of kernels without IDs can be the same collectives, by their times.

Members issue the same calls in the same order, run each together, and leave it together however
they arrived. Ranks that merely keep in step leave as far apart as they arrived.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...trace.intervals import nearest
from ...trace.model import Events, waits_for_all

# How many pairs of kernels are compared. With fewer than the least, chance could decide.
_PROBES = 48
_FEWEST_PAIRS = 3

# Captures cover much the same time, so this part of the shorter sequence must be paired.
_LEAST_PAIRED_SHARE = 0.5

# With fewer of the other's calls over the same time, it is no matter of lost records.
_LEAST_KEPT_SHARE = 0.9

# The part of the probes that must fit: all, but for one at each edge of the capture.
_FITTING_SHARE = 0.95

# Around each likely shift between the sequences, these are tried too.
_NEIGHBOURING_SHIFTS = np.arange(-8, 9)

# How far the timestamps of two GPUs in one host can disagree.
_CLOCK_SLACK_NS = 2_000

# No scatter is taken to be less.
_FINEST_NS = 100

# Ends show a common cause if they scatter by less than this part of what the starts do.
_ENDS_OVER_STARTS = 0.5


@dataclass(frozen=True, eq=False, repr=False)
class Timed(Events):
    """One endpoint's kernels, by its host's clock."""

    op: Array


class Likeness(NamedTuple):
    """How two sequences fit. With some constant added to one clock, they all run together."""

    pairs: int
    distance_ns: float  # between their ends, by the clocks as they are
    scatter_ns: float  # of that distance
    run_together: bool  # also by the clocks as they are
    end_together: bool  # much more so than they start


def _shifts(a: Timed, b: Timed) -> Array:
    """Those that pair the first calls, the last calls, or the calls that end at the same time."""
    probes = np.linspace(0, len(a) - 1, _PROBES).astype(int)
    by_clocks = int(np.median(nearest(b.end, a.end[probes]) - probes))
    shifts = np.unique(np.add.outer([0, len(b) - len(a), by_clocks], _NEIGHBOURING_SHIFTS))
    pairs = np.minimum(len(a), len(b) - shifts) - np.maximum(-shifts, 0)
    enough = max(_FEWEST_PAIRS, _LEAST_PAIRED_SHARE * min(len(a), len(b)))
    return np.asarray(shifts[pairs >= enough])


def _scatter(distances: Array) -> tuple[Array, Array]:
    """For each row, its median and its mean deviation from that."""
    median = np.median(distances, axis=1, keepdims=True)
    return median, np.abs(distances - median).mean(axis=1) + _FINEST_NS


def _best_pairing(a: Timed, b: Timed, in_a: Array, in_b: Array) -> Likeness | None:
    """The indices are pairings x probes."""
    same_op = a.op[in_a] == b.op[in_b]
    # With an offset between these two added to b's clock, a pair runs together.
    lowest = a.start[in_a] - b.end[in_b] - _CLOCK_SLACK_NS
    highest = a.end[in_a] - b.start[in_b] + _CLOCK_SLACK_NS

    # A broadcast's members need not meet, but something must show that these are members.
    may_run_apart = ~waits_for_all(a.op[in_a])
    may_run_apart &= not may_run_apart.all()

    def fits(offset: Array | int) -> Array:
        together = may_run_apart | ((lowest <= offset) & (offset <= highest))
        return np.asarray((same_op & together).mean(axis=1) >= _FITTING_SHARE)

    offset, end_scatter = _scatter(a.end[in_a] - b.end[in_b])
    _, start_scatter = _scatter(a.start[in_a] - b.start[in_b])
    run_together = fits(0)
    possible = np.flatnonzero(run_together if run_together.any() else fits(offset))
    if not len(possible):
        return None
    best = possible[end_scatter[possible].argmin()]
    return Likeness(
        pairs=int(in_a[best, -1] - in_a[best, 0]) + 1,
        distance_ns=float(abs(offset[best, 0])),
        scatter_ns=float(end_scatter[best]),
        run_together=bool(run_together[best]),
        end_together=bool(end_scatter[best] < _ENDS_OVER_STARTS * start_scatter[best]),
    )


def _by_shifts(a: Timed, b: Timed) -> Likeness | None:
    shifts = _shifts(a, b)
    if not len(shifts):
        return None
    first, stop = np.maximum(-shifts, 0), np.minimum(len(a), len(b) - shifts)
    in_a = np.linspace(first, stop - 1, _PROBES, axis=1).round().astype(int)
    return _best_pairing(a, b, in_a, in_a + shifts[:, None])


def _by_nearest_ends(a: Timed, b: Timed) -> Likeness | None:
    """A lost record changes the shift. Then only the clocks as they are can pair the calls."""
    in_both = np.flatnonzero((a.end >= b.start[0]) & (a.start <= b.end[-1]))
    of_b_in_both = ((b.end >= a.start[0]) & (b.start <= a.end[-1])).sum()
    least = max(_FEWEST_PAIRS, _LEAST_PAIRED_SHARE * len(a), _LEAST_KEPT_SHARE * of_b_in_both)
    if len(in_both) < least:
        return None
    in_a = in_both[np.linspace(0, len(in_both) - 1, _PROBES).round().astype(int)]
    fit = _best_pairing(a, b, in_a[None], nearest(b.end, a.end[in_a])[None])
    return fit if fit and fit.run_together else None


def likeness(a: Timed, b: Timed) -> Likeness | None:
    """None if they cannot be the same collectives."""
    shorter, longer = sorted((a, b), key=len)
    return _by_shifts(a, b) or (_by_nearest_ends(shorter, longer) if len(a) != len(b) else None)
