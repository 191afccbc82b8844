"""Settle a job's schedule from all its stages, and name each pass by it."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ...bundle.tables import RunTables
from ...common.pass_orders import Schedule, running_order
from ...label.groups.roles import Roles
from ...label.passes.recognition import Place


def places_in_pipelines(roles: Roles) -> dict[int, Place]:
    """Map each rank to its place in its pipeline, where that is known."""
    stages = roles.layout.get("pp", 1)
    return {rank: Place(stage, stages) for rank, stage in roles.stages.items() if stages > 1}


def common_schedule(by_rank: Iterable[tuple[Schedule, ...]]) -> Schedule | None:
    """Return the one schedule that all ranks fit, or None.

    With one micro-batch, GPipe is the same as 1F1B, and is called so.
    """
    first, *others = set(by_rank) or {()}
    common = [each for each in first if all(each in own for own in others)]
    is_clear = len(common) == 1 or {each.micro_batches for each in common} == {1}
    return common[0] if is_clear else None


def _without_pipeline(found: pd.DataFrame) -> pd.DataFrame:
    """Number the micro-batches of a job that runs one after the other."""
    micro_batch = found.groupby(["rank", "step", "is_forward"]).cumcount()
    return found.assign(stage=0, chunk=0, micro_batch=micro_batch)


def _by_schedule(found: pd.DataFrame, schedule: Schedule) -> pd.DataFrame:
    """Give the passes of the steps that fit the schedule their kinds, chunks and micro-batches."""
    orders = pd.DataFrame(
        [
            (stage, number, each.kind.word, each.chunk, each.micro_batch)
            for stage in range(schedule.stages)
            for number, each in enumerate(running_order(schedule, stage))
        ],
        columns=["stage", "number", "known_kind", "chunk", "micro_batch"],
    )
    named = found.merge(orders, "left", on=["stage", "number"])
    return named.assign(kind=named["known_kind"].fillna(named["kind"]))


def passes_table(
    found: pd.DataFrame | None, roles: Roles, schedule: Schedule | None
) -> pd.DataFrame:
    """Make the table `passes` of the ranks' stacked `RankPasses.rows`."""
    if found is None:
        return RunTables.passes.empty()
    table = found.assign(
        stage=found["rank"].map(roles.stages),
        kind=np.where(found["is_forward"], "forward", "backward"),
    )
    if schedule:
        table = _by_schedule(table, schedule)
    elif roles.may_have_stages:
        table = table.assign(chunk=None, micro_batch=None)
    else:
        table = _without_pipeline(table)
    nullable = dict.fromkeys(("stage", "chunk", "micro_batch"), "Int64")
    return table[RunTables.passes.names].astype(nullable)
