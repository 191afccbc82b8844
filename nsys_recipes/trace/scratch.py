"""Tables with a row per kernel, left in Arrow files so that only a handle has to be passed around.

Each thread appends its tables to one file of its own, as Arrow IPC streams one after another. A
handle knows where the values of each column lie, so reading some rows of a column costs only those.
"""

import io
import json
import os
import pickle
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from ..common.arrays import Array, Rows
from ..common.errors import RecipeError
from ..common.plain_pickles import PlainLoader
from .model import Columns

Table = TypeVar("Table", covariant=True)
Value = TypeVar("Value")
SomeColumns = TypeVar("SomeColumns", bound=Columns)


class Location(NamedTuple):
    """The file of a stored table, and where each column lies in it."""

    file: str
    # For each column: its name, NumPy's code for its type, and where in the file its values begin.
    columns: tuple[tuple[str, str, int], ...]


def _read_values(file: io.FileIO, start: int, dtype: np.dtype[Any], count: int) -> Array:
    """Read straight into an array. For a small table, opening the stream takes far longer."""
    values = np.empty(count, dtype)
    file.seek(start)
    unfilled = values.view(np.uint8).data
    while unfilled:
        if not (length := file.readinto(unfilled)):
            raise EOFError
        unfilled = unfilled[length:]
    return values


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
        return Stored(self.kind, self.location, self.first + int(first), int(stop - first))

    def _gone(self) -> RecipeError:
        file = self.location.file
        return RecipeError(f"{file} was removed or cut short during the run. Run it again.")

    def columns(self, *names: str) -> Rows:
        """Read a copy of the named columns, or of all if none is named."""
        rows = {}
        try:
            with io.FileIO(self.location.file) as file:
                for name, code, start in self.location.columns:
                    if name in names or not names:
                        dtype = np.dtype(code)
                        start += self.first * dtype.itemsize
                        rows[name] = _read_values(file, start, dtype, self.count)
        except (OSError, EOFError):
            raise self._gone() from None
        return rows

    def read(self) -> Table:
        """Read a copy of the rows."""
        return self.kind(**self.columns())

    def mapped(self, name: str) -> Array:
        """Return a read-only view of one column. Its file stays open as long as it is kept."""
        ((code, start),) = (each[1:] for each in self.location.columns if each[0] == name)
        try:
            with pa.memory_map(os.fsencode(self.location.file)) as file:
                values = np.frombuffer(file.read_buffer(), code, self.first + self.count, start)
        except (OSError, ValueError):
            raise self._gone() from None
        return values[self.first :]


def _as_arrow(values: Array) -> pa.Array:
    """Wrap numbers without a copy. Arrow would pack truth values into bits, so they are bytes."""
    kind = pa.uint8() if values.dtype == bool else pa.from_numpy_dtype(values.dtype)
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(kind, len(values), [None, buffer], null_count=0)


def _as_stream(columns: Rows) -> tuple[pa.Buffer, list[int]]:
    """Serialise a table. Also returns where Arrow has put the values of each column."""
    batch = pa.RecordBatch.from_arrays(list(map(_as_arrow, columns.values())), list(columns))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    stream = sink.getvalue()
    if not batch.num_rows:
        return stream, [0] * len(columns)
    views = pa.RecordBatchStreamReader(stream).read_next_batch().columns
    return stream, [view.buffers()[1].address - stream.address for view in views]


def _unpickled(pickled: Array) -> Any:
    return PlainLoader(io.BytesIO(pickled.data)).load()


@cache
def _file_name(_process: int, _thread: int) -> str:
    """Make up a name for each thread. Processes on different nodes can have the same ID."""
    return f"{os.urandom(8).hex()}.arrows"


class Scratch(NamedTuple):
    """A folder that all workers see, in which any of them can store tables."""

    folder: Path

    def put(self, table: SomeColumns) -> Stored[SomeColumns]:
        """Store a table of numbers. It can be read at once, from any process."""
        return self._put(type(table), table.columns())

    def put_rows(self, columns: Rows) -> Stored[Rows]:
        """Store a table that has no class of its own."""
        return self._put(dict, columns)

    def put_object(self, value: Value) -> Stored[Value]:
        """Store containers of texts and arrays. They can only be read whole."""
        return self._put(_unpickled, {"pickled": np.frombuffer(pickle.dumps(value), np.uint8)})

    def _put(self, kind: Callable[..., Table], columns: Rows) -> Stored[Table]:
        stream, starts = _as_stream(columns)
        path = os.path.join(self.folder, _file_name(os.getpid(), threading.get_ident()))
        with open(path, "ab") as file:
            offset = file.tell()
            file.write(stream)
        described = tuple(
            (name, values.dtype.char, offset + start)
            for (name, values), start in zip(columns.items(), starts)
        )
        first_column, *_ = columns.values()
        return Stored(kind, Location(path, described), 0, len(first_column))

    @contextmanager
    def temporary(self) -> Iterator["Scratch"]:
        """Give a folder within this one, which is removed with its tables when the block ends."""
        folder = self.folder / f"temporary-{os.urandom(4).hex()}"
        folder.mkdir()
        try:
            yield Scratch(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def texts_as_numbers(texts: Iterable[str]) -> Array:
    """Pack texts into a column that can be stored."""
    return np.frombuffer(json.dumps(list(texts)).encode(), np.uint8)


def texts_from_numbers(column: Array) -> Array:
    """Unpack what `texts_as_numbers` gave."""
    return np.array(json.loads(column.tobytes()), object)
