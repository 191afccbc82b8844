"""The figure of memory over time."""

import pandas as pd

from ...bundle.outcome import RunData
from ...common.vocabulary import BYTES_PER_GB, NS_PER_S
from ..elements import Figure, Note
from ..sheets.cells import why_absent
from ..sheets.memory_peaks import fullest_of_each_stage
from .style import Part, axis, figure, numbers, switch

_LEVELS = {
    "allocated_bytes": ("In use", "#3F7CC0"),
    "reserved_bytes": ("Pooled", "#E69F00"),
    "device_bytes": ("Held by the process", "#7A4FC9"),
}
_CAPACITY_COLOUR = "#D6402F"

# As many ranks as there is room for buttons.
_MOST_RANKS = 4

# The capacity is only drawn for a GPU this full, as a line far above the others would flatten them.
_LEAST_FULL_FOR_CAPACITY = 0.4


def _line(name: str, time_ns: list[int], size: list[float], **line: str) -> Part:
    return {
        "type": "scatter",
        "mode": "lines",
        "name": name,
        "x": numbers(pd.Series(time_ns) / NS_PER_S, digits=6),
        "y": numbers(pd.Series(size) / BYTES_PER_GB),
        "line": {"shape": "hv", "width": 1.5} | line,
        "hovertemplate": "%{x} s: %{y} GB",
    }


def _lines(run: RunData, peak: pd.Series) -> list[Part]:
    """Draw one rank's memory levels and capacity. The last sample holds until its window ends."""
    samples = run.memory[run.memory["rank"] == peak["rank"]]
    end_ns = run.ranks.loc[run.ranks["rank"] == peak["rank"], "end_ns"].max()
    time_ns = [*samples["time_ns"], max(end_ns, samples["time_ns"].max())]
    lines = [
        _line(name, time_ns, [*samples[level], samples[level].iloc[-1]], color=colour)
        for level, (name, colour) in _LEVELS.items()
        if samples[level].notna().all()
    ]
    capacity = peak["capacity_bytes"]
    if pd.notna(capacity) and 1 - peak["headroom_bytes"] / capacity >= _LEAST_FULL_FOR_CAPACITY:
        ends = [time_ns[0], time_ns[-1]]
        lines.append(_line("Capacity", ends, [capacity] * 2, color=_CAPACITY_COLOUR, dash="dash"))
    return lines


def memory(run: RunData) -> Figure | Note:
    """Draw memory over time on the fullest ranks, taking each stage's fullest before any other."""
    if run.memory.empty:
        return Note(why_absent(run, "memory"))
    shown = fullest_of_each_stage(run, _MOST_RANKS)
    which = ", ".join(map(str, shown["rank"]))
    data, buttons = switch({f"Rank {row['rank']}": _lines(run, row) for _, row in shown.iterrows()})
    return figure(
        data,
        f"The whole window, on the fullest {'rank' if len(shown) == 1 else 'ranks'}: {which}.",
        xaxis=axis("Seconds"),
        yaxis=axis("GB", rangemode="tozero"),
        showlegend=True,
        **buttons,
    )
