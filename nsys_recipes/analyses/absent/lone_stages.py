"""Judge the stages that were not recorded, by the bubble of one that was.

If all p stages are equal, each waits for p - 1 forward and backward passes in a step. A stage that
waits far longer is held up by another. One that hardly waits holds up the others itself.
"""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from ...bundle.summary import Finding
from ...common.decisions import above, below, deciding
from ...common.pass_orders import Schedule
from ...common.text import ms
from ...common.vocabulary import ESTIMATED
from ...label.job import LabelledJob
from ..facts import RunFacts
from ..tables import Measured
from .late_peers import LatePeer, late_peer_in

# The head makes the last stage longer, and sends add to the bubble. So another stage is only slow
# if the waiting beyond the bubble is this part of the recorded stage's passes.
_LEAST_EXCESS = 0.25

# A stage hardly waits with less than this part of the bubble.
_HARDLY = 0.5

# Either way, the waiting must differ from the bubble by this part of a step.
_SMALLEST_COST = 0.1

# Under PyTorch, a stage also waits while another's FSDP gathers and reduces. And its sends share
# one stream, so with chunks the bubble can be so many times that of 1F1B, instead of smaller.
_WORST_WITH_CHUNKS = 1.5


class _Bubble(NamedTuple):
    """One recorded stage's waiting in a step."""

    rank: int
    passes_ns: float
    seen_ns: float
    if_equal_ns: float  # what it would be among equal stages
    most_if_equal_ns: float  # with all that its framework can add to that

    @property
    def excess_ns(self) -> float:
        return self.seen_ns - self.most_if_equal_ns

    @property
    def lack_ns(self) -> float:
        return self.if_equal_ns - self.seen_ns

    @property
    def evidence(self) -> dict[str, float]:
        return {"waiting_ns": round(self.seen_ns), "if_equal_ns": round(self.if_equal_ns)}


def _bubbles(
    labelled: LabelledJob, measured: Measured, schedule: Schedule, unseen_ns: pd.DataFrame
) -> Iterator[_Bubble]:
    """Measure, for each pipeline that lacks a stage, the recorded stage that waits least."""
    steps = measured.analysed_steps
    # A stage that finishes early waits for the others in the gradients' norm, whose role is other.
    waits = steps.groupby("rank")[["pp_exposed_wait_ns", "other_exposed_wait_ns"]].mean()
    estimated_ns = unseen_ns.filter(["pp", "other"]).sum(axis=1)
    seen_ns = waits.astype(float).sum(axis=1).add(estimated_ns, fill_value=0)
    seen_ns = seen_ns[measured.passes_ns.index]
    is_megatron = (measured.signs["framework"] == "megatron").any()
    for _, own in seen_ns.groupby(lambda rank: labelled.roles.pipelines[rank][0]):
        if len(own) == schedule.stages:
            continue
        rank = int(own.idxmin())
        passes_ns = float(measured.passes_ns[rank])
        of_1f1b_ns = (schedule.stages - 1) * passes_ns / schedule.micro_batches
        if_equal_ns = most_ns = of_1f1b_ns / schedule.chunks
        if not is_megatron:
            most_ns = of_1f1b_ns * (_WORST_WITH_CHUNKS if schedule.chunks > 1 else 1)
            most_ns += steps["dp_exposed_ns"].mean()
        yield _Bubble(rank, passes_ns, float(own[rank]), if_equal_ns, most_ns)


def _slow_stage(labelled: LabelledJob, bubble: _Bubble, stages: int) -> Finding:
    """Word a stage that hardly waits. Its cost is the waiting that it lacks."""
    text = (
        f"Stage {labelled.roles.stages[bubble.rank]} (rank {bubble.rank}) holds up the others: it "
        f"waits only about {ms(bubble.seen_ns)} per step for them. Among equal stages it would "
        f"wait {ms(bubble.if_equal_ns)}. It has more work than they do, or a slower GPU."
    )
    return Finding(
        "slow-stage",
        round(bubble.lack_ns),
        round(bubble.passes_ns * (1 - 1 / stages)),  # if the others had nothing to do
        text,
        (bubble.rank,),
        evidence=bubble.evidence,
        basis=ESTIMATED,
    )


def _late_stage(labelled: LabelledJob, bubble: _Bubble) -> LatePeer:
    sign = (
        f"It waits {ms(bubble.seen_ns)} in all, and among equal stages would wait "
        f"{ms(bubble.most_if_equal_ns)}."
    )
    pipeline = labelled.roles.pipeline_of(bubble.rank)
    return late_peer_in(
        labelled, bubble.rank, "pp", pipeline, bubble.excess_ns, sign, bubble.evidence
    )


def judge_other_stages(
    labelled: LabelledJob, measured: Measured, unseen_ns: pd.DataFrame, facts: RunFacts
) -> Finding | LatePeer | None:
    """Find a recorded stage that is slow, or the pipeline in which another stage must be.

    `unseen_ns` is the result of `exposed_unseen_ns`. Weight passes fill the bubble, so with those
    a stage that hardly waits is healthy.
    """
    schedule, least_ns = measured.schedule, _SMALLEST_COST * facts.step_ns
    if schedule is None or "pp" not in unseen_ns:
        return None
    bubbles = _bubbles(labelled, measured, schedule, unseen_ns)
    for bubble in sorted(bubbles, key=lambda each: -max(each.excess_ns, each.lack_ns)):
        with deciding(f"Whether the other stages are equal to that of rank {bubble.rank}"):
            held_up_ns = max(_LEAST_EXCESS * bubble.passes_ns, least_ns)
            if above("its waiting beyond the bubble in ns", bubble.excess_ns, held_up_ns):
                return _late_stage(labelled, bubble)
            hardly_waits = below("its waiting in ns", bubble.seen_ns, _HARDLY * bubble.if_equal_ns)
        if hardly_waits and bubble.lack_ns > least_ns and not schedule.splits_backward:
            return _slow_stage(labelled, bubble, schedule.stages)
    return None
