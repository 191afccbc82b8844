"""Put the ranks on one timeline: its zero, each rank's window, and steps numbered alike on all."""

from typing import NamedTuple

import numpy as np

from ...bundle.summary import Stall, StepsOfKind
from ...common.arrays import Array
from ...common.errors import RecipeError
from ...common.parsing import LATEST_NS
from ...common.text import plural
from ...common.vocabulary import NS_PER_S
from ...options import Options
from ...trace.intervals import Spans, spans
from ..matching.clocks import Clocks
from ..ranks.job import Job
from ..ranks.rank import Rank
from ..steps import Steps
from .steady import Judged, RankSteps, is_damaged, judge_steps, with_shared_kinds
from .step_numbers import number_steps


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
    steady: Array  # for each of those
    scope: Spans  # what verdicts rest on: the steady steps, or if no rank has steps, the window
    sound: Spans  # likewise, but with the steps of all kinds
    is_doubtful: bool  # its scope has damaged records


class Timeline(NamedTuple):
    """Its zero is the earliest session start."""

    placements: dict[int, Placement]  # by rank
    window: Extent  # of all ranks together
    step_source: str | None
    step_unit: str | None
    step_kinds: tuple[StepsOfKind, ...]
    stalls: tuple[Stall, ...]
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


def _counted_steps(
    job: Job, numbers: dict[int, Array], shift_ns: dict[int, int], asked: Extent, warmup: int
) -> dict[int, RankSteps]:
    """Those after the warm-up that lie wholly in the time asked for.

    Ranks end a step at slightly different times. If the flags cut the only one of some rank, it
    counts on none: the rank that ends last is the likeliest straggler.
    """
    counts = {}
    cut_numbers = [np.zeros(0, np.int64)]
    for rank in job.ranks:
        own = numbers[rank.number]
        start, end = (edges + shift_ns[rank.number] for edges in rank.steps.spans)
        counts[rank.number] = (own >= warmup) & (start >= asked.low_ns) & (end <= asked.high_ns)
        if not counts[rank.number].any():
            cut_numbers.append(own[(end > asked.low_ns) & (start < asked.high_ns)])
    left_out = np.concatenate(cut_numbers)
    counted = {}
    for rank in job.ranks:
        own = numbers[rank.number]
        rows = counts[rank.number] & ~np.isin(own, left_out)
        recording = rank.recording
        counted[rank.number] = RankSteps(
            steps=rank.steps.take(rows),
            numbers=own[rows],
            doubtful=recording.doubtful.spans,
            first_ns=recording.first_ns,
            shift_ns=shift_ns[rank.number],
        )
    return counted


def _place(rank: Rank, own: RankSteps, asked: Extent, judged: Judged) -> Placement:
    low_ns = max(rank.recording.first_ns, asked.low_ns - own.shift_ns)
    high_ns = max(min(rank.recording.last_ns, asked.high_ns - own.shift_ns), low_ns)
    window = Extent(low_ns, high_ns)
    steady = judged.steady[rank.number]
    scope = sound = spans([window])
    if judged.kinds:
        scope = own.steps.take(steady).spans
        sound = own.steps.take(steady | judged.sound[rank.number]).spans
    is_doubtful = bool(is_damaged(scope, own.doubtful).any())
    return Placement(
        own.shift_ns, window, own.steps, own.numbers, steady, scope, sound, is_doubtful
    )


def _typical_step(placements: dict[int, Placement], clocks: Clocks) -> tuple[int, Extent]:
    """The steady step of median length on the rank that has most, and its extent over all ranks."""
    reference = max(placements.values(), key=lambda placement: placement.steady.sum())
    by_length = np.argsort(reference.steps.duration[reference.steady])
    number = int(reference.step_numbers[reference.steady][by_length[len(by_length) // 2]])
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

    numbers = number_steps(job.ranks, aligned, clocks)
    step_count = max(int(own.max(initial=-1)) + 1 for own in numbers.values())
    if 0 < step_count <= options.warmup:
        raise RecipeError(
            f"--warmup {options.warmup} leaves nothing: "
            f"the capture has {plural(step_count, 'step')}."
        )
    counted = with_shared_kinds(_counted_steps(job, numbers, shift_ns, asked, options.warmup))
    judged = judge_steps(counted)
    placements = {
        rank.number: _place(rank, counted[rank.number], asked, judged) for rank in job.ranks
    }
    with_steps = [rank for rank in job.ranks if len(placements[rank.number].steps)]
    shown_step, shown = _typical_step(placements, clocks) if with_steps else (None, window)
    return Timeline(
        placements=placements,
        window=window,
        step_source=with_steps[0].step_source if with_steps else None,
        step_unit=with_steps[0].step_unit if with_steps else None,
        step_kinds=judged.kinds,
        stalls=judged.stalls,
        shown_step=shown_step,
        shown=shown,
    )
