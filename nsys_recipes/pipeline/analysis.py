"""Scan every report, decide across ranks, measure every rank, sum up.

For a bundle, the ranks that matter are then drawn, and the large tables written.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from ..analyses import tables
from ..analyses.communication.bandwidth import traffic_tables
from ..analyses.communication.call_table import CallTable
from ..analyses.communication.routes import time_routes
from ..analyses.plan import Plan, make_plans
from ..analyses.registry import rank_analyses
from ..analyses.stragglers.blame import blame
from ..bundle.drawing import DETAILS
from ..bundle.large import LargeTable, Tables
from ..bundle.outcome import RunData
from ..bundle.writing.rank_parts import FINISHED, joined_files
from ..common.arrays import require_wide_integers
from ..common.errors import Notice, RecipeError
from ..findings.conclusion import Known, conclude
from ..label.groups.roles import assign_roles
from ..label.job import LabelledJob
from ..label.matching.matches import match_job
from ..label.matching.waits import split_waits
from ..label.ranks.captures import choose_capture
from ..label.ranks.job import Job, assemble_job
from ..label.timeline.timeline import build_timeline
from ..options import Options
from ..parallel.executor import Mapper
from ..parallel.workers import MEMBER_SIZE, Workers
from ..replay.building.joining import RankGraph
from ..replay.building.steps import Replayed, choose_steps
from ..replay.graph import Unpredictable
from ..trace.inputs.discover import Source, discover
from ..trace.inputs.reports import Reports, memory_need
from ..trace.registry import NsysFinder
from ..views.timeline.choice import choose
from .tasks import Context, Drawing, Writing, finish, measure, scan

# The warnings that --strict makes errors.
_REPORT_LEFT_OUT = ("unreadable-report", "duplicate-report", "different-jobs", "several-captures")


def _refuse_omissions(notices: list[Notice]) -> None:
    for code, message in notices:
        if code in _REPORT_LEFT_OUT:
            raise RecipeError(f"--strict: {message}")


def _scan(sources: list[Source], context: Context, mapper: Mapper) -> tuple[Job, list[Notice]]:
    """The job, and the warnings about its reports. Those that cannot be read are left out."""
    reading = context.reports._replace(cores=mapper.cores_for(len(sources)))
    scanned = mapper.map(scan, context._replace(reports=reading), sources, "Reading")
    failures = [report.failure for report in scanned if report.failure]
    if len(failures) == len(sources):
        first, *others = failures
        raise RecipeError(f"{first} Nor can the other {len(others)} be read." if others else first)
    options = context.options
    reports, of_captures = choose_capture([report.ranks for report in scanned], options.capture)
    job = assemble_job(reports, options.name)
    notices = [Notice("unreadable-report", f"Left out {failure}") for failure in failures]
    return job, notices + of_captures + job.notices


def _workers(job: Job, store: Path | None, mapper: Mapper) -> Workers:
    """For all that takes the communication kernels of several ranks."""
    size = sum(
        len(rank.traffic.kernels) + MEMBER_SIZE * len(rank.traffic.endpoints) for rank in job.ranks
    )
    return Workers.for_job(size, store, partial(mapper.map, label="Matching", keeps_out=True))


def _decide(job: Job, options: Options, workers: Workers) -> LabelledJob:
    """All that takes several ranks. It needs their communication, but no compute kernel."""
    roles = assign_roles(job, options, workers)
    matched = match_job(job, roles.communicators, workers)
    timeline = build_timeline(job, matched.clocks, options)
    waits = split_waits(job, matched, timeline, workers)
    replayed: Replayed | Unpredictable
    try:
        replayed = choose_steps(job, matched.clocks, timeline, waits)
    except Unpredictable as why:
        replayed = why
    return LabelledJob(
        job=job,
        roles=roles,
        clocks=matched.clocks,
        timeline=timeline,
        waits=waits,
        blame_ns=blame(waits, timeline, workers),
        transfers=time_routes(matched, waits, timeline, workers),
        matched=matched,
        replayed=replayed,
    )


def _plans(decided: LabelledJob, context: Context) -> list[Plan]:
    job, roles, _, timeline, waits, *_ = decided
    replayed = decided.replayed if isinstance(decided.replayed, Replayed) else None
    makes_page = context.parts is not None
    return make_plans(job, roles, waits, timeline, replayed, context.options, makes_page)


def _measure(
    decided: LabelledJob, plans: list[Plan], context: Context, mapper: Mapper, workers: Workers
) -> tuple[tables.Measured, list[RankGraph]]:
    job, roles, clocks, timeline, waits, *_ = decided
    parts = traffic_tables(roles.communicators, waits, clocks, workers)
    tasks = [(rank.recording.address, plan) for rank, plan in zip(job.ranks, plans)]
    rank_analyses()  # imported once here, rather than in each forked worker
    context = context._replace(threads=mapper.cores_for(len(tasks)).threads)
    by_rank = mapper.map(measure, context, tasks, "Measuring")
    parts |= tables.stack(job, [own.tables for own in by_rank])
    measured = tables.combine(job, tables.identities(job, roles, clocks, timeline), parts)
    return measured, [own.graph for own in by_rank if own.graph]


def _writings(
    result: RunData, large: dict[str, LargeTable], recipe: str | None, parts: Path
) -> list[Writing]:
    folder = parts / FINISHED
    folder.mkdir()
    writers = {each.name: partial(each.write, parts) for each in joined_files(recipe, result.ranks)}
    writers |= {name: partial(table.write) for name, table in large.items()}
    return [Writing(write, folder / f"{name}.parquet") for name, write in writers.items()]


def _finish(
    decided: LabelledJob,
    plans: list[Plan],
    calls: CallTable,
    result: RunData,
    writings: list[Writing],
    context: Context,
    mapper: Mapper,
) -> pd.DataFrame:
    """The details for the page. With --perfetto, all ranks also write their events."""
    wanted = choose(decided.job, result, decided.timeline.extent)
    drawings = [
        Drawing(rank.recording.address, plan, calls, wanted.get(rank.number))
        for rank, plan in zip(decided.job.ranks, plans)
        if rank.number in wanted or context.options.perfetto
    ]
    tasks: list[Writing | Drawing] = [*writings, *drawings]
    details = mapper.map(finish, context, tasks, "Writing")[len(writings) :]
    rows = [(task.plan.rank, detail) for task, detail in zip(drawings, details) if detail]
    return pd.DataFrame(rows, columns=["rank", "detail"])


def run(
    options: Options,
    mapper: Mapper,
    find_nsys: NsysFinder,
    parts: Path | None = None,
    recipe: str | None = None,
) -> RunData:
    """Analyse the reports of --input. Large tables can be read for as long as `mapper` is open.

    `parts` is a folder for the workers, given if a bundle is to be written. If that is this run's,
    `recipe` is given too, and they leave its large files there.
    """
    require_wide_integers()
    sources, of_folders = discover(options.input)
    reports = Reports.open(sources, options.export_dir, find_nsys)
    mapper.prepare(memory_need(sources), [sources[0].forms[0], *([parts] if parts else [])])
    store = parts or (mapper.enter_context(reports.cache.scratch()) if mapper.is_local else None)
    context = Context(reports, options, store, recipe, parts if recipe else None)

    job, of_reports = _scan(sources, context, mapper)
    notices = of_folders + of_reports
    if options.strict:
        _refuse_omissions(notices)
    workers = _workers(job, store, mapper)
    decided = _decide(job, options, workers)
    calls = CallTable.of(decided.matched, decided.waits, decided.timeline, workers)
    plans = _plans(decided, context)
    measured, graphs = _measure(decided, plans, context, mapper, workers)
    known = Known(decided, measured.without_drawings(), graphs, options, notices)
    (conclusion,) = workers.map(conclude, [known])

    small = {**measured.tables, **conclusion.small}
    large = {"collectives": calls, **conclusion.large}
    longest_waits = calls.longest_waits()
    result = RunData(conclusion.summary, Tables(small, large, longest_waits))
    if context.parts is None:
        return result
    writings = _writings(result, large, recipe, context.parts)
    small[DETAILS] = _finish(decided, plans, calls, result, writings, context, mapper)
    return replace(result, tables=Tables(small, large, longest_waits))
