"""Tables of kernels: by stream, by name, and singly."""

from typing import Any

import pyarrow.parquet as pq

from ...bundle.outcome import RunData
from ...common.vocabulary import NS_PER_S, title
from ..elements import Cell, Sheet
from .cells import (
    MOST_ROWS,
    kernel_cells,
    milliseconds,
    numeric,
    or_blank,
    paging,
    percent,
    without_blank_columns,
)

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


def _slowdown(row: Any) -> str:
    if not row.if_alone_ns:
        return ""
    factor = row.beside_ns / row.if_alone_ns
    return Cell(f"{factor:.2f}×", value=factor)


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
    table = run.kernels.head(MOST_ROWS)
    names = kernel_cells(table["name"], run)
    for name, kernel_class, row in zip(names, table["class"], table.itertuples()):
        rows.append([name, or_blank(kernel_class, str), *_sums(row), _slowdown(row)])
    head = [
        "Kernel",
        "Class",
        *numeric("Count", *_OVERLAP_HEADINGS, "Slowdown beside communication"),
    ]
    remark = f"{_WHAT_IS_SUMMED} A click on a name opens its full names, as the trace has them."
    pages = paging(most, "kernels", len(run.kernels))
    return without_blank_columns(Sheet(head, rows, remark, paging=pages))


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
            percent(kernel["Communication Overlap"], 100),
            percent(kernel["Compute Overlap"], 100),
        ]
        for kernel in (first_batch.to_pylist() if first_batch else [])
    ]
    head = ["Kernel", *numeric("Rank", "Stream", "Start, s", *_OVERLAP_HEADINGS)]
    return Sheet(head, rows, paging=paging(most, "rank_trace", file.metadata.num_rows))
