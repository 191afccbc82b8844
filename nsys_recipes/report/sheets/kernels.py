"""Tables of kernels: by stream, by name, and singly."""

from typing import Any

import pyarrow.parquet as pq

from ...common.text import percent, shorten
from ...common.vocabulary import NS_PER_S, title
from ...results.outcome import RunData
from ..views import Sheet
from .cells import milliseconds, numeric, or_blank, where_the_rest_is

_LONGEST_NAME = 60
_OVERLAP_HEADINGS = ("Duration, ms", "Under communication", "Under compute")


def _sums(row: Any) -> list[str]:
    return [
        f"{row.count:,}",
        milliseconds(row.duration_ns),
        percent(row.communication_ns, row.duration_ns),
        percent(row.compute_ns, row.duration_ns),
    ]


def streams(run: RunData, most: int = 24) -> Sheet:
    """The busiest, summed over ranks."""
    table = run.streams.groupby("stream", as_index=False).sum()
    labels = run.activity.groupby("stream")["label"].unique()
    rows = [
        [
            str(row.stream),
            ", ".join(map(title, sorted(labels.get(row.stream, [])))),
            *_sums(row),
            milliseconds(row.duration_ns - row.compute_ns),
        ]
        for row in table.sort_values("duration_ns", ascending=False).head(most).itertuples()
    ]
    head = [
        *numeric("Stream"),
        "Runs",
        *numeric("Count", *_OVERLAP_HEADINGS, "Not under compute, ms"),
    ]
    rest = where_the_rest_is(len(rows), len(table), "grouped_stream")
    return Sheet(head, rows, f"Sums over kernels and ranks. {rest}")


def kernel_names(run: RunData, most: int = 15) -> Sheet:
    """Those that take most time."""
    rows = []
    for row, kernel_class in zip(run.kernels.head(most).itertuples(), run.kernels["class"]):
        slowdown = f"{row.beside_ns / row.if_alone_ns:.2f}×" if row.if_alone_ns else ""
        rows.append(
            [shorten(row.name, _LONGEST_NAME), or_blank(kernel_class, str), *_sums(row), slowdown]
        )
    head = [
        "Kernel",
        "Class",
        *numeric("Count", *_OVERLAP_HEADINGS, "Slowdown beside communication"),
    ]
    return Sheet(head, rows, where_the_rest_is(len(rows), len(run.kernels), "kernels"))


def kernel_launches(run: RunData, most: int = 10) -> Sheet:
    """The first rows of rank_trace.parquet, which is too large to be held in a result."""
    if run.path is None or not (path := run.path / "rank_trace.parquet").exists():
        return Sheet([], [], "Only a bundle of compute_comm_trace has a row per kernel.")
    with path.open("rb") as stream:
        file = pq.ParquetFile(stream)
        first_batch = next(file.iter_batches(most), None)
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
    return Sheet(head, rows, where_the_rest_is(len(rows), file.metadata.num_rows, "rank_trace"))
