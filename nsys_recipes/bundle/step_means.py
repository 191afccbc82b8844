"""Means per period of the tables that have a column `step_ns`.

A *period* is a rank's steady step, or without steps its window.
"""

import pandas as pd

from .tables import RunTables


def per_step(run: RunTables, rows: pd.DataFrame, by: str, column: str = "step_ns") -> pd.Series:
    """For each value of `by`, the mean over ranks and periods. The largest first, and none of 0."""
    totals = rows.groupby(by)[column].sum().astype(float)
    return totals[totals > 0].sort_values(ascending=False, kind="stable") / max(
        len(run.analysed_steps), 1
    )


def per_rank(run: RunTables, rows: pd.DataFrame, by: str) -> pd.DataFrame:
    """The ranks that have periods x the values of `by`."""
    periods = run.analysed_steps.groupby("rank").size()
    totals = rows.groupby(["rank", by])["step_ns"].sum().astype(float).unstack(fill_value=0)
    return totals.reindex(periods.index, fill_value=0).div(periods, axis=0)


def step_extents(run: RunTables) -> dict[int, tuple[int, int]]:
    """For each step, from its earliest start on any rank to its latest end."""
    edges = run.steps.groupby("step").agg({"start_ns": "min", "end_ns": "max"})
    return {step: (start, end) for step, start, end in edges.reset_index().to_numpy().tolist()}
