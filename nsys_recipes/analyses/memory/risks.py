"""The findings about memory: a GPU that is nearly full, growth, and a pool that lies unused."""

from collections.abc import Iterator

import pandas as pd

from ...bundle import paths
from ...bundle.summary import Finding
from ...bundle.tables import RunTables
from ...common.text import plural, size
from ..facts import RunFacts

# With less of the capacity free, a slightly longer batch can end the job.
_LEAST_HEADROOM = 0.05

# Growth is steady if this part of the steps end higher, and so many at least. It matters if it
# would fill the GPU within a usual run.
_STEADILY = 0.75
_FEWEST_RISES = 3
_STEPS_OF_A_RUN = 100_000

# This part of the GPU in a pool that is never in use would hold a larger batch.
_MUCH_UNUSED = 0.15


def _who(row: pd.Series, facts: RunFacts) -> str:
    stage = facts.stages.get(row["rank"])
    return f"rank {row['rank']}" + ("" if stage is None else f" (stage {stage})")


def _finding(text: str, rows: pd.DataFrame, fix: str) -> Finding:
    if others := len(rows) - 1:
        text += f" The same holds on {plural(others, 'more rank')}."
    return Finding("memory", None, None, text, tuple(sorted(rows["rank"].tolist())), fix=fix)


def _nearly_full(peaks: pd.DataFrame, facts: RunFacts) -> Iterator[Finding]:
    full = peaks[peaks["headroom_bytes"] < _LEAST_HEADROOM * peaks["capacity_bytes"]]
    if not full.empty:
        row = full.loc[full["headroom_bytes"].idxmin()]
        free, capacity = size(max(row["headroom_bytes"], 0)), size(row["capacity_bytes"])
        text = f"Memory is nearly full on {_who(row, facts)}: at most {free} of {capacity} is free"
        where = f" (range {paths.last_names(row['path'])})" if isinstance(row["path"], str) else ""
        yield _finding(f"{text} at the peak{where}.", full, "recompute")


def _growing(peaks: pd.DataFrame, steps: pd.Series, facts: RunFacts) -> Iterator[Finding]:
    changes = peaks["rank"].map(steps).astype(float) - 1
    rises, growth = peaks["growing_steps"].astype(float), peaks["growth_bytes"]
    until_full = peaks["headroom_bytes"].astype(float) / growth.where(growth > 0)
    is_steady = (rises >= _FEWEST_RISES) & (rises >= _STEADILY * changes)
    growing = peaks[is_steady & (until_full < _STEPS_OF_A_RUN)]
    if not growing.empty:
        worst = until_full[growing.index].idxmin()
        row = peaks.loc[worst]
        text = (
            f"Memory grows by {size(row['growth_bytes'])} a step on {_who(row, facts)}. If that "
            f"goes on, the GPU is full in {plural(max(int(until_full[worst]), 0), 'step')}. A leak "
            "does that, and so does a cache that fills."
        )
        yield _finding(text, growing, "find-leak")


def _unused(peaks: pd.DataFrame, facts: RunFacts) -> Iterator[Finding]:
    wasteful = peaks[peaks["unused_bytes"].fillna(0) > _MUCH_UNUSED * peaks["capacity_bytes"]]
    if not wasteful.empty:
        row = wasteful.loc[wasteful["unused_bytes"].idxmax()]
        text = (
            f"On {_who(row, facts)}, {size(row['unused_bytes'])} of the allocator's pool of "
            f"{size(row['peak_reserved_bytes'])} is unused even at the peak. It is fragmented, or "
            "left from before the capture."
        )
        yield _finding(text, wasteful, "allocator")


def of_memory(run: RunTables, facts: RunFacts) -> Iterator[Finding]:
    """Yield the findings about memory. They cost no time, and all need the GPU's capacity.

    Each has the name of its fix.
    """
    peaks = run.memory_peaks.dropna(subset="capacity_bytes")
    if not peaks.empty:
        yield from _nearly_full(peaks, facts)
        yield from _growing(peaks, run.ranks.set_index("rank")["steps"], facts)
        yield from _unused(peaks, facts)
