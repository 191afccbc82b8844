"""Heatmaps with a row for each rank.

Where ranks are compared, a cell's colour is how far it lies from its peers, on a scale that has
a minimum range. So a healthy job is pale throughout, however its small differences fall.
"""

from typing import Any

import numpy as np
import pandas as pd

from ...bundle.outcome import RunData
from ...common.text import markup_safe
from ...common.vocabulary import NS_PER_MS, NS_PER_S, ROLES, STATES, title
from ..elements import Figure, Note
from ..titles import over_window
from .frames import MOST_CELLS, NO_STEPS, as_percent, each_step, state_columns, step_groups
from .style import (
    PALEST,
    TEXT_COLOUR,
    Part,
    axis,
    figure,
    height_for_ranks,
    index_axis,
    numbers,
    switch,
)

_SHARE_SCALE = [[0, PALEST], [1, "#4470D8"]]
_DEVIATION_SCALE = [[0, "#2F7FC4"], [0.5, PALEST], [1, "#D55E00"]]

# The colour scale reaches as far as the cells do, within these limits in % of a step or window.
_LEAST_REACH = 10
_MOST_REACH = 50

# Up to so many rows and columns, cells have room for a gap between them, and for their value.
_MOST_WITH_GAPS = 40
_MOST_WITH_TEXT = 16
_GAP = 2
_MOST_NAMED = 3

_FEWEST_STEP_COLUMNS = 8
_MOST_STEP_COLUMNS = 400

_ALL_COMPUTE = "All compute"
_STEP = "Step"

# The heatmap that shows a cause, by a straggler's or stall's `cause` or else the finding's kind.
_VIEW_OF_CAUSE = {
    "gpu": _ALL_COMPUTE,
    "host": "Empty",
    "start": _STEP,
    "communication": _STEP,
    "imbalance": _ALL_COMPUTE,
    "slow-stage": _ALL_COMPUTE,
    "slow-link": "Transfer",
    "host-bound": "Empty",
}


def _view_of_the_cause(run: RunData) -> str:
    """Choose the heatmap to show first: that for the first finding which any of them can show."""
    record = run.record
    for finding in record.findings:
        cause = finding.kind
        if cause == "stall" and record.stalls:
            cause = record.stalls[0].cause if record.stalls[0].ranks else "communication"
        elif cause == "straggler":
            causes = (each.cause for each in record.stragglers or () if each.rank in finding.ranks)
            cause = next(causes, "gpu")
        if cause in _VIEW_OF_CAUSE:
            return _VIEW_OF_CAUSE[cause]
    return _ALL_COMPUTE


def _heatmap(table: pd.DataFrame, digits: int, bar: str, **more: Any) -> Part:
    """Draw a table as a heatmap. `bar` titles its colour bar; `more` are Plotly's attributes."""
    return {
        "type": "heatmap",
        "x": table.columns.tolist(),
        "y": table.index.tolist(),
        "z": numbers(table, digits),
        "xgap": _GAP if max(table.shape) <= _MOST_WITH_GAPS else 0,
        "ygap": _GAP if len(table) <= _MOST_WITH_GAPS else 0,
        "hoverongaps": False,
        "colorbar": {"title": {"text": bar, "side": "right"}, "thickness": 12, "outlinewidth": 0},
    } | more


def _against_peers(
    values: pd.DataFrame, deviation: pd.DataFrame, unit: str, bar: str, base: str = "peers"
) -> Part:
    """Draw a heatmap whose cells show `values` as text and are coloured by `deviation`.

    `unit` is that of the values, `bar` that of the deviation, and `base` names what it is from.
    """
    reach = float(np.clip(np.ceil(deviation.abs().max(axis=None)), _LEAST_REACH, _MOST_REACH))
    has_room = max(values.shape) <= _MOST_WITH_TEXT
    value = f"%{{text:,.4~r}} {unit}"
    distance = f"%{{z:+.1f}} {bar} from {base}"
    return _heatmap(
        deviation,
        1,
        bar,
        text=numbers(values, 3),
        colorscale=_DEVIATION_SCALE,
        zmin=-reach,
        zmax=reach,
        texttemplate=value if has_room else "",
        hovertemplate=f"Rank %{{y}}, %{{x}}: {value}<br>{distance}<extra></extra>",
    )


