"""How much of each kernel runs under other kernels, singly and summed by stream and by name."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from ...common.arrays import BATCH_ROWS, Array, Rows, renumber
from ...common.vocabulary import COMPUTE
from ...intervals import Spans, complement, covered, union
from ...model import Events, Kernels
from ...results import parts
from .registry import Subject, rank_analysis


@dataclass(frozen=True, eq=False, repr=False)
class _Batch(Events):
    """Kernels clipped to a range, with their time under other kernels of each kind."""

    stream: Array
    name: Array  # index into the distinct short names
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


def distinct_short_names(subject: Subject) -> tuple[Array, Array]:
    """A code for each full name, and the short names. Instances of a template share one."""
    code, names = pd.factorize(np.array(subject.trace.short_names, object))
    return code, names


class _Overlaps:
    """Gives a rank's kernels with their overlaps, a batch at a time."""

    def __init__(self, subject: Subject) -> None:
        self._kernels = subject.trace.kernels
        self._computes = subject.label == COMPUTE
        self._name_code, self.names = distinct_short_names(subject)
        self._compute = _Cover(self._kernels, self._computes)
        self._communication = _Cover(self._kernels, ~self._computes)

    def batches(self, low_ns: int, high_ns: int) -> Iterator[_Batch]:
        """The kernels that touch that range. One of no length counts where it starts."""
        stop = int(np.searchsorted(self._kernels.start, high_ns, side="right"))
        for first in range(0, stop, BATCH_ROWS):
            rows = slice(first, min(first + BATCH_ROWS, stop))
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
                name=self._name_code[kernels.name[touches]],
                communication_ns=self._communication.over(start, end, ~computes),
                compute_ns=self._compute.over(start, end, computes),
            )


def _kernel_rows(batch: _Batch, names: list[str], subject: Subject) -> pa.RecordBatch:
    origin, plan = subject.trace.origin, subject.plan
    duration = batch.duration
    columns = {
        "Name": parts.coded_text(batch.name, names),
        "Start": batch.start + plan.placement.shift_ns,
        "End": batch.end + plan.placement.shift_ns,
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
        for batch in overlaps.batches(*plan.placement.window):
            if writer is not None:
                writer.write_batch(_kernel_rows(batch, list(overlaps.names), subject))
            by_name = batch.sums("name")
            yield "names", by_name | {"name": overlaps.names[by_name["name"]]}
            yield "streams", batch.sums("stream")
    if plan.subranges:
        for sums in _by_subrange(overlaps, plan.ranges):
            yield "subrange_streams", sums
