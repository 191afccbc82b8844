"""Replay a job with nothing changed, and judge whether predictions can rest on that."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from ...bundle.summary import Replay, Schedule, WhatIf
from ...common.scenarios import Scenario
from ...label.groups.peers import same_work
from ...label.job import LabelledJob
from ...label.matching.batches import call_batches
from ...parallel.workers import Workers
from ..critical_path import critical_path, typical_step
from ..graph import Unpredictable
from ..predictor import MOST_UNEXPLAINED, Predictor, refused
from .joining import RankGraph, join_graph

# If the replay is further from the measured step, nothing is predicted.
_MOST_ERROR = 0.05


class JobReplay(NamedTuple):
    """`predictor` is there if the record has no `reason`."""

    record: Replay
    path: dict[str, pd.DataFrame]  # the tables of the critical path, if it is known
    predictor: Predictor | None = None

    def what_if(
        self, scenarios: Sequence[Scenario], stragglers: Collection[int]
    ) -> tuple[WhatIf, ...]:
        """An entry for each."""
        if self.predictor is None:
            return tuple(refused(each, self.record.reason or "") for each in scenarios)
        return tuple(self.predictor.what_if(each, stragglers) for each in scenarios)


def _schedule(predictor: Predictor) -> Schedule | None:
    schedule = None
    with suppress(Unpredictable):
        pipeline = predictor.recorded_pipeline
        schedule = Schedule("1F1B", pipeline.micro_batches, layers=None)
        schedule = replace(schedule, layers=tuple(pipeline.layers.number.tolist()))
    return schedule


def _most_of_the_unexplained(predictor: Predictor) -> str:
    if 2 * predictor.slack_ns > predictor.unexplained_ns:
        return "time in which launched work waits for nothing that is recorded"
    return "in unmatched communication or whole CUDA graphs, which may be waiting"


def _judge(
    predictor: Predictor, record: Replay, measured_ns: float, shown: int | None
) -> JobReplay:
    """A replay that is close still shows the critical path, however much of that is unexplained."""
    step_ns, unexplained_ns = predictor.unchanged.step_ns, predictor.unexplained_ns
    record = replace(record, step_ns=round(step_ns), unexplained_ns=round(unexplained_ns))
    if (error := abs(step_ns / measured_ns - 1)) > _MOST_ERROR:
        reason = f"the replay with nothing changed is {error:.0%} off the measured step"
        return JobReplay(replace(record, reason=reason), {})

    step = typical_step(predictor, shown)
    path = critical_path(predictor, step)
    record = replace(record, path_step=int(predictor.graph.steps.number[step]))
    if (share := unexplained_ns / measured_ns) > MOST_UNEXPLAINED:
        reason = f"{share:.0%} of the step is {_most_of_the_unexplained(predictor)}"
        return JobReplay(replace(record, reason=reason), path)
    record = replace(record, schedule=_schedule(predictor))
    return JobReplay(record, path, predictor)


def replay_job(decided: LabelledJob, by_rank: list[RankGraph]) -> JobReplay:
    """From the ranks' parts of the graph."""
    job, roles, replayed = decided.job, decided.roles, decided.replayed
    if isinstance(replayed, Unpredictable):
        return JobReplay(Replay(reason=str(replayed)), {})
    graph, has_events = join_graph(
        call_batches(decided.matched, decided.waits.by_rank, Workers()),
        decided.waits,
        decided.timeline,
        replayed,
        roles.stages,
        same_work(job, roles),
        by_rank,
    )
    measured_ns = replayed.measured_step_ns
    record = Replay(
        measured_step_ns=round(measured_ns),
        steps=tuple(replayed.numbers[replayed.counts].tolist()),
        stream_edges="recorded" if has_events else "inferred",
    )
    try:
        predictor = Predictor(graph)
    except Unpredictable as why:
        return JobReplay(replace(record, reason=str(why)), {})
    return _judge(predictor, record, measured_ns, decided.timeline.typical_step)
