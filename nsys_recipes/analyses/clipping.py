"""Clip a rank's events to what counts: its window, and its analysed steps."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..common.arrays import Array, Rows
from ..label.timeline.window import RankWindow
from ..trace.intervals import Spans, covered, union
from ..trace.model import NEVER, Trace


class Clipped(NamedTuple):
    """Each event's time within a rank's window, and within its analysed steps."""

    counts: Array  # whether it touches the window. One of no length counts where it starts
    window_ns: Array
    step_ns: Array

    @classmethod
    def of(cls, events: Spans, window: RankWindow) -> "Clipped":
        """Clip the events. Without steps, the window stands in for them."""
        low_ns, high_ns = window.extent
        window_ns = (events.end.clip(None, high_ns) - events.start.clip(low_ns)).clip(0)
        starts_inside = (events.start >= low_ns) & (events.start <= high_ns)
        counts = np.where(events.end > events.start, window_ns > 0, starts_inside)
        return cls(counts, window_ns, covered(union(*window.analysed), *events))


class HostClock:
    """A map from a time on the GPU to the time at which the host, which runs ahead, was there."""

    def __init__(self, trace: Trace) -> None:
        self._work = [work for work in trace.gpu_work if len(work)]
        self._latest = [np.maximum.accumulate(work.launch) for work in self._work]
        self._first_ns = min(
            int(work.launch.min(where=work.launch > NEVER, initial=work.start[0]))
            for work in self._work
        )

    def at(self, times: Array) -> Array:
        """Find when the host had launched all the work that starts before each time.

        Before any work has started, that is the host's first launch.
        """
        host = np.full(len(times), self._first_ns)
        for work, latest in zip(self._work, self._latest):
            started = np.searchsorted(work.start, times)
            host = np.maximum(host, np.where(started > 0, latest[started - 1], NEVER))
        return host


def at_most(rows: Rows, count: int, weight: Array, pooled: dict[str, str]) -> Rows:
    """Shorten a table by merging all but its `count` heaviest rows.

    In the other rows, the columns that `pooled` names get its texts, and rows that are then alike
    merge. Columns of text are keys, and the others are sums. So totals stay as they are.
    """
    if len(weight) <= count:
        return rows
    table = pd.DataFrame(rows)
    lightest = np.argsort(-weight, kind="stable")[count:]
    for column, text in pooled.items():
        table.loc[lightest, column] = text
    keys = [name for name, values in rows.items() if values.dtype == object]
    merged = table.groupby(keys, as_index=False, sort=False).sum()
    return {name: merged[name].to_numpy(values.dtype) for name, values in rows.items()}
