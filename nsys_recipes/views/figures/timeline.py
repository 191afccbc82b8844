"""The figure of one typical step, with a row for each rank.

It is a heatmap of samples, as a browser cannot draw a shape for each of so many segments.
"""

import numpy as np
import pandas as pd

from ...bundle.outcome import RunData
from ...common.arrays import Array
from ...common.text import ms
from ...common.vocabulary import NS_PER_MS, title
from ..elements import COLOURS, Figure
from .style import (
    TEXT_COLOUR,
    Part,
    axis,
    figure,
    height_for_ranks,
    index_axis,
    legend,
    legend_entry,
    numbers,
)

# Limits on the samples of all ranks together, which keeps the page small, and on those of one rank.
_MOST_SAMPLES = 600_000
_FEWEST_PER_RANK = 100
_MOST_PER_RANK = 6000

# A name for each sample is large, and lines between many rows would hide them.
_MOST_RANKS_WITH_NAMES = 16
_MOST_RANKS_WITH_LINES = 32

_OUTSIDE = -1  # the rank's step has not begun, or is over


def _sample(segments: pd.DataFrame, ranks: list[int], parts: list[str], times_ns: Array) -> Array:
    """Sample which part runs on each rank at each time, as an index into `parts` or _OUTSIDE."""
    part = segments["part"].map({name: index for index, name in enumerate(parts)}).to_numpy()
    start, end = segments["start_ns"].to_numpy(), segments["end_ns"].to_numpy()
    rows_of_rank = segments.groupby("rank").indices
    samples = np.full((len(ranks), len(times_ns)), _OUTSIDE)
    for position, rank in enumerate(ranks):
        if (rows := rows_of_rank.get(rank)) is not None:
            last = rows[(np.searchsorted(start[rows], times_ns, side="right") - 1).clip(0)]
            is_inside = (times_ns >= start[last]) & (times_ns < end[last])
            samples[position] = np.where(is_inside, part[last], _OUTSIDE)
    return samples


def _heatmap(samples: Array, ranks: list[int], parts: list[str], interval_ms: float) -> Part:
    """Draw the samples as a heatmap whose colour scale has a flat band for each part."""
    bands = [
        [(index + edge) / len(parts), COLOURS[part]]
        for index, part in enumerate(parts)
        for edge in (0, 1)
    ]
    heatmap = {
        "type": "heatmap",
        "z": np.array([*range(len(parts)), None], object)[samples].tolist(),
        "x0": interval_ms / 2,
        "dx": interval_ms,
        "y": ranks,
        "ygap": 0,
        "zmin": -0.5,
        "zmax": len(parts) - 0.5,
        "colorscale": bands,
        "hovertemplate": "Rank %{y}, %{x:.3f} ms<extra></extra>",
        "showscale": False,
        "hoverongaps": False,
    }
    if len(ranks) <= _MOST_RANKS_WITH_NAMES:
        heatmap["text"] = np.array([*map(title, parts), ""], object)[samples].tolist()
        heatmap["hovertemplate"] = "Rank %{y}, %{x:.3f} ms: %{text}<extra></extra>"
    return heatmap


def _lines_between(rows: int) -> list[Part]:
    if rows > _MOST_RANKS_WITH_LINES:
        return []
    line = {
        "type": "line",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "line": {"color": TEXT_COLOUR, "width": 0.5},
    }
    return [line | {"y0": row - 0.5, "y1": row - 0.5} for row in range(1, rows)]


def _critical_path(run: RunData, low_ns: int) -> list[Part]:
    """Draw the critical path as a line along the ranks it is on. A click on its legend hides it."""
    path, replay = run.critical_path, run.record.replay
    if path.empty or replay is None or replay.path_step != run.record.timeline_step:
        return []
    stay = (path["rank"] != path["rank"].shift()).cumsum()
    stays = path.groupby(stay).agg({"rank": "first", "start_ns": "first", "end_ns": "last"})
    line = {
        "type": "scatter",
        "mode": "lines",
        "name": "Critical path",
        "x": numbers((stays[["start_ns", "end_ns"]].to_numpy().ravel() - low_ns) / NS_PER_MS, 4),
        "y": stays["rank"].repeat(2).tolist(),
        "line": {"color": "#D6402F", "width": 2},
        "hoverinfo": "skip",
        "legend": "legend2",
    }
    return [line]


def timeline(run: RunData) -> Figure:
    """Draw what runs on each rank during a typical step, or without steps during the window."""
    segments = run.timeline
    ranks = run.ranks["rank"].tolist()
    parts = [part for part in COLOURS if (segments["part"] == part).any()] or ["empty"]
    low_ns, length_ns = 0, 1
    if len(segments):
        low_ns = segments["start_ns"].min()
        length_ns = segments["end_ns"].max() - low_ns
    count = min(max(_MOST_SAMPLES // len(ranks), _FEWEST_PER_RANK), _MOST_PER_RANK)
    times_ns = low_ns + (np.arange(count) + 0.5) * length_ns / count
    interval_ms = length_ns / count / NS_PER_MS
    heatmap = _heatmap(_sample(segments, ranks, parts, times_ns), ranks, parts, interval_ms)
    entries = [legend_entry(title(part), COLOURS[part]) for part in parts]

    step = run.record.timeline_step
    subject = "the window" if step is None else f"step {step}"
    covers = "The whole window" if step is None else f"Step {step}, a typical one"
    label = f"Milliseconds into {subject}, sampled every {ms(interval_ms * NS_PER_MS)}"
    return figure(
        [heatmap, *entries, *_critical_path(run, low_ns)],
        f"{covers}. report.html has any step, down to single kernels.",
        height_for_ranks(len(ranks)),
        shapes=_lines_between(len(ranks)),
        showlegend=True,
        legend=legend(itemclick=False, itemdoubleclick=False),
        legend2=legend(x=1, xanchor="right"),
        xaxis=axis(label, showgrid=False, range=[0, interval_ms * count]),
        yaxis=index_axis("Rank", len(ranks), range=[len(ranks) - 0.5, -0.5]),
    )
