"""The one map and reduce: scan every report, decide across ranks, measure every rank, sum up."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from . import __version__
from .analysis.cross.clocks import Clocks, estimate_clocks
from .analysis.cross.timeline import Timeline, build_timeline
from .analysis.cross.traffic import traffic_tables
from .analysis.cross.waits import Waits, split_waits
from .analysis.rank.overlap import SUMS
from .analysis.rank.sweep import Plan
from .analysis.verdicts import summary as summaries
from .analysis.verdicts.findings import list_findings
from .analysis.verdicts.health import check_health
from .analysis.verdicts.stragglers import Evidence, find_stragglers, same_work
from .classify.job import Job, assemble_job
from .classify.roles import Roles, assign_roles, stream_labels, stream_role
from .common.errors import Notice, RecipeError
from .common.vocabulary import BUNDLE_FORMAT
from .execution.mapper import Mapper
from .execution.tasks import Context, Measured, measure, scan
from .options import Options
from .readers.discover import Source, discover
from .readers.reports import Reports
from .results.result import Result

# Budgets for all ranks together, which keep the page small however many there are.
_TIME_SLICES, _TIMELINE_SEGMENTS = 48_000, 600_000


def _read(sources: list[Source], context: Context, mapper: Mapper, notices: list[Notice]) -> Job:
    scanned = mapper.map(scan, context, sources, "Reading")
    failures = [failure for failure in scanned if isinstance(failure, str)]
    if len(failures) == len(sources):
        rest = f" Nor can the other {len(failures) - 1} be read." if failures[1:] else ""
        raise RecipeError(failures[0] + rest)
    notices += [Notice("unreadable-report", f"Left out {failure}") for failure in failures]
    job = assemble_job([[] if isinstance(ranks, str) else ranks for ranks in scanned], notices)
    fatal = [n for n in notices if n.code in ("unreadable-report", "duplicate-report", "different-jobs")]
    if fatal and context.options.strict:
        raise RecipeError(f"--strict: {fatal[0].message}")
    return job


def _plans(job: Job, roles: Roles, waits: Waits, timeline: Timeline, options: Options) -> list[Plan]:
    owner = {(m.rank.number, m.index): c for c in roles.communicators for m in c.members}
    slices = int(np.clip(_TIME_SLICES // len(job.ranks), 40, 200))
    bins = timeline.low_ns + np.linspace(0, timeline.high_ns - timeline.low_ns, slices + 1).round().astype(np.int64)
    plans = []
    for rank in job.ranks:
        mine = [owner[rank.number, index] for index in range(len(rank.channels))]
        flags = {stream: stream_role(given) for stream, given in stream_labels(options, rank.number).items()}
        plan = Plan(
            rank=rank.number,
            placement=timeline.placements[rank.number],
            subranges=options.subtimerange,
            bins=bins,
            shown=timeline.shown,
            most_shown=int(np.clip(_TIMELINE_SEGMENTS // len(job.ranks), 100, 8000)),
            stream_labels=flags,
            communicators=[c.name for c in mine],
            roles=[c.role for c in mine],
            channel=rank.collectives.channel,
            wait_ns=waits.wait_ns[rank.number],
        )
        plans.append(plan)
    return plans


def _stack(job: Job, measured: list[Measured], name: str, columns: tuple[str, ...] = ()) -> pd.DataFrame:
    """All ranks' parts of one table. `columns` stand in if there is no part at all."""
    parts = [(rank.number, part) for rank, m in zip(job.ranks, measured) for part in m.tables.pop(name)]
    if not parts:
        return pd.DataFrame(columns=["rank", *columns], dtype=np.int64)
    ranks = np.repeat([rank for rank, _ in parts], [len(next(iter(part.values()))) for _, part in parts])
    return pd.DataFrame({"rank": ranks} | {c: np.concatenate([part[c] for _, part in parts]) for c in parts[0][1]})


def _identities(job: Job, roles: Roles, clocks: Clocks, timeline: Timeline) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "rank": rank.number,
            "rank_source": rank.number_source,
            "file": rank.source.label,
            "host": rank.origin.host,
            "pid": rank.origin.pid,
            "device": rank.origin.device,
            "stage": roles.stages.get(rank.number),
            "steps": len(timeline.placements[rank.number].steps) or None,
            "clock_offset_ns": clocks.offset_ns[rank.number] if clocks.known(rank.number) else None,
        }
        for rank in job.ranks
    )
    return table.astype(dict.fromkeys(("stage", "steps", "clock_offset_ns"), "Int64"))


