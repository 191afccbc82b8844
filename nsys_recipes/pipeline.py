"""Scan every report, decide across ranks, measure every rank, sum up.

For a bundle, the ranks that matter are then drawn.
"""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from .analysis import tables
from .analysis.cross.collectives import MatchedCalls
from .analysis.cross.matches import match_job
from .analysis.cross.replayed import Replayed, choose_steps
from .analysis.cross.routes import time_routes
from .analysis.cross.timeline import build_timeline
from .analysis.cross.traffic import traffic_tables
from .analysis.cross.waits import split_waits
from .analysis.drawing.choice import choose
from .analysis.drawing.scene import Communication
from .analysis.rank.plan import Plan, make_plans
from .analysis.rank.registry import rank_analyses
from .analysis.verdicts.decided import Decided
from .analysis.verdicts.replay import JobReplay, replay_job
from .analysis.verdicts.summary import summarise
from .classify.captures import choose_capture
from .classify.job import Job, assemble_job
from .classify.roles import assign_roles
from .common.arrays import require_wide_integers
from .common.errors import Notice, RecipeError
from .common.records import to_json
from .execution.mapper import Mapper
from .execution.tasks import Context, Drawing, draw, measure, scan
from .options import Options
from .readers.discover import Source, discover
from .readers.registry import NsysFinder
from .readers.reports import Reports, memory_need
from .results.drawing import DETAILS
from .results.outcome import RunData
from .results.replay.graph import Unpredictable

# The warnings that --strict makes errors.
_REPORT_LEFT_OUT = ("unreadable-report", "duplicate-report", "different-jobs", "several-captures")


def _refuse_omissions(notices: list[Notice]) -> None:
    for code, message in notices:
        if code in _REPORT_LEFT_OUT:
            raise RecipeError(f"--strict: {message}")


def _scan(sources: list[Source], context: Context, mapper: Mapper) -> tuple[Job, list[Notice]]:
    """The job, and the warnings about its reports. Those that cannot be read are left out."""
    scanned = mapper.map(scan, context, sources, "Reading")
    failures = [report.failure for report in scanned if report.failure]
    if len(failures) == len(sources):
        first, *others = failures
        raise RecipeError(f"{first} Nor can the other {len(others)} be read." if others else first)
    options = context.options
    reports, of_captures = choose_capture([report.ranks for report in scanned], options.capture)
    job = assemble_job(reports, options.name)
    notices = [Notice("unreadable-report", f"Left out {failure}") for failure in failures]
    return job, notices + of_captures + job.notices


def _decide(job: Job, options: Options) -> Decided:
    """All that takes several ranks. It needs their communication, but no compute kernel."""
    roles = assign_roles(job, options)
    matched = match_job(job, roles.communicators)
    timeline = build_timeline(job, matched.clocks, options)
    waits = split_waits(job, matched)
    transfers = time_routes(matched, waits, timeline)
    replayed: Replayed | Unpredictable
    try:
        replayed = choose_steps(job, matched.clocks, timeline)
    except Unpredictable as why:
        replayed = why
    return Decided(job, roles, matched.clocks, timeline, waits, transfers, matched, replayed)


def _plans(decided: Decided, context: Context) -> list[Plan]:
    job, roles, _, timeline, waits, *_ = decided
    replayed = decided.replayed if isinstance(decided.replayed, Replayed) else None
    makes_page = context.parts is not None
    return make_plans(job, roles, waits, timeline, replayed, context.options, makes_page)


def _measure(
    decided: Decided, plans: list[Plan], calls: MatchedCalls, context: Context, mapper: Mapper
) -> tuple[tables.Measured, JobReplay]:
    job, roles, clocks, timeline, waits, *_ = decided
    tasks = [(rank.recording.address, plan) for rank, plan in zip(job.ranks, plans)]
    rank_analyses()  # imported once here, rather than in each forked worker
    by_rank = mapper.map(measure, context, tasks, "Measuring")
    replay = replay_job(decided, by_rank)
    parts = tables.stack(job, by_rank) | replay.path | {"collectives": calls.table}
    parts |= traffic_tables(roles.communicators, waits, timeline, clocks)
    return tables.combine(job, tables.identities(job, roles, clocks, timeline), parts), replay


def _draw(
    decided: Decided,
    plans: list[Plan],
    calls: MatchedCalls,
    result: RunData,
    context: Context,
    mapper: Mapper,
) -> pd.DataFrame:
    """The details for the page. With --perfetto, all ranks also write their events."""
    wanted = choose(decided.job, result, decided.timeline.window)
    tasks = [
        Drawing(
            rank.recording.address,
            plan,
            Communication.of(rank, decided.waits, calls),
            wanted.get(rank.number),
        )
        for rank, plan in zip(decided.job.ranks, plans)
        if rank.number in wanted or context.options.perfetto
    ]
    details = mapper.map(draw, context, tasks, "Drawing")
    rows = [(task.plan.rank, detail) for task, detail in zip(tasks, details) if detail]
    return pd.DataFrame(rows, columns=["rank", "detail"])


def run(
    options: Options,
    mapper: Mapper,
    find_nsys: NsysFinder,
    recipe: str | None = None,
    parts: Path | None = None,
) -> RunData:
    """Analyse the reports of --input. `parts` is given if a bundle is to be written.

    Workers leave the recipe's large table there, and their events for Perfetto.
    """
    require_wide_integers()
    sources, of_folders = discover(options.input)
    context = Context(Reports.open(sources, options.export_dir, find_nsys), options, recipe, parts)
    shared_paths = [sources[0].forms[0], *([parts] if parts else [])]
    mapper.prepare(memory_need(sources), shared_paths)

    job, of_reports = _scan(sources, context, mapper)
    notices = of_folders + of_reports
    if options.strict:
        _refuse_omissions(notices)
    decided = _decide(job, options)
    plans = _plans(decided, context)
    calls = MatchedCalls(decided.matched, decided.waits, decided.timeline)
    measured, replay = _measure(decided, plans, calls, context, mapper)
    summary = summarise(decided, measured, replay, options, notices)
    graph_tables = replay.predictor.graph.tables() if replay.predictor else {}
    result = RunData(to_json(summary), {**measured.tables, **graph_tables})
    if parts is None:
        return result
    details = _draw(decided, plans, calls, result, context, mapper)
    return replace(result, tables={**result.tables, DETAILS: details})
