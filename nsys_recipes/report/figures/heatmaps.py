"""Heatmaps with a row for each rank."""

from typing import Any

import pandas as pd

from ...common.vocabulary import NS_PER_MS, NS_PER_S, ROLES, STATES, title
from ...results.outcome import RunData
from ..views import Figure, Note
from .frames import MOST_CELLS, NO_STEPS, as_percent, state_columns, step_groups
from .style import PALEST, Part, axis, figure, height_for_ranks, index_axis, numbers, switch

_SCALE = [[0, PALEST], [0.5, "#8FA3C7"], [1, "#22305C"]]

# Up to so many rows and columns, cells have room for a gap between them, and for their value.
_MOST_WITH_GAPS = 40
_MOST_WITH_TEXT = 16
_GAP = 2

_FEWEST_STEP_COLUMNS = 8
_MOST_STEP_COLUMNS = 400


def _heatmap(table: pd.DataFrame, name: str, unit: str, digits: int) -> Part:
    """Without a `unit`, the name is one."""
    heatmap = {
        "type": "heatmap",
        "x": table.columns.tolist(),
        "y": table.index.tolist(),
        "z": numbers(table, digits),
        "colorscale": _SCALE,
        "xgap": _GAP if max(table.shape) <= _MOST_WITH_GAPS else 0,
        "ygap": _GAP if len(table) <= _MOST_WITH_GAPS else 0,
        "hoverongaps": False,
        "colorbar": {"title": {"text": unit or name}, "thickness": 12, "outlinewidth": 0},
        "hovertemplate": f"Rank %{{y}}, %{{x}}: %{{z}} {unit or name}<extra></extra>",
    }
    if max(table.shape) <= _MOST_WITH_TEXT:
        heatmap |= {"texttemplate": f"%{{z:,.4~r}} {unit}", "showscale": False}
    return heatmap


def _heatmaps(
    tables: dict[str, pd.DataFrame],
    xaxis: Part,
    unit: str,
    digits: int,
    **more: Any,
) -> Figure:
    """With a button for each table. `more` are Plotly's attributes for all heatmaps."""
    data, buttons = switch(
        {name: [_heatmap(table, name, unit, digits) | more] for name, table in tables.items()}
    )
    ranks = len(data[0]["y"])
    yaxis = index_axis("Rank", ranks, autorange="reversed")
    return figure(data, height_for_ranks(ranks), xaxis=xaxis, yaxis=yaxis, **buttons)


def state_heatmap(run: RunData) -> Figure:
    """Ranks against states."""
    table = state_columns(run.ranks.set_index("rank")).rename(columns=title)
    table = table.loc[:, table.any() | (table.columns != "Graph")]
    tables = {"Percent": as_percent(table), "Seconds": table / NS_PER_S}
    return _heatmaps(tables, axis(showgrid=False), unit="", digits=4, xgap=_GAP)


def over_time(run: RunData) -> Figure:
    """The share of each state, by rank, in equal slices of the window."""
    slices = run.over_time
    middle_seconds = ((slices["start_ns"] + slices["end_ns"]) / (2 * NS_PER_S)).round(9)
    percent = as_percent(state_columns(slices).groupby([slices["rank"], middle_seconds]).sum())
    states = [state for state in STATES if state != "graph" or percent[state].any()]
    tables = {title(state): percent[state].unstack() for state in states}
    xaxis = axis("Seconds", showgrid=False)
    return _heatmaps(tables, xaxis, unit="%", digits=0, zmin=0, zmax=100, xgap=0)


def step_heatmap(run: RunData) -> Figure | Note:
    """Ranks against steps, for each state, for waiting, and for the whole step."""
    steps = run.steps
    if steps.empty:
        return NO_STEPS
    columns = {"All compute": steps["compute_ns"] + steps["overlap_ns"]}
    columns |= {title(state): steps[f"{state}_ns"] for state in STATES if state != "compute"}
    columns["Waiting"] = (
        steps[[f"{role}_exposed_wait_ns" for role in ROLES]].astype(float).sum(axis=1)
    )
    columns["Step"] = steps["window_ns"]

    most = min(max(MOST_CELLS // len(run.ranks), _FEWEST_STEP_COLUMNS), _MOST_STEP_COLUMNS)
    step = step_groups(run, most)
    means = (pd.DataFrame(columns) / NS_PER_MS).groupby([steps["rank"], step]).mean()
    tables = {name: values.unstack() for name, values in means.items() if values.any()}
    return _heatmaps(tables, index_axis("Step", step.nunique()), unit="ms", digits=3)
