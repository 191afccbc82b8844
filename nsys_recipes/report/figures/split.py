"""Pies and stacked bars of how the time divides."""

import math
from collections.abc import Callable, Mapping

import pandas as pd

from ...common.vocabulary import NS_PER_MS, NS_PER_S, title
from ...results import shares
from ...results.outcome import RunData
from ...results.periods import per_rank
from ..titles import class_title, range_titles, unit_per_period
from ..views import CLASS_COLOURS, COLOURS, IDLE_COLOURS, PATH_COLOURS, Figure, Note
from .frames import MOST_CELLS, NO_STEPS, as_percent, state_columns, step_groups
from .style import MOST_TICKS, Part, axis, figure, index_axis, numbers, switch

_PIES_PER_ROW = 3
_PIE_HEIGHT = 330
_LEGEND_HEIGHT = 60
# A smaller slice has no room for its label.
_LEAST_LABELLED_SHARE = 0.04

# One or two bars would be as wide as the page, and gaps between many would flicker.
_FEW_BARS = 2
_MANY_BARS = 64
_MOST_STEP_BARS = 1000
_USUAL_SLICES_PER_BAR = 4
# The window and the first sub-range are drawn however many ranks there are.
_FEWEST_RANGES = 2


def _by_range(run: RunData, split: pd.DataFrame | None) -> pd.DataFrame:
    """States and roles by rank and sub-range: as relabelled, or else as analysed."""
    if split is not None:
        return split
    columns = ["rank", *shares.PIE_COLUMNS]
    windows = run.ranks[columns].assign(subrange=0)
    return pd.concat([windows, run.subranges[[*columns, "subrange"]]])


