"""The tables with a row per kernel or per change of state, which are too large to send.

Each worker writes its rank's part as an Arrow stream, and the parts are joined into Parquet a batch
at a time. The names and columns are the predecessor's: see docs/predecessor.md.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..common.arrays import Array
from ..common.atomic import written_whole

TEXT = pa.dictionary(pa.int32(), pa.string())

# rank_trace.parquet
KERNEL_ROWS = pa.schema(
    {
        "Name": TEXT,
        "Start": pa.int64(),
        "End": pa.int64(),
        "PID": pa.int64(),
        "DeviceID": pa.int64(),
        "Communication Overlap": pa.float64(),
        "Compute Overlap": pa.float64(),
        "Exclude Compute Overlap Duration": pa.int64(),
        "Rank": pa.int64(),
        "StreamID": pa.int64(),
    }
)

# type_REPORT.parquet
STATE_ROWS = pa.schema(
    {
        "start": pa.int64(),
        "end": pa.int64(),
        "OverlapType": TEXT,
        "duration": pa.int64(),
        "Rank": pa.int64(),
    }
)


def percent(part: Array, whole: Array) -> Array:
    """0 where the whole is 0."""
    return np.asarray(100 * part / np.maximum(whole, 1))


def coded_text(codes: Array, values: list[str]) -> pa.Array:
    """A column of type TEXT."""
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32), pa.array(values, pa.string()))


@contextmanager
def part_writer(folder: Path, rank: int, schema: pa.Schema) -> Iterator[pa.RecordBatchStreamWriter]:
    """Dask may run a task twice, so a part appears whole or not at all."""
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with (
        written_whole(folder / str(rank)) as draft,
        draft.open("wb") as file,
        pa.ipc.new_stream(file, schema, options=options) as writer,
    ):
        yield writer


def consume_part(folder: Path, rank: int) -> Iterator[pa.RecordBatch]:
    """A part's batches. It is then deleted, so that the disk never holds the table twice."""
    path = folder / str(rank)
    with path.open("rb") as file:
        yield from pa.ipc.open_stream(file)
    path.unlink()
