"""Put the ranks on one timeline: its zero, each rank's window, and steps numbered alike on all."""

from typing import NamedTuple

import numpy as np

from ...classify.job import Job
from ...classify.rank import Rank
from ...classify.steps import Steps
from ...common.arrays import Array
from ...common.errors import RecipeError
from ...common.parsing import LATEST_NS
from ...common.text import plural
from ...common.vocabulary import NS_PER_S
from ...intervals import Spans, nearest, spans
from ...options import Options
from .clocks import Clocks


class Extent(NamedTuple):
    """From one moment up to another."""

    low_ns: int
    high_ns: int


class Placement(NamedTuple):
    """Times are in the rank's own report; adding `shift_ns` puts them on the timeline."""

    shift_ns: int
    window: Extent
    steps: Steps  # those that count: whole within the window, and after the warm-up
    step_numbers: Array

    @property
    def scope(self) -> Spans:
        """What verdicts rest on: the steps, or without any, the window."""
        return self.steps.spans if len(self.steps) else spans([self.window])


class Timeline(NamedTuple):
    """Its zero is the earliest session start."""

    placements: dict[int, Placement]  # by rank
    window: Extent  # of all ranks together
    step_source: str | None
    shown_step: int | None  # a typical one
    shown: Extent  # that step, or the whole window


def _aligned_shifts(job: Job, clocks: Clocks) -> dict[int, int]:
    """Each rank's session start on the timeline. One that was not recorded counts as zero."""
    dated = [rank for rank in job.ranks if rank.recording.epoch_ns]
    zero = min((clocks.shift_ns(rank) for rank in dated), default=0)
    return {
        rank.number: clocks.shift_ns(rank) - (zero if rank.recording.epoch_ns else 0)
        for rank in job.ranks
    }


def _steps_ahead(ends: Array, reference_ends: Array, half_step_ns: int) -> int:
    """What to add to a rank's step numbers, so that steps that end together have the same one."""
    in_both = (ends >= reference_ends[0] - half_step_ns) & (
        ends <= reference_ends[-1] + half_step_ns
    )
    if not in_both.any():
        return 0
    ahead = nearest(reference_ends, ends) - np.arange(len(ends))
    return int(np.median(ahead[in_both]).round())


def _step_numbers(ranks: list[Rank], shift_ns: dict[int, int], clocks: Clocks) -> dict[int, Array]:
    """Captures can begin at different steps. All are numbered after the rank that has most."""
    reference = max(ranks, key=lambda rank: len(rank.steps))
    reference_ends = reference.steps.end + shift_ns[reference.number]
    numbers = {}
    for rank in ranks:
        numbers[rank.number] = np.arange(len(rank.steps))
        if len(rank.steps) and clocks.island[rank.number] == clocks.island[reference.number]:
            ends = rank.steps.end + shift_ns[rank.number]
            half_step_ns = int(np.median(rank.steps.duration)) // 2
            numbers[rank.number] += _steps_ahead(ends, reference_ends, half_step_ns)
    lowest = min((own[0] for own in numbers.values() if len(own)), default=0)
    return {rank: own - lowest for rank, own in numbers.items()}


def _seconds(ns: int) -> str:
    return f"{ns / NS_PER_S:.6f}".rstrip("0").rstrip(".")


def _check_ranges(capture: Extent, window: Extent, options: Options) -> None:
    """Refuse times that would give an answer about nothing."""
    facts = f"kernels run from {_seconds(capture.low_ns)} s to {_seconds(capture.high_ns)} s"
    if window.low_ns >= window.high_ns and capture.low_ns < capture.high_ns:
        raise RecipeError(
            f"--start and --end leave nothing: {facts}. A number without a unit is in nanoseconds."
        )
    for start, end in options.subtimerange:
        for name, extent in (("the capture", capture), ("--start and --end", window)):
            if end <= extent.low_ns or start >= extent.high_ns:
                raise RecipeError(
                    f"--subtimerange {_seconds(start)}-{_seconds(end)} lies outside {name}: "
                    f"{facts}."
                )


def _place(rank: Rank, shift_ns: int, asked: Extent, numbers: Array, warmup: int) -> Placement:
    start_ns, end_ns = asked.low_ns - shift_ns, asked.high_ns - shift_ns
    low_ns = max(rank.recording.first_ns, start_ns)
    high_ns = max(min(rank.recording.last_ns, end_ns), low_ns)
    counts = (numbers >= warmup) & (rank.steps.start >= start_ns) & (rank.steps.end <= end_ns)
    return Placement(shift_ns, Extent(low_ns, high_ns), rank.steps.take(counts), numbers[counts])


def _typical_step(placements: dict[int, Placement], clocks: Clocks) -> tuple[int, Extent]:
    """The step of median length on the rank that has most, and its extent over all ranks."""
    reference = max(placements.values(), key=lambda placement: len(placement.steps))
    median = np.argsort(reference.steps.duration)[len(reference.steps) // 2]
    number = int(reference.step_numbers[median])
    edges = []
    for rank, placement in placements.items():
        if clocks.known(rank) or placement is reference:
            step = placement.steps.take(placement.step_numbers == number)
            edges += (np.concatenate(step.spans) + placement.shift_ns).tolist()
    return number, Extent(min(edges), max(edges))


def build_timeline(job: Job, clocks: Clocks, options: Options) -> Timeline:
    """Apply the clocks and the flags for time. Raises RecipeError if those leave nothing."""
    aligned = _aligned_shifts(job, clocks)
    shift_ns = dict.fromkeys(aligned, 0) if options.disable_alignment else aligned
    capture = Extent(
        min(rank.recording.first_ns + shift_ns[rank.number] for rank in job.ranks),
        max(rank.recording.last_ns + shift_ns[rank.number] for rank in job.ranks),
    )
    asked = Extent(
        -LATEST_NS if options.start is None else options.start,
        LATEST_NS if options.end is None else options.end,
    )
    window = Extent(max(capture.low_ns, asked.low_ns), min(capture.high_ns, asked.high_ns))
    _check_ranges(capture, window, options)

    numbers = _step_numbers(job.ranks, aligned, clocks)
    step_count = max(int(own.max(initial=-1)) + 1 for own in numbers.values())
    if 0 < step_count <= options.warmup:
        raise RecipeError(
            f"--warmup {options.warmup} leaves nothing: "
            f"the capture has {plural(step_count, 'step')}."
        )
    placements = {
        rank.number: _place(
            rank, shift_ns[rank.number], asked, numbers[rank.number], options.warmup
        )
        for rank in job.ranks
    }
    with_steps = [rank for rank in job.ranks if len(placements[rank.number].steps)]
    if not with_steps:
        return Timeline(placements, window, step_source=None, shown_step=None, shown=window)
    shown_step, shown = _typical_step(placements, clocks)
    return Timeline(placements, window, with_steps[0].step_source, shown_step, shown)
