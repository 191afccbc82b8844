"""Colours and the frame that all figures share. A figure is a plain dict in Plotly's schema."""

from typing import Any

import numpy as np

from ..common.text import markup_safe

Figure = dict[str, Any]
# Roles have Okabe and Ito's colours, which colour-blind readers can tell apart; the rest is grey.
COLOURS = {
    "compute": "#A3B1C2",
    "overlap": "#5B6B82",
    "communicate": "#882255",
    "tp": "#E69F00",
    "pp": "#009E73",
    "dp": "#0072B2",
    "ep": "#CC79A7",
    "cp": "#D55E00",
    "other": "#F0E442",
    "unknown": "#1B1B1B",
    "graph": "#56B4E9",
    "empty": "#E6E9EE",
}
SCALE = [[0, "#F6F8FB"], [0.5, "#8FA3C7"], [1, "#22305C"]]
INK, GRID = "#1F2937", "#ECEFF3"


class Html(str):
    """Markup in which all text from traces is already escaped."""


def note(text: str) -> Html:
    return Html(f'<p class="nr-note">{markup_safe(text)}</p>')


def numbers(values: Any, digits: int = 3) -> Any:
    """Nested lists with null for what is missing."""
    array = np.asarray(values, float).round(digits)
    return np.where(np.isfinite(array), array, None).tolist()  # type: ignore[call-overload]


def axis(text: str = "", **more: Any) -> dict[str, Any]:
    return {"title": {"text": text, "standoff": 8}, "gridcolor": GRID, "zeroline": False, "automargin": True} | more


def index_axis(text: str, count: int, **more: Any) -> dict[str, Any]:
    """For ranks and steps: whole numbers, with no room left for those that are absent."""
    every = 2 ** max(0, int(np.ceil(np.log2(max(count, 1) / 16))))
    return axis(text, type="category", dtick=every, showgrid=False, ticks="") | more


def row_height(ranks: int) -> int:
    """Up to 1,024 ranks, each gets a pixel at least."""
    return 130 + max(min(max(26 * ranks, 70), 530), min(ranks, 1024))


def figure(data: list[dict[str, Any]], height: int = 340, /, **layout: Any) -> Figure:
    frame = {
        "height": height,
        "margin": {"l": 56, "r": 20, "t": 44, "b": 48},
        "font": {"family": "Inter, system-ui, sans-serif", "size": 12, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
    }
    return {"data": data, "layout": frame | layout}


def switch(
    views: dict[str, list[dict[str, Any]]], axis_titles: bool = False
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The traces of several views, and the layout of the buttons that show one view at a time."""
    owners = [name for name, traces in views.items() for _ in traces]
    data = [trace | {"visible": name == owners[0]} for name, traces in views.items() for trace in traces]
    buttons = [
        {
            "label": name,
            "method": "update",
            "args": [
                {"visible": [owner == name for owner in owners]},
                {"yaxis.title.text": name} if axis_titles else {},
            ],
        }
        for name in views
    ]
    place = {"x": 1, "xanchor": "right", "y": 1.02, "yanchor": "bottom", "pad": {"b": 4}}
    return data, {
        "updatemenus": [{"type": "buttons", "direction": "right", "buttons": buttons, "bordercolor": "#D5DAE1"} | place]
    }
