"""Gather endpoints without IDs into the sets whose kernels are the same collectives."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...common.decisions import at_least, at_most, deciding
from ...trace.model import NONE
from ...trace.scratch import Stored
from ..alignment.membership import Likeness, likeness
from ..alignment.pairings import USUAL_CLOCK_ERROR_NS
from ..alignment.sequences import Sequence
from ..endpoints.traffic import KernelsByEndpoint

# If the clocks can be any distance apart, chance has more room.
_FEWEST_PAIRS_ON_FAR_CLOCKS = 8

# The ends of a group's members scatter alike, to within this factor.
_ALIKE_SCATTERS = 5

# Between clocks, ends must agree this well. On real networks they do to tens of microseconds.
_MOST_SCATTER_NS = 1_000_000

# A group's ranks follow a stride. After this many strangers in a row, no more are looked for.
_MOST_MISSES = 32

# How many members a new one is checked against, besides the first.
_MOST_WITNESSES = 3


class Candidate(NamedTuple):
    """An endpoint whose communicator is not known yet."""

    name: str
    rank: int
    clock: str
    report: str
    kernels: Stored[KernelsByEndpoint]
    epoch_ns: int

    def calls(self) -> Sequence:
        """Read its kernels in call order, by its node's clock.

        They are not kept, so only two candidates' kernels are in memory at a time.
        """
        own = self.kernels.columns("start", "end", "op", "row")
        start, end = own["start"] + self.epoch_ns, own["end"] + self.epoch_ns
        unknown = np.full(len(start), NONE, np.int8)
        calls = Sequence(start, end, own["row"], own["op"], size=unknown, number=unknown)
        return calls.take(np.argsort(own["row"], kind="stable"))


class _Set(NamedTuple):
    """Candidates that belong together, by their indices in the list."""

    members: list[int]
    scatter_ns: float | None = None  # between the first and its nearest partner


_Test = Callable[[_Set, _Set, Likeness], bool]


def _are_equal(sets: list[_Set]) -> bool:
    return len({len(each.members) for each in sets}) == 1


class _Search:
    """A search that merges sets of candidates. The first member of a set stands for it."""

    def __init__(self, candidates: list[Candidate], waits_mostly: bool, has_stages: bool) -> None:
        self._candidates = candidates
        self._has_stages = has_stages
        self._waits_mostly = waits_mostly
        self._known: dict[tuple[int, int], Likeness | None] = {}

    def _subject(self, first: _Set, second: _Set) -> str:
        one, other = (self._candidates[each.members[0]].name for each in (first, second))
        return f"Whether {one} and {other} are one communicator"

    def _likeness(self, first: _Set, second: _Set) -> Likeness | None:
        pair = first.members[0], second.members[0]
        if pair not in self._known:
            with deciding(self._subject(first, second)):
                self._known[pair] = likeness(*(self._candidates[index].calls() for index in pair))
        return self._known[pair]

    def _ranks(self, joined: _Set) -> set[int]:
        return {self._candidates[index].rank for index in joined.members}

    def on_one_clock(self, seed: _Set, other: _Set, fit: Likeness) -> bool:
        """Say whether two sets are members of one communicator, by a clock that both share."""
        return fit.run_together and (fit.end_together or not self._waits_mostly)

    def on_two_clocks(self, seed: _Set, other: _Set, fit: Likeness) -> bool:
        """Say whether two sets are members of one communicator, if their clocks may differ.

        Even the reports of one node can be a little apart.
        """
        first, second = (self._candidates[each.members[0]] for each in (seed, other))
        clock_is_right = first.report == second.report or (
            first.clock == second.clock and fit.run_together
        )
        clocks_are_near = fit.run_together or at_most(
            "distance between their ends in ns", fit.distance_ns, USUAL_CLOCK_ERROR_NS
        )
        may_be_far = first.clock != second.clock and not self._has_stages
        may_be_far = may_be_far and at_least(
            "count of pairs", fit.pairs, _FEWEST_PAIRS_ON_FAR_CLOCKS
        )
        if clock_is_right or not (clocks_are_near or may_be_far):
            return False
        if not at_most("scatter of their ends in ns", fit.scatter_ns, _MOST_SCATTER_NS):
            return False
        if fit.end_together or self._waits_mostly:
            return fit.end_together
        if seed.scatter_ns is None:
            return clocks_are_near
        ratio = fit.scatter_ns / seed.scatter_ns
        return at_most("scatter over that within the node", ratio, _ALIKE_SCATTERS)

    def _fit(self, seed: _Set, other: _Set, accepts: _Test) -> Likeness | None:
        """Return the likeness of two sets if they share no rank and `accepts` passes it."""
        if not self._ranks(seed).isdisjoint(self._ranks(other)):
            return None
        fit = self._likeness(seed, other)
        with deciding(self._subject(seed, other)):
            return fit if fit and accepts(seed, other, fit) else None

    def _partners(self, seed: _Set, others: dict[int, _Set], accepts: _Test) -> dict[int, float]:
        """Map the key of each set that fits the seed to the scatter of their ends, least first."""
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
        """Let each remaining set in turn, the seed, take in the sets that fit it.

        It takes those whose scatter is within `most_ratio` times that of the closest one.
        """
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
                is_close = scatter_ns <= most_ratio * closest_ns
                is_free = ranks.isdisjoint(self._ranks(other))
                if is_close and is_free and self._fits_all(taken, other, accepts):
                    ranks |= self._ranks(other)
                    taken.append(left.pop(key))
            members = [index for each in (seed, *taken) for index in each.members]
            merged.append(_Set(members, closest_ns or seed.scatter_ns))
        return merged

    def _fits_all(self, taken: list[_Set], other: _Set, accepts: _Test) -> bool:
        """Say whether a new member also fits the first few taken, as all members run together."""
        fits = (self._likeness(each, other) for each in taken[:_MOST_WITNESSES])
        clock_is_shared = accepts == self.on_one_clock
        return all(fit and (fit.run_together or not clock_is_shared) for fit in fits)

    def merge(self, sets: list[_Set], accepts: _Test) -> list[_Set]:
        """Merge the sets that fit: only the closest ones, unless that gives unequal groups."""
        closest = self._merged(sets, accepts, _ALIKE_SCATTERS)
        if _are_equal(closest):
            return closest
        return self._merged(sets, accepts, np.inf)


def sets_by_timing(
    candidates: list[Candidate], waits_mostly: bool, has_stages: bool
) -> list[list[int]]:
    """Group the candidates' indices by communicator: first on each node, then between nodes.

    Kernels that mostly wait run together on unrelated ranks too, so those must also end together.
    A pipeline's stages do the same one after another, which looks just like clocks that are apart.
    """
    search = _Search(candidates, waits_mostly, has_stages)
    by_clock: dict[str, list[_Set]] = {}
    for index, candidate in enumerate(candidates):
        by_clock.setdefault(candidate.clock, []).append(_Set([index]))
    sets = [
        each for alone in by_clock.values() for each in search.merge(alone, search.on_one_clock)
    ]
    merged = search.merge(sets, search.on_two_clocks)
    # Equal groups on the nodes are whole already, if only some of them seem to belong together.
    are_whole = _are_equal(sets) and len(sets[0].members) > 1 and not _are_equal(merged)
    return [sorted(each.members) for each in (sets if are_whole else merged)]
