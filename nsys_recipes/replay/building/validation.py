"""Replay a job with nothing changed, and judge whether predictions can rest on that."""

from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from ...bundle.summary import Replay
from ...common.arrays import BATCH_ROWS
from ...common.decisions import above
from ...label.groups.peers import same_work
from ...label.job import LabelledJob
from ...label.matching.batches import call_batches
from ..critical_path import critical_path, typical_step
from ..graph import Unpredictable
from ..recording import MOST_UNEXPLAINED, Recording
from .joining import join_graph
from .rank_graph import RankGraph
from .steps import Replayed

# If the replay is further from the measured step, nothing is predicted.
_MOST_ERROR = 0.05


def _slices(calls: int, members: int) -> list[slice]:
    """Cut a communicator's calls so that BATCH_ROWS kernels are in memory at a time."""
    step = max(BATCH_ROWS // members, 1)
    return [slice(first, min(first + step, calls)) for first in range(0, calls, step)]


class JobReplay(NamedTuple):
    """The outcome of replaying a job unchanged, with a `recording` if it allows predictions."""

    record: Replay  # for the summary; it has a `reason` exactly if there is no recording
    path: dict[str, pd.DataFrame]  # the tables of the critical path, if it is known
    recording: Recording | None = None


def _most_of_the_unexplained(recording: Recording) -> str:
    if 2 * recording.slack_ns > recording.unexplained_ns:
        return "time in which launched work waits for nothing that is recorded"
    return "in unmatched communication or whole CUDA graphs, which may be waiting"


def _stand_ins(labelled: LabelledJob) -> str | None:
    """Say what predictions suppose of the ranks that were not recorded, if there are any."""
    if not labelled.job.lacks_ranks:
        return None
    roles = labelled.roles
    has_a_pipeline = any(each.role == "pp" for each in roles.communicators)
    who = "ranks and stages" if has_a_pipeline and not roles.has_all_stages else "ranks"
    return f"the other {who} are like those recorded, and that any late one stays as late"


def _judge(
    recording: Recording, record: Replay, measured_ns: float, shown: int | None
) -> JobReplay:
    """Hold the unchanged replay against the measured step, and decide what it is good for.

    A replay that is close still shows the critical path, however much of that is unexplained.
    """
    step_ns, unexplained_ns = recording.step_ns, recording.unexplained_ns
    record = replace(record, step_ns=round(step_ns), unexplained_ns=round(unexplained_ns))
    error = abs(step_ns / measured_ns - 1)
    if above("its error on the measured step", error, _MOST_ERROR):
        reason = f"the replay with nothing changed is {error:.0%} off the measured step"
        return JobReplay(replace(record, reason=reason), {})

    path = {}
    if record.stand_ins is None:  # otherwise it may lead through ranks that were not recorded
        step = typical_step(recording, shown)
        path = critical_path(recording, step)
        record = replace(record, path_step=int(recording.graph.steps.number[step]))
    share = unexplained_ns / measured_ns
    if above("share of the step without a known cause", share, MOST_UNEXPLAINED):
        reason = f"{share:.0%} of the step is {_most_of_the_unexplained(recording)}"
        return JobReplay(replace(record, reason=reason), path)
    return JobReplay(record, path, recording)


def replay_job(
    labelled: LabelledJob, replayed: Replayed | Unpredictable, by_rank: list[RankGraph]
) -> JobReplay:
    """Join the ranks' parts of the graph, replay it unchanged, and judge the outcome."""
    job, roles = labelled.job, labelled.roles
    if isinstance(replayed, Unpredictable):
        return JobReplay(Replay(reason=str(replayed)), {})
    graph, has_events = join_graph(
        call_batches(labelled.matched, labelled.waits.by_rank, _slices),
        labelled.waits,
        labelled.timeline,
        replayed,
        roles,
        same_work(job, roles),
        by_rank,
    )
    measured_ns = replayed.measured_step_ns
    record = Replay(
        measured_step_ns=round(measured_ns),
        steps=tuple(replayed.numbers[replayed.counts].tolist()),
        stream_edges="recorded" if has_events else "inferred",
        stand_ins=_stand_ins(labelled),
    )
    try:
        recording = Recording(graph)
    except Unpredictable as why:
        return JobReplay(replace(record, reason=str(why)), {})
    return _judge(recording, record, measured_ns, labelled.timeline.typical_step)
