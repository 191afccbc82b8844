"""Analyse a labelled job into a folder: measure each rank, replay the job, and draw the findings.

The folder gets the tables of a bundle. The last pass draws the page's timeline, as only the
findings tell which ranks and steps matter.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ..analyses.communication.bandwidth import traffic_tables
from ..analyses.communication.call_table import CallTable
from ..analyses.communication.routes import time_routes
from ..analyses.compute.full_names import FullNames, full_names_of, kernel_names_table
from ..analyses.events.writing import write_events
from ..analyses.experts.loads import Combines, find_loads
from ..analyses.experts.uneven import experts_table
from ..analyses.host.gaps import GAPS
from ..analyses.passes.finding import find_passes
from ..analyses.passes.schedule import common_schedule, places_in_pipelines
from ..analyses.registry import measure_rank, rank_analyses
from ..analyses.rows import RankTables, stack
from ..analyses.settings import Settings
from ..analyses.stragglers.blame import blame
from ..analyses.tables import Measured, combine
from ..bundle import events
from ..bundle.loading import open_tables
from ..bundle.outcome import RunData
from ..bundle.tables import DETAILS, EXTENTS, RunTables
from ..bundle.writing.rank_parts import joined_files
from ..bundle.writing.tables import write_tables
from ..common.arrays import Array
from ..common.decisions import deciding, note
from ..common.pass_orders import Schedule
from ..common.records import to_json
from ..findings.summary import summarise
from ..label.endpoints.traffic import Traffic
from ..label.job import LabelledJob
from ..label.passes.recognition import Place
from ..label.rank import StoredRank
from ..options import Options
from ..parallel.executor import Executor
from ..replay.building.rank_graph import RankGraph, rank_graph
from ..replay.building.steps import Replayed, choose_steps
from ..replay.building.validation import replay_job
from ..replay.graph import Unpredictable
from ..trace.inputs.reports import Reports
from ..trace.intervals import Extent
from ..trace.scratch import Scratch, Stored
from ..views.files.perfetto import write_perfetto
from ..views.timeline.choice import Wanted, choose
from ..views.timeline.detail import detail
from ..views.timeline.scene import Scene
from ..views.timeline.trace_events import write_trace_events


class _Context(NamedTuple):
    """The arguments that all ranks' tasks share."""

    reports: Reports
    settings: Settings
    folder: Path
    scratch: Scratch


class _ToMeasure(NamedTuple):
    rank: StoredRank
    replayed: Array | None  # the edges of the steps to replay, in its own time
    place: Place | None  # in its pipeline, if that is known


class _OfRank(NamedTuple):
    """What a worker finds on one rank. What is large stays in scratch files until it is needed."""

    tables: Stored[RankTables]
    schedules: tuple[Schedule, ...]  # those that its passes fit
    combines: Stored[Combines] | None
    graph: RankGraph | None
    full_names: Stored[FullNames]


def _measure_rank(context: _Context, threads: int, task: _ToMeasure) -> _OfRank:
    """Run every analysis of one rank, write its events, and build its part of the graph."""
    rank = task.rank.load(context.reports)
    tables = measure_rank(rank, context.settings, threads)
    write_events(rank, tables.pop(GAPS, []), context.folder)
    passes = find_passes(rank, task.place)
    if passes.rows:
        tables["passes"] = [passes.rows]
    if loads := find_loads(rank, passes.cuts, context.scratch):
        tables["experts"] = [loads.rows]
    graph = None
    if task.replayed is not None:
        graph = rank_graph(rank, task.replayed, passes.cuts, context.scratch)
    combines = loads.combines if loads else None
    full_names = context.scratch.put_object(full_names_of(rank))
    return _OfRank(
        context.scratch.put_object(tables), passes.schedules, combines, graph, full_names
    )


def _measure(
    labelled: LabelledJob,
    ranks: list[StoredRank],
    replayed: Replayed | Unpredictable,
    context: _Context,
    executor: Executor,
) -> tuple[Measured, list[RankGraph]]:
    """Run the analyses of each rank and across ranks. Also returns the ranks' replay graphs."""
    edges = replayed.step_bounds if isinstance(replayed, Replayed) else {}
    places = places_in_pipelines(labelled.roles)
    tasks = [_ToMeasure(rank, edges.get(rank.number), places.get(rank.number)) for rank in ranks]
    rank_analyses()  # imported once here, rather than in each forked worker
    threads = executor.threads_for(len(tasks))
    by_rank = executor.map(partial(_measure_rank, context, threads), tasks, "Measuring")

    parts = traffic_tables(labelled, executor)
    parts |= stack([rank.number for rank in ranks], (each.tables.read() for each in by_rank))
    combines = {rank.number: own.combines for rank, own in zip(ranks, by_rank) if own.combines}
    if combines:
        parts["experts"] = experts_table(labelled, parts["experts"], combines, executor)
    transfers = time_routes(labelled, context.scratch, executor)
    schedule = common_schedule(each.schedules for each in by_rank)
    parts["kernel_names"] = kernel_names_table(each.full_names.read() for each in by_rank)
    measured = combine(labelled, parts, blame(labelled, executor), transfers, schedule)
    return measured, [each.graph for each in by_rank if each.graph]


