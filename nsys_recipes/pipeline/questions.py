"""Answer what is asked of an analysed run: --subtimerange, --what-if, --plan and the amounts.

All of it comes from the run's tables, so a bundle serves as well as reports. What the flags do not
ask stays as the run has it. Each answer's modules are imported only if it is asked for.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import TypeVar

import pandas as pd

from ..bundle.outcome import RunData, amended
from ..bundle.summary import Inputs, WhatIf
from ..bundle.tables import EXTENTS, RunTables
from ..common.errors import RecipeError
from ..common.scenarios import Scenario
from ..common.text import seconds
from ..findings.plans import advised_scenario, with_best_plan
from ..options import Options
from ..parallel.executor import Executor
from ..replay.graph import Unpredictable
from ..replay.planning.job import recorded_peaks
from ..replay.what_if import Predictions

# A replay takes about 1 kB for each vertex, so a larger graph than this is left to a worker.
_MOST_VERTICES_HERE = 250_000

Answer = TypeVar("Answer")


def _require_within_window(run: RunData, subranges: Sequence[tuple[int, int]]) -> None:
    """Refuse a sub-range that would give an answer about nothing."""
    capture, window = run.tables[EXTENTS].to_numpy().tolist()
    for start, end in subranges:
        for name, (low_ns, high_ns) in (("the capture", capture), ("--start and --end", window)):
            if end <= low_ns or start >= high_ns:
                raise RecipeError(
                    f"--subtimerange {seconds(start)}-{seconds(end)} lies outside {name}: kernels "
                    f"run from {seconds(capture[0])} s to {seconds(capture[1])} s."
                )


def _with_subranges(run: RunData, given: Sequence[tuple[int, int]], executor: Executor) -> RunData:
    from ..analyses.events.reading import memory_need, ranks_in_bundle
    from ..analyses.overlap.subranges import measure_subranges, subrange_tables
    from ..findings.rank_entries import subrange_entries

    _require_within_window(run, given)
    executor.prepare(memory_need(run.tables.folder))
    ranks = ranks_in_bundle(run.tables.folder, run)
    by_rank = executor.map(partial(measure_subranges, given), ranks, "Sub-ranges")
    run = replace(run, tables=run.tables.replaced(subrange_tables(run, by_rank)))
    return amended(run, subranges=subrange_entries(run, given))


def _predict(scenarios: Sequence[Scenario], run: RunData) -> list[WhatIf]:
    return list(map(Predictions(run).of, scenarios))


def _plan(gpus: int, run: RunData) -> tuple[dict[str, object], pd.DataFrame]:
    """Return the summary's keys that --plan changes, and the table `advised_passes`."""
    predictions = Predictions(run)
    try:
        plans = predictions.plans(gpus)
    except Unpredictable as why:
        return {"plans": (), "plan_reason": str(why)}, run.advised_passes
    peak_bytes = recorded_peaks(run).max()
    on_more_gpus = gpus > (run.record.world_size or len(run.ranks))
    findings = with_best_plan(run.record.findings, plans, peak_bytes, on_more_gpus)
    advised = advised_scenario(findings)
    keys: dict[str, object] = {
        "plans": plans,
        "plan_reason": None,
        "findings": findings,
        "advised_schedule": advised,
    }
    return keys, predictions.chart(advised) if advised else RunTables.advised_passes.empty()


def _replayed(question: Callable[[RunData], Answer], run: RunData, executor: Executor) -> Answer:
    """Answer a question that replays the run's graph: here, or if that is large, in a worker."""
    tables = run.tables
    vertices = tables.row_count("replay_nodes") if "replay_nodes" in tables else 0
    unread = RunData(run.summary, replace(tables, in_memory={}))
    executor.prepare(task_bytes=0)
    is_large = vertices > _MOST_VERTICES_HERE
    (found,) = executor.map(question, [unread], "Predicting", is_large=is_large)
    return found


def answer(run: RunData, options: Options, executor: Executor) -> RunData:
    """Return the run with the answers to these flags in its summary and its tables."""
    stored = asdict(run.record.inputs)
    amounts = {name: getattr(options, name) or value for name, value in stored.items()}
    run = amended(run, inputs=Inputs(**amounts))
    if options.what_if:
        run = amended(run, what_if=_replayed(partial(_predict, options.what_if), run, executor))
    if options.plan is not None:
        keys, advised = _replayed(partial(_plan, options.plan), run, executor)
        run = replace(amended(run, **keys), tables=run.tables.replaced({"advised_passes": advised}))
    if options.subtimerange:
        run = _with_subranges(run, options.subtimerange, executor)
    return run
