"""Pies and stacked bars of how the time divides."""

import math
from collections.abc import Callable, Mapping

import pandas as pd

from ...bundle import shares
from ...bundle.outcome import RunData
from ...bundle.relabel import STEADY_STEPS, steady_split
from ...bundle.step_means import per_rank
from ...common.vocabulary import NS_PER_MS, NS_PER_S, title
from ..elements import CLASS_COLOURS, COLOURS, IDLE_COLOURS, PATH_COLOURS, Figure, Note
from ..titles import (
    class_title,
    over_analysed_steps,
    over_window,
    partly_captured,
    range_titles,
    unit_per_step,
)
from .frames import MOST_CELLS, NO_STEPS, as_percent, each_step, state_columns, step_groups
from .style import MOST_TICKS, Part, axis, figure, gap_between, index_axis, legend, numbers, switch

_PIES_PER_ROW = 3
_PIE_HEIGHT = 330
_LEGEND_HEIGHT = 70
_SQUARE = 4  # so many pies stand two by two
_LABEL_SIZE = 11
_GAP_FOR_LABELS = 0.25
_MARGIN_FOR_LABELS = {"l": 50, "r": 50, "t": 60, "b": 70}
# A slice below this share has no room for its label, which then stands outside.
_LEAST_SHARE_WITH_ROOM = 0.07
# The steady steps get a pie of their own if a slice differs from the window's by so many points.
_NOTABLE_POINTS = 3

_MOST_STEP_BARS = 1000
_USUAL_SLICES_PER_BAR = 4
# The window and the first sub-range are drawn however many ranks there are.
_FEWEST_RANGES = 2
# Each sub-range's button lists the bars of all others, so the figure grows quadratically.
_MOST_RANGES = 100


def _by_range(run: RunData, split: pd.DataFrame | None) -> pd.DataFrame:
    """Tabulate states and roles by rank for the window, each sub-range and the steady steps.

    `split`, if given, is that table after relabelling, and is used instead.
    """
    if split is not None:
        return split
    columns = ["rank", *shares.PIE_COLUMNS]
    windows = run.ranks[columns].assign(subrange=0)
    steps = steady_split(run.activity)[[*columns, "subrange"]]
    parts = [windows, run.subranges[[*columns, "subrange"]], steps]
    return pd.concat([part for part in parts if len(part)], ignore_index=True)


