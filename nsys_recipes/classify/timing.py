"""Which ranks' sequences of kernels without IDs are the same collectives, by their times.

Members issue the same calls in the same order, run each together, and leave it together however
they arrived. Ranks that merely keep in step leave as far apart as they arrived.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array
from ..intervals import nearest
from ..model import SYNCHRONISING, Events, Op, is_among

# How many pairs of kernels are compared. With fewer than the least, chance could decide.
_PROBES = 48
_FEWEST_PAIRS = 3

# Captures cover much the same time, so this part of the shorter sequence must be paired.
_LEAST_PAIRED_SHARE = 0.5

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

# The ends of a group's members scatter alike, to within this factor.
_ALIKE_SCATTERS = 5

# Between clocks, ends must agree this well. On real networks they do to tens of microseconds.
_MOST_SCATTER_NS = 1_000_000

# Clocks that are kept in time are this close.
_USUAL_CLOCK_ERROR_NS = 2_000_000

# A group's ranks follow a stride. After this many strangers in a row, no more are looked for.
_MOST_MISSES = 32

# How many members a new one is checked against, besides the first.
_MOST_WITNESSES = 3


@dataclass(frozen=True, eq=False, repr=False)
class Timed(Events):
    """One endpoint's kernels, by its host's clock."""

    op: Array


class Candidate(NamedTuple):
    """An endpoint that is still alone."""

    rank: int
    clock: str
    report: str
    calls: Timed


class Likeness(NamedTuple):
    """How two sequences fit. With some constant added to one clock, they all run together."""

    distance_ns: float  # between their ends, by the clocks as they are
    scatter_ns: float  # of that distance
    run_together: bool  # also by the clocks as they are
    end_together: bool  # much more so than they start


class _Set(NamedTuple):
    """Candidates that belong together, by their places in the list."""

    members: list[int]
    scatter_ns: float | None = None  # between the first and its nearest partner


_Test = Callable[[_Set, _Set, Likeness], bool]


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


def likeness(a: Timed, b: Timed) -> Likeness | None:
    """None if they cannot be the same collectives."""
    shifts = _shifts(a, b)
    if not len(shifts):
        return None
    first, stop = np.maximum(-shifts, 0), np.minimum(len(a), len(b) - shifts)
    in_a = np.linspace(first, stop - 1, _PROBES, axis=1).round().astype(int)  # shifts x probes
    in_b = in_a + shifts[:, None]
    same_op = a.op[in_a] == b.op[in_b]
    # With an offset between these two added to b's clock, a pair runs together.
    lowest = a.start[in_a] - b.end[in_b] - _CLOCK_SLACK_NS
    highest = a.end[in_a] - b.start[in_b] + _CLOCK_SLACK_NS

    # A broadcast's members need not meet, but something must show that these are members.
    may_run_apart = ~is_among(a.op[in_a], (*SYNCHRONISING, Op.SEND_RECV, Op.UNKNOWN))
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
        distance_ns=float(abs(offset[best, 0])),
        scatter_ns=float(end_scatter[best]),
        run_together=bool(run_together[best]),
        end_together=bool(end_scatter[best] < _ENDS_OVER_STARTS * start_scatter[best]),
    )


class _Search:
    """Merges sets of candidates. The first member of a set stands for it."""

    def __init__(self, candidates: list[Candidate], waits_mostly: bool) -> None:
        self._candidates = candidates
        self._waits_mostly = waits_mostly
        self._known: dict[tuple[int, int], Likeness | None] = {}

    def _likeness(self, first: _Set, second: _Set) -> Likeness | None:
        pair = first.members[0], second.members[0]
        if pair not in self._known:
            self._known[pair] = likeness(*(self._candidates[index].calls for index in pair))
        return self._known[pair]

    def _ranks(self, joined: _Set) -> set[int]:
        return {self._candidates[index].rank for index in joined.members}

    def on_one_clock(self, seed: _Set, other: _Set, fit: Likeness) -> bool:
        """Whether they are members by a clock that both share."""
        return fit.run_together and (fit.end_together or not self._waits_mostly)

    def on_two_clocks(self, seed: _Set, other: _Set, fit: Likeness) -> bool:
        """Whether they are by two clocks. Even the reports of one host can be a little apart."""
        first, second = (self._candidates[each.members[0]] for each in (seed, other))
        clock_is_right = first.report == second.report or (
            first.clock == second.clock and fit.run_together
        )
        if clock_is_right or fit.scatter_ns > _MOST_SCATTER_NS:
            return False
        if fit.end_together or self._waits_mostly:
            return fit.end_together
        if seed.scatter_ns is None:
            return fit.run_together or fit.distance_ns <= _USUAL_CLOCK_ERROR_NS
        return fit.scatter_ns <= _ALIKE_SCATTERS * seed.scatter_ns

    def _fit(self, seed: _Set, other: _Set, accepts: _Test) -> Likeness | None:
        if not self._ranks(seed).isdisjoint(self._ranks(other)):
            return None
        fit = self._likeness(seed, other)
        return fit if fit and accepts(seed, other, fit) else None

    def _partners(self, seed: _Set, others: dict[int, _Set], accepts: _Test) -> dict[int, float]:
        """The scatter with each one that fits, the closest first."""
        scatters = {}
        misses = 0
        for key, other in others.items():
            if fit := self._fit(seed, other, accepts):
                scatters[key] = fit.scatter_ns
                misses = 0
            elif (misses := misses + 1) == _MOST_MISSES:
                break
        return dict(sorted(scatters.items(), key=lambda item: item[1]))

    def _merged(self, sets: list[_Set], accepts: _Test, most_ratio: float) -> list[_Set]:
        """A partner must fit the first few that were taken too, as all members run together."""
        left = dict(enumerate(sets))
        merged = []
        while left:
            seed = left.pop(next(iter(left)))
            partners = self._partners(seed, left, accepts)
            closest_ns = min(partners.values(), default=0)
            taken: list[_Set] = []
            ranks = self._ranks(seed)
            for key, scatter_ns in partners.items():
                other = left[key]
                if (
                    scatter_ns <= most_ratio * closest_ns
                    and ranks.isdisjoint(self._ranks(other))
                    and all(
                        self._is_compatible(each, other, accepts)
                        for each in taken[:_MOST_WITNESSES]
                    )
                ):
                    ranks |= self._ranks(other)
                    taken.append(left.pop(key))
            members = [index for each in (seed, *taken) for index in each.members]
            merged.append(_Set(members, closest_ns or seed.scatter_ns))
        return merged

    def _is_compatible(self, first: _Set, second: _Set, accepts: _Test) -> bool:
        """Between clocks, the seed's test has already asked for more than running together."""
        fit = self._likeness(first, second)
        return fit is not None and (fit.run_together or accepts != self.on_one_clock)

    def merge(self, sets: list[_Set], accepts: _Test) -> list[_Set]:
        """Of those that fit, only the closest are joined, unless that gives unequal groups."""
        closest = self._merged(sets, accepts, _ALIKE_SCATTERS)
        if len({len(each.members) for each in closest}) == 1:
            return closest
        return self._merged(sets, accepts, np.inf)


def sets_by_timing(candidates: list[Candidate], waits_mostly: bool) -> list[list[int]]:
    """The places of the candidates that belong together: first on each host, then between hosts.

    Kernels that mostly wait run together on unrelated ranks too, so those must also end together.
    """
    search = _Search(candidates, waits_mostly)
    by_clock: dict[str, list[_Set]] = {}
    for index, candidate in enumerate(candidates):
        by_clock.setdefault(candidate.clock, []).append(_Set([index]))
    sets = [
        each for alone in by_clock.values() for each in search.merge(alone, search.on_one_clock)
    ]
    return [sorted(each.members) for each in search.merge(sets, search.on_two_clocks)]
