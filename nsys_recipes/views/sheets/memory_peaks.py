"""Each rank's memory at its peak, as a table and for the fullest rank in words."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ...bundle import paths
from ...bundle.outcome import RunData
from ..elements import Numeric, Sheet
from .cells import MOST_ROWS, or_blank, paging, size

_PEAKS = {
    "peak_allocated_bytes": "in use",
    "peak_reserved_bytes": "pooled",
    "peak_device_bytes": "held",
}
_SIZES = _PEAKS | {
    "unused_bytes": "pool unused",
    "capacity_bytes": "capacity",
    "headroom_bytes": "headroom",
    "growth_bytes": "growth a step",
}


def _fullest_first(run: RunData) -> pd.DataFrame:
    """Return the table `memory_peaks` with each rank's stage, sorted by headroom, then by peak."""
    table = run.memory_peaks.merge(run.ranks[["rank", "stage"]], on="rank")
    return table.sort_values(["headroom_bytes", *_PEAKS], ascending=[True] + [False] * len(_PEAKS))


def fullest_of_each_stage(run: RunData, most: int) -> pd.DataFrame:
    """Pick the `most` fullest ranks, with the stages taking turns. The fullest comes first."""
    table = _fullest_first(run)
    order_in_stage = table.groupby(table["stage"].fillna(-1)).cumcount()
    return table[table.index.isin(order_in_stage.sort_values(kind="stable").index[:most])]


def _peak_at(run: RunData, row: Mapping[str, Any]) -> str:
    if run.memory.empty:  # a manifest has only the peaks
        return ""
    if pd.isna(row["time_ns"]):
        return "from the start"
    phase = "" if pd.isna(row["phase"]) or row["phase"] == "unknown" else f"{row['phase']} phase"
    in_range = or_blank(row["path"], lambda path: f"range {paths.last_names(path)}")
    return ", ".join(filter(None, (phase, in_range)))


def fullest_rank(run: RunData) -> str:
    """Describe the fullest rank: "rank 0 (stage 0) is fullest, with 23 GB held, of 150 GB"."""
    row = _fullest_first(run).iloc[0]
    text = ", ".join(
        f"{size(row[name])} {word}" for name, word in _PEAKS.items() if pd.notna(row[name])
    )
    text += or_blank(row["capacity_bytes"], lambda capacity: f", of {size(capacity)}")
    if len(run.ranks) > 1:
        stage = or_blank(row["stage"], " (stage {})".format)
        text = f"rank {row['rank']}{stage} is fullest, with {text}"
    if peak_at := _peak_at(run, row):
        text += f" (peak: {peak_at})"
    if row["growth_bytes"] > 0:
        text += f"; it grows by {size(row['growth_bytes'])} a step"
    return text


def memory(run: RunData, most: int = 12) -> Sheet:
    """Tabulate the ranks' memory peaks that the capture has. Each stage's fullest come first."""
    if run.memory_peaks.empty:
        return Sheet([], [])
    first = fullest_of_each_stage(run, most)
    table = pd.concat([first, _fullest_first(run).drop(first.index)]).head(MOST_ROWS)
    sizes = [name for name in _SIZES if table[name].notna().any()]
    numbers = ["rank", "stage"] if table["stage"].notna().any() else ["rank"]
    rows = [
        [
            *(or_blank(row[name], str) for name in numbers),
            *(or_blank(row[name], size) for name in sizes),
            _peak_at(run, row),
        ]
        for row in table.to_dict("records")
    ]
    head = [Numeric(word.capitalize()) for word in (*numbers, *map(_SIZES.__getitem__, sizes))]
    unseen = (
        "nsys cannot see how much of an allocator's pool is in use."
        if "peak_device_bytes" in sizes
        else "The headroom is at most this, as PyTorch does not see CUDA's and NCCL's own memory."
    )
    pages = paging(most, "memory_peaks", len(run.memory_peaks))
    return Sheet([*head, "Peak"], rows, f"The fullest first. {unseen}", paging=pages)
