"""The facts about a run that every finding needs."""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from ..bundle.tables import RunTables
from ..common.text import ms
from ..label.groups.peers import same_batch
from ..label.job import LabelledJob
from ..label.ranks.job import Job
from .quality.coverage import recorded_apart

_FEW_STEPS = 2


def _may_share_gpus(job: Job) -> bool:
    """Say whether some ranks have one GPU: by its UUID, or else by their node and device number.

    Without the nodes' names, only a job in which all have the same number is in doubt.
    """
    origins = [rank.recording.origin for rank in job.ranks]
    gpus = {each.gpu_uuid or (each.host, each.device) for each in origins}
    is_named = all(each.gpu_uuid or each.host for each in origins)
    return len(gpus) < len(origins) and (is_named or len(gpus) == 1)


class RunFacts(NamedTuple):
    """The figures about a run, and the layout of its ranks, that findings are worded with."""

    step_ns: float  # the mean analysed step: a steady step, or without steps the window
    room_ns: float  # the most that a step can shrink: the slowest rank's, less the most compute
    busiest_ns: float  # that compute
    per: str  # "per step", or "in the window" if there are no steps
    hostnames: dict[int, str | None]  # by rank: the hostname of its node
    may_share_gpus: bool
    has_few_steps: bool  # too few to show how much they vary
    stages: dict[int, int]  # by rank, where known
    stage_count: int  # as in `stages`, with those that were not recorded
    ranks_in_a_stage: int  # recorded or not
    batches: dict[int, int]  # by rank; equal for those that work on the same sequences
    apart: frozenset[int]  # the ranks that recorded other steps than the rest

    @classmethod
    def of(cls, labelled: LabelledJob, tables: RunTables) -> "RunFacts":
        """Gather the facts from a labelled job and its tables."""
        job, roles = labelled.job, labelled.roles
        steps = tables.analysed_steps
        by_rank = steps.groupby("rank")[["window_ns", "compute_ns", "overlap_ns"]].mean()
        busiest_ns = (by_rank["compute_ns"] + by_rank["overlap_ns"]).max()
        return cls(
            step_ns=float(steps["window_ns"].mean()),
            room_ns=float(by_rank["window_ns"].max() - busiest_ns),
            busiest_ns=float(busiest_ns),
            per="in the window" if tables.steps.empty else "per step",
            hostnames={rank.number: rank.recording.origin.host for rank in job.ranks},
            may_share_gpus=_may_share_gpus(job),
            has_few_steps=not tables.steps.empty and steps["step"].nunique() <= _FEW_STEPS,
            stages=roles.stages,
            stage_count=roles.layout["pp"] if roles.stages else 1,
            ranks_in_a_stage=job.least_size // roles.layout.get("pp", 1),
            batches=same_batch(job, roles),
            apart=recorded_apart(labelled),
        )

    @property
    def has_several_nodes(self) -> bool:
        """Whether the job spans several nodes. Only then is it telling that ranks share one."""
        return len(set(self.hostnames.values())) > 1

    def nodes_of(self, ranks: Iterable[int]) -> set[str | None]:
        """Return the hostnames of the nodes that those ranks run on."""
        return {self.hostnames[rank] for rank in ranks}

    def on_any_path(self, by_rank: pd.Series) -> float:
        """Bound how much of a time, given by rank, can be on a step's critical path.

        A step passes through all stages, so this is the sum of each stage's largest value. A
        stage that was not recorded counts as the mean of the others.
        """
        stages = [self.stages.get(rank, -1) for rank in by_rank.index]
        recorded = max(len(set(self.stages.values())), 1)
        return float(by_rank.groupby(stages).max().sum() * self.stage_count / recorded)

    def amount(self, ns: float) -> str:
        """Format a time with its share of a step, such as "2.00 ms per step (19%)"."""
        return f"{ms(ns)} {self.per} ({ns / self.step_ns:.0%})"
