"""One way to read the tables of an nsys export, be it SQLite or a Parquet folder."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..common.errors import Unreadable
from ..intervals import Array
from ..model import NEVER

STRINGS = "StringIds"
_BATCH = 500_000


class Tables(ABC):
    """A table or column that is absent reads as empty or null, and a null integer as NEVER."""

    @abstractmethod
    def columns(self, table: str) -> list[str]: ...

    @abstractmethod
    def count(self, table: str) -> int: ...

    @abstractmethod
    def _integers(self, table: str, columns: list[str]) -> Iterator[list[Array]]: ...

    @abstractmethod
    def _text(self, table: str, column: str) -> pa.Array: ...

    def batches(self, table: str, columns: Sequence[str]) -> Iterator[dict[str, Array]]:
        have = self.columns(table)
        present = [column for column in columns if column in have]
        for arrays in self._integers(table, present) if present else ():
            absent = np.broadcast_to(np.int64(NEVER), len(arrays[0]))
            yield dict.fromkeys(columns, absent) | dict(zip(present, arrays))

    def integers(self, table: str, columns: Sequence[str]) -> dict[str, Array]:
        parts = list(self.batches(table, columns))
        return {c: np.concatenate([np.zeros(0, np.int64), *(part[c] for part in parts)]) for c in columns}

    def text(self, table: str, column: str) -> pa.Array:
        if column not in self.columns(table):
            return pa.nulls(self.count(table), pa.large_string())
        return self._text(table, column)

    def pairs(self, table: str, names: str, values: str = "") -> list[tuple[str, str]]:
        """The rows of a name-and-value table that match two patterns."""
        name, value = self.text(table, "name"), self.text(table, "value")
        keep = pc.and_(pc.match_substring_regex(name, names), pc.match_substring_regex(value, values))
        return list(zip(name.filter(keep).to_pylist(), value.filter(keep).to_pylist()))


def _valid_text(raw: pa.Array) -> pa.Array:
    """Applications put arbitrary bytes into range names."""
    try:
        return raw.cast(pa.large_string())
    except pa.ArrowInvalid:
        return pa.array([v and v.decode(errors="replace") for v in raw.to_pylist()], pa.large_string())


class _Sqlite(Tables):
    def __init__(self, connection: Any) -> None:
        self.query = connection.execute

    def columns(self, table: str) -> list[str]:
        return [row[1] for row in self.query(f'PRAGMA table_info("{table}")')]

    def count(self, table: str) -> int:
        return int(self.query(f'SELECT count(*) FROM "{table}"').fetchone()[0]) if self.columns(table) else 0

    def _integers(self, table: str, columns: list[str]) -> Iterator[list[Array]]:
        # A batch comes back as one string per column: several times faster than an object per value.
        cells = ", ".join(f'ifnull(CAST("{c}" AS INTEGER), {NEVER}) AS c{i}' for i, c in enumerate(columns))
        lists = ", ".join(f"group_concat(c{i})" for i in range(len(columns)))
        rows = f'SELECT rowid AS r, {cells} FROM "{table}" WHERE rowid > ? ORDER BY rowid LIMIT {_BATCH}'
        last = NEVER
        while True:
            last, *texts = self.query(f"SELECT max(r), {lists} FROM ({rows})", (last,)).fetchone()
            if last is None:
                return
            yield [np.fromstring(text, np.int64, sep=",") for text in texts]

    def _text(self, table: str, column: str) -> pa.Array:
        cursor = self.query(f'SELECT CAST("{column}" AS BLOB) FROM "{table}" ORDER BY rowid')
        parts = [pa.array([], pa.large_binary())]
        while rows := cursor.fetchmany(_BATCH):
            parts.append(pa.array(rows, pa.struct([("value", pa.large_binary())])).field(0))
        return _valid_text(pa.concat_arrays(parts))


class _Parquet(Tables):
    def __init__(self, folder: Path) -> None:
        self.paths: Mapping[str, Path] = {path.stem: path for path in folder.glob("*.parquet")}
        self.opened: dict[str, pq.ParquetFile] = {}

    def _file(self, table: str) -> pq.ParquetFile:
        if table not in self.opened:
            self.opened[table] = pq.ParquetFile(self.paths[table].open("rb"))
        return self.opened[table]

    def close(self) -> None:
        for file in self.opened.values():
            file.close(force=True)

    def columns(self, table: str) -> list[str]:
        return list(self._file(table).schema.names) if table in self.paths else []

    def count(self, table: str) -> int:
        return int(self._file(table).metadata.num_rows) if table in self.paths else 0

    def _integers(self, table: str, columns: list[str]) -> Iterator[list[Array]]:
        for batch in self._file(table).iter_batches(_BATCH, columns=columns, use_threads=False):
            yield [batch[c].cast(pa.int64(), safe=False).fill_null(NEVER).to_numpy() for c in columns]

    def _text(self, table: str, column: str) -> pa.Array:
        values = self._file(table).read([column], use_threads=False)[column]
        return _valid_text(values.cast(pa.large_binary()).combine_chunks())


@contextmanager
def open_tables(path: Path) -> Iterator[Tables]:
    import sqlite3  # late: some nsys versions put a copy first on the path that newer Pythons cannot load

    try:
        if path.is_dir():
            with closing(_Parquet(path)) as folder:
                yield folder
        else:
            # `immutable` keeps SQLite from making lock or journal files beside the user's report.
            with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as connection:
                yield _Sqlite(connection)
    except (sqlite3.Error, pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError):
            raise
        raise Unreadable(
            f"it is damaged, cut short or not an nsys export ({error}). Export the report again."
        ) from None


def is_nsys_database(path: Path) -> bool | None:
    """None for a file that is empty or no database at all."""
    try:
        with open_tables(path) as export:
            known = export.columns(STRINGS) or export.columns("CUPTI_ACTIVITY_KIND_KERNEL")
            return bool(known) if path.stat().st_size else None
    except Unreadable:
        return None
