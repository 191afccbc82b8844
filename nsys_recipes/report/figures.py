"""The figures of one run. Where one cannot be drawn, a note says why."""

import math
from typing import Any

import numpy as np
import pandas as pd

from ..common.text import markup_safe, ms, plural
from ..common.vocabulary import PARALLELISMS, ROLES, STATES, title
from ..results import shares
from ..results.result import Result
from .style import COLOURS, SCALE, Figure, Html, axis, figure, index_axis, note, numbers, row_height, switch

_MOST_CELLS, _TIMELINE_CELLS = 30_000, 600_000
_NO_STEPS = "No steps were found. Put an NVTX range around each step, or give --name."


def _split(run: Result, split: pd.DataFrame | None) -> pd.DataFrame:
    return pd.concat([run.ranks.assign(subrange=0)[run.subranges.columns], run.subranges]) if split is None else split


def range_titles(run: Result) -> list[str]:
    spans = ((r["start_ns"] / 1e9, r["end_ns"] / 1e9) for r in run.summary["subranges"])
    return ["Whole window", *(f"{a:.9g} to {b:.9g} s" for a, b in spans)]


def pie(run: Result, split: pd.DataFrame | None = None) -> Figure:
    """All ranks' time, for the window and each sub-range. `split` is what `relabel` gives."""
    table, titles = _split(run, split), range_titles(run)
    columns = min(len(titles), 3)
    rows = math.ceil(len(titles) / columns)
    data = []
    for number, text in enumerate(titles):
        slices = shares.pie(table[table["subrange"] == number]).sum()
        slices = slices[slices > 0]
        data.append(
            {
                "type": "pie",
                "name": text,
                "labels": [title(part) for part in slices.index],
                "values": numbers(slices / 1e9, 9),
                "text": [f"{title(p)}<br>{v:.1%}" if v >= 0.04 else "" for p, v in (slices / slices.sum()).items()],
                "marker": {
                    "colors": [COLOURS[part] for part in slices.index],
                    "line": {"color": "white", "width": 1.5},
                },
                "title": {"text": text.replace(" to ", " to<br>"), "font": {"size": 13}},
                "domain": {"row": number // columns, "column": number % columns},
                "hovertemplate": "%{label}: %{percent:.2%}, %{value:.6f} GPU-seconds<extra></extra>",
                "hole": 0.46,
                "sort": False,
                "direction": "clockwise",
                "textinfo": "text",
                "textposition": "inside",
                "insidetextorientation": "horizontal",
            }
        )
    margin = {"l": 10, "r": 10, "t": 44, "b": 10}
    return figure(data, 60 + 330 * rows, grid={"rows": rows, "columns": columns}, margin=margin, showlegend=True)


def _bars(table: pd.DataFrame, what: str, unit: str) -> list[dict[str, Any]]:
    """Stacked: a trace for each column that is not all zero."""
    return [
        {
            "type": "bar",
            "name": title(part),
            "x": table.index.tolist(),
            "y": numbers(table[part], 6 if unit == "s" else 3),
            "marker": {"color": COLOURS[part], "line": {"width": 0}},
            "hovertemplate": f"{what} %{{x}}: %{{y:.4g}} {unit}",
        }
        for part in table.columns[table.any()]
    ]


def _stacked(views: dict[str, list[dict[str, Any]]], what: str, count: int, unit: str = "") -> Figure:
    data, buttons = switch(views, axis_titles=not unit)
    layout = {"barmode": "stack", "bargap": 0.7 if count < 3 else 0.2 if count <= 64 else 0, "showlegend": True}
    axes = {"xaxis": index_axis(what, count), "yaxis": axis(unit or next(iter(views)))}
    return figure(data, **axes, **layout, **(buttons if len(views) > 1 else {}))


def _percent(table: pd.DataFrame) -> pd.DataFrame:
    return 100 * table.div(table.sum(axis=1).where(lambda total: total > 0), axis=0)


def _states(table: pd.DataFrame) -> pd.DataFrame:
    return table[[f"{state}_ns" for state in STATES]].set_axis(list(STATES), axis=1)


def rank_bars(run: Result, split: pd.DataFrame | None = None) -> Figure:
    """The pie's slices for each rank."""
    table, views = _split(run, split), {}
    for number, text in enumerate(range_titles(run)[: max(2, _MOST_CELLS // 4 // len(run.ranks))]):
        rows = table[table["subrange"] == number].set_index("rank").reindex(run.ranks["rank"], fill_value=0)
        views[f"Range {number}" if number else text] = _bars(_percent(shares.pie(rows)), "Rank", "%")
    return _stacked(views, "Rank", len(run.ranks), "% of the time")


def state_bars(run: Result) -> Figure:
    """Each rank's states over its window."""
    table = _states(run.ranks.set_index("rank"))
    views = {"Seconds": _bars(table / 1e9, "Rank", "s"), "Percent": _bars(_percent(table), "Rank", "%")}
    return _stacked(views, "Rank", len(table))


def step_bars(run: Result) -> Figure | Html:
    """Each step's states, as a mean over the ranks."""
    if run.steps.empty:
        return note(_NO_STEPS)
    table = _states(run.steps).groupby(_step_groups(run, 1000)).mean()
    views = {"Milliseconds": _bars(table / 1e6, "Step", "ms"), "Percent": _bars(_percent(table), "Step", "%")}
    return _stacked(views, "Step", len(table))


def _heatmaps(tables: dict[str, pd.DataFrame], xaxis: dict[str, Any], unit: str, digits: int, **trace: Any) -> Figure:
    """Each table has a row per rank."""
    views = {}
    for name, table in tables.items():
        unit_here = unit or name
        gap = 2 if max(table.shape) <= 40 else 0
        heatmap = {
            "type": "heatmap",
            "x": table.columns.tolist(),
            "y": table.index.tolist(),
            "z": numbers(table, digits),
        }
        heatmap |= {"colorscale": SCALE, "xgap": gap, "ygap": 2 if len(table) <= 40 else 0, "hoverongaps": False}
        heatmap["colorbar"] = {"title": {"text": unit_here}, "thickness": 12, "outlinewidth": 0}
        heatmap["hovertemplate"] = f"Rank %{{y}}, %{{x}}: %{{z}} {unit_here}<extra></extra>"
        if len(table) <= 16 and table.shape[1] <= 16:
            heatmap |= {"texttemplate": f"%{{z:,.4~r}} {unit}", "showscale": False}
        views[name] = [heatmap | trace]
    data, buttons = switch(views)
    ranks = len(data[0]["y"])
    return figure(
        data, row_height(ranks), xaxis=xaxis, yaxis=index_axis("Rank", ranks, autorange="reversed"), **buttons
    )


def state_heatmap(run: Result) -> Figure:
    """Ranks against states."""
    table = _states(run.ranks.set_index("rank")).rename(columns=title)
    table = table.loc[:, table.any() | (table.columns != "Graph")]
    return _heatmaps({"Percent": _percent(table), "Seconds": table / 1e9}, axis(showgrid=False), "", 4, xgap=2)


def over_time(run: Result) -> Figure:
    """The share of each state, by rank, in equal slices of the window."""
    slices = run.over_time
    seconds = ((slices["start_ns"] + slices["end_ns"]) / 2e9).round(9)
    percent = _percent(_states(slices).groupby([slices["rank"], seconds]).sum())
    tables = {title(s): percent[s].unstack() for s in STATES if s != "graph" or percent[s].any()}
    return _heatmaps(tables, axis("Seconds", showgrid=False), "%", 0, zmin=0, zmax=100, xgap=0)


def _step_groups(run: Result, most: int) -> pd.Series:
    """Where there are too many steps to draw, neighbours are averaged under the first one's number."""
    step = run.steps["step"]
    together = math.ceil(step.nunique() / most)
    return step - (step - step.min()) % together


def step_heatmap(run: Result) -> Figure | Html:
    """Ranks against steps. A straggler is a dark row under All compute or Empty and a light one under Waiting."""
    steps = run.steps
    if steps.empty:
        return note(_NO_STEPS)
    waits = steps[[f"{role}_exposed_wait_ns" for role in ROLES]].astype(float).sum(axis=1)
    columns = {title(state): steps[f"{state}_ns"] for state in STATES} | {"Waiting": waits, "Step": steps["window_ns"]}
    columns = {"All compute": columns.pop("Compute") + steps["overlap_ns"]} | columns
    keys = [steps["rank"], _step_groups(run, min(400, max(8, _MOST_CELLS // len(run.ranks))))]
    means = (pd.DataFrame(columns) / 1e6).groupby(keys).mean()
    tables = {name: means[name].unstack() for name in means if means[name].any()}
    return _heatmaps(tables, index_axis("Step", keys[1].nunique()), "ms", 3)


def timeline(run: Result) -> Figure:
    """One typical step, or without steps the window, with a row for each rank."""
    segments, ranks = run.timeline, run.ranks["rank"].tolist()
    parts = [part for part in COLOURS if (segments["part"] == part).any()] or ["empty"]
    low, high = (segments["start_ns"].min(), segments["end_ns"].max()) if len(segments) else (0, 1)
    cells = int(np.clip(_TIMELINE_CELLS // len(ranks), 100, 6000))
    moments = low + (np.arange(cells) + 0.5) * (high - low) / cells
    code = segments["part"].map({part: i for i, part in enumerate(parts)}).to_numpy()
    start, end, rows_of = (
        segments["start_ns"].to_numpy(),
        segments["end_ns"].to_numpy(),
        segments.groupby("rank").indices,
    )
    grid = np.full((len(ranks), cells), -1)
    for row, rank in enumerate(ranks):
        if (rows := rows_of.get(rank)) is not None:
            at = rows[(np.searchsorted(start[rows], moments, side="right") - 1).clip(0)]
            grid[row] = np.where((moments >= start[at]) & (moments < end[at]), code[at], -1)
    width = (high - low) / cells / 1e6
    heatmap = {
        "type": "heatmap",
        "z": np.array([*range(len(parts)), None], object)[grid].tolist(),
        "x0": width / 2,
        "dx": width,
        "y": ranks,
        "ygap": 0,
        "zmin": -0.5,
        "zmax": len(parts) - 0.5,
        "colorscale": [[(i + side) / len(parts), COLOURS[part]] for i, part in enumerate(parts) for side in (0, 1)],
        "hovertemplate": "Rank %{y}, %{x:.3f} ms<extra></extra>",
        "showscale": False,
        "hoverongaps": False,
    }
    if len(ranks) <= 16:
        heatmap["text"] = np.array([*map(title, parts), ""], object)[grid].tolist()
        heatmap["hovertemplate"] = "Rank %{y}, %{x:.3f} ms: %{text}<extra></extra>"
    marker = {"symbol": "square", "size": 12}
    legend = [
        {
            "type": "scatter",
            "mode": "markers",
            "x": [None],
            "y": [None],
            "name": title(p),
            "marker": marker | {"color": COLOURS[p]},
        }
        for p in parts
    ]
    line = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "line": {"color": "white", "width": 4}}
    shapes = [line | {"y0": y - 0.5, "y1": y - 0.5} for y in range(1, len(ranks))] if len(ranks) <= 32 else []
    step = run.summary["timeline_step"]
    label = f"Milliseconds into {'the window' if step is None else f'step {step}'}, sampled every {ms(width * 1e6)}"
    axes = {"xaxis": axis(label, showgrid=False, range=[0, width * cells])}
    axes["yaxis"] = index_axis("Rank", len(ranks), range=[len(ranks) - 0.5, -0.5])
    result = figure([heatmap, *legend], row_height(len(ranks)), shapes=shapes, showlegend=True, **axes)
    result["layout"]["legend"] |= {"itemclick": False, "itemdoubleclick": False}
    return result


def rank_grid(run: Result) -> Figure | Html:
    """For each role, the grid of ranks with one group picked out. Rows are pipeline stages, where known."""
    table = run.communicators
    table = table[table["ranks"].map(len) > 1].sort_values("duration_ns", ascending=False)
    roles = [role for role in PARALLELISMS if (table["role"] == role).any()]
    if not roles:
        return note("No group with two recorded members is known, so there is no grid of ranks to draw.")
    ranks = run.ranks.sort_values(["stage", "rank"])
    count, stages = len(ranks), ranks["stage"].nunique()
    width = count // stages if stages > 1 and count % stages == 0 else min(count, 8)
    while width > 8 and width % 2 == 0 and width * width > 4 * count:
        width //= 2
    while width * width < count / 2:
        width *= 2
    height, across = math.ceil(count / width), min(len(roles), 3)
    down = math.ceil(len(roles) / across)

    def shaped(values: list[Any]) -> list[list[Any]]:
        padded = [*values, *[None] * (width * height - count)]
        return [padded[i : i + width] for i in range(0, len(padded), width)]

    data, layout = [], dict[str, Any](annotations=[])
    for i, role in enumerate(roles):
        rows = table[table["role"] == role][::-1]
        group = {rank: (min(members), name) for name, members in zip(rows["name"], rows["ranks"]) for rank in members}
        order = {first: n for n, first in enumerate(sorted({first for first, _ in group.values()}))}
        mine = [group.get(rank) for rank in ranks["rank"]]
        suffix = str(i + 1) if i else ""
        data.append(
            {
                "type": "heatmap",
                "z": shaped([0 if g is None else 1 if not order[g[0]] else (0.12, 0.3)[order[g[0]] % 2] for g in mine]),
                "text": shaped(ranks["rank"].astype(str).tolist()),
                "customdata": shaped([markup_safe(g[1]) if g else "none known" for g in mine]),
                "hovertemplate": f"Rank %{{text}}, {title(role)} communicator %{{customdata}}<extra></extra>",
                "texttemplate": "%{text}" if count <= 64 else "",
                "colorscale": [[0, "#F6F8FB"], [1, COLOURS[role]]],
                "zmin": 0,
                "zmax": 1,
                "showscale": False,
                "hoverongaps": False,
                "textfont": {"size": 12},
                "xgap": 3 if count <= 64 else 1,
                "ygap": 3 if count <= 64 else 1,
                "xaxis": f"x{suffix}",
                "yaxis": f"y{suffix}",
            }
        )
        left, top = i % across / max(across, 2), 1 - i // across / down
        layout[f"xaxis{suffix}"] = {
            "visible": False,
            "domain": [left, left + 0.93 / max(across, 2)],
            "anchor": f"y{suffix}",
        }
        domain = [max(0, top - (0.8 if down > 1 else 1) / down), top]
        layout[f"yaxis{suffix}"] = {"visible": False, "domain": domain, "autorange": "reversed", "anchor": f"x{suffix}"}
        text = f"<b>{title(role)}</b>: {plural(len(order), 'group')} of {max(map(len, rows['ranks']))}"
        place = {"x": left, "y": top, "xref": "paper", "yref": "paper", "xanchor": "left", "yanchor": "bottom"}
        layout["annotations"].append({"text": text, "showarrow": False} | place)
    margin = {"l": 4, "r": 4, "t": 30, "b": 8}
    return figure(data, 40 + down * (min(44 * height, 220) + 30 * (down > 1)), margin=margin, **layout)
