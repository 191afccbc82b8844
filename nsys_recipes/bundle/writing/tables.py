"""Write tables as Parquet and as CSV."""

import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from ...common.atomic import written_whole
from ...common.text import cell_safe
from ..folder import Tables

_WITHOUT_HEADER = pyarrow.csv.WriteOptions(include_header=False)


def write_parquet(table: pd.DataFrame, path: Path) -> None:
    """Write a DataFrame as Parquet. Its index is kept if that has a name."""
    arrow = pa.Table.from_pandas(table, preserve_index=any(table.index.names), nthreads=1)
    with path.open("wb") as file:
        pq.write_table(arrow, file)


def write_batches(batches: Iterator[pa.Table], path: Path) -> None:
    """Write a table that comes in one batch or more. The file appears whole or not at all."""
    first = next(batches)
    with (
        written_whole(path) as draft,
        draft.open("wb") as file,
        pq.ParquetWriter(file, first.schema) as writer,
    ):
        writer.write_table(first)
        del first
        for batch in batches:
            writer.write_table(batch)


def write_tables(tables: Mapping[str, pd.DataFrame], folder: Path) -> None:
    """Write each table into the folder. One that is unchanged in a file of its own is copied."""
    for name in tables:
        path = folder / f"{name}.parquet"
        path.parent.mkdir(exist_ok=True)
        if isinstance(tables, Tables) and name in tables.on_disk:
            shutil.copyfile(tables.file_of(name), path)
        else:
            write_parquet(tables[name], path)


def _for_csv(column: pa.Array) -> pa.Array:
    """Prepare a column for CSV: join lists with spaces, and make text safe for spreadsheets.

    Text is made safe once for each distinct value.
    """
    if pa.types.is_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), " ")
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    encoded = column.dictionary_encode()
    safe = pa.array(map(cell_safe, encoded.dictionary.to_pylist()), pa.string())
    return safe.take(encoded.indices)


def _index_first(file: pq.ParquetFile) -> list[str]:
    pandas_metadata = json.loads((file.metadata.metadata or {}).get(b"pandas", "{}"))
    index = [name for name in pandas_metadata.get("index_columns", []) if isinstance(name, str)]
    return list(dict.fromkeys([*index, *file.schema_arrow.names]))


def write_csv_beside(parquet: Path) -> None:
    """Convert a Parquet file or a folder of them to CSV, in batches, as it may exceed memory."""
    paths = sorted(parquet.iterdir()) if parquet.is_dir() else [parquet]
    with parquet.with_suffix(".csv").open("wb") as target:
        for path in paths:
            with path.open("rb") as source:
                file = pq.ParquetFile(source)
                names = _index_first(file)
                if not target.tell():
                    header = pd.DataFrame(columns=[cell_safe(name) for name in names])
                    target.write(header.to_csv(index=False).encode())
                for batch in file.iter_batches():
                    table = pa.table([_for_csv(batch[name]) for name in names], names)
                    pyarrow.csv.write_csv(table, target, _WITHOUT_HEADER)
