"""A rank's memory over time and at its peak. Times are the host's, as that is what allocates.

A *level* is one measure of memory. From the innermost, they are allocated, reserved and device.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from ...common.arrays import Array, Rows
from ...common.vocabulary import MEMORY_LEVELS, NO_RANGE, PHASES
from ...label.rank import LabelledRank
from ...label.timeline.window import RankWindow
from ...trace.intervals import last_at_or_before
from ...trace.model import NONE, MemoryEvents, Trace
from ..clipping import HostClock
from ..registry import rank_analysis
from ..settings import Settings


def in_window(trace: Trace, window: RankWindow) -> MemoryEvents:
    """Return a rank's memory events: all of them, unless the time flags cut the window.

    If its start is cut, the first event gives the levels at that start.
    """
    events = trace.memory
    low_ns, high_ns = window.extent
    if any((work.end > high_ns).any() for work in trace.gpu_work):
        events = events.take(events.time <= high_ns)
    if any((work.start[:1] < low_ns).any() for work in trace.gpu_work):
        first = max(int(last_at_or_before(events.time, np.array(low_ns))), 0)
        events = events.take(slice(first, None))
        events = replace(events, time=events.time.clip(low_ns))
    return events


def _sampled(events: MemoryEvents, levels: list[Array], most: int) -> Array:
    """Choose the events to keep: the highest and lowest of each level in each slice of time."""
    if len(events) <= most:
        return np.arange(len(events))
    slices = most // (2 * len(levels))
    edges = np.linspace(events.time[1], events.time[-1], slices)
    in_slice = pd.DataFrame(dict(enumerate(levels))).groupby(last_at_or_before(edges, events.time))
    kept = (in_slice.idxmax().to_numpy(), in_slice.idxmin().to_numpy(), [0, len(events) - 1])
    return np.unique(np.concatenate([np.ravel(rows) for rows in kept]))


def _growth(rank: LabelledRank, events: MemoryEvents, level: Array) -> tuple[float, float]:
    """Return a level's mean change per step, and how many steps end higher than the one before.

    Each step is looked at when its last kernel is launched, which is the same point of the program.
    """
    steps = rank.window.steps
    if len(steps) <= 1 or not rank.trace.has_launches:
        return np.nan, np.nan
    ends = HostClock(rank.trace).at(steps.end)
    changes = np.diff(level[last_at_or_before(events.time, ends).clip(0)])
    return float(changes.mean()), float((changes > 0).sum())


def _circumstances(rank: LabelledRank, events: MemoryEvents, row: int) -> Rows:
    """Say when, and in which phase and range, the peak at the event `row` is reached.

    Memory is taken to be allocated for the kernel that is launched next.
    """
    time_ns, kernel_ns, phase, path = np.nan, np.nan, None, None
    if row > 0:
        kernels, tree = rank.trace.kernels, rank.tree
        time = events.time[row : row + 1]
        time_ns = time[0] + rank.shift_ns
        thread = events.thread[row : row + 1]
        if len(later := np.flatnonzero(kernels.launch >= time[0])):
            following = later[[kernels.launch[later].argmin()]]
            phase = PHASES[rank.purposes.phase[following[0]]]
            kernel_ns = kernels.start[following[0]] + rank.shift_ns
            thread = np.where(thread == NONE, kernels.thread[following], thread)
        path = tree.paths[tree.path_at(tree.rows_at(thread, time))[0]]
    return {
        "time_ns": np.array([time_ns], float),
        "kernel_ns": np.array([kernel_ns], float),
        "phase": np.array([phase], object),
        "path": np.array([None if path == NO_RANGE else path], object),
    }


@rank_analysis
def memory(rank: LabelledRank, settings: Settings) -> Iterator[tuple[str, Rows]]:
    """Measure a rank's rows of the tables `memory` and `memory_peaks`.

    The peak's circumstances and the growth are those of the innermost level that is recorded.
    """
    events = in_window(rank.trace, rank.window)
    if not len(events):
        return
    levels = {name: getattr(events, name) for name in MEMORY_LEVELS}
    known = [level for level in levels.values() if level[0] != NONE]
    rows = _sampled(events, known, settings.most_samples)
    samples = {name: level[rows].astype(np.int64) for name, level in levels.items()}
    yield "memory", {"time_ns": events.time[rows] + rank.shift_ns} | samples

    peaks = {name: np.nan if level[0] == NONE else level.max() for name, level in levels.items()}
    capacity = rank.trace.origin.gpu.capacity_bytes or np.nan
    growth, growing_steps = _growth(rank, events, known[0])
    row = {f"peak_{name}": peak for name, peak in peaks.items()} | {
        "capacity_bytes": capacity,
        "headroom_bytes": capacity - known[-1].max(),
        "unused_bytes": peaks["reserved_bytes"] - peaks["allocated_bytes"],
        "growth_bytes": growth,
        "growing_steps": growing_steps,
    }
    numbers = {name: np.array([value], float) for name, value in row.items()}
    yield "memory_peaks", numbers | _circumstances(rank, events, int(known[0].argmax()))
