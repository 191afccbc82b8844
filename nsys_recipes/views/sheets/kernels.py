"""Tables of kernels: by stream, by name, and singly."""

from typing import Any

import pyarrow.parquet as pq

from ...bundle.outcome import RunData
from ...common.text import percent
from ...common.vocabulary import NS_PER_S, title
from ..elements import Sheet
from .cells import MOST_ROWS, milliseconds, numeric, or_blank, paging

_WHAT_IS_SUMMED = "Sums over all ranks and the whole window."
_LAUNCHES_LISTED = 500
_OVERLAP_HEADINGS = ("Duration, ms", "Under communication", "Under compute")


def _sums(row: Any) -> list[str]:
    return [
        f"{row.count:,}",
        milliseconds(row.duration_ns),
        percent(row.communication_ns, row.duration_ns),
        percent(row.compute_ns, row.duration_ns),
    ]


def streams(run: RunData, most: int = 24) -> Sheet:
    """Tabulate the streams, summed over ranks, the busiest first."""
    table = run.streams.groupby("stream", as_index=False).sum()
    labels = run.activity.groupby("stream")["label"].unique()
    rows = [
        [
            str(row.stream),
            ", ".join(map(title, sorted(labels.get(row.stream, [])))),
            *_sums(row),
            milliseconds(row.duration_ns - row.compute_ns),
        ]
        for row in table.sort_values("duration_ns", ascending=False).head(MOST_ROWS).itertuples()
    ]
    head = [
        *numeric("Stream"),
        "Runs",
        *numeric("Count", *_OVERLAP_HEADINGS, "Not under compute, ms"),
    ]
    return Sheet(head, rows, _WHAT_IS_SUMMED, paging=paging(most, "grouped_stream", len(table)))


def kernel_names(run: RunData, most: int = 15) -> Sheet:
    """Tabulate the kernels by name, those that take most time first."""
    rows = []
    for row, kernel_class in zip(run.kernels.head(MOST_ROWS).itertuples(), run.kernels["class"]):
        slowdown = f"{row.beside_ns / row.if_alone_ns:.2f}×" if row.if_alone_ns else ""
        rows.append([row.name, or_blank(kernel_class, str), *_sums(row), slowdown])
    head = [
        "Kernel",
        "Class",
        *numeric("Count", *_OVERLAP_HEADINGS, "Slowdown beside communication"),
    ]
    return Sheet(head, rows, _WHAT_IS_SUMMED, paging=paging(most, "kernels", len(run.kernels)))


def kernel_launches(run: RunData, most: int = 10) -> Sheet:
    """Tabulate the first kernels of rank_trace.parquet, which is too large to hold in a result."""
    if run.path is None or not (path := run.path / "rank_trace.parquet").exists():
        return Sheet([], [], "Only a bundle of compute_comm_trace has a row per kernel.")
    with path.open("rb") as stream:
        file = pq.ParquetFile(stream)
        first_batch = next(file.iter_batches(_LAUNCHES_LISTED), None)
    rows = [
        [
            kernel["Name"],
            str(kernel["Rank"]),
            str(kernel["StreamID"]),
            f"{kernel['Start'] / NS_PER_S:.6f}",
            milliseconds(kernel["End"] - kernel["Start"]),
            f"{kernel['Communication Overlap']:.1f}%",
            f"{kernel['Compute Overlap']:.1f}%",
        ]
        for kernel in (first_batch.to_pylist() if first_batch else [])
    ]
    head = ["Kernel", *numeric("Rank", "Stream", "Start, s", *_OVERLAP_HEADINGS)]
    return Sheet(head, rows, paging=paging(most, "rank_trace", file.metadata.num_rows))
