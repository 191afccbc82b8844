"""Draw passes as marks in the rows of the pipeline chart, and make the legend of their colours."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...common.vocabulary import NS_PER_MS, PASS_KINDS
from .style import PALEST, Part, legend_entry, numbers


class _Look(NamedTuple):
    """How the passes of one kind are drawn. Colours are red, green and blue, from 0 to 255."""

    first_chunk: tuple[int, int, int]
    last_chunk: tuple[int, int, int]
    height: float  # as a share of a row's


# Colour alone never tells kinds apart, for colour-blind readers and grey print: any forward pass is
# darker than any backward pass, and weight passes are lower than both.
_LOOKS = {
    "forward": _Look((31, 99, 184), (98, 163, 230), 0.86),
    "backward": _Look((240, 162, 31), (251, 217, 143), 0.86),
    "weight": _Look((10, 132, 98), (116, 208, 174), 0.54),
}

# A number is white on a colour whose luma, from 0 to 255, is less than this.
_LEAST_LUMA_FOR_BLACK = 125
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)

# In pixels. A number that does not fit at the smaller size is hidden until the reader zooms in.
_NUMBER_SIZE = 11
NUMBERS_THAT_FIT = {"mode": "hide", "minsize": 9}

# On a phone, the outline that parts neighbours would cover the bars of a row with more than this.
_MOST_OUTLINED_IN_A_ROW = 100


class _Series(NamedTuple):
    """The passes of one kind and chunk, which one trace draws."""

    kind: str
    chunk: int | None
    chunks: int  # the most that any stage of the chart has

    @property
    def name(self) -> str:
        has_chunk = self.chunk is not None and self.chunks > 1
        return self.kind.capitalize() + (f", chunk {self.chunk}" if has_chunk else "")

    @property
    def _rgb(self) -> list[int]:
        first, last, _ = _LOOKS[self.kind]
        paler = (self.chunk or 0) / max(self.chunks - 1, 1)
        return [round(dark + paler * (pale - dark)) for dark, pale in zip(first, last)]

    @property
    def colour(self) -> str:
        return "#{:02X}{:02X}{:02X}".format(*self._rgb)

    @property
    def number_colour(self) -> str:
        return "#FFFFFF" if np.dot(self._rgb, _LUMA_WEIGHTS) < _LEAST_LUMA_FOR_BLACK else "#111827"


def _in_series(passes: pd.DataFrame, chunks: int) -> Iterator[tuple[_Series, pd.DataFrame]]:
    for kind in PASS_KINDS:
        for chunk, own in passes[passes["kind"] == kind].groupby("chunk", dropna=False):
            yield _Series(kind, None if pd.isna(chunk) else int(chunk), chunks), own


def _tooltip(series: _Series, passes: pd.DataFrame) -> Part:
    """Give a trace with a point for each pass its tooltip."""
    duration_ms = numbers((passes["end_ns"] - passes["start_ns"]) / NS_PER_MS)
    tip: Part = {"name": series.name, "showlegend": False, "customdata": duration_ms}
    words = series.name
    if passes["micro_batch"].notna().all():
        tip["text"] = passes["micro_batch"].tolist()
        words += ", micro-batch %{text}"
    return tip | {"hovertemplate": f"{words}<br>%{{customdata}} ms<extra></extra>"}


def bars(passes: pd.DataFrame, chunks: int) -> list[Part]:
    """Draw each pass as a bar with its micro-batch's number. Its column `row` says where."""
    is_outlined = passes["row"].value_counts().max() <= _MOST_OUTLINED_IN_A_ROW
    outline = {"color": PALEST, "width": 0.5 if is_outlined else 0}
    return [
        _tooltip(series, own)
        | {
            "type": "bar",
            "orientation": "h",
            "base": numbers(own["start_ns"] / NS_PER_MS),
            "x": numbers((own["end_ns"] - own["start_ns"]) / NS_PER_MS),
            "y": own["row"].tolist(),
            "width": _LOOKS[series.kind].height,
            "marker": {"color": series.colour, "line": outline},
            "textposition": "inside",
            "insidetextanchor": "middle",
            "textangle": 0,
            "textfont": {"size": _NUMBER_SIZE, "color": series.number_colour},
        }
        for series, own in _in_series(passes, chunks)
    ]


def boxes(passes: pd.DataFrame, chunks: int) -> list[Part]:
    """Draw what `bars` does without numbers, as one of Plotly's shapes for each kind and chunk.

    A browser draws those quickly, however many passes there are.
    """
    shapes = []
    for series, own in _in_series(passes, chunks):
        half = _LOOKS[series.kind].height / 2
        starts, ends = (numbers(own[column] / NS_PER_MS) for column in ("start_ns", "end_ns"))
        path = "".join(
            f"M{start},{row - half:g}H{end}V{row + half:g}H{start}Z"
            for start, end, row in zip(starts, ends, own["row"].tolist())
        )
        look = {"fillcolor": series.colour, "fillrule": "nonzero", "line": {"width": 0}}
        shapes.append({"type": "path", "path": path, "layer": "below"} | look)
    return shapes


def tooltips(passes: pd.DataFrame, chunks: int) -> list[Part]:
    """Make the tooltips that shapes lack, at the points of unseen lines through the passes."""
    return [
        _tooltip(series, own)
        | {
            "type": "scatter",
            "mode": "lines",
            "x": numbers((own["start_ns"] + own["end_ns"]) / 2 / NS_PER_MS),
            "y": own["row"].tolist(),
            "line": {"color": series.colour, "width": 0},
        }
        for series, own in _in_series(passes, chunks)
    ]


def legend_entries(passes: pd.DataFrame, chunks: int) -> list[Part]:
    """Make the legend: each kind's first and last chunk, between which the other shades lie."""
    colours = {
        series.name: series.colour
        for series, _ in _in_series(passes, chunks)
        if series.chunk in (None, 0, chunks - 1)
    }
    return [legend_entry(name, colour) for name, colour in colours.items()]
