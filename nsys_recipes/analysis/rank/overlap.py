"""One rank's figures for single kernels, streams and kernel names."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ...common.vocabulary import COMPUTE
from ...intervals import Array, Spans, complement, containing, covered, union
from ...model import Kernels, Trace
from ...readers.assemble import renumber
from .sweep import Table

_BATCH = 500_000
_FEWEST_SAMPLES = 5
_NOISE_SAMPLE = 1_000_000
SUMS = ("count", "duration_ns", "communication_ns", "compute_ns")


class KernelOverlap:
    def __init__(self, trace: Trace, label: Array) -> None:
        self.kernels, self.computes = trace.kernels, label == COMPUTE
        self.name_code, names = pd.factorize(np.array(trace.short_names, object))
        self.names: list[str] = list(names)
        # A kernel is under *another* of its own kind where at least two of that kind run.
        self.under = {
            (kind, depth): union(self.kernels.start[rows], self.kernels.end[rows], depth)
            for kind, rows in (("compute", self.computes), ("communication", ~self.computes))
            for depth in (1, 2)
        }

    def batches(self, low: int, high: int) -> Iterator[Table]:
        """The kernels that touch low..high, clipped to it, with their time under each kind of kernel."""
        stop = int(np.searchsorted(self.kernels.start, high, side="right"))
        for first in range(0, stop, _BATCH):
            rows = slice(first, min(first + _BATCH, stop))
            start, end = self.kernels.start[rows], self.kernels.end[rows]
            keep = np.where(end > start, (end > low) & (start < high), start >= low)
            start, end, computes = (start[keep].clip(low), end[keep].clip(None, high), self.computes[rows][keep])
            table = {"start": start, "end": end, "computes": computes, "duration_ns": end - start}
            table |= {"stream": self.kernels.stream[rows][keep], "name": self.name_code[self.kernels.name[rows][keep]]}
            for kind, own in (("compute", computes), ("communication", ~computes)):
                time = table[f"{kind}_ns"] = np.zeros(len(start), np.int64)
                for depth, part in ((2, own), (1, ~own)):
                    time[part] = covered(self.under[kind, depth], start[part], end[part])
            yield table

    def _streams(self, over: Spans) -> Iterator[Table]:
        for low, high in zip(*over):
            for batch in self.batches(low, high) if high > low else ():
                yield sums(batch, "stream")

    def by_subrange(self, ranges: Spans) -> Iterator[Table]:
        """Sums by stream. `ranges` is the window and then the sub-ranges; number 0 is what lies outside those."""
        inside = Spans(ranges.start[1:], ranges.end[1:])
        outside = complement(union(*inside), ranges.start[0], ranges.end[0])
        parts = [outside, *(Spans(inside.start[[i]], inside.end[[i]]) for i in range(len(inside.start)))]
        for number, over in enumerate(parts):
            for table in self._streams(over):
                yield table | {"subrange": np.full(len(table["stream"]), number)}

    def work(self, scope: Spans) -> tuple[Table, float]:
        """By name, the kernels that start in `scope`; and how much the durations of compute kernels jitter."""
        period = containing(scope, self.kernels.start).astype(np.int32)
        table = {"name": np.array(self.names, object)}
        inside = np.flatnonzero(period >= 0)
        computing = inside[self.computes[inside]]
        for prefix, rows in (("step", inside), ("compute", computing)):
            name, duration = self.name_code[self.kernels.name[rows]], self.kernels.end[rows] - self.kernels.start[rows]
            table[f"{prefix}_count"] = np.bincount(name, minlength=len(self.names))
            table[f"{prefix}_ns"] = np.bincount(name, duration, len(self.names)).astype(np.int64)
        sampled = computing[:_NOISE_SAMPLE]
        sample = self.kernels.take(sampled)
        table |= self._slowdown(sample)
        used = table["step_count"] > 0
        return {column: values[used] for column, values in table.items()}, _jitter(sample, period[sampled])

    def _slowdown(self, kernels: Kernels) -> Table:
        """Compare kernels of one name and grid that ran alone with those mostly beside communication."""
        duration = kernels.end - kernels.start
        beside = covered(self.under["communication", 1], kernels.start, kernels.end)
        columns = {name: np.zeros(len(self.names)) for name in ("beside_count", "beside_ns", "if_alone_ns")}
        shape = renumber(kernels.name.astype(np.int64) << 32 | kernels.blocks)[0]
        alone, hidden = beside == 0, (2 * beside >= duration) & (beside > 0)
        enough = [np.bincount(shape, rows, shape.max(initial=0) + 1) >= _FEWEST_SAMPLES for rows in (alone, hidden)]
        for which in np.flatnonzero(enough[0] & enough[1]):
            same = shape == which
            low, usual, high = np.percentile(duration[same & alone], (25, 50, 75))
            if high - low <= 0.25 * usual:  # otherwise one name and grid hides several problem sizes
                slowed = duration[same & hidden]
                name = self.name_code[kernels.name[same.argmax()]]
                columns["beside_count"][name] += len(slowed)
                columns["beside_ns"][name] += len(slowed) * np.median(slowed)
                columns["if_alone_ns"][name] += len(slowed) * usual
        return {name: values.astype(np.int64) for name, values in columns.items()}


def sums(batch: Table, by: str) -> Table:
    code, values = renumber(batch[by])
    table = {by: values, "count": np.bincount(code, minlength=len(values))}
    return table | {name: np.bincount(code, batch[name], len(values)).astype(np.int64) for name in SUMS[1:]}


def _jitter(kernels: Kernels, step: Array) -> float:
    """How far kernels stray from the mean of the same kernel in the other steps, relative to their length.

    "The same" is the n-th of its name within the step; with one step, any of its name and grid.
    """
    duration = (kernels.end - kernels.start).astype(float)
    if not duration.any():
        return 0
    place = kernels.blocks
    if step[-1] > step[0]:
        key = renumber(step.astype(np.int64) << 32 | kernels.name)[0]
        order = np.argsort(key, kind="stable")
        place = np.empty(len(key), np.int64)
        place[order] = np.arange(len(key)) - np.r_[0, np.cumsum(np.bincount(key))][key[order]]
    same = pd.factorize(kernels.name.astype(np.int64) << 32 | place)[0]
    count = np.bincount(same)[same]
    usual = np.bincount(same, duration)[same] / count
    # A mean of few samples lies closer to them than the true one does.
    stray = np.abs(duration - usual) * np.sqrt(count / np.maximum(count - 1, 1))
    return float(stray.sum() / duration.sum())
