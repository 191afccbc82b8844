"""The facts about a run that every finding needs."""

from typing import NamedTuple

import pandas as pd

from ..bundle.tables import RunTables
from ..common.text import ms
from ..label.groups.peers import same_batch
from ..label.job import LabelledJob
from .quality.coverage import recorded_apart


class RunFacts(NamedTuple):
    """A *period* is a steady step, or without steps the window."""

    step_ns: float  # the mean period
    room_ns: float  # the longest mean period, less the compute of the busiest rank
    per: str  # "per step", or what says that there are none
    hosts: dict[int, str | None]  # by rank
    stages: dict[int, int]  # by rank, where known
    batches: dict[int, int]  # by rank; equal for those that work on the same sequences
    apart: frozenset[int]  # the ranks that recorded other steps than the rest

    @classmethod
    def of(cls, decided: LabelledJob, tables: RunTables) -> "RunFacts":
        """Gather them."""
        job, roles = decided.job, decided.roles
        periods = tables.analysed_steps
        by_rank = periods.groupby("rank")[["window_ns", "compute_ns", "overlap_ns"]].mean()
        busiest_ns = (by_rank["compute_ns"] + by_rank["overlap_ns"]).max()
        return cls(
            step_ns=float(periods["window_ns"].mean()),
            room_ns=float(by_rank["window_ns"].max() - busiest_ns),
            per="in the window" if tables.steps.empty else "per step",
            hosts={rank.number: rank.recording.origin.host for rank in job.ranks},
            stages=roles.stages,
            batches=same_batch(job, roles),
            apart=recorded_apart(decided),
        )

    @property
    def has_several_nodes(self) -> bool:
        """Only then does it say anything that ranks share one."""
        return len(set(self.hosts.values())) > 1

    def on_any_path(self, by_rank: pd.Series) -> float:
        """The most of some time that a step's length can hold. A step passes through all stages."""
        stages = [self.stages.get(rank, -1) for rank in by_rank.index]
        return float(by_rank.groupby(stages).max().sum())

    def amount(self, ns: float) -> str:
        """Such as "2.00 ms per step (19%)"."""
        return f"{ms(ns)} {self.per} ({ns / self.step_ns:.0%})"
