"""The figures of a comparison."""

from collections.abc import Iterable

import pandas as pd

from ...bundle.outcome import ComparisonData
from ...common.parsing import number_in
from ...common.text import by_value, markup_safe, shorten, shortened_apart, significant, some
from ..differences import MOST_COMPARED_RUNS, signed
from ..elements import COLOURS, Figure, Note, View
from ..panels import why_no_parameters
from ..titles import column_title, part_title, run_titles, value_text, varied_columns
from .log_axis import log_ticks
from .style import MARGIN, Part, axis, figure, numbers, switch

_PATTERNS = {"wait": "/", "unsplit": "."}
_TOTAL = "total"

# Room for a label above the highest bar, as a share of the changes' range.
_HEADROOM = 0.15

# The longest texts that fit side by side, in characters.
_TICK_WIDTH = 36
_LABEL_WIDTH = 28
_VALUE_WIDTH = 24
_TITLE_WIDTH = 60

_ROOM_FOR_LEGEND = 84  # pixels, for three lines
_MOST_PARAMETERS = 40
_MOST_TICKS = 12
_LABEL_POSITIONS = ("top center", "bottom center", "middle right", "middle left")

# Values so far apart, such as learning rates, get a logarithmic axis.
_LEAST_RATIO_FOR_LOG = 50


def _marker(part: str) -> Part:
    """Style a part's bar in its role's colour: hatched for waiting, dotted for what is unsplit."""
    name, _, phase = part.partition(" ")
    pattern = {
        "shape": _PATTERNS.get(phase, ""),
        "fillmode": "overlay",
        "fgcolor": "white",
        "fgopacity": 0.8,
    }
    return {"color": COLOURS.get(name, COLOURS["overlap"]), "pattern": pattern}


def _axis_of(names: Iterable[str]) -> Part:
    """Make an axis with a tick for each name, placed by position as shortened names may clash."""
    labels = [markup_safe(shorten(name, _TICK_WIDTH)) for name in names]
    return axis(
        tickmode="array", tickvals=list(range(len(labels))), ticktext=labels, showgrid=False
    )


def _unit(comparison: ComparisonData) -> str:
    return f"ms per {comparison.record.basis}"


def _floating_bar(position: int, part: str, base: float, height: float) -> Part:
    return {
        "type": "bar",
        "x": [position],
        "base": [base],
        "y": [height],
        "marker": _marker(part),
        "text": [significant(height) if part == _TOTAL else signed(height)],
        "textposition": "outside",
        "cliponaxis": False,
        "hovertemplate": "%{text} ms<extra></extra>",
    }


def waterfall(comparison: ComparisonData, run: str | None = None) -> Figure:
    """Draw the changes from the baseline's step time to that of `run`, by default the second."""
    baseline, second, *_ = comparison.record.runs
    run = run or second.run
    parts = comparison.parts[comparison.parts["run"] == run]
    ticks = run_titles(comparison, _TICK_WIDTH)
    levels = [baseline.step_ms, *(baseline.step_ms + parts["change_ms"].cumsum()).tolist()]
    bars = [
        (_TOTAL, 0, levels[0]),
        *zip(parts["part"], levels, parts["change_ms"].tolist()),
        (_TOTAL, 0, levels[-1]),
    ]
    line = {"type": "line", "layer": "below", "line": {"color": "#9AA3AF", "width": 1}}
    connectors = [
        line | {"x0": position, "x1": position + 1, "y0": level, "y1": level}
        for position, level in enumerate(levels)
    ]
    # Small changes would vanish beside the totals, so the axis starts not far below them.
    reach = max(levels) - min(levels) or max(levels)
    low = max(0, min(levels) - reach)
    caveat = " (the axis does not start at 0)" if low else ""
    return figure(
        [_floating_bar(position, *bar) for position, bar in enumerate(bars)],
        f"From {baseline.run} to {run}, in means per {comparison.record.basis}.",
        400,
        shapes=connectors,
        barmode="overlay",
        showlegend=False,
        xaxis=_axis_of([ticks[baseline.run], *map(part_title, parts["part"]), ticks[run]]),
        yaxis=axis(_unit(comparison) + caveat, range=[low, max(levels) + _HEADROOM * reach]),
    )


def waterfalls(comparison: ComparisonData) -> list[View]:
    """Draw a waterfall for each of the first runs after the baseline."""
    _, *others = comparison.record.runs
    views: list[View] = [
        Note(f"None for {other.run}, whose steps are not the same thing as the baseline's.")
        if other.mismatch
        else waterfall(comparison, other.run)
        for other in others[:MOST_COMPARED_RUNS]
    ]
    if further := [other.run for other in others[MOST_COMPARED_RUNS:]]:
        views.append(Note(f"Not drawn: {some(further)}. parts.parquet has all runs."))
    return views


