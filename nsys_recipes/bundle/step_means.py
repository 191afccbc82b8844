"""Means per analysed step of the tables that have a column `step_ns`.

A rank's *analysed steps* are its steady steps, or its window if it has no steps.
"""

import pandas as pd

from .tables import RunTables


def per_step(run: RunTables, rows: pd.DataFrame, by: str, column: str = "step_ns") -> pd.Series:
    """Average `column` over ranks and analysed steps, for each value of `by`.

    The largest mean comes first, and those of 0 are left out.
    """
    totals = rows.groupby(by)[column].sum().astype(float)
    return totals[totals > 0].sort_values(ascending=False, kind="stable") / max(
        len(run.analysed_steps), 1
    )


def per_rank(run: RunTables, rows: pd.DataFrame, by: str) -> pd.DataFrame:
    """Average `step_ns` over each rank's analysed steps, with a column for each value of `by`.

    Only the ranks that have analysed steps get a row.
    """
    step_counts = run.analysed_steps.groupby("rank").size()
    totals = rows.groupby(["rank", by])["step_ns"].sum().astype(float).unstack(fill_value=0)
    return totals.reindex(step_counts.index, fill_value=0).div(step_counts, axis=0)


def step_extents(run: RunTables) -> dict[int, tuple[int, int]]:
    """Return each step's earliest start and latest end on any rank, by step number."""
    edges = run.steps.groupby("step").agg({"start_ns": "min", "end_ns": "max"})
    return {step: (start, end) for step, start, end in edges.reset_index().to_numpy().tolist()}
