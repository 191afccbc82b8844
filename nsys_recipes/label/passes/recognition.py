"""Recognise a pipeline's schedule by the order of its passes. No range or name is needed.

A trace shows *stretches*: arithmetic kernels of one phase, with no send or receive launched between
them. Mostly a stretch is a pass. But passes that send nothing run into the next one, as a weight
pass does. A schedule fits if the stretches can be cut into its passes, such that all passes of one
kind and chunk have equally many kernels:

    stretches    F16 | B20 | B34     | B14
    ZBV          F16 | I20 | W14 I20 | W14

torchtitan launches the two passes that DualPipeV joins from two threads at once. Such a pair is cut
in the order of its launches, so the two share their time by their numbers of kernels.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, starts_run
from ...common.pass_orders import (
    BACKWARD,
    FORWARD,
    INPUT,
    WEIGHT,
    Kind,
    Schedule,
    running_order,
)
from ...common.vocabulary import SCHEDULE_TITLES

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
    follows_exchange: bool  # a send or a receive was launched since the stretch before it


class Fit(NamedTuple):
    """The schedules that a step's stretches fit, and the kernels that each pass then has."""

    schedules: tuple[Schedule, ...]
    kernels: tuple[int, ...]


def stretches_of(is_forward: Array, exchanges: Array, kernels: Array) -> tuple[Stretch, ...]:
    """Join runs of arithmetic kernels into stretches.

    Each run has its phase, the count of the pipeline's exchanges so far, and its kernels.
    """
    follows_exchange = starts_run(exchanges)
    first = np.flatnonzero(follows_exchange | starts_run(is_forward))
    columns = is_forward[first], np.add.reduceat(kernels, first), follows_exchange[first]
    return tuple(map(Stretch, *(each.tolist() for each in columns)))


def _candidates(place: Place, stretches: Sequence[Stretch]) -> Iterator[Schedule]:
    """Yield the schedules that have about as many forward passes on a stage as the stretches.

    Forward passes only run into each other while the pipeline fills, once for each stage at most.
    Where passes mingle, the first one's kernels tell how many there are, give or take the head's.
    """
    forward = [each.kernels for each in stretches if each.is_forward]
    totals = {*range(len(forward), len(forward) + place.stages + 1)}
    if forward and 2 * min(forward) < forward[0]:
        estimate = sum(forward) // forward[0]
        totals.update(range(estimate // 2, 2 * estimate))
    for total in sorted(totals):
        for chunks in range(1, _MOST_CHUNKS + 1):
            if total and total % chunks == 0:
                sizes = place.stages, chunks, total // chunks
                named = (Schedule(name, *sizes) for name in SCHEDULE_TITLES)
                yield from (each for each in named if not each.flaw)


def _phase_runs(is_forward: Sequence[bool]) -> list[bool]:
    return [phase for phase, _ in groupby(is_forward)]


_Sizes = dict[tuple[Kind, int], int]  # the kernels of a pass, by its kind and chunk


class _Cutter:
    """A search for the numbers of kernels with which a stage's passes fill its stretches.

    It goes by *segments*, which reach from one send or receive to the next. Within one, the
    forward and the backward kernels are counted apart, as two threads may launch them at once.
    """

    def __init__(self, schedule: Schedule, stage: int, stretches: Sequence[Stretch]) -> None:
        self._passes = passes = running_order(schedule, stage)
        sends = [schedule.receiver(stage, each) is not None for each in passes]
        self._ends_segment = [
            not each.joins_next and (own or (before.joins_next and before_sends))
            for before, before_sends, each, own in zip(
                [passes[-1], *passes], [False, *sends], passes, sends
            )
        ]
        self._segments: list[list[int]] = []  # the backward and the forward kernels of each
        for each in stretches:
            if each.follows_exchange or not self._segments:
                self._segments.append([0, 0])
            self._segments[-1][each.is_forward] += each.kernels
        self._tries = 0

    def _sizes_to_try(self, number: int, left: int, sizes: _Sizes) -> list[int]:
        """List the sizes for a new kind of pass, of the kernels that its segment has `left`.

        A weight pass most likely has what its input pass lacks of a whole backward pass.
        """
        if self._ends_segment[number]:
            return [left]
        kind, chunk, *_ = self._passes[number]
        rest = sizes.get((BACKWARD, chunk), 0) - sizes.get((INPUT, chunk), 0)
        likely = [rest] if kind == WEIGHT and 0 < rest < left else []
        return [*likely, left, *sorted(range(1, left), key=lambda size: abs(2 * size - left))]

    def cut(
        self, sizes: _Sizes, first: int = 0, segment: int = -1, left: tuple[int, ...] = (0, 0)
    ) -> tuple[int, ...] | None:
        """Go on from pass `first`, with `sizes` known and `left` kernels in that segment.

        Returns the kernels of each pass, or None if they do not fit.
        """
        self._tries += 1
        for number in range(first, len(self._passes)):
            if not any(left):
                segment += 1
                left = tuple(self._segments[segment]) if segment < len(self._segments) else left
            kind, chunk, *_ = self._passes[number]
            own = left[kind == FORWARD]
            if not own or self._tries > _MOST_TRIES:
                return None
            if (kind, chunk) not in sizes:
                tries = (
                    sizes | {(kind, chunk): size} for size in self._sizes_to_try(number, own, sizes)
                )
                return next(
                    filter(None, (self.cut(each, number, segment, left) for each in tries)), None
                )
            own -= sizes[kind, chunk]
            left = (left[0], own) if kind == FORWARD else (own, left[1])
            if own < 0 or (any(left) and self._ends_segment[number]):
                return None
        if any(left) or segment < len(self._segments) - 1:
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
    may_mingle = any(each.joins_next for each in passes)
    if not may_mingle and _phase_runs(expected) != _phase_runs(seen):
        return None
    return _Cutter(schedule, stage, stretches).cut({})


@lru_cache(maxsize=1024)  # all steps of a stage's ranks have much the same stretches
def fit_stretches(place: Place, stretches: tuple[Stretch, ...]) -> Fit:
    """Find the schedules that one step of one rank fits, with as few cuts as will do.

    If none does, each stretch is taken for a pass.
    """
    fitting: dict[tuple[int, ...], list[Schedule]] = {}
    for schedule in _candidates(place, stretches):
        if kernels := _kernels_of_passes(schedule, place.stage, stretches):
            fitting.setdefault(kernels, []).append(schedule)
    kernels = min(fitting, key=len, default=tuple(each.kernels for each in stretches))
    return Fit(tuple(fitting.get(kernels, ())), kernels)


def first_kernels(fit: Fit) -> list[int]:
    """Return the position of each pass's first kernel among the step's arithmetic kernels."""
    return list(accumulate(fit.kernels[:-1], initial=0))
