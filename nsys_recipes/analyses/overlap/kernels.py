"""How much of each kernel runs under other kernels, singly and summed by stream and by name."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ...bundle.writing import rank_parts as parts
from ...common.arrays import Array, Rows, batches, renumber
from ...common.vocabulary import COMPUTE, TRACE
from ...label.work import LabelledWork
from ...trace.intervals import Spans, complement, covered, union
from ...trace.model import Events, Kernels
from ..registry import rank_analysis
from ..settings import Settings


@dataclass(frozen=True, eq=False, repr=False)
class _Batch(Events):
    """Kernels clipped to a range, with their time under other kernels of each kind."""

    stream: Array
    name: Array  # a code of `Names`
    communication_ns: Array
    compute_ns: Array

    def sums(self, column: str) -> Rows:
        """Sum the kernels for each value of that column, into the columns of SUMS."""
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
    """The times at which kernels of one kind, compute or communication, run."""

    def __init__(self, kernels: Kernels, rows: Array) -> None:
        start, end = kernels.start[rows], kernels.end[rows]
        self._at_least_one = union(start, end)
        self._at_least_two = union(start, end, depth=2)

    def over(self, start: Array, end: Array, is_of_this_kind: Array) -> Array:
        """Return each kernel's time under *other* kernels of this kind.

        For a kernel that is itself of this kind, that is where at least two run.
        """
        time = np.zeros(len(start), np.int64)
        for cover, rows in (
            (self._at_least_two, is_of_this_kind),
            (self._at_least_one, ~is_of_this_kind),
        ):
            if len(cover.start):
                time[rows] = covered(cover, start[rows], end[rows])
        return time


class _Overlaps:
    """A source of a rank's kernels with their overlaps, a batch at a time."""

    def __init__(self, rank: LabelledWork) -> None:
        self._kernels = rank.trace.kernels
        self._latest_end = np.maximum.accumulate(self._kernels.end)
        self._computes = rank.label == COMPUTE
        self._names = rank.names
        self._compute = _Cover(self._kernels, self._computes)
        self._communication = _Cover(self._kernels, ~self._computes)

    def batches(self, low_ns: int, high_ns: int) -> Iterator[_Batch]:
        """Yield the kernels that touch that range. One of no length counts where it starts."""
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
                name=self._names.code[kernels.name[touches]],
                communication_ns=self._communication.over(start, end, ~computes),
                compute_ns=self._compute.over(start, end, computes),
            )


def _kernel_rows(batch: _Batch, rank: LabelledWork) -> pa.RecordBatch:
    short_code, short_names = pd.factorize(rank.names.short)
    origin = rank.trace.origin
    duration = batch.duration
    columns = {
        "Name": parts.coded_text(short_code[batch.name], list(short_names)),
        "Start": batch.start + rank.shift_ns,
        "End": batch.end + rank.shift_ns,
        "PID": np.full(len(batch), origin.pid),
        "DeviceID": np.full(len(batch), origin.device),
        "Communication Overlap": parts.percent(batch.communication_ns, duration),
        "Compute Overlap": parts.percent(batch.compute_ns, duration),
        "Exclude Compute Overlap Duration": duration - batch.compute_ns,
        "Rank": np.full(len(batch), rank.number),
        "StreamID": batch.stream.astype(np.int64),
    }
    return pa.RecordBatch.from_pydict(columns, parts.KERNEL_ROWS)


def streams_by_subrange(rank: LabelledWork, subranges: Spans) -> Iterator[Rows]:
    """Sum by stream within each sub-range. Number 0 is what they leave of the window."""
    overlaps = _Overlaps(rank)
    outside = complement(union(*subranges), *rank.extent)
    pieces = [(0, start, end) for start, end in zip(*outside)]
    pieces += [(number, *edges) for number, edges in enumerate(zip(*subranges), 1)]
    for number, start, end in pieces:
        if start < end:
            for batch in overlaps.batches(start, end):
                sums = batch.sums("stream")
                yield sums | {"subrange": np.full(len(sums["stream"]), number)}


def write_kernel_rows(rank: LabelledWork, folder: Path) -> None:
    """Write the rank's part of the predecessor's table with a row for each kernel."""
    with parts.part_writer(folder, rank.number, parts.KERNEL_ROWS) as writer:
        for batch in _Overlaps(rank).batches(*rank.extent):
            writer.write_batch(_kernel_rows(batch, rank))


@rank_analysis
def overlap(rank: LabelledWork, settings: Settings) -> Iterator[tuple[str, Rows]]:
    """Sum the overlaps by name and by stream, a batch of kernels at a time.

    For compute_comm_trace it also does what `write_kernel_rows` does, from the same batches.
    """
    names = rank.names
    with ExitStack() as stack:
        writer = None
        if settings.recipe == TRACE:
            part = parts.part_writer(settings.parts, rank.number, parts.KERNEL_ROWS)
            writer = stack.enter_context(part)
        for batch in _Overlaps(rank).batches(*rank.extent):
            if writer is not None:
                writer.write_batch(_kernel_rows(batch, rank))
            by_name = batch.sums("name")
            code = by_name["name"]
            yield "names", by_name | {"name": names.telling[code], "short_name": names.short[code]}
            yield "streams", batch.sums("stream")