def _named_stragglers(run: RunData, ranks: list[int]) -> Part:
    """Label the worst stragglers' rows, where rows are too thin to be found by the axis."""
    worst = [each.rank for each in run.record.stragglers or () if each.rank in ranks][:_MOST_NAMED]
    if len(ranks) <= _MOST_WITH_GAPS or not worst:
        return {}
    arrow = {
        "x": 0,
        "xref": "paper",
        "ax": 50,
        "ay": 16,
        "arrowwidth": 1,
        "arrowcolor": TEXT_COLOUR,
    }
    return {
        "annotations": [arrow | {"y": ranks.index(rank), "text": f"Rank {rank}"} for rank in worst]
    }


def _figure(
    run: RunData,
    heatmaps: dict[str, Part],
    captions: dict[str, str],
    xaxis: Part,
    first: str | None = None,
) -> Figure:
    """Combine heatmaps into one figure, with a button to choose each and its caption."""
    choices = {name: [heatmap] for name, heatmap in heatmaps.items()}
    layouts = {name: {"title.text": markup_safe(text)} for name, text in captions.items()}
    data, buttons = switch(choices, layouts, first)
    covers = next(captions[name] for name, trace in zip(heatmaps, data) if trace["visible"])
    ranks = len(data[0]["y"])
    yaxis = index_axis("Rank", ranks, autorange="reversed")
    layout = buttons | _named_stragglers(run, data[0]["y"])
    return figure(data, covers, height_for_ranks(ranks), xaxis=xaxis, yaxis=yaxis, **layout)


def _peer_sets(run: RunData) -> tuple[pd.Series, str]:
    """Return for each rank a key that its peers share, and who the peers are in words.

    They are the ranks of its stage. If a stage has only one rank, or is slow as a whole, they are
    all ranks.
    """
    stage = run.ranks.set_index("rank")["stage"].fillna(-1)
    has_slow_stage = any(finding.kind == "slow-stage" for finding in run.record.findings)
    if stage.nunique() == 1 or stage.value_counts().min() == 1 or has_slow_stage:
        return stage * 0, "the job"
    return stage, "its pipeline stage"


def _from_peers(
    run: RunData, table: pd.DataFrame, peers: pd.Series, usual: pd.DataFrame | pd.Series
) -> pd.DataFrame:
    """Subtract from each rank's row the median of its peers' rows, leaving out stragglers.

    An even number of peers has two middle values. Their midpoint would put a healthy rank as far
    out as its one slow peer, so the one is taken that is nearer to `usual`: the value that is
    expected in each cell, or in each column.
    """
    keys = peers[table.index]
    is_straggler = keys.index.to_series().isin([each.rank for each in run.record.stragglers or ()])
    has_healthy_peer = ~is_straggler.groupby(keys).transform("all")
    healthy = table[~(is_straggler & has_healthy_peer)]
    lower, upper = (
        healthy.groupby(keys).quantile(0.5, interpolation=side).loc[keys].set_axis(table.index)
        for side in ("lower", "higher")
    )
    return table - lower.where((lower - usual).abs() <= (upper - usual).abs(), upper)


def _usual_of_steps(table: pd.DataFrame, peers: pd.Series) -> pd.DataFrame:
    """Give each cell of a table of ranks and steps the least of its peers' medians over steps.

    The least is taken so that, of two peers that always differ, the same one is always the base.
    """
    usual = table.median(axis=1).groupby(peers[table.index]).transform("min")
    return pd.DataFrame(dict.fromkeys(table.columns, usual))


def state_heatmap(run: RunData) -> Figure:
    """Draw ranks against states, coloured by how far each rank is from its peers."""
    table = state_columns(run.ranks.set_index("rank")).rename(columns=title)
    table = table.loc[:, table.any() | (table.columns != "Graph")]
    percent = as_percent(table)
    peers, who = _peer_sets(run)
    deviation = _from_peers(run, percent, peers, percent.median()).fillna(0)
    heatmaps = {
        name: _against_peers(values, deviation, unit, "points") | {"xgap": _GAP}
        for name, unit, values in (("Percent", "%", percent), ("Seconds", "s", table / NS_PER_S))
    }
    covers = (
        f"{over_window(run)}. Orange is more than on the healthy ranks of {who}, and blue less."
    )
    return _figure(run, heatmaps, dict.fromkeys(heatmaps, covers), axis(showgrid=False))


