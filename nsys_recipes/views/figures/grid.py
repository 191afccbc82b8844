"""The figure of communicators: for each role, a grid of the ranks, shaded by group."""

import math
from typing import NamedTuple, TypeVar

import pandas as pd

from ...bundle.outcome import RunData
from ...common.text import markup_safe, plural
from ...common.vocabulary import PARALLELISMS, title
from ..elements import COLOURS, Figure, Note
from .style import PALEST, Part, figure

T = TypeVar("T")

# How strongly a cell has its role's colour.
_BLANK = 0
_PICKED_OUT = 1
_ALTERNATING = (0.12, 0.3)

_USUAL_WIDTH = 8  # the GPUs of one node
_MOST_RANKS_WITH_NUMBERS = 64
_PANELS_PER_ROW = 3

# Each panel has a slot, which is half of the width at most. What it does not fill is the gap.
_FEWEST_SLOTS_PER_ROW = 2
_FILLED_WIDTH = 0.93
_FILLED_HEIGHT = 0.8

# In pixels.
_CELL_HEIGHT = 44
_MOST_PANEL_HEIGHT = 220
_TITLE_HEIGHT = 30
_MARGINS = 40


class _Membership(NamedTuple):
    """A rank's group of one role."""

    first_rank: int
    communicator: str


def _grid_width(ranks: int, stages: int) -> int:
    """Choose how many ranks a row of the grid has.

    A row is a pipeline stage where possible. Rows are then split or joined until the grid is nearly
    square.
    """
    has_even_stages = stages > 1 and ranks % stages == 0
    width = ranks // stages if has_even_stages else min(ranks, _USUAL_WIDTH)
    while width > _USUAL_WIDTH and width % 2 == 0 and width > 2 * math.sqrt(ranks):
        width //= 2
    while 2 * width * width < ranks:
        width *= 2
    return width


def _in_rows(values: list[T], width: int) -> list[list[T | None]]:
    padded: list[T | None] = [*values, *[None] * (-len(values) % width)]
    return [padded[first : first + width] for first in range(0, len(padded), width)]


def _shade(group_number: int | None) -> float:
    """Choose a group's shade. The first stands out; the others alternate, so neighbours differ."""
    if group_number is None:
        return _BLANK
    if group_number == 0:
        return _PICKED_OUT
    return _ALTERNATING[group_number % 2]


def _panel(
    role: str, busiest_first: pd.DataFrame, ranks: list[int], width: int
) -> tuple[Part, str]:
    """Draw one role's heatmap and title. A rank in several groups is shown in the busiest."""
    membership: dict[int, _Membership] = {}
    for name, members in zip(busiest_first["name"], busiest_first["ranks"]):
        for rank in members:
            membership.setdefault(rank, _Membership(min(members), name))
    first_ranks = sorted({group.first_rank for group in membership.values()})
    number_of = {first_rank: number for number, first_rank in enumerate(first_ranks)}
    groups = [membership.get(rank) for rank in ranks]
    shades = [_shade(number_of[group.first_rank] if group else None) for group in groups]
    names = [markup_safe(group.communicator) if group else "none known" for group in groups]
    has_room = len(ranks) <= _MOST_RANKS_WITH_NUMBERS
    heatmap = {
        "type": "heatmap",
        "z": _in_rows(shades, width),
        "text": _in_rows([str(rank) for rank in ranks], width),
        "customdata": _in_rows(names, width),
        "hovertemplate": (
            f"Rank %{{text}}, {title(role)} communicator %{{customdata}}<extra></extra>"
        ),
        "texttemplate": "%{text}" if has_room else "",
        "colorscale": [[0, PALEST], [1, COLOURS[role]]],
        "zmin": 0,
        "zmax": 1,
        "showscale": False,
        "hoverongaps": False,
        "textfont": {"size": 12},
        "xgap": 3 if has_room else 1,
        "ygap": 3 if has_room else 1,
    }
    largest = max(map(len, busiest_first["ranks"]))
    return heatmap, f"<b>{title(role)}</b>: {plural(len(first_ranks), 'group')} of {largest}"


def _side_by_side(panels: list[tuple[Part, str]], grid_rows: int) -> Figure:
    across = min(len(panels), _PANELS_PER_ROW)
    down = math.ceil(len(panels) / across)
    slots = max(across, _FEWEST_SLOTS_PER_ROW)
    filled_height = _FILLED_HEIGHT if down > 1 else 1
    data = []
    titles = []
    axes = {}
    for index, (heatmap, text) in enumerate(panels):
        number = str(index + 1) if index else ""  # Plotly's axes are x, x2, x3
        left = index % across / slots
        top = 1 - index // across / down
        data.append(heatmap | {"xaxis": f"x{number}", "yaxis": f"y{number}"})
        axes[f"xaxis{number}"] = {
            "visible": False,
            "domain": [left, left + _FILLED_WIDTH / slots],
            "anchor": f"y{number}",
        }
        axes[f"yaxis{number}"] = {
            "visible": False,
            "domain": [max(0, top - filled_height / down), top],
            "autorange": "reversed",
            "anchor": f"x{number}",
        }
        corner = {"x": left, "xref": "paper", "xanchor": "left"}
        corner |= {"y": top, "yref": "paper", "yanchor": "bottom"}
        titles.append({"text": text, "showarrow": False} | corner)
    row_height = min(_CELL_HEIGHT * grid_rows, _MOST_PANEL_HEIGHT) + (
        _TITLE_HEIGHT if down > 1 else 0
    )
    margin = {"l": 4, "r": 4, "t": _TITLE_HEIGHT, "b": 8}
    covers = "A cell for each rank. The first group of each role is picked out."
    return figure(
        data, covers, _MARGINS + down * row_height, margin=margin, annotations=titles, **axes
    )


def rank_grid(run: RunData) -> Figure | Note:
    """Draw the ranks as a grid for each role, with the role's first group highlighted.

    Rows are pipeline stages, where those are known.
    """
    table = run.communicators
    table = table[table["ranks"].map(len) > 1].sort_values("duration_ns", ascending=False)
    roles = [role for role in PARALLELISMS if (table["role"] == role).any()]
    if not roles:
        return Note(
            "No group with two recorded members is known, so there is no grid of ranks to draw."
        )
    ranks = run.ranks.sort_values(["stage", "rank"])["rank"].tolist()
    width = _grid_width(len(ranks), run.ranks["stage"].nunique())
    panels = [_panel(role, table[table["role"] == role], ranks, width) for role in roles]
    return _side_by_side(panels, math.ceil(len(ranks) / width))
