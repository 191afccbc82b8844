"""Put the ranks on one timeline: its zero, each rank's window, and steps numbered alike on all ranks."""

from dataclasses import dataclass

import numpy as np

from ...classify.job import Job, Rank, Steps
from ...common.errors import RecipeError
from ...common.text import plural, some
from ...intervals import Array, Spans, nearest
from ...options import Options
from .clocks import Clocks


@dataclass(frozen=True)
class Placement:
    """Times are in the rank's own report; adding `shift_ns` puts them on the timeline."""

    shift_ns: int
    low_ns: int
    high_ns: int
    steps: Steps
    step_numbers: Array

    @property
    def scope(self) -> Spans:
        """What verdicts rest on: the steps, or without any, the window."""
        if len(self.steps):
            return Spans(self.steps.start, self.steps.end)
        return Spans(np.array([self.low_ns]), np.array([self.high_ns]))


@dataclass(frozen=True)
class Timeline:
    placements: dict[int, Placement]
    low_ns: int
    high_ns: int
    step_source: str | None
    shown_step: int | None  # a typical one
    shown: tuple[int, int]  # its extent, or the whole window


def _check_name(ranks: list[Rank], text: str) -> None:
    """An exact match on any rank wins. Otherwise all ranks must arrive at the same name."""
    if any(rank.step_source and not rank.name_candidates for rank in ranks):
        for rank in (rank for rank in ranks if rank.name_candidates):
            rank.steps, rank.step_source = Steps.empty(), None
    else:
        close = sorted({name for rank in ranks for name in rank.name_candidates})
        matches = [name for name in close if text in name]
        sources = {rank.step_source for rank in ranks} - {None}
        if len(matches) > 1 or len(sources) != 1:
            problem = "fits several kernels or ranges" if matches or sources else "fits no kernel or NVTX range"
            raise RecipeError(f"--name '{text}' {problem}. Give one in full. Near it: {some(matches or close, 8)}.")
    if not any(len(rank.steps) for rank in ranks):
        raise RecipeError(
            f"--name '{text}' delimits no iteration: a kernel must recur with other work in between, and a "
            "range must hold kernel launches. Give another name, or none."
        )


def _step_numbers(ranks: list[Rank], true_shift: dict[int, int], clocks: Clocks) -> dict[int, Array]:
    """Captures can begin at different steps. Steps that end at about the same time get the same number."""
    model = max(ranks, key=lambda rank: len(rank.steps))
    numbers = {}
    for rank in ranks:
        own = np.arange(len(rank.steps))
        if len(own) and clocks.island[rank.number] == clocks.island[model.number]:
            ends, mine = (r.steps.end + true_shift[r.number] for r in (model, rank))
            half = int(np.median(rank.steps.end - rank.steps.start)) // 2
            both = (mine >= ends[0] - half) & (mine <= ends[-1] + half)
            if both.any():
                own = own + int(np.median((nearest(ends, mine) - own)[both]).round())
        numbers[rank.number] = own
    lowest = min((own[0] for own in numbers.values() if len(own)), default=0)
    return {rank: own - lowest for rank, own in numbers.items()}


def _seconds(ns: int) -> str:
    return f"{ns / 1e9:.6f}".rstrip("0").rstrip(".")


def build_timeline(job: Job, clocks: Clocks, options: Options) -> Timeline:
    if options.name is not None:
        _check_name(job.ranks, options.name)
    starts = {rank.number: rank.epoch_ns + clocks.offset_ns[rank.number] for rank in job.ranks}
    zero = min((starts[rank.number] for rank in job.ranks if rank.epoch_ns), default=0)
    true_shift = {rank.number: starts[rank.number] - (zero if rank.epoch_ns else 0) for rank in job.ranks}
    shift = dict.fromkeys(true_shift, 0) if options.disable_alignment else true_shift
    first = min(rank.first_ns + shift[rank.number] for rank in job.ranks)
    last = max(rank.last_ns + shift[rank.number] for rank in job.ranks)
    start = -(2**61) if options.start is None else options.start
    end = 2**61 if options.end is None else options.end
    low, high = max(first, start), min(last, end)
    span = f"kernels run from {_seconds(first)} s to {_seconds(last)} s"
    if low >= high and first < last:
        raise RecipeError(f"--start and --end leave nothing: {span}. A number without a unit is in nanoseconds.")
    for a, b in options.subtimerange:
        if b <= low or a >= high:
            where = "the capture" if b <= first or a >= last else "--start and --end"
            raise RecipeError(f"--subtimerange {_seconds(a)}-{_seconds(b)} lies outside {where}: {span}.")

    numbers, placements = _step_numbers(job.ranks, true_shift, clocks), {}
    for rank in job.ranks:
        own, steps = shift[rank.number], rank.steps
        keep = (numbers[rank.number] >= options.warmup) & (steps.start + own >= start) & (steps.end + own <= end)
        begin = max(rank.first_ns, start - own)
        finish = max(begin, min(rank.last_ns, end - own))
        placements[rank.number] = Placement(own, begin, finish, steps.take(keep), numbers[rank.number][keep])
    found = max(int(own.max(initial=-1)) + 1 for own in numbers.values())
    if options.warmup >= found > 0:
        raise RecipeError(f"--warmup {options.warmup} leaves nothing: the capture has {plural(found, 'step')}.")

    source = next((rank.step_source for rank in job.ranks if len(placements[rank.number].steps)), None)
    model = max(placements.values(), key=lambda placement: len(placement.steps))
    if not len(model.steps):
        return Timeline(placements, low, high, None, None, (low, high))
    typical = int(model.step_numbers[np.argsort(model.steps.end - model.steps.start)[len(model.steps) // 2]])
    extents = [
        (int(p.steps.start[i]) + p.shift_ns, int(p.steps.end[i]) + p.shift_ns)
        for rank, p in placements.items()
        for i in np.flatnonzero(p.step_numbers == typical)
        if clocks.known(rank) or p is model
    ]
    return Timeline(placements, low, high, source, typical, (min(a for a, _ in extents), max(b for _, b in extents)))