def run_bars(comparison: ComparisonData) -> Figure:
    """Draw each run's step time as a bar stacked from its parts."""
    bars = [
        {
            "type": "bar",
            "name": part_title(part),
            "x": list(range(len(rows))),
            "y": numbers(rows["ms"], digits=6),
            "marker": _marker(part),
            "hovertemplate": "%{y:.4g} ms",
        }
        for part, rows in comparison.parts.groupby("part", sort=False)
    ]
    xaxis = _axis_of(run_titles(comparison, _TICK_WIDTH).values())
    return figure(
        bars,
        f"Each run's mean {comparison.record.basis}.",
        460,
        margin=MARGIN | {"t": _ROOM_FOR_LEGEND},
        barmode="stack",
        bargap=0.45,
        xaxis=xaxis,
        yaxis=axis(_unit(comparison)),
    )


def _end_of(name: str, width: int) -> str:
    """Shorten a name by cutting off its start, as nested names differ at their ends."""
    return name if len(name) <= width else "…" + name[1 - width :]


def _parameter_axis(column: str, values: pd.Series) -> tuple[list[object], Part]:
    """Return the x values of a parameter's points, and the axis settings specific to it."""
    layout: Part = {"title": {"text": markup_safe(shorten(column_title(column), _TITLE_WIDTH))}}
    amounts = values.astype(object).map(number_in).astype(float)
    if amounts.isna().any() or amounts.nunique() < values.nunique():
        texts = shortened_apart(list(map(value_text, values)), _VALUE_WIDTH)
        return list(map(markup_safe, texts)), layout | {"type": "category", "tickmode": "auto"}
    is_wide = amounts.min() > 0 and amounts.max() >= _LEAST_RATIO_FOR_LOG * amounts.min()
    as_typed = dict(zip(amounts.tolist(), map(value_text, values)))
    distinct = sorted(as_typed)
    if is_wide and len(distinct) > _MOST_TICKS:
        return amounts.tolist(), layout | log_ticks(distinct)
    layout |= {
        "type": "log" if is_wide else "linear",
        "tickmode": "array" if len(distinct) <= _MOST_TICKS else "auto",
        "tickvals": distinct,
        "ticktext": [as_typed[amount] for amount in distinct],
    }
    return amounts.tolist(), layout


def _label_positions(values: pd.Series, step_ms: pd.Series) -> list[str]:
    """Position the points' labels. Runs that share a value take turns, from the slowest down."""
    turns = step_ms.groupby(values).rank(method="first", ascending=False).astype(int) - 1
    return [_LABEL_POSITIONS[turn % len(_LABEL_POSITIONS)] for turn in turns]


def against_parameters(comparison: ComparisonData) -> Figure | Note:
    """Plot step time against each size and parameter that varies."""
    columns = varied_columns(comparison)
    columns = [column for column in columns if comparison.runs[column].notna().any()]
    if not columns:
        return why_no_parameters(comparison)
    choices: dict[str, list[Part]] = {}
    axes = {}
    names = run_titles(comparison, _LABEL_WIDTH)
    for column in columns[:_MOST_PARAMETERS]:
        runs = comparison.runs.dropna(subset=column)
        runs = runs.loc[sorted(runs.index, key=lambda row: by_value(value_text(runs[column][row])))]
        label = markup_safe(_end_of(column_title(column), _LABEL_WIDTH))
        label += f" ({len(choices) + 1})" if label in choices else ""
        x_values, axes[label] = _parameter_axis(column, runs[column])
        points = {
            "type": "scatter",
            "mode": "markers+text",
            "x": x_values,
            "y": numbers(runs["step_ms"], digits=6),
            "name": label,
            "text": [markup_safe(names[name]) for name in runs["run"]],
            "textposition": _label_positions(runs[column], runs["step_ms"]),
            "marker": {"size": 11, "color": COLOURS["dp"]},
            "cliponaxis": False,
        }
        choices[label] = [points]
    layouts = {label: {"xaxis": axis() | own} for label, own in axes.items()}
    data, buttons = switch(choices, layouts)
    covers = f"Each run's mean {comparison.record.basis} against one parameter."
    if left_out := columns[_MOST_PARAMETERS:]:
        covers += f" Another {len(left_out):,} are only in the table."
    yaxis = axis(_unit(comparison), rangemode="tozero")
    first = next(iter(layouts.values()))
    return figure(data, covers, 360, yaxis=yaxis, showlegend=False, **first, **buttons)
