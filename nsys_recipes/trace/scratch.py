"""Tables with a row per kernel, left in Arrow files so that only a handle has to be passed around.

Each process appends its tables to one file of its own, as Arrow IPC streams one after another. The
files are mapped into memory, so reading a few rows or one column of a table costs only those.
"""

import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from ..common.arrays import Array, Rows
from ..common.errors import RecipeError
from .model import Columns

Table = TypeVar("Table", covariant=True)
SomeColumns = TypeVar("SomeColumns", bound=Columns)


class Location(NamedTuple):
    """Where a stored table begins."""

    file: str
    offset: int


@dataclass(frozen=True, eq=False)
class Stored(Generic[Table]):
    """A handle to some consecutive rows of a stored table."""

    kind: Callable[..., Table]
    location: Location
    first: int
    count: int

    def __len__(self) -> int:
        return self.count

    def part(self, first: int, stop: int) -> "Stored[Table]":
        """Return a handle to these of its rows."""
        return replace(self, first=self.first + int(first), count=int(stop - first))

    def _batch(self) -> pa.RecordBatch:
        file, offset = self.location
        try:
            with pa.memory_map(os.fsencode(file)) as mapped:
                mapped.seek(offset)
                whole = pa.RecordBatchStreamReader(mapped).read_next_batch()
        except MemoryError:
            raise
        except (OSError, pa.ArrowException, StopIteration):
            raise RecipeError(
                f"{file} was removed or cut short during the run. Run it again."
            ) from None
        return whole.slice(self.first, self.count)

    def columns(self, *names: str) -> Rows:
        """Read a copy of those columns, or of all."""
        batch = self._batch()
        return {
            name: batch.column(name).to_numpy(zero_copy_only=False, writable=True)
            for name in names or batch.schema.names
        }

    def read(self) -> Table:
        """Read a copy of the rows."""
        return self.kind(**self.columns())

    def mapped(self, name: str) -> Array:
        """Return a read-only view of one column. Its file stays open as long as it is kept."""
        return np.asarray(self._batch().column(name).to_numpy(zero_copy_only=False))


@cache
def _file_name(_process: int, _thread: int) -> str:
    """Make up a name for each thread. Processes on different nodes can have the same ID."""
    return f"{os.urandom(8).hex()}.arrows"


class Scratch(NamedTuple):
    """A folder that all workers see, in which any of them can store tables."""

    folder: Path

    def put(self, table: SomeColumns) -> Stored[SomeColumns]:
        """Store a table. It can be read at once, from any process."""
        return self._put(type(table), table.columns())

    def put_rows(self, columns: Rows) -> Stored[Rows]:
        """Store a table that has no class of its own."""
        return self._put(dict, columns)

    def _put(self, kind: Callable[..., Table], columns: Rows) -> Stored[Table]:
        batch = pa.RecordBatch.from_arrays(list(map(pa.array, columns.values())), list(columns))
        path = os.path.join(self.folder, _file_name(os.getpid(), threading.get_ident()))
        with open(path, "ab") as file:
            location = Location(path, file.tell())
            with pa.ipc.new_stream(file, batch.schema) as writer:
                writer.write_batch(batch)
        return Stored(kind, location, 0, batch.num_rows)

    @contextmanager
    def temporary(self) -> Iterator["Scratch"]:
        """Give a folder within this one, which is removed with its tables when the block ends."""
        folder = self.folder / f"temporary-{os.urandom(4).hex()}"
        folder.mkdir()
        try:
            yield Scratch(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
