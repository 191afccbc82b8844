"""Name the pipeline stage that computes far longer than the others, which then wait for it."""

import pandas as pd

from ...bundle.summary import Finding, OverlapEffect
from ...common.text import number_list, rank_list, significant
from ..facts import RunFacts
from ..stragglers.across_stages import AcrossStages
from ..stragglers.reasons import MORE, Work

# The first stage also has the embedding and the last the head, so stages are never quite even.
_LEAST_FACTOR = 1.2

# Ranks that share a GPU slow each other unevenly, which few ranks or steps do not average out.
_LEAST_FACTOR_ON_A_SHARED_GPU = 1.5

# A slow stage is reported only if it costs this part of a step.
_SMALLEST_COST = 0.05

# A stage must be slow in this part of the steps.
_PERSISTENT = 0.75


class _StageTimes:
    """Each stage's compute, which is that of its median rank, in the steps that all stages have."""

    def __init__(self, compute_ns: pd.Series, stage: pd.Series, step: pd.Series) -> None:
        by_stage_and_step = compute_ns.groupby([stage, step])
        medians = by_stage_and_step.quantile(0.5, interpolation="lower")
        self.by_step = medians.unstack().dropna(axis=1)
        self.means = self.by_step.mean(axis=1).sort_values()
        self.middle = self.means.index[[(len(self.means) - 1) // 2]]  # of two, the faster
        self.usual_ns = self.means[self.middle[0]]

    def slow(self) -> pd.Series:
        """Return the means of the stages that are far above the middle one, and in most steps."""
        is_above = self.by_step > (1 + _LEAST_FACTOR) / 2 * self.by_step.loc[self.middle[0]]
        is_persistent = is_above.mean(axis=1)[self.means.index] >= _PERSISTENT
        return self.means[(self.means > _LEAST_FACTOR * self.usual_ns) & is_persistent]


def slow_stage(
    analysed_steps: pd.DataFrame,
    across: AcrossStages,
    overlap: OverlapEffect | None,
    facts: RunFacts,
    work: Work,
    lacks_ranks: bool,
) -> Finding | None:
    """Make a finding about the slowest stage, if it is clearly and persistently slow.

    `analysed_steps` has a row for each rank and step, without the stragglers that their peers show
    up. Those of `across` count with what their work would take on a healthy GPU.

    Kernels run longer beside communication, even while that only waits, and some schedules give one
    stage far more of it. That is no work to move, so a stage must also be slow without it.
    """
    stage_of_row = analysed_steps["rank"].map(facts.stages)
    alone_ns, beside_ns = (
        analysed_steps[name].astype(float) for name in ("compute_ns", "overlap_ns")
    )
    if (
        analysed_steps["graph_ns"].sum() > (alone_ns + beside_ns).sum()
        or stage_of_row.nunique() <= 1
    ):
        return None
    slowdowns = {each.rank: each.slowdown for each in across.stragglers}
    by_gpu = analysed_steps["rank"].map(slowdowns).astype(float).fillna(1)
    by_overlap = max(overlap.slowdown, 1) if overlap else 1
    times, if_alone = (
        _StageTimes((alone_ns + ns) / by_gpu, stage_of_row, analysed_steps["step"])
        for ns in (beside_ns, beside_ns / by_overlap)
    )
    slow = times.slow()
    slow = slow[slow.index.isin(if_alone.slow().index)]
    cost_ns = slow.max() - times.usual_ns
    if slow.empty or cost_ns < _SMALLEST_COST * facts.step_ns:
        return None

    def ranks_of(stages: pd.Index) -> list[int]:
        return sorted(analysed_steps["rank"][stage_of_row.isin(stages)].unique().tolist())

    worst = slow.index[-1:]
    reason = work.reason(ranks_of(worst), ranks_of(times.middle))
    factor = slow.iloc[-1] / max(times.usual_ns, 1)
    is_noisy = facts.may_share_gpus and (facts.has_few_steps or lacks_ranks)
    if is_noisy and reason.kind != MORE and factor < _LEAST_FACTOR_ON_A_SHARED_GPU:
        return None
    members = [rank for rank, stage in sorted(facts.stages.items()) if stage == worst[0]]
    text = (
        f"Stage {int(worst[0])} ({rank_list(members)}) holds up the others: it "
        f"computes {significant(factor)} times as long, "
        f"{facts.amount(cost_ns)} more. The reason: {reason.text}."
    )
    if reason.kind != MORE and across.usual_gpus.issuperset(ranks_of(worst)):
        text += " It has no more kernels and no slower GPUs, so some of its kernels are larger."
    elif reason.kind != MORE:
        text += " It has no more kernels, so its layers are larger or its GPUs slower."
        nodes = facts.nodes_of(members)
        if len(nodes) == 1 and facts.has_several_nodes:
            text += f" They are all on {nodes.pop()}."
    if len(members) == 1 and facts.ranks_in_a_stage > 1:
        text += " Its other ranks were not recorded, so it may be just this one."
    if len(slow) > 1:
        text += f" Also long: stage {number_list(map(int, slow.index[:-1]))}."
    evidence = {"stage_ns": round(slow.iloc[-1]), "usual_stage_ns": round(times.usual_ns)}
    ceiling_ns = round(facts.room_ns + facts.busiest_ns - times.means.mean())
    return Finding(
        "slow-stage", round(cost_ns), ceiling_ns, text, tuple(members), evidence=evidence
    )
