"""The table `events`: its columns, and how it is read. It is a folder with a file for each rank."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import pandas as pd
import pyarrow as pa

from .folder import opened
from .schema import THIRD_RELEASE, Table, integer, nanoseconds, text

EVENT_KINDS = ("kernel", "copy", "memset", "graph")

EVENTS = Table(
    "kernel, copy, memset or whole CUDA graph of the capture, whatever --start and --end are",
    integer("rank", "The rank's number"),
    text("kind", "kernel, copy, memset, or graph for one that was traced whole"),
    text("name", "As in the table `kernels`; for a copy, its direction"),
    integer("stream", "Its ID; null for a graph"),
    nanoseconds("start_ns", "When it starts, on the timeline. Nothing is clipped"),
    nanoseconds("end_ns", "When it ends"),
    nanoseconds("launch_ns", "When the host launched it or its graph"),
    integer("step", "The one in which it starts; null outside the rows of `steps`"),
    text(
        "phase",
        "Of a kernel: forward, backward, optimizer or unknown. A pipeline's send or receive lies "
        "between two passes, and has the phase of the kernels launched before it",
    ),
    text("class", "Of a kernel: such as gemm, attention or communication"),
    text(
        "range",
        "The path of ranges around its launch, and within its CUDA graph. Layers keep their "
        "numbers; other numbers read *",
    ),
    text("operator", "The innermost operator that launched it, such as aten::mm"),
    text(
        "source",
        "The innermost Python function outside PyTorch that launched it, or its forward operator, "
        "as `file(line): function`. It needs a PyTorch trace with stacks",
    ),
    text("role", "Of a kernel that counts as communication, and of a copy between GPUs"),
    text("communicator", "Of a communication kernel: its name in `communicators`"),
    nanoseconds("wait_ns", "How long it waits for the other members; null if it is unmatched"),
    nanoseconds("idle_ns", "How long the window was Empty just before this kernel or graph starts"),
    text("idle_cause", "The cause of most of that time, as in the table `idle`"),
    text("short_name", "Of a kernel: its function alone"),
    integer("bytes", "Of a copy or memset; of a communication kernel, as NCCL counts them", "B"),
    since=THIRD_RELEASE,
)
EVENTS.name = "events"
FOLDER = f"{EVENTS.name}.parquet"

_CODED_TEXT = pa.dictionary(pa.int32(), pa.string())
ARROW_SCHEMA = pa.schema(
    {column.name: _CODED_TEXT if column.kind == "text" else pa.int64() for column in EVENTS.columns}
)
_MAY_BE_NULL = ("stream", "launch_ns", "step", "wait_ns", "idle_ns", "bytes")


def file_of(bundle: Path, rank: int) -> Path:
    """Return a rank's file. The names sort as the ranks do, so the folder reads as one table."""
    return bundle / FOLDER / f"rank{rank:07}.parquet"


@cache
def pandas_metadata() -> dict[str, str]:
    """Return the Parquet metadata that makes pandas keep nullable integers as integers."""
    example = pd.DataFrame({name: pd.array([0], "Int64") for name in _MAY_BE_NULL})
    described = pa.Table.from_pandas(example, preserve_index=False).schema.pandas_metadata
    return {"pandas": json.dumps(described | {"column_indexes": []})}


def read_rank(
    bundle: Path, rank: int, columns: Sequence[str] | None = None, coded: Sequence[str] = ()
) -> pa.Table:
    """Read a rank's events, by default all columns. Text columns in `coded` are dictionaries."""
    with opened(file_of(bundle, rank), coded) as file:
        return file.read(columns, use_threads=False)


def read_events(bundle: Path, ranks: Sequence[int]) -> pd.DataFrame:
    """Read the events of those ranks, each rank's in the order of their starts."""
    if not ranks:
        return EVENTS.empty()
    tables = [read_rank(bundle, rank).sort_by("start_ns") for rank in ranks]
    return pa.concat_tables(tables).replace_schema_metadata(pandas_metadata()).to_pandas()
