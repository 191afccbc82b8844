"""The frame, axes and buttons that all figures share. Sizes are in pixels."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...common.text import markup_safe
from ..elements import Figure

# A part of a figure in Plotly's schema: a trace, an axis, a shape.
Part = dict[str, Any]

# A notebook's theme is not known, so a figure has no background, and greys that show on any. The
# page swaps the first two colours for those of its theme.
TEXT_COLOUR = "#737C8A"
PALEST = "#F1F3F7"
_GRID = "rgba(128, 136, 150, 0.2)"
CLEAR = "rgba(0, 0, 0, 0)"

TITLE_HEIGHT = 24
MARGIN = {"l": 56, "r": 20, "t": 44, "b": 48}

# More choices than this are listed in a menu, as their buttons would not fit side by side.
_MOST_BUTTONS = 8

MOST_TICKS = 16

# One or two bars would be as wide as the page, and gaps between many would flicker.
_FEW_BARS = 2
_MANY_BARS = 64

# Heights in a figure with a row for each rank. Rows shrink to keep it on one screen, but down to
# one pixel only: a thinner one would vanish, and it could be the straggler's.
_AROUND_THE_ROWS = 130
_ROW = 26
_LEAST_FOR_ROWS = 70
_SCREEN_FOR_ROWS = 530
_MOST_FOR_ROWS = 1024


def numbers(values: Any, digits: int = 3) -> Any:
    """Convert an array to nested lists, rounded to keep the page small, with null for missing."""
    array = np.asarray(values, float).round(digits)
    return np.where(np.isfinite(array), array, None).tolist()  # type: ignore[call-overload]


def axis(text: str = "", **more: Any) -> Part:
    """Make an axis with the title `text`. `more` are Plotly's attributes."""
    plain = {"gridcolor": _GRID, "zeroline": False, "automargin": True}
    return {"title": {"text": text, "standoff": 8}} | plain | more


def index_axis(text: str, count: int, **more: Any) -> Part:
    """Make an axis of ranks or steps. Absent ones take no room; ticks are a power of two apart."""
    every = 2 ** math.ceil(math.log2(max(count / MOST_TICKS, 1)))
    return axis(text, type="category", dtick=every, showgrid=False, ticks="") | more


def gap_between(bars: int) -> float:
    """Choose the gap between so many bars, as a share of the room for each."""
    if bars <= _FEW_BARS:
        return 0.7
    return 0.2 if bars <= _MANY_BARS else 0


def height_for_ranks(ranks: int) -> int:
    """Return the height of a figure that has a row for each rank."""
    on_one_screen = min(max(_ROW * ranks, _LEAST_FOR_ROWS), _SCREEN_FOR_ROWS)
    return _AROUND_THE_ROWS + max(on_one_screen, min(ranks, _MOST_FOR_ROWS))


def legend(**more: Any) -> Part:
    """Make a legend that stands in one line above the plot."""
    return {
        "orientation": "h",
        "x": 0,
        "y": 1.02,
        "yanchor": "bottom",
        "traceorder": "normal",
    } | more


def legend_entry(name: str, colour: str) -> Part:
    """Make a series without points, which stands in the legend for marks that have no entry."""
    return {
        "type": "scatter",
        "mode": "markers",
        "x": [None],
        "y": [None],
        "name": name,
        "marker": {"symbol": "square", "size": 12, "color": colour},
    }


def figure(data: list[Part], covers: str, height: int = 340, /, **layout: Any) -> Figure:
    """Make a figure of the traces in `data`, in the common frame.

    `covers` is the caption above it: plain text that says which time or runs it shows. `layout`
    adds to the common frame, or replaces parts of it.
    """
    margin = layout.pop("margin", MARGIN)
    corner = {"x": 0, "xref": "container", "y": 1, "yref": "container", "yanchor": "top"}
    frame = {
        "title": {"text": markup_safe(covers), "font": {"size": 13}, "pad": {"t": 8, "l": 4}}
        | corner,
        "height": height + TITLE_HEIGHT,
        "margin": margin | {"t": margin["t"] + TITLE_HEIGHT},
        "font": {"family": "Inter, system-ui, sans-serif", "size": 12, "color": TEXT_COLOUR},
        "paper_bgcolor": CLEAR,
        "plot_bgcolor": CLEAR,
        "legend": legend(),
    }
    return {"data": data, "layout": frame | layout}


def switch(
    choices: dict[str, list[Part]],
    layouts: Mapping[str, Part] | None = None,
    first: str | None = None,
) -> tuple[list[Part], Part]:
    """Return the traces of all choices, and the layout of buttons that show one choice at a time.

    `layouts` has what a choice changes in the layout, by dotted names. `first` is shown at first.
    """
    names = list(choices)
    active = names.index(first) if first in names else 0
    choice_of_trace = [name for name, traces in choices.items() for _ in traces]
    data = [
        trace | {"visible": name == names[active]}
        for name, traces in choices.items()
        for trace in traces
    ]
    if len(names) == 1:
        return data, {}
    buttons = []
    for name in names:
        to_traces = {"visible": [choice == name for choice in choice_of_trace]}
        to_layout = layouts[name] if layouts else {}
        buttons.append({"label": name, "method": "update", "args": [to_traces, to_layout]})
    menu = {
        "type": "buttons" if len(names) <= _MOST_BUTTONS else "dropdown",
        "direction": "right" if len(names) <= _MOST_BUTTONS else "down",
        "active": active,
        "buttons": buttons,
        "bordercolor": _GRID,
        "x": 1,
        "xanchor": "right",
        "y": 1.02,
        "yanchor": "bottom",
        "pad": {"b": 4},
    }
    return data, {"updatemenus": [menu]}
