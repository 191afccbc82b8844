"""Choose the ranks of the pipeline chart: one whole pipeline, of all the job's replicas."""

from typing import NamedTuple

import pandas as pd

from ...bundle.outcome import RunData
from ...common.arrays import connected_sets

# TP peers wait for each other within their passes, so their times in passes differ by less than
# this share, however slow one of them is.
_ALIKE = 0.02


class Row(NamedTuple):
    """A row of the chart. A predicted one has no rank, and a recorded one may have no stage."""

    stage: int | None
    rank: int | None

    @property
    def name(self) -> str:
        """What is known of it, as in "Stage 1, rank 4"."""
        known = [f"{key} {value}" for key, value in self._asdict().items() if value is not None]
        return ", ".join(known).capitalize()


def has_pipeline(run: RunData) -> bool:
    """Say whether the job has a pipeline, even if its stages are not known."""
    return run.layout.get("pp", 1) > 1 or bool((run.communicators["role"] == "pp").any())


def typical_passes(run: RunData) -> pd.DataFrame:
    """Select all ranks' passes in the typical step."""
    return run.passes[run.passes["step"] == run.record.timeline_step]


def _linked(run: RunData, ranks: set[int]) -> list[list[int]]:
    """Group the ranks that PP communicators connect.

    The world's communicator can carry many pipelines, so it counts only if there is no other.
    """
    of_pp = run.communicators.loc[run.communicators["role"] == "pp", "ranks"]
    links = [ranks.intersection(map(int, members)) for members in of_pp]
    links = [link for link in links if len(link) > 1]
    return connected_sets(ranks, [link for link in links if link != ranks] or links)


def _pipelines(run: RunData, stage_of: dict[int, int | None]) -> list[list[int]]:
    """List the ranks of each pipeline.

    Where the communicators show none with every recorded stage once, the n-th ranks of all stages
    are taken for one, as they are in any grid of ranks.
    """
    linked = _linked(run, set(stage_of))
    stages = sorted({stage for stage in stage_of.values() if stage is not None})
    if not stages:
        return [ranks for ranks in linked if len(ranks) > 1] or [sorted(stage_of)]
    whole = [
        ranks
        for ranks in linked
        if len(ranks) == len(stages) and {stage_of[rank] for rank in ranks} == set(stages)
    ]
    if whole:
        return whole
    known = pd.Series(stage_of).dropna().sort_index()
    return [own.index.tolist() for _, own in known.groupby(known.groupby(known).cumcount())]


def shown_pipeline(run: RunData) -> list[Row]:
    """Return the pipeline whose busiest stage spends longest in the typical step's passes.

    Of pipelines that are alike in that, it is the one with the rank that computes longest. The rows
    are in the order of their stages. There are none without a pipeline, or without passes.
    """
    passes = typical_passes(run)
    if passes.empty or not has_pipeline(run):
        return []
    stages = passes.groupby("rank")["stage"].first()
    stage_of = {rank: None if pd.isna(stage) else int(stage) for rank, stage in stages.items()}
    in_passes_ns = (passes["end_ns"] - passes["start_ns"]).groupby(passes["rank"]).sum().to_dict()
    steps = run.steps[run.steps["step"] == run.record.timeline_step].set_index("rank")
    compute_ns = (steps["compute_ns"] + steps["overlap_ns"]).to_dict()

    pipelines = _pipelines(run, stage_of)
    most_stages = max(map(len, pipelines))
    pipelines = [ranks for ranks in pipelines if len(ranks) == most_stages]
    busiest_ns = [max(in_passes_ns[rank] for rank in ranks) for ranks in pipelines]
    least_ns = (1 - _ALIKE) * max(busiest_ns)
    slowest = [ranks for ranks, own_ns in zip(pipelines, busiest_ns) if own_ns >= least_ns]
    chosen = max(slowest, key=lambda ranks: max(compute_ns[rank] for rank in ranks))
    return sorted(Row(stage_of[rank], rank) for rank in chosen)
