"""The figures of a comparison."""

from collections.abc import Iterable

from ...common.text import markup_safe, shorten, significant
from ...results.outcome import ComparisonData
from ..panels import MOST_COMPARED_RUNS
from ..titles import part_title, varied_columns
from ..views import COLOURS, Figure, Note, View
from .style import INK, Part, axis, figure, numbers, switch

_PATTERNS = {"wait": "/", "unsplit": "."}
_TOTAL = "total"

# Above the highest bar, as a part of the changes' range: room for its label.
_HEADROOM = 0.15

# In characters, and in buttons: what fits side by side.
_TICK_WIDTH = 36
_LABEL_WIDTH = 28
_VALUE_WIDTH = 24
_MOST_PARAMETERS = 8


def _marker(part: str) -> Part:
    """A role's colour, hatched for waiting and dotted for what could not be split."""
    name, _, phase = part.partition(" ")
    pattern = {
        "shape": _PATTERNS.get(phase, ""),
        "fillmode": "overlay",
        "fgcolor": "white",
        "fgopacity": 0.8,
    }
    return {"color": COLOURS.get(name, INK), "pattern": pattern}


def _axis_of(names: Iterable[str]) -> Part:
    """By position, as shortened names may be equal."""
    labels = [markup_safe(shorten(name, _TICK_WIDTH)) for name in names]
    return axis(
        tickmode="array", tickvals=list(range(len(labels))), ticktext=labels, showgrid=False
    )


def _unit(comparison: ComparisonData) -> str:
    return f"ms per {comparison.record.basis}"


def _floating_bar(position: int, part: str, base: float, height: float) -> Part:
    sign = "+" if height > 0 and part != _TOTAL else ""
    return {
        "type": "bar",
        "x": [position],
        "base": [base],
        "y": [height],
        "marker": _marker(part),
        "text": [sign + significant(height)],
        "textposition": "outside",
        "cliponaxis": False,
        "hovertemplate": "%{text} ms<extra></extra>",
    }


def waterfall(comparison: ComparisonData, run: str | None = None) -> Figure:
    """From the baseline's step time to that of `run`, by default the second."""
    baseline, second, *_ = comparison.record.runs
    run = run or second.run
    parts = comparison.parts[comparison.parts["run"] == run]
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
        400,
        shapes=connectors,
        barmode="overlay",
        showlegend=False,
        xaxis=_axis_of([baseline.run, *map(part_title, parts["part"]), run]),
        yaxis=axis(_unit(comparison) + caveat, range=[low, max(levels) + _HEADROOM * reach]),
    )


def waterfalls(comparison: ComparisonData) -> list[View]:
    """One for each of the first runs after the baseline."""
    _, *others = comparison.record.runs
    return [
        Note(f"None for {other.run}, whose steps are not the same thing as the baseline's.")
        if other.mismatch
        else waterfall(comparison, other.run)
        for other in others[:MOST_COMPARED_RUNS]
    ]


def run_bars(comparison: ComparisonData) -> Figure:
    """Each run's step time in parts."""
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
    xaxis = _axis_of(comparison.runs["run"])
    return figure(
        bars, 420, barmode="stack", bargap=0.45, xaxis=xaxis, yaxis=axis(_unit(comparison))
    )


def _value_label(value: object) -> str:
    return (
        f"{value:g}" if isinstance(value, float) else markup_safe(shorten(str(value), _VALUE_WIDTH))
    )


def against_parameters(comparison: ComparisonData) -> Figure | Note:
    """Step time against each parameter that varies."""
    choices = {}
    for column in varied_columns(comparison)[:_MOST_PARAMETERS]:
        runs = comparison.runs.dropna(subset=column).sort_values(column, kind="stable")
        label = markup_safe(shorten(column, _LABEL_WIDTH))
        points = {
            "type": "scatter",
            "mode": "markers+text",
            "x": [_value_label(value) for value in runs[column]],
            "y": numbers(runs["step_ms"], digits=6),
            "name": label,
            "text": [markup_safe(shorten(name, _LABEL_WIDTH)) for name in runs["run"]],
            "textposition": "top center",
            "marker": {"size": 11, "color": INK},
            "cliponaxis": False,
        }
        choices[label] = [points]
    if not choices:
        return Note(
            "No layout size or parameter differs between the runs. "
            "Put a params.yaml into each run's folder."
        )
    data, buttons = switch(choices)
    yaxis = axis(_unit(comparison), rangemode="tozero")
    return figure(data, 360, xaxis=axis(type="category"), yaxis=yaxis, showlegend=False, **buttons)
