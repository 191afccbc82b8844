"""The tables with a row per kernel or change of state, too large to send between processes.

Each worker writes its rank's part as an Arrow stream, and one then joins the parts into Parquet a
batch at a time. The names and columns are the predecessor's: see docs/bundle.md.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ...common.arrays import Array
from ...common.atomic import written_whole
from ...common.vocabulary import TRACE
from .tables import parquet_writer

_FILTERED_BY = ("start", "end", "rank")

TEXT = pa.dictionary(pa.int32(), pa.string())

# The columns of rank_trace.parquet.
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

# The columns of type_REPORT.parquet.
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
    """Return `part` as a percentage of `whole`, and 0 where the whole is 0."""
    return np.asarray(100 * part / np.maximum(whole, 1))


def coded_text(codes: Array, values: list[str]) -> pa.Array:
    """Build a column of type TEXT from codes that index `values`."""
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32), pa.array(values, pa.string()))


@contextmanager
def part_writer(folder: Path, rank: int, schema: pa.Schema) -> Iterator[pa.RecordBatchStreamWriter]:
    """Open a writer for a rank's part. Dask may run a task twice, so it is written atomically."""
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with (
        written_whole(folder / str(rank)) as draft,
        draft.open("wb") as file,
        pa.ipc.new_stream(file, schema, options=options) as writer,
    ):
        yield writer


def _metadata_for_index(schema: pa.Schema, index: str) -> dict[str, str]:
    """Return the Parquet metadata that makes pandas read the text column `index` as the index."""
    empty = schema.empty_table().to_pandas().astype({index: object}).set_index(index)
    described = json.loads(pa.Table.from_pandas(empty).schema.metadata[b"pandas"])
    for column in described["columns"]:
        if column["name"] == index:
            column |= {"pandas_type": "unicode", "numpy_type": "object"}
    return {"pandas": json.dumps(described)}


class Joined(NamedTuple):
    """One file of the recipe's large table, joined from the parts of some ranks."""

    name: str
    ranks: list[int]
    schema: pa.Schema
    pandas_index: str | None = None

    @property
    def file_name(self) -> str:
        """The file's name in a bundle."""
        return f"{self.name}.parquet"

    def write(self, parts: Path, folder: Path) -> None:
        """Join the ranks' parts. Only the columns by which people filter get statistics."""
        schema = self.schema
        integers = [field.name for field in schema if field.type == pa.int64()]
        with parquet_writer(
            folder / self.file_name,
            schema,
            use_dictionary=[field.name for field in schema if field.type == TEXT],
            column_encoding=dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
            write_statistics=[name for name in integers if name.lower() in _FILTERED_BY],
            store_schema=False,  # so that readers get plain strings rather than categories
        ) as writer:
            for rank in self.ranks:
                with (parts / str(rank)).open("rb") as part:
                    for batch in pa.ipc.open_stream(part):
                        writer.write_batch(batch)
            if self.pandas_index:
                writer.add_key_value_metadata(_metadata_for_index(schema, self.pandas_index))


def joined_files(recipe: str, ranks: pd.DataFrame) -> list[Joined]:
    """List the files of the recipe's large table. `ranks` is the table of that name."""
    if recipe == TRACE:
        return [Joined("rank_trace", ranks["rank"].tolist(), KERNEL_ROWS, pandas_index="Name")]
    return [
        Joined(f"type_{label}", numbers.tolist(), STATE_ROWS)
        for label, numbers in ranks.groupby("file")["rank"]
    ]
