"""Columns of an SQLite file, a batch of rows at a time and on several threads.

ADBC's driver fills arrays without a Python object for each value, but it may be absent, and it
refuses a column of mixed types. Then the standard library gives the same, at half the speed.
"""

import math
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ....common.arrays import Array
from ....common.plugins import is_installed
from ....parallel.cores import in_threads
from ...model import NEVER

# Few enough for several threads' batches to take little memory.
_BATCH_ROWS = 200_000

# ADBC guesses the types from its first batch, which it reads more slowly than the others.
_ADBC_OPTIONS = {"adbc.sqlite.query.batch_rows": "8192"}


class _Batch(NamedTuple):
    """The rows between two IDs."""

    table: str
    first: int
    last: int

    def query(self, cells: str) -> str:
        rows = f"rowid BETWEEN {self.first} AND {self.last}"
        return f'SELECT {cells} FROM "{self.table}" WHERE {rows} ORDER BY rowid'


def _read_only_address(path: Path) -> str:
    """Without `mode`, SQLite makes a missing file, and without `immutable`, a lock or a journal."""
    address = path.absolute().as_uri()
    if not address.startswith("file:///"):  # a Windows share, whose host it wants in the path
        address = address.replace("file://", "file:////", 1)
    return f"{address}?mode=ro&immutable=1"


class Database:
    """Each query has a connection of its own, as threads would take turns on a shared one."""

    def __init__(self, path: Path, threads: int) -> None:
        self._address = _read_only_address(path)
        self._threads = threads
        self._columns: dict[str, list[str]] = {}
        self._counts: dict[str, int] = {}

    def _rows(self, query: str) -> list[Any]:
        import sqlite3  # late: see `open_tables`

        with closing(sqlite3.connect(self._address, uri=True)) as connection:
            return connection.execute(query).fetchall()

    def _by_adbc(self, query: str, kind: pa.DataType) -> pa.Table | None:
        """None unless it gives that type in all columns."""
        if not is_installed("adbc_driver_sqlite"):
            return None
        import adbc_driver_manager as adbc
        import adbc_driver_sqlite

        try:
            with (
                adbc_driver_sqlite.connect(self._address) as database,
                adbc.AdbcConnection(database) as connection,
                adbc.AdbcStatement(connection) as statement,
            ):
                statement.set_options(**_ADBC_OPTIONS)
                statement.set_sql_query(query)
                stream, _ = statement.execute_query()
                with pa.RecordBatchReader.from_stream(stream) as reader:
                    table = reader.read_all()
        except (adbc.Error, pa.ArrowInvalid, OSError, ValueError):
            return None
        return table if all(each == kind for each in table.schema.types) else None

    def columns(self, table: str) -> list[str]:
        """Empty if there is no such table."""
        if table not in self._columns:
            described = self._rows(f'PRAGMA table_info("{table}")')
            self._columns[table] = [name for _, name, *_ in described]
        return self._columns[table]

    def count(self, table: str) -> int:
        """Counting reads the whole table, so it is done once."""
        if table not in self._counts:
            exists = bool(self.columns(table))
            self._counts[table] = exists and self._rows(f'SELECT count(*) FROM "{table}"')[0][0]
        return int(self._counts[table])

    def _batches(self, table: str) -> list[_Batch]:
        """Equal parts of the range of its rows' IDs."""
        parts = math.ceil(self.count(table) / _BATCH_ROWS)
        if not parts:
            return []
        ends = f'SELECT (SELECT min(rowid) FROM "{table}"), (SELECT max(rowid) FROM "{table}")'
        ((first, last),) = self._rows(ends)
        step = (last - first) // parts + 1
        starts = range(first, last + 1, step)
        return [_Batch(table, start, min(start + step - 1, last)) for start in starts]

    def _integers(self, columns: list[str], batch: _Batch) -> list[Array]:
        """Without ADBC, SQLite joins each column into one string, which NumPy then parses."""
        quoted = [f'"{column}"' for column in columns]
        table = self._by_adbc(batch.query(", ".join(quoted)), pa.int64())
        if table is not None:
            return [values.fill_null(NEVER).to_numpy() for values in table.columns]
        cells = (f"ifnull(CAST({name} AS INTEGER), {NEVER}) AS {name}" for name in quoted)
        joined = ", ".join(f"group_concat({name})" for name in quoted)
        (texts,) = self._rows(f"SELECT {joined} FROM ({batch.query(', '.join(cells))})")
        return [np.fromstring(text or "", np.int64, sep=",") for text in texts]

    def integers(self, table: str, columns: list[str]) -> Iterator[list[Array]]:
        """Batches of columns that exist, with NEVER for null."""
        read = partial(self._integers, columns)
        batches = self._batches(table)
        # Some callers only want the first, so no thread reads ahead of that.
        first, others = map(read, batches[:1]), in_threads(read, batches[1:], self._threads)
        for arrays in chain(first, others):
            if len(arrays[0]):
                yield arrays

    def _text(self, column: str, batch: _Batch) -> pa.Array:
        """A made-up first row tells ADBC the type, however many nulls follow."""
        query = batch.query(f'CAST("{column}" AS BLOB)')
        table = self._by_adbc(f"SELECT x'00' UNION ALL SELECT * FROM ({query})", pa.binary())
        if table is not None:
            return table[0].cast(pa.large_binary()).combine_chunks()[1:]
        return pa.array(self._rows(query), pa.struct([("value", pa.large_binary())])).field(0)

    def text(self, table: str, column: str) -> pa.Array:
        """A column that exists, as bytes."""
        batches = in_threads(partial(self._text, column), self._batches(table), self._threads)
        return pa.concat_arrays([pa.array([], pa.large_binary()), *batches])
