"""Read columns of an SQLite file, a batch of rows at a time and on several threads.

ADBC's driver fills arrays without a Python object for each value. It wants one type in a column,
which SQLite does not enforce, so every column is cast.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from ....common.arrays import Array
from ....parallel.threads import in_threads
from ...model import NEVER

# Few enough for several threads' batches to take little memory.
_BATCH_ROWS = 200_000

# ADBC guesses the types from its first batch, which it reads more slowly than the others.
_ADBC_OPTIONS = {"adbc.sqlite.query.batch_rows": "8192"}


class _Batch(NamedTuple):
    """The rows of a table from one rowid to another, both included."""

    table: str
    first: int
    last: int

    def query(self, cells: str) -> str:
        rows = f"rowid BETWEEN {self.first} AND {self.last}"
        return f'SELECT {cells} FROM "{self.table}" WHERE {rows} ORDER BY rowid'


def _read_only_address(path: Path) -> str:
    """Make the URI that opens a database without writing anything.

    Without `mode`, SQLite makes a missing file, and without `immutable`, a lock or a journal.
    """
    address = path.absolute().as_uri()
    if not address.startswith("file:///"):  # a Windows share, whose server SQLite wants in the path
        address = address.replace("file://", "file:////", 1)
    return f"{address}?mode=ro&immutable=1"


class Database:
    """A read-only SQLite file. Each query connects anew, as threads would take turns otherwise."""

    def __init__(self, path: Path, threads: int) -> None:
        self._address = _read_only_address(path)
        self._threads = threads
        self._columns: dict[str, list[str]] = {}
        self._counts: dict[str, int] = {}

    def _query(self, query: str) -> pa.Table:
        """Run a query. Raises OSError, or one of Arrow's errors, if the file is damaged."""
        import adbc_driver_manager as adbc  # late, as most runs read no SQLite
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
                    return reader.read_all()
        except adbc.Error as error:
            first_line = str(error).partition("\n")[0]
            raise OSError(first_line.rpartition(": ")[2]) from None

    def _one_row(self, query: str) -> list[int]:
        return [column[0].as_py() for column in self._query(query).columns]

    def columns(self, table: str) -> list[str]:
        """List a table's columns, or none if there is no such table."""
        if table not in self._columns:
            described = self._query(f"SELECT name FROM pragma_table_info('{table}')")
            self._columns[table] = described["name"].to_pylist()
        return self._columns[table]

    def count(self, table: str) -> int:
        """Count a table's rows. That reads the whole table, so the count is remembered."""
        if table not in self._counts:
            exists = bool(self.columns(table))
            self._counts[table] = exists and self._one_row(f'SELECT count(*) FROM "{table}"')[0]
        return int(self._counts[table])

    def _batches(self, table: str) -> list[_Batch]:
        """Cut the range of a table's rowids into equal batches."""
        parts = math.ceil(self.count(table) / _BATCH_ROWS)
        if not parts:
            return []
        ends = f'SELECT (SELECT min(rowid) FROM "{table}"), (SELECT max(rowid) FROM "{table}")'
        first, last = self._one_row(ends)
        step = (last - first) // parts + 1
        starts = range(first, last + 1, step)
        return [_Batch(table, start, min(start + step - 1, last)) for start in starts]

    def _integers(self, columns: list[str], batch: _Batch) -> list[Array]:
        cells = ", ".join(f'ifnull(CAST("{name}" AS INTEGER), {NEVER})' for name in columns)
        return [values.to_numpy() for values in self._query(batch.query(cells)).columns]

    def integers(self, table: str, columns: list[str]) -> Iterator[list[Array]]:
        """Yield existing columns as integers, a batch of rows at a time, with NEVER for null."""
        read = partial(self._integers, columns)
        batches = self._batches(table)
        # Some callers only want the first, so no thread reads ahead of that.
        first, others = map(read, batches[:1]), in_threads(read, batches[1:], self._threads)
        for arrays in chain(first, others):
            if len(arrays[0]):
                yield arrays

    def _text(self, column: str, batch: _Batch) -> pa.Array:
        """Read one batch of a column as bytes.

        A made-up first row tells ADBC the type, however many nulls follow.
        """
        query = batch.query(f'CAST("{column}" AS BLOB)')
        table = self._query(f"SELECT x'00' UNION ALL SELECT * FROM ({query})")
        return table[0].cast(pa.large_binary()).combine_chunks()[1:]

    def text(self, table: str, column: str) -> pa.Array:
        """Read an existing column whole, as bytes."""
        batches = in_threads(partial(self._text, column), self._batches(table), self._threads)
        return pa.concat_arrays([pa.array([], pa.large_binary()), *batches])
