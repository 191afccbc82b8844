"""The facts about a run that every finding needs."""

from typing import NamedTuple

from ...classify.job import Job
from ...classify.roles import Roles
from ...common.text import ms
from ...results.tables import RunTables
from .peers import same_batch


class Basis(NamedTuple):
    """A *period* is a steady step, or without steps the window."""

    step_ns: float  # the mean period
    per: str  # "per step", or what says that there are none
    hosts: dict[int, str | None]  # by rank
    stages: dict[int, int]  # by rank, where known
    batches: dict[int, int]  # by rank; equal for those that work on the same sequences

    @classmethod
    def of(cls, job: Job, roles: Roles, tables: RunTables) -> "Basis":
        """Gather them."""
        return cls(
            step_ns=float(tables.periods["window_ns"].mean()),
            per="in the window" if tables.steps.empty else "per step",
            hosts={rank.number: rank.recording.origin.host for rank in job.ranks},
            stages=roles.stages,
            batches=same_batch(job, roles),
        )

    def amount(self, ns: float) -> str:
        """Such as "2.00 ms per step (19%)"."""
        return f"{ms(ns)} {self.per} ({ns / self.step_ns:.0%})"
