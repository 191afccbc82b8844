"""Name the pipeline stage that computes far longer than the others, which then wait for it."""

import pandas as pd

from ...bundle.summary import Finding
from ...common.text import number_list, rank_list, significant
from ..facts import RunFacts
from ..stragglers.reasons import MORE, Work

# The first stage also has the embedding and the last the head, so stages are never quite even.
_LEAST_FACTOR = 1.2

# A slow stage is reported only if it costs this part of a step.
_SMALLEST_COST = 0.05

# A stage must be slow in this part of the steps.
_PERSISTENT = 0.75


def slow_stage(analysed_steps: pd.DataFrame, facts: RunFacts, work: Work) -> Finding | None:
    """Make a finding about the slowest stage, if it is clearly and persistently slow.

    `analysed_steps` has a row for each rank and step, without the stragglers, as those are named
    already.

    A stage's time is that of its median rank, and is held against the median stage's. Of two in
    the middle, the faster counts.
    """
    stage_of_row = analysed_steps["rank"].map(facts.stages)
    compute_ns = (analysed_steps["compute_ns"] + analysed_steps["overlap_ns"]).astype(float)
    if analysed_steps["graph_ns"].sum() > compute_ns.sum() or stage_of_row.nunique() <= 1:
        return None
    by_stage_and_step = compute_ns.groupby([stage_of_row, analysed_steps["step"]])
    by_step = by_stage_and_step.quantile(0.5, interpolation="lower").unstack().dropna(axis=1)
    if by_step.empty:
        return None
    means = by_step.mean(axis=1).sort_values()
    middle = means.index[[(len(means) - 1) // 2]]
    usual = by_step.loc[middle[0]]
    is_persistent = (by_step > (1 + _LEAST_FACTOR) / 2 * usual).mean(axis=1) >= _PERSISTENT
    slow = means[(means > _LEAST_FACTOR * usual.mean()) & is_persistent[means.index]]
    cost_ns = slow.max() - usual.mean()
    if slow.empty or cost_ns < _SMALLEST_COST * facts.step_ns:
        return None

    def ranks_of(stages: pd.Index) -> list[int]:
        return sorted(analysed_steps["rank"][stage_of_row.isin(stages)].unique().tolist())

    worst = slow.index[-1:]
    reason = work.reason(ranks_of(worst), ranks_of(middle))
    members = [rank for rank, stage in sorted(facts.stages.items()) if stage == worst[0]]
    text = (
        f"Stage {int(worst[0])} ({rank_list(members)}) holds up the others: it "
        f"computes {significant(slow.iloc[-1] / max(usual.mean(), 1))} times as long, "
        f"{facts.amount(cost_ns)} more. The reason: {reason.text}."
    )
    if reason.kind != MORE:
        text += " It has no more kernels, so its layers are larger or its GPUs slower."
        nodes = facts.nodes_of(members)
        if len(nodes) == 1 and facts.has_several_nodes:
            text += f" They are all on {nodes.pop()}."
    if len(slow) > 1:
        text += f" Also long: stage {number_list(map(int, slow.index[:-1]))}."
    evidence = {"stage_ns": round(slow.iloc[-1]), "usual_stage_ns": round(usual.mean())}
    ceiling_ns = round(facts.room_ns + facts.busiest_ns - means.mean())
    return Finding(
        "slow-stage", round(cost_ns), ceiling_ns, text, tuple(members), evidence=evidence
    )