def _one_pie(slices: pd.Series, name: str, number: int, columns: int) -> Part:
    slices = slices[slices > 0]
    labels = [
        f"{title(part)}<br>{share:.1%}" if share >= _LEAST_LABELLED_SHARE else ""
        for part, share in (slices / slices.sum()).items()
    ]
    return {
        "type": "pie",
        "name": name,
        "labels": [title(part) for part in slices.index],
        "values": numbers(slices / NS_PER_S, digits=9),
        "text": labels,
        "marker": {
            "colors": [COLOURS[part] for part in slices.index],
            "line": {"color": "white", "width": 1.5},
        },
        "title": {"text": name.replace(" to ", " to<br>"), "font": {"size": 13}},
        "domain": {"row": number // columns, "column": number % columns},
        "hovertemplate": "%{label}: %{percent:.2%}, %{value:.6f} GPU-seconds<extra></extra>",
        "hole": 0.46,
        "sort": False,
        "direction": "clockwise",
        "textinfo": "text",
        "textposition": "inside",
        "insidetextorientation": "horizontal",
    }


def pie(run: RunData, split: pd.DataFrame | None = None) -> Figure:
    """All ranks' time, for the window and each sub-range. `split` is what `relabel` gives."""
    table = _by_range(run, split)
    titles = range_titles(run)
    columns = min(len(titles), _PIES_PER_ROW)
    rows = math.ceil(len(titles) / columns)
    pies = [
        _one_pie(shares.pie(table[table["subrange"] == number]).sum(), name, number, columns)
        for number, name in enumerate(titles)
    ]
    return figure(
        pies,
        _LEGEND_HEIGHT + _PIE_HEIGHT * rows,
        grid={"rows": rows, "columns": columns},
        margin={"l": 10, "r": 10, "t": 44, "b": 10},
        showlegend=True,
    )


def _bars(
    table: pd.DataFrame, row_name: str, unit: str, colours: Mapping[str, str] = COLOURS
) -> list[Part]:
    """A bar for each row, stacked from the columns that are not all zero."""
    return [
        {
            "type": "bar",
            "name": title(part),
            "x": table.index.tolist(),
            "y": numbers(table[part], digits=6 if unit == "s" else 3),
            "marker": {"color": colours[part], "line": {"width": 0}},
            "hovertemplate": f"{row_name} %{{x}}: %{{y:.4g}} {unit}",
        }
        for part in table.columns[table.any()]
    ]


def _gap_between(bars: int) -> float:
    if bars <= _FEW_BARS:
        return 0.7
    return 0.2 if bars <= _MANY_BARS else 0


def _stacked(choices: dict[str, list[Part]], row_name: str, bars: int, unit: str = "") -> Figure:
    """Without a `unit`, each choice's name is the title of the axis."""
    data, buttons = switch(choices, retitles_axis=not unit)
    return figure(
        data,
        xaxis=index_axis(row_name, bars),
        yaxis=axis(unit or next(iter(choices))),
        barmode="stack",
        bargap=_gap_between(bars),
        showlegend=True,
        **(buttons if len(choices) > 1 else {}),
    )


def rank_bars(run: RunData, split: pd.DataFrame | None = None) -> Figure:
    """The pie's slices for each rank. `split` is what `relabel` gives."""
    table = _by_range(run, split)
    ranks = run.ranks["rank"]
    most_ranges = max(MOST_CELLS // _USUAL_SLICES_PER_BAR // len(ranks), _FEWEST_RANGES)
    choices = {}
    for number, name in enumerate(range_titles(run)[:most_ranges]):
        rows = table[table["subrange"] == number].set_index("rank").reindex(ranks, fill_value=0)
        button = f"Range {number}" if number else name
        choices[button] = _bars(as_percent(shares.pie(rows)), "Rank", "%")
    return _stacked(choices, "Rank", len(ranks), "% of the time")


def state_bars(run: RunData) -> Figure:
    """Each rank's states over its window."""
    table = state_columns(run.ranks.set_index("rank"))
    choices = {
        "Seconds": _bars(table / NS_PER_S, "Rank", "s"),
        "Percent": _bars(as_percent(table), "Rank", "%"),
    }
    return _stacked(choices, "Rank", len(table))


def step_bars(run: RunData) -> Figure | Note:
    """Each step's states, as a mean over the ranks."""
    if run.steps.empty:
        return NO_STEPS
    table = state_columns(run.steps).groupby(step_groups(run, _MOST_STEP_BARS)).mean()
    choices = {
        "Milliseconds": _bars(table / NS_PER_MS, "Step", "ms"),
        "Percent": _bars(as_percent(table), "Step", "%"),
    }
    return _stacked(choices, "Step", len(table))


def _by_rank(
    run: RunData,
    rows: pd.DataFrame,
    column: str,
    colours: Mapping[str, str],
    titles: Callable[[str], str],
) -> Figure:
    table = per_rank(run, rows, column) / NS_PER_MS
    table = table[[name for name in colours if name in table]].rename(columns=titles)
    colours = {titles(name): colour for name, colour in colours.items()}
    return _stacked(
        {"": _bars(table, "Rank", "ms", colours)}, "Rank", len(table), unit_per_period(run)
    )


def class_bars(run: RunData) -> Figure | Note:
    """Each rank's compute by class of kernel."""
    rows = run.classes[run.classes["class"] != "communication"]
    if not rows["step_ns"].any():
        return Note("No compute kernel is classified.")
    return _by_rank(run, rows, "class", CLASS_COLOURS, class_title)


def path_bars(run: RunData) -> Figure | Note:
    """The critical path by the ranks that it passes through."""
    path = run.critical_path
    if path.empty:
        return Note("The critical path is unknown.")
    times = (path["end_ns"] - path["start_ns"]).groupby([path["rank"], path["part"]]).sum()
    table = times.unstack(fill_value=0) / NS_PER_MS
    table = table[[part for part in PATH_COLOURS if part in table]]
    bars = _bars(table, "Rank", "ms", PATH_COLOURS)
    drawn = _stacked({"": bars}, "Rank", len(table), "ms on the path")
    # The ranks need not be consecutive, so a bar without a label could be any.
    tallest = table.sum(axis=1).nlargest(MOST_TICKS).index
    drawn["layout"]["xaxis"] |= {"tickmode": "array", "tickvals": list(map(str, tallest))}
    return drawn


def idle_bars(run: RunData) -> Figure | Note:
    """Each rank's empty time by cause."""
    if not run.idle["step_ns"].any():
        return Note("No empty time is recorded.")
    return _by_rank(run, run.idle, "cause", IDLE_COLOURS, title)
