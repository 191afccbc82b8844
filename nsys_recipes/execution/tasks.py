"""The two passes over a rank. They run in worker processes and return only small tables."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..analysis.rank.overlap import KernelOverlap, sums
from ..analysis.rank.sweep import Plan, RankSweep, Table, idle_causes
from ..classify.channels import find_channels
from ..classify.job import Rank
from ..classify.kernels import Kinds, Trait
from ..classify.steps import StepFinder
from ..common.errors import RecipeError, Unreadable
from ..intervals import Spans
from ..model import NEVER, Trace
from ..options import PACE, TRACE, Options
from ..readers.discover import Source
from ..readers.reports import Reports
from ..report.exports import predecessor


@dataclass(frozen=True)
class Context:
    """What is the same for all tasks."""

    reports: Reports
    options: Options
    recipe: str | None = None  # whose per-kernel tables to write
    parts: Path | None = None  # and where


@dataclass(frozen=True)
class Measured:
    tables: dict[str, list[Table]]
    jitter: float


def _scan_rank(trace: Trace, options: Options, source: Source, path: Path, index: int) -> Rank:
    kinds = Kinds.of(trace.kernel_names, options.comm_pattern)
    finder = StepFinder(trace, kinds)
    found, step_source = finder.find()
    steps, step_source, candidates = (found, step_source, []) if options.name is None else finder.named(options.name)
    del finder
    # --name may cut the run into layers or micro-batches. Roles are judged by real steps, if there are any.
    real = found if len(found) else steps
    collectives, messages, channels = find_channels(trace, kinds, Spans(real.start, real.end))
    work = [part for part in (trace.kernels, trace.graphs) if len(part)]
    return Rank(
        source=source,
        path=path,
        index=index,
        origin=trace.origin,
        first_ns=min(int(part.start[0]) for part in work),
        last_ns=max(int(part.end.max()) for part in work),
        fingerprint=trace.fingerprint,
        has_ranges=bool(len(trace.ranges) or len(trace.calls)),
        has_launches=any(bool((part.launch > NEVER).any()) for part in work),
        fused=bool(kinds.having(Trait.FUSED).any()),
        steps=steps,
        step_source=step_source,
        name_candidates=candidates,
        collectives=collectives,
        messages=messages,
        channels=channels,
    )


def scan(context: Context, source: Source) -> list[Rank] | str:
    """First pass: a report's ranks with their steps and communication, or why it cannot be read."""
    try:
        path, count = context.reports.choose(source)
        return [_scan_rank(context.reports.trace(path, i), context.options, source, path, i) for i in range(count)]
    except Unreadable as error:
        return str(error)


def measure(context: Context, task: tuple[Path, int, int, Plan]) -> Measured:
    """Second pass, once roles and waits are known: a rank's sweep and its per-kernel tables."""
    path, index, fingerprint, plan = task
    try:
        trace: Trace | None = context.reports.trace(path, index)
    except Unreadable:
        trace = None
    if trace is None or fingerprint != trace.fingerprint:
        raise RecipeError(f"{path} changed while it was being analysed. Run again once it is complete.")
    kinds = Kinds.of(trace.kernel_names, context.options.comm_pattern)
    sweep, place = RankSweep(trace, kinds.communicates[trace.kernels.name], plan), plan.placement
    ranges, steps, label = sweep.ranges, sweep.steps, sweep.label
    tables = {
        "ranges": [sweep.figures(ranges) | {"subrange": np.arange(len(ranges.start))}],
        "steps": [{"step": place.step_numbers, "host_ns": place.steps.host_ns} | sweep.figures(steps)],
        "over_time": [sweep.over_time()],
        "timeline": [sweep.shown()],
        "activity": [sweep.activity()],
    }
    if context.parts and context.recipe == PACE:
        predecessor.write_states(context.parts, plan.rank, *sweep.segments(sweep.state, place.low_ns, place.high_ns))
    del sweep
    idle = idle_causes(trace, Spans(*(np.concatenate(sides) for sides in zip(ranges, steps))))
    tables["ranges"][0] |= {name: values[: len(ranges.start)] for name, values in idle.items()}
    tables["steps"][0] |= {name: values[len(ranges.start) :] for name, values in idle.items()}

    overlap = KernelOverlap(trace, label)
    names = np.array(overlap.names, object)
    tables |= {"streams": [], "names": []}
    folder = context.parts if context.recipe == TRACE else None
    with predecessor.kernel_writer(folder, plan, trace.origin, overlap.names) as write:
        for batch in overlap.batches(place.low_ns, place.high_ns):
            write(batch)
            by_name = sums(batch, "name")
            tables["names"].append(by_name | {"name": names[by_name["name"]]})
            tables["streams"].append(sums(batch, "stream"))
    tables["subrange_streams"] = list(overlap.by_subrange(ranges)) if plan.subranges else []
    work, jitter = overlap.work(place.scope)
    return Measured(tables | {"work": [work]}, jitter)
