"""Tables as Parquet and as CSV."""

import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from ...common.text import cell_safe


def write_parquet(table: pd.DataFrame, path: Path) -> None:
    """Its index is kept if that has a name."""
    arrow = pa.Table.from_pandas(table, preserve_index=any(table.index.names), nthreads=1)
    with path.open("wb") as file:
        pq.write_table(arrow, file)


def _for_csv(column: pa.Array) -> pa.Array:
    """Lists become words. Text is made safe once for each distinct value."""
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
    """A batch at a time, as the table may not fit the memory."""
    with parquet.open("rb") as source, parquet.with_suffix(".csv").open("wb") as target:
        file = pq.ParquetFile(source)
        names = _index_first(file)
        header = pd.DataFrame(columns=[cell_safe(name) for name in names]).to_csv(index=False)
        target.write(header.encode())
        for batch in file.iter_batches():
            table = pa.table([_for_csv(batch[name]) for name in names], names)
            pyarrow.csv.write_csv(table, target, pyarrow.csv.WriteOptions(include_header=False))
