"""Recognise a pipeline's schedule by the order of its passes. No range or name is needed.

A trace shows *stretches*: arithmetic kernels of one phase, with no send or receive launched between
them. Mostly a stretch is a pass. But passes that send nothing run into the next one, as a weight
pass does. A schedule fits if the stretches can be cut into its passes, such that all passes of one
kind and chunk have equally many kernels:

    stretches    F16 | B20 | B34     | B14
    ZBV          F16 | I20 | W14 I20 | W14
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from typing import NamedTuple

from ...common.vocabulary import SCHEDULE_TITLES
from ...replay.schedules.orders import FORWARD, Kind, Pass, Schedule, running_order

# No published recipe has more chunks on a rank.
_MOST_CHUNKS = 32

# A wrong size mostly shows within a few passes. The search gives up after so many.
_MOST_TRIES = 5_000


class Place(NamedTuple):
    """A rank's place in its pipeline."""

    stage: int
    stages: int


class Stretch(NamedTuple):
    """Arithmetic kernels of one phase, with no send or receive between them."""

    is_forward: bool
    kernels: int


class Fit(NamedTuple):
    """The schedules that a step's stretches fit, and the kernels that each pass then has."""

    schedules: tuple[Schedule, ...]
    kernels: tuple[int, ...]


def _candidates(place: Place, forward_stretches: int) -> Iterator[Schedule]:
    """Yield the schedules with about so many forward passes on a stage.

    Forward passes only run into each other while the pipeline fills, once for each stage at most.
    """
    for total in range(forward_stretches, forward_stretches + place.stages + 1):
        for chunks in range(1, _MOST_CHUNKS + 1):
            if total and total % chunks == 0:
                sizes = place.stages, chunks, total // chunks
                named = (Schedule(name, *sizes) for name in SCHEDULE_TITLES)
                yield from (each for each in named if not each.flaw)


def _phase_runs(is_forward: Sequence[bool]) -> list[bool]:
    return [phase for phase, _ in groupby(is_forward)]


class _Cutter:
    """A search for the numbers of kernels with which a stage's passes fill its stretches."""

    def __init__(self, passes: list[Pass], sends: list[bool], stretches: Sequence[Stretch]) -> None:
        self._passes, self._sends, self._stretches = passes, sends, stretches
        self._tries = 0

    def _sizes_to_try(self, number: int, left: int) -> list[int]:
        """List the sizes for a new kind of pass: all that is left of its stretch, or else a part."""
        phases = {each.kind == FORWARD for each in self._passes[number : number + 2]}
        if self._sends[number] or len(phases) > 1:
            return [left]
        return [left, *sorted(range(1, left), key=lambda size: abs(2 * size - left))]

    def cut(
        self, sizes: dict[tuple[Kind, int], int], first: int = 0, stretch: int = 0, used: int = 0
    ) -> tuple[int, ...] | None:
        """Go on from pass `first`, with `used` kernels of that stretch taken and `sizes` known.

        Returns the kernels of each pass, or None if they do not fit.
        """
        self._tries += 1
        for number in range(first, len(self._passes)):
            kind, chunk, *_ = self._passes[number]
            if stretch == len(self._stretches) or self._tries > _MOST_TRIES:
                return None
            is_forward, kernels = self._stretches[stretch]
            if is_forward != (kind == FORWARD):
                return None
            if (kind, chunk) not in sizes:
                tries = self._sizes_to_try(number, kernels - used)
                found = (self.cut(sizes | {(kind, chunk): n}, number, stretch, used) for n in tries)
                return next(filter(None, found), None)
            used += sizes[kind, chunk]
            if used == kernels:
                stretch, used = stretch + 1, 0
            elif used > kernels or self._sends[number]:
                return None
        if stretch < len(self._stretches):
            return None
        return tuple(sizes[each.kind, each.chunk] for each in self._passes)


def _kernels_of_passes(
    schedule: Schedule, stage: int, stretches: Sequence[Stretch]
) -> tuple[int, ...] | None:
    """Cut the stretches into a schedule's passes, or return None.

    If each stretch is a pass, their kernels may differ in number, as they do with experts.
    """
    passes = running_order(schedule, stage)
    expected = [each.kind == FORWARD for each in passes]
    seen = [each.is_forward for each in stretches]
    if expected == seen:
        return tuple(each.kernels for each in stretches)
    if len(expected) < len(seen) or _phase_runs(expected) != _phase_runs(seen):
        return None
    sends = [schedule.receiver(stage, each) is not None for each in passes]
    return _Cutter(passes, sends, stretches).cut({})


@lru_cache(maxsize=1024)  # all steps of a stage's ranks have much the same stretches
def fit_stretches(place: Place, stretches: tuple[Stretch, ...]) -> Fit:
    """Find the schedules that one step of one rank fits, with as few cuts as will do.

    If none does, each stretch is taken for a pass.
    """
    fitting: dict[tuple[int, ...], list[Schedule]] = {}
    for schedule in _candidates(place, sum(each.is_forward for each in stretches)):
        if kernels := _kernels_of_passes(schedule, place.stage, stretches):
            fitting.setdefault(kernels, []).append(schedule)
    kernels = min(fitting, key=len, default=tuple(each.kernels for each in stretches))
    return Fit(tuple(fitting.get(kernels, ())), kernels)


def first_kernels(fit: Fit) -> list[int]:
    """Return the position of each pass's first kernel among the step's arithmetic kernels."""
    return list(accumulate(fit.kernels[:-1], initial=0))