def _conclude(
    labelled: LabelledJob,
    measured: Measured,
    replayed: Replayed | Unpredictable,
    graphs: list[RankGraph],
    options: Options,
    folder: Path,
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Replay the job, and return the summary, with the tables of the critical path and the advice.

    The graph is large, so it is written here. Only a job that can be predicted gets one.
    """
    with deciding("Replay"):
        replay = replay_job(labelled, replayed, graphs)
        note(f"refused, as {replay.record.reason}" if replay.record.reason else "accepted")
    path = {name: getattr(RunTables, name).checked(table) for name, table in replay.path.items()}
    measured = replace(measured, tables={**measured.tables, **path})
    if replay.recording:
        write_tables(replay.recording.graph.tables(), folder)
    summary, advised = summarise(labelled, measured, replay, options)
    return to_json(summary), path | {"advised_passes": advised}


class _ToDraw(NamedTuple):
    rank: StoredRank
    traffic: Traffic
    wanted: Wanted | None  # what the page's timeline shows of this rank, if anything


def _draw_rank(
    context: _Context, calls: CallTable, perfetto_extent: Extent | None, task: _ToDraw
) -> bytes | None:
    """Write the rank's part of the trace for Perfetto if asked, and return its detail if wanted."""
    scene = Scene(task.rank.load(context.reports), calls)
    if perfetto_extent:
        write_trace_events(scene, perfetto_extent, context.scratch.folder)
    return detail(scene, task.traffic, task.wanted) if task.wanted else None


def _draw(
    labelled: LabelledJob,
    ranks: list[StoredRank],
    run: RunData,
    calls: CallTable,
    perfetto: bool,
    context: _Context,
    executor: Executor,
) -> None:
    """Write the single kernels of the page's timeline, and with `perfetto` that trace too."""
    extent = labelled.timeline.extent
    wanted = choose(labelled.job, run, extent)
    traffic = {rank.number: rank.traffic for rank in labelled.job.ranks}
    tasks = [
        _ToDraw(rank, traffic[rank.number], wanted.get(rank.number))
        for rank in ranks
        if rank.number in wanted or perfetto
    ]
    draw = partial(_draw_rank, context, calls, extent if perfetto else None)
    details = executor.map(draw, tasks, "Drawing")
    rows = [(task.rank.number, own) for task, own in zip(tasks, details) if own]
    write_tables({DETAILS: pd.DataFrame(rows, columns=["rank", "detail"])}, context.folder)
    if perfetto:
        write_perfetto(context.folder, run, context.scratch.folder)


def _call(job: Callable[[], Any]) -> Any:
    return job()


def _large_writes(
    calls: CallTable, measured: Measured, context: _Context
) -> list[Callable[[], None]]:
    """List the tasks that write the large tables. They run in parallel with the replay."""
    recipe, parts = context.settings.recipe, context.settings.parts
    joined = joined_files(recipe, measured.ranks) if recipe else []
    of_predecessor = [partial(each.write, parts, context.folder) for each in joined]
    return [*of_predecessor, partial(calls.write, context.folder / "collectives.parquet")]


def analyse(
    labelled: LabelledJob,
    reports: Reports,
    options: Options,
    recipe: str | None,
    folder: Path,
    executor: Executor,
) -> None:
    """Analyse the job into an empty folder that all workers see.

    With `recipe`, also write what that recipe's bundle needs.
    """
    timeline, ranks = labelled.timeline, labelled.stored_ranks(options)
    executor.expect_job_of(labelled.job.communication_size)
    replayed: Replayed | Unpredictable
    try:
        with deciding("Replay"):
            replayed = choose_steps(labelled)
    except Unpredictable as why:
        replayed = why

    (folder / events.FOLDER).mkdir()
    with Scratch(folder).temporary() as scratch:
        settings = Settings.for_job(len(ranks), timeline, options, recipe, scratch.folder)
        context = _Context(reports, settings, folder, scratch)
        calls = CallTable.of(labelled, scratch, executor)
        measured, graphs = _measure(labelled, ranks, replayed, context, executor)

        conclude = partial(
            _conclude, labelled, measured.without_drawings(), replayed, graphs, options, folder
        )
        jobs: list[Callable[[], Any]] = [conclude, *_large_writes(calls, measured, context)]
        (summary, concluded), *_ = executor.map(_call, jobs, "Concluding")

        extents = pd.DataFrame([timeline.capture, timeline.extent], columns=["start_ns", "end_ns"])
        write_tables({**measured.tables, **concluded, EXTENTS: extents}, folder)
        (folder / RunData.SUMMARY_FILE).write_text(json.dumps(summary, allow_nan=False), "utf-8")
        if recipe:
            run = RunData(summary, open_tables(folder, RunData, listed=None))
            _draw(labelled, ranks, run, calls, options.perfetto, context, executor)