def _tables(job: Job, measured: list[Measured], identities: pd.DataFrame) -> dict[str, pd.DataFrame]:
    blind = [rank.number for rank in job.ranks if not rank.has_launches]
    ranges, steps = (summaries.mark_unknown(_stack(job, measured, name), blind) for name in ("ranges", "steps"))
    tables = {name: _stack(job, measured, name) for name in ("over_time", "timeline", "activity", "work")}
    tables["steps"] = steps.assign(host_ns=steps["host_ns"].astype("Int64").mask(steps["host_ns"] < 0))
    tables["ranks"] = identities.merge(ranges[ranges["subrange"] == 0].drop(columns="subrange"))
    tables["subranges"] = ranges[ranges["subrange"] > 0].reset_index(drop=True)
    for name, keys in (("streams", ["rank", "stream"]), ("subrange_streams", ["stream", "subrange"])):
        tables[name] = (
            _stack(job, measured, name, ("stream", "subrange", *SUMS)).groupby(keys)[list(SUMS)].sum().reset_index()
        )
    names = _stack(job, measured, "names", ("name", *SUMS)).groupby("name")[list(SUMS)].sum()
    in_steps = tables["work"].drop(columns=["rank", "compute_count", "compute_ns"]).groupby("name").sum()
    kernels = names.join(in_steps).fillna(0).astype(np.int64)
    tables["kernels"] = kernels.sort_values("duration_ns", ascending=False, kind="stable").reset_index()
    return tables


def _verdicts(result: Result, job: Job, roles: Roles, timeline: Timeline, evidence: Evidence) -> dict[str, Any]:
    periods = evidence.periods
    peer_sets = same_work(job, roles)
    stragglers = find_stragglers(job, peer_sets, timeline, evidence)
    overlap = summaries.overlap_effect(evidence.work, periods)
    partial = {c.role for c in roles.communicators if not c.complete and (job.missing or c.size)}
    kernels = result.communicators["kernels"].sum()
    return {
        "stragglers": stragglers,
        "findings": list_findings(periods, not result.steps.empty, stragglers, overlap, partial),
        "outliers": summaries.outliers(periods, peer_sets),
        "bubble": summaries.bubbles(periods, roles.stages),
        "overlap": overlap,
        "matched_share": result.communicators["matched"].sum() / kernels if kernels else None,
    }


def run(options: Options, mapper: Mapper, recipe: str | None = None, parts: Path | None = None) -> Result:
    """With `parts`, the workers leave the recipe's per-kernel tables in that folder."""
    notices: list[Notice] = []
    sources = discover(options.input)
    context = Context(Reports.open(sources, options), options, recipe, parts)
    mapper.expect([path for source in sources for path in source.forms], parts)
    job = _read(sources, context, mapper, notices)

    roles = assign_roles(job, options, notices)
    clocks = estimate_clocks(job, roles.communicators)
    timeline = build_timeline(job, clocks, options)
    waits = split_waits(job, roles.communicators, clocks)

    plans = _plans(job, roles, waits, timeline, options)
    tasks = [(rank.path, rank.index, rank.fingerprint, plan) for rank, plan in zip(job.ranks, plans)]
    measured = mapper.map(measure, context, tasks, "Measuring")

    tables = _tables(job, measured, _identities(job, roles, clocks, timeline))
    tables["communicators"], tables["bandwidth"] = traffic_tables(roles.communicators, waits, timeline, clocks)
    result = Result({}, tables)
    jitter = float(np.median([m.jitter for m in measured]))
    evidence = Evidence(result.periods, tables.pop("work"), jitter, waits, clocks.residual_ns or 0)
    in_subranges = result.ranks[result.ranks.columns.difference(result.subranges.columns).union(["rank"])]
    in_subranges = result.subranges.merge(in_subranges, on="rank")
    summary = {
        "format": BUNDLE_FORMAT,
        "version": __version__,
        "layout": roles.layout,
        "world_size": job.world_size or (None if job.missing else len(job.ranks)),
        "step_source": timeline.step_source,
        "timeline_step": timeline.shown_step,
        "clock_residual_ns": clocks.residual_ns,
        **_verdicts(result, job, roles, timeline, evidence),
        "warnings": [n._asdict() for n in (*notices, *check_health(job, tables, clocks, timeline, options))],
        "inputs": {name: getattr(options, name) for name in ("tokens_per_step", "flops_per_step", "peak_tflops")},
        "ranks": summaries.rank_entries(result.ranks),
        "subranges": [
            {"start_ns": a, "end_ns": b, "ranks": summaries.rank_entries(in_subranges[in_subranges["subrange"] == n])}
            for n, (a, b) in enumerate(options.subtimerange, 1)
        ],
    }
    result.summary = summaries.plain(summary)
    return result