def _one_pie(slices: pd.Series, name: str, heading: str, position: int, columns: int) -> Part:
    """Draw one pie. Plotly works out the percentages, so they follow when a slice is hidden."""
    slices = slices[slices > 0]
    has_room = slices >= _LEAST_SHARE_WITH_ROOM * slices.sum()
    breaks = ["<br>" if room else " " for room in has_room]
    return {
        "type": "pie",
        "name": name,
        "labels": [title(part) for part in slices.index],
        "values": numbers(slices / NS_PER_S, digits=9),
        "marker": {"colors": [COLOURS[part] for part in slices.index]},
        "title": {"text": heading, "font": {"size": 13}},
        "domain": {"row": position // columns, "column": position % columns},
        "hovertemplate": "%{label}: %{percent:.2%}, %{value:.6f} GPU-seconds<extra></extra>",
        "texttemplate": ["%{label}" + between + "%{percent:.1%}" for between in breaks],
        "hole": 0.46,
        "sort": False,
        "direction": "clockwise",
        "textposition": ["inside" if room else "outside" for room in has_room],
        "textfont": {"size": _LABEL_SIZE},
        "insidetextorientation": "horizontal",
    }


def _steady_steps_differ(slices: pd.DataFrame) -> bool:
    """Say whether the steady steps divide otherwise than the window, given each range's slices."""
    if STEADY_STEPS not in slices.index:
        return False
    percent = as_percent(slices)
    return bool((percent.loc[0] - percent.loc[STEADY_STEPS]).abs().max() >= _NOTABLE_POINTS)


def pie(run: RunData, split: pd.DataFrame | None = None) -> Figure:
    """Draw pies of all ranks' time in the window, in each sub-range and in the steady steps.

    The steady steps have one only if they differ from the window. `split` is what `relabel` gives.
    """
    table = _by_range(run, split)
    names = dict(enumerate(range_titles(run)))
    headings = {number: name.replace(" to ", " to<br>") for number, name in names.items()}
    for number, part in partly_captured(run).items():
        headings[number] += f"<br>{part:.1%} captured"
    order = list(names)
    covers = f"{over_window(run)}."
    slices = shares.pie(table).groupby(table["subrange"]).sum()
    if not run.steps.empty and _steady_steps_differ(slices):
        names[STEADY_STEPS] = headings[STEADY_STEPS] = "Steady steps"
        order.insert(1, STEADY_STEPS)
        covers += " The second pie has only the steady steps."
    columns = min(len(order), _PIES_PER_ROW) if len(order) != _SQUARE else _SQUARE // 2
    rows = math.ceil(len(order) / columns)
    slices = slices.reindex(order, fill_value=0)
    pies = [
        _one_pie(slices.loc[number], name, headings[number], order.index(number), columns)
        for number, name in names.items()
    ]
    return figure(
        pies,
        covers,
        _LEGEND_HEIGHT + _PIE_HEIGHT * rows,
        grid={"rows": rows, "columns": columns, "xgap": _GAP_FOR_LABELS, "ygap": _GAP_FOR_LABELS},
        margin=_MARGIN_FOR_LABELS,
        legend=legend(y=0, yref="container"),
        showlegend=True,
    )


def _bars(
    table: pd.DataFrame, row_name: str, unit: str, colours: Mapping[str, str] = COLOURS
) -> list[Part]:
    """Draw a bar for each row, stacked from the columns that are not all zero."""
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


def _stacked(
    choices: dict[str, list[Part]], covers: str, row_name: str, bars: int, unit: str = ""
) -> Figure:
    """Make a figure of stacked bars with a button for each choice.

    Without a `unit`, each choice's name is the title of the y axis.
    """
    data, buttons = switch(
        choices, None if unit else {name: {"yaxis.title.text": name} for name in choices}
    )
    return figure(
        data,
        covers,
        xaxis=index_axis(row_name, bars),
        yaxis=axis(unit or next(iter(choices))),
        barmode="stack",
        bargap=gap_between(bars),
        showlegend=True,
        **buttons,
    )


def rank_bars(run: RunData, split: pd.DataFrame | None = None) -> Figure:
    """Draw the pie's slices as a stacked bar for each rank. `split` is what `relabel` gives."""
    table = _by_range(run, split)
    ranks = run.ranks["rank"]
    most_ranges = max(MOST_CELLS // _USUAL_SLICES_PER_BAR // len(ranks), _FEWEST_RANGES)
    most_ranges = min(most_ranges, _MOST_RANGES)
    names = list(enumerate(range_titles(run)))
    covers = f"{over_window(run)}."
    if left_out := names[most_ranges:]:
        covers += f" The last {len(left_out)} sub-ranges are too many to draw."
    names = names[:most_ranges]
    if not run.steps.empty and (table["subrange"] == STEADY_STEPS).any():
        names.insert(1, (STEADY_STEPS, "Steady steps"))
    if len(names) > 1:
        covers += " The buttons choose another part of it."
    choices = {}
    for number, name in names:
        rows = table[table["subrange"] == number].set_index("rank").reindex(ranks, fill_value=0)
        button = f"Range {number}" if number > 0 else name
        choices[button] = _bars(as_percent(shares.pie(rows)), "Rank", "%")
    return _stacked(choices, covers, "Rank", len(ranks), "% of the time")


def state_bars(run: RunData) -> Figure:
    """Draw each rank's states over its window as a stacked bar."""
    table = state_columns(run.ranks.set_index("rank"))
    choices = {
        "Seconds": _bars(table / NS_PER_S, "Rank", "s"),
        "Percent": _bars(as_percent(table), "Rank", "%"),
    }
    return _stacked(choices, f"{over_window(run)}.", "Rank", len(table))


def step_bars(run: RunData) -> Figure | Note:
    """Draw each step's states as a stacked bar, averaged over the ranks."""
    if run.steps.empty:
        return NO_STEPS
    table = state_columns(run.steps).groupby(step_groups(run, _MOST_STEP_BARS)).mean()
    choices = {
        "Milliseconds": _bars(table / NS_PER_MS, "Step", "ms"),
        "Percent": _bars(as_percent(table), "Step", "%"),
    }
    return _stacked(
        choices, f"{each_step(run, len(table))}, as a mean over the ranks.", "Step", len(table)
    )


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
    bars = _bars(table, "Rank", "ms", colours)
    return _stacked(
        {"": bars}, f"{over_analysed_steps(run)}.", "Rank", len(table), unit_per_step(run)
    )


def class_bars(run: RunData) -> Figure | Note:
    """Draw each rank's compute time by class of kernel."""
    rows = run.classes[run.classes["class"] != "communication"]
    if not rows["step_ns"].any():
        return Note("No compute kernel is classified.")
    return _by_rank(run, rows, "class", CLASS_COLOURS, class_title)


def path_bars(run: RunData) -> Figure | Note:
    """Draw the critical path's time on each rank that it passes through, by part."""
    path = run.critical_path
    if path.empty:
        return Note("The critical path is unknown.")
    times = (path["end_ns"] - path["start_ns"]).groupby([path["rank"], path["part"]]).sum()
    table = times.unstack(fill_value=0) / NS_PER_MS
    table = table[[part for part in PATH_COLOURS if part in table]]
    bars = _bars(table, "Rank", "ms", PATH_COLOURS)
    covers = f"The path of step {run.record.replay and run.record.replay.path_step}."
    drawn = _stacked({"": bars}, covers, "Rank", len(table), "ms on the path")
    # The ranks need not be consecutive, so a bar without a label could be any.
    tallest = table.sum(axis=1).nlargest(MOST_TICKS).index
    drawn["layout"]["xaxis"] |= {"tickmode": "array", "tickvals": list(map(str, tallest))}
    return drawn


def idle_bars(run: RunData) -> Figure | Note:
    """Draw each rank's empty time by cause."""
    if not run.idle["step_ns"].any():
        return Note("No empty time is recorded.")
    return _by_rank(run, run.idle, "cause", IDLE_COLOURS, title)
