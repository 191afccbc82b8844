"""Judge the stages that were not recorded, by the bubble of one that was.

If all p stages are alike, each waits for p - 1 forward and backward passes in a step. A stage that
waits far longer is held up by another. One that hardly waits holds up the others itself.
"""

from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from ...bundle.summary import Finding
from ...common.decisions import above, below, deciding
from ...common.text import ms
from ...common.vocabulary import ESTIMATED
from ...label.job import LabelledJob
from ..facts import RunFacts
from ..tables import Measured
from .late_peers import LatePeer, late_peer_in

# The head makes the last stage longer, and sends add to the bubble. So a further stage is only slow
# if the waiting beyond the bubble is this part of the recorded stage's passes, and that of a step.
_LEAST_EXCESS = 0.25
_SMALLEST_COST = 0.1

# Under PyTorch, a stage also waits while another's FSDP gathers and reduces. And its sends share
# one stream, so with chunks the bubble can be so many times that of 1F1B, instead of smaller.
_WORST_WITH_CHUNKS = 1.5

# A stage hardly waits with less than this part of the bubble.
_HARDLY = 0.5


class _Bubble(NamedTuple):
    """One recorded stage's waiting in a step."""

    rank: int
    passes_ns: float
    seen_ns: float
    if_alike_ns: float
    most_if_alike_ns: float  # with all that its framework can add to that

    @property
    def evidence(self) -> dict[str, float]:
        return {"waiting_ns": round(self.seen_ns), "if_equal_ns": round(self.if_alike_ns)}


def _busiest_stage(
    labelled: LabelledJob, measured: Measured, unseen_ns: pd.DataFrame
) -> _Bubble | None:
    """Measure the bubble of the rank that waits least, unless a whole pipeline was recorded."""
    schedule, recorded = measured.schedule, set(measured.ranks["rank"])
    pipelines = labelled.roles.pipelines.values()
    is_whole = any(len(recorded.intersection(each)) == len(each) for each in pipelines)
    if schedule is None or is_whole or "pp" not in unseen_ns or measured.passes_ns.empty:
        return None
    # A stage that finishes early waits for the others in the gradients' norm.
    columns = ["pp_exposed_wait_ns", "other_exposed_wait_ns"]
    measured_ns = measured.analysed_steps.groupby("rank")[columns].mean().astype(float).sum(axis=1)
    seen_ns = measured_ns.add(unseen_ns.filter(["pp", "other"]).sum(axis=1), fill_value=0)
    rank = int(seen_ns[measured.passes_ns.index].idxmin())
    passes_ns = float(measured.passes_ns[rank])
    if_alike_ns = (schedule.stages - 1) * passes_ns / (schedule.micro_batches * schedule.chunks)
    most_ns = if_alike_ns
    if not (measured.signs["framework"] == "megatron").any():
        most_ns *= _WORST_WITH_CHUNKS * schedule.chunks if schedule.chunks > 1 else 1
        most_ns += measured.analysed_steps["dp_exposed_ns"].mean()
    return _Bubble(rank, passes_ns, float(seen_ns[rank]), if_alike_ns, most_ns)


def _slow_stage(bubble: _Bubble, stage: int, stages: int) -> Finding:
    """Word a stage that hardly waits. Its cost is the waiting that it lacks."""
    text = (
        f"Stage {stage} (rank {bubble.rank}) holds up the others: it waits only about "
        f"{ms(bubble.seen_ns)} per step for them. Among equal stages it would wait "
        f"{ms(bubble.if_alike_ns)}. It has more work than they do, or a slower GPU."
    )
    cost_ns = round(bubble.if_alike_ns - bubble.seen_ns)
    ceiling_ns = round(bubble.passes_ns * (1 - 1 / stages))  # if the others had nothing to do
    ranks, evidence = (bubble.rank,), bubble.evidence
    return Finding(
        "slow-stage", cost_ns, ceiling_ns, text, ranks, evidence=evidence, basis=ESTIMATED
    )


def judge_other_stages(
    labelled: LabelledJob, measured: Measured, unseen_ns: pd.DataFrame, facts: RunFacts
) -> Finding | LatePeer | None:
    """Find a recorded stage that is slow, or the pipeline in which another stage must be.

    `unseen_ns` is the result of `exposed_unseen_ns`. Weight passes fill the bubble, so with those
    a stage that hardly waits is healthy.
    """
    bubble, schedule = _busiest_stage(labelled, measured, unseen_ns), measured.schedule
    if bubble is None or schedule is None:
        return None
    excess_ns, lack_ns = (
        bubble.seen_ns - bubble.most_if_alike_ns,
        bubble.if_alike_ns - bubble.seen_ns,
    )
    least_ns = max(_LEAST_EXCESS * bubble.passes_ns, _SMALLEST_COST * facts.step_ns)
    with deciding(f"Whether the other stages are like that of rank {bubble.rank}"):
        is_held_up = above("its waiting beyond the bubble in ns", excess_ns, least_ns)
        hardly_waits = below(
            "its share of the bubble", bubble.seen_ns / bubble.if_alike_ns, _HARDLY
        )
    if hardly_waits and not schedule.splits_backward and lack_ns > _SMALLEST_COST * facts.step_ns:
        return _slow_stage(bubble, labelled.roles.stages[bubble.rank], schedule.stages)
    if not is_held_up:
        return None
    sign = (
        f"It waits {ms(bubble.seen_ns)} in all, and among equal stages would wait "
        f"{ms(bubble.most_if_alike_ns)}."
    )
    pipeline = labelled.roles.pipelines[bubble.rank]
    group = pipeline if len(set(pipeline)) == len(pipeline) else ()
    late = late_peer_in(labelled, bubble.rank, "pp", group, excess_ns, sign)
    return late._replace(finding=replace(late.finding, evidence=bubble.evidence))
