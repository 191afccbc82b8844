"""The figures of a comparison."""

from typing import Any

import pandas as pd

from ..common.text import markup_safe, shorten, significant
from ..common.vocabulary import title
from ..results.result import Comparison
from .style import COLOURS, INK, Figure, Html, axis, figure, note, numbers, switch

_PATTERNS = {"wait": "/", "unsplit": "."}


def part_title(part: str) -> str:
    name, _, phase = part.partition(" ")
    return f"{title(name)} {phase}".strip()


def _marker(part: str) -> dict[str, Any]:
    name, _, phase = part.partition(" ")
    pattern = {"shape": _PATTERNS.get(phase, ""), "fillmode": "overlay", "fgcolor": "white", "fgopacity": 0.8}
    return {"color": COLOURS.get(name, INK), "pattern": pattern}


def _names(runs: pd.Series) -> dict[str, Any]:
    """An axis with a place for each run."""
    labels = [markup_safe(shorten(name, 36)) for name in runs]
    return axis(tickmode="array", tickvals=list(range(len(runs))), ticktext=labels, showgrid=False)


def waterfall(comparison: Comparison, run: str | None = None) -> Figure:
    """From the baseline's step time to that of `run`, by default the second."""
    runs = comparison.runs.set_index("run")["step_ms"]
    run = run or runs.index[1]
    rows = comparison.parts[comparison.parts["run"] == run]
    levels = [float(runs.iloc[0]), *(runs.iloc[0] + rows["change_ms"].cumsum()).tolist()]
    bars = [("total", 0.0, levels[0]), *zip(rows["part"], levels, rows["change_ms"].tolist()), ("total", 0, levels[-1])]
    data = [
        {"type": "bar", "x": [i], "base": [base], "y": [height], "marker": _marker(part)}
        | {"text": [("+" if height > 0 and part != "total" else "") + significant(height)], "textposition": "outside"}
        | {"cliponaxis": False, "hovertemplate": "%{text} ms<extra></extra>"}
        for i, (part, base, height) in enumerate(bars)
    ]
    line = {"type": "line", "layer": "below", "line": {"color": "#9AA3AF", "width": 1}}
    shapes = [line | {"x0": i, "x1": i + 1, "y0": level, "y1": level} for i, level in enumerate(levels)]
    reach = max(levels) - min(levels) or max(levels)
    low = max(0, min(levels) - reach)
    text = f"ms per {comparison.summary['basis']}" + (" (the axis does not start at 0)" if low else "")
    labels = pd.Series([runs.index[0], *map(part_title, rows["part"]), run])
    axes = {"xaxis": _names(labels), "yaxis": axis(text, range=[low, max(levels) + 0.15 * reach])}
    return figure(data, 400, shapes=shapes, barmode="overlay", showlegend=False, **axes)


def run_bars(comparison: Comparison) -> Figure:
    """Each run's step time in parts."""
    data = []
    for part, rows in comparison.parts.groupby("part", sort=False):
        bar = {"type": "bar", "name": part_title(part), "x": list(range(len(rows))), "y": numbers(rows["ms"], 6)}
        data.append(bar | {"marker": _marker(part), "hovertemplate": "%{y:.4g} ms"})
    axes = {"xaxis": _names(comparison.runs["run"]), "yaxis": axis(f"ms per {comparison.summary['basis']}")}
    return figure(data, 420, barmode="stack", bargap=0.45, **axes)


def varied(comparison: Comparison) -> list[str]:
    """The columns of `runs` for the layout sizes and parameters that differ between runs."""
    table = comparison.runs.filter(regex=r"^(layout\.|params\.|ranks$)")
    return [
        column
        for column in table
        if table[column].nunique() > 1 or (column.startswith("params") and table[column].isna().any())
    ]


def against_parameters(comparison: Comparison) -> Figure | Html:
    """Step time against each parameter that varies."""
    runs, columns = comparison.runs, varied(comparison)[:8]
    if not columns:
        return note("No layout size or parameter differs between the runs. Put a params.yaml into each run's folder.")
    views = {}
    for column in columns:
        rows = runs.dropna(subset=column).sort_values(column, kind="stable")
        label = markup_safe(shorten(column, 28))
        values = [f"{v:g}" if isinstance(v, float) else markup_safe(shorten(str(v), 24)) for v in rows[column]]
        points = {
            "type": "scatter",
            "mode": "markers+text",
            "x": values,
            "y": numbers(rows["step_ms"], 6),
            "name": label,
        }
        points |= {"text": [markup_safe(shorten(name, 28)) for name in rows["run"]], "textposition": "top center"}
        views[label] = [points | {"marker": {"size": 11, "color": INK}, "cliponaxis": False}]
    data, buttons = switch(views)
    yaxis = axis(f"ms per {comparison.summary['basis']}", rangemode="tozero")
    return figure(data, 360, xaxis=axis(type="category"), yaxis=yaxis, showlegend=False, **buttons)