def over_time(run: RunData) -> Figure:
    """Draw the share of each state, by rank, in equal slices of the window."""
    slices = run.over_time
    middle_seconds = ((slices["start_ns"] + slices["end_ns"]) / (2 * NS_PER_S)).round(9)
    percent = as_percent(state_columns(slices).groupby([slices["rank"], middle_seconds]).sum())
    style = {"colorscale": _SHARE_SCALE, "zmin": 0, "zmax": 100, "xgap": 0}
    hover = "Rank %{y}, %{x} s: %{z}%<extra></extra>"
    heatmaps = {
        title(state): _heatmap(percent[state].unstack(), 0, "%", hovertemplate=hover, **style)
        for state in STATES
        if state != "graph" or percent[state].any()
    }
    xaxis = axis("Seconds", showgrid=False)
    captions = dict.fromkeys(heatmaps, f"{over_window(run)}.")
    return _figure(run, heatmaps, captions, xaxis, _view_of_the_cause(run))


def _step_times(steps: pd.DataFrame) -> pd.DataFrame:
    """Return a column of milliseconds for each heatmap that `step_heatmap` offers."""
    columns = {_ALL_COMPUTE: steps["compute_ns"] + steps["overlap_ns"]}
    columns |= {title(state): steps[f"{state}_ns"] for state in STATES if state != "compute"}
    for name, ending in (("Waiting", "exposed_wait_ns"), ("Transfer", "transfer_ns")):
        columns[name] = steps[[f"{role}_{ending}" for role in ROLES]].astype(float).sum(axis=1)
    columns[_STEP] = steps["window_ns"]
    return pd.DataFrame(columns) / NS_PER_MS


def step_heatmap(run: RunData) -> Figure | Note:
    """Draw ranks against steps, for each state, for waiting and transfer, and for the whole step.

    Ranks end their steps together, so a step's length is compared with the usual step and not with
    peers. So is everything of a lone rank.
    """
    steps = run.steps
    if steps.empty:
        return NO_STEPS
    most = min(max(MOST_CELLS // len(run.ranks), _FEWEST_STEP_COLUMNS), _MOST_STEP_COLUMNS)
    step = step_groups(run, most)
    means = _step_times(steps).groupby([steps["rank"], step]).mean()
    usual_ms = max(run.steady_steps["window_ns"].median(), 1) / NS_PER_MS
    peers, who = _peer_sets(run)
    heatmaps, captions = {}, {}
    for name in means.columns[means.any() | (means.columns == _STEP)]:
        table = means[name].unstack()
        if name == _STEP or len(table) == 1:
            beyond_ms = table - table.median(axis=None)
            base, against = "the usual", "in the usual step"
        else:
            beyond_ms = _from_peers(run, table, peers, _usual_of_steps(table, peers))
            base, against = "peers", f"on the healthy ranks of {who}"
        beyond = 100 * beyond_ms / usual_ms
        heatmaps[name] = _against_peers(table, beyond, "ms", "% of a step", base)
        captions[name] = (
            f"{each_step(run, step.nunique())}. Orange is longer than {against}, and blue shorter."
        )
    xaxis = index_axis("Step", step.nunique())
    return _figure(run, heatmaps, captions, xaxis, _view_of_the_cause(run))


def expert_loads(run: RunData) -> Figure | Note:
    """Draw ranks against layers, coloured by how far each rank's experts are from its peers'."""
    if run.experts.empty:
        return Note("No experts were found between the exchanges of EP.")
    step_counts = run.analysed_steps.groupby("rank").size()
    load_ns = run.experts.pivot(index="rank", columns="layer", values="load_ns").astype(float)
    load_ms = load_ns.div(step_counts[load_ns.index], axis=0) / NS_PER_MS
    stage = run.ranks.set_index("rank")["stage"].fillna(-1)
    mean_ms = load_ms.groupby(stage[load_ms.index].to_numpy()).transform("mean")
    heatmap = _against_peers(load_ms, 100 * (load_ms / mean_ms - 1), "ms", "%", "the mean")
    covers = "The experts' compute in a step. Orange is more than its stage's mean, and blue less."
    return _figure(run, {"Load": heatmap}, {"Load": covers}, index_axis("Layer", load_ms.shape[1]))
