"""What a prediction of another set-up must know of a job, beside its graph."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from ...bundle.summary import Inputs, JobSetup, OverlapEffect
from ...bundle.tables import RunTables
from ...common.arrays import Array
from ...common.pass_orders import Schedule
from ...common.vocabulary import ONE_F_ONE_B

# A job on one node does not show how many GPUs that has. Most have so many.
_USUAL_NODE = 8


def recorded_peaks(tables: RunTables) -> pd.Series:
    """Return each rank's peak memory. A PyTorch trace shows only the pool, which then stands in."""
    peaks = tables.memory_peaks.set_index("rank")
    return peaks["peak_device_bytes"].fillna(peaks["peak_reserved_bytes"]).dropna().astype(float)


class Job(NamedTuple):
    """The facts about a job. They come from a summary and tables, so a bundle serves."""

    setup: JobSetup
    layout: Mapping[str, int]
    world_size: int | None
    ranks_per_node: int
    peak_bytes: pd.Series  # by rank, if the memory was recorded
    capacity_bytes: int | None
    given: Inputs
    slowdown: float  # of kernels beside communication; 1 if that is unknown
    assumed_framework: str | None = None  # the framework whose ways the model takes it to have

    @classmethod
    def of(
        cls,
        tables: RunTables,
        setup: JobSetup,
        layout: Mapping[str, int],
        world_size: int | None,
        given: Inputs,
        overlap: OverlapEffect | None,
    ) -> "Job":
        """Gather the facts."""
        by_node = tables.ranks["host"].value_counts()
        most_ranks = int(by_node.max()) if len(by_node) else len(tables.ranks)
        shows_a_node = len(by_node) > 1 and world_size == len(tables.ranks)
        capacities = tables.memory_peaks["capacity_bytes"].dropna()
        return cls(
            setup=setup,
            layout=layout,
            world_size=world_size,
            ranks_per_node=most_ranks if shows_a_node else max(most_ranks, _USUAL_NODE),
            peak_bytes=recorded_peaks(tables),
            capacity_bytes=int(capacities.min()) if len(capacities) else None,
            given=given,
            slowdown=max(overlap.slowdown, 1) if overlap else 1,
        )

    def size(self, role: str) -> int:
        """Return the size of a role's groups, which is 1 for a role that the job lacks."""
        return self.layout.get(role, 1)

    def has_all_stages(self, stages: Array) -> bool:
        """Say whether the recorded ranks, which are of these stages, leave no stage out."""
        return len(set(stages.tolist())) >= self.size("pp")

    @property
    def schedule(self) -> Schedule | None:
        """The recorded schedule, if it is recognised."""
        setup, stages = self.setup, self.size("pp")
        name = setup.schedule if stages > 1 else ONE_F_ONE_B
        if name is None or setup.micro_batches is None:
            return None
        return Schedule(name, stages, setup.chunks or 1, setup.micro_batches)
