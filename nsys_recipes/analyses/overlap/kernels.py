"""How much of each kernel runs under other kernels, singly and summed by stream and by name."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ...bundle.writing import rank_parts as parts
from ...common.arrays import Array, Rows, batches, combinations, renumber
from ...common.vocabulary import COMPUTE
from ...label.kernels.kernel_names import telling_name
from ...trace.intervals import Spans, complement, covered, union
from ...trace.model import Events, Kernels, Trace
from ..registry import Subject, rank_analysis


@dataclass(frozen=True, eq=False, repr=False)
class _Batch(Events):
    """Kernels clipped to a range, with their time under other kernels of each kind."""

    stream: Array
    name: Array  # a code of `Names`
    communication_ns: Array
    compute_ns: Array

    def sums(self, column: str) -> Rows:
        """A row for each value of that column, with the columns of SUMS."""
        code, values = renumber(getattr(self, column))
        code = code.astype(np.intp)  # once, rather than in each bincount

        def total(ns: Array) -> Array:
            return np.bincount(code, ns, len(values)).astype(np.int64)

        return {
            column: values,
            "count": np.bincount(code, minlength=len(values)),
            "duration_ns": total(self.duration),
            "communication_ns": total(self.communication_ns),
            "compute_ns": total(self.compute_ns),
        }


class _Cover:
    """Where the kernels of one kind run."""

    def __init__(self, kernels: Kernels, rows: Array) -> None:
        start, end = kernels.start[rows], kernels.end[rows]
        self._at_least_one = union(start, end)
        self._at_least_two = union(start, end, depth=2)

    def over(self, start: Array, end: Array, is_of_this_kind: Array) -> Array:
        """Each kernel's time under *other* kernels of this kind: where two run, if it is one."""
        time = np.zeros(len(start), np.int64)
        for cover, rows in (
            (self._at_least_two, is_of_this_kind),
            (self._at_least_one, ~is_of_this_kind),
        ):
            if len(cover.start):
                time[rows] = covered(cover, start[rows], end[rows])
        return time


class Names(NamedTuple):
    """A rank's kernel names. Instances of a template that do the same thing share one."""

    code: Array  # for each full name, an index into the next two
    telling: Array
    short: Array  # the function alone, as the predecessor has it

    @classmethod
    def of(cls, trace: Trace) -> "Names":
        """Gather them."""
        telling = list(map(telling_name, trace.kernel_names, trace.short_names))
        telling_names, short_names = np.array([telling, trace.short_names], object).reshape(2, -1)
        code, example = combinations(telling_names, short_names)
        return cls(code, telling_names[example], short_names[example])


class _Overlaps:
    """Gives a rank's kernels with their overlaps, a batch at a time."""

    def __init__(self, subject: Subject) -> None:
        self._kernels = subject.trace.kernels
        self._latest_end = np.maximum.accumulate(self._kernels.end)
        self._computes = subject.label == COMPUTE
        self.names = Names.of(subject.trace)
        self._compute = _Cover(self._kernels, self._computes)
        self._communication = _Cover(self._kernels, ~self._computes)

    def batches(self, low_ns: int, high_ns: int) -> Iterator[_Batch]:
        """The kernels that touch that range. One of no length counts where it starts."""
        stop = int(np.searchsorted(self._kernels.start, high_ns, side="right"))
        first = int(np.searchsorted(self._latest_end, low_ns))
        for rows in batches(stop, first):
            kernels = self._kernels.take(rows)
            overlaps_range = (kernels.end > low_ns) & (kernels.start < high_ns)
            touches = np.where(kernels.end > kernels.start, overlaps_range, kernels.start >= low_ns)
            start = kernels.start[touches].clip(low_ns)
            end = kernels.end[touches].clip(None, high_ns)
            computes = self._computes[rows][touches]
            yield _Batch(
                start=start,
                end=end,
                stream=kernels.stream[touches],
                name=self.names.code[kernels.name[touches]],
                communication_ns=self._communication.over(start, end, ~computes),
                compute_ns=self._compute.over(start, end, computes),
            )


def _kernel_rows(batch: _Batch, names: Names, subject: Subject) -> pa.RecordBatch:
    short_code, short_names = pd.factorize(names.short)
    origin, plan = subject.trace.origin, subject.plan
    duration = batch.duration
    columns = {
        "Name": parts.coded_text(short_code[batch.name], list(short_names)),
        "Start": batch.start + plan.window.shift_ns,
        "End": batch.end + plan.window.shift_ns,
        "PID": np.full(len(batch), origin.pid),
        "DeviceID": np.full(len(batch), origin.device),
        "Communication Overlap": parts.percent(batch.communication_ns, duration),
        "Compute Overlap": parts.percent(batch.compute_ns, duration),
        "Exclude Compute Overlap Duration": duration - batch.compute_ns,
        "Rank": np.full(len(batch), plan.rank),
        "StreamID": batch.stream.astype(np.int64),
    }
    return pa.RecordBatch.from_pydict(columns, parts.KERNEL_ROWS)


def _by_subrange(overlaps: _Overlaps, ranges: Spans) -> Iterator[Rows]:
    """Sums by stream for each sub-range. Number 0 is what they leave of the window."""
    outside = complement(union(ranges.start[1:], ranges.end[1:]), ranges.start[0], ranges.end[0])
    pieces = [(0, start, end) for start, end in zip(*outside)]
    pieces += [(number, *edges) for number, edges in enumerate(zip(*ranges)) if number > 0]
    for number, start, end in pieces:
        if start < end:
            for batch in overlaps.batches(start, end):
                sums = batch.sums("stream")
                yield sums | {"subrange": np.full(len(sums["stream"]), number)}


@rank_analysis
def overlap(subject: Subject) -> Iterator[tuple[str, Rows]]:
    """Gives sums for each batch of kernels, which the coordinator adds up."""
    plan = subject.plan
    overlaps = _Overlaps(subject)
    with ExitStack() as stack:
        writer = None
        if subject.kernel_parts:
            part = parts.part_writer(subject.kernel_parts, plan.rank, parts.KERNEL_ROWS)
            writer = stack.enter_context(part)
        for batch in overlaps.batches(*plan.window.extent):
            if writer is not None:
                writer.write_batch(_kernel_rows(batch, overlaps.names, subject))
            by_name = batch.sums("name")
            code, names = by_name["name"], overlaps.names
            yield "names", by_name | {"name": names.telling[code], "short_name": names.short[code]}
            yield "streams", batch.sums("stream")
    if plan.subranges:
        for sums in _by_subrange(overlaps, plan.ranges):
            yield "subrange_streams", sums
