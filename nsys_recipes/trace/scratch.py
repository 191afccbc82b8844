"""Where workers leave large tables for each other, so that the coordinator only holds handles.

Each task appends to a file of its own in a folder that all see. A table is its columns one after
another, so any of its rows or columns can be read alone. A task that runs twice writes two files.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ..common.arrays import Array, Rows
from ..common.errors import RecipeError
from .model import Columns

Table = TypeVar("Table", covariant=True)
SomeColumns = TypeVar("SomeColumns", bound=Columns)

# Each column starts at a multiple of this, so that it can be used where it lies.
_ALIGNMENT = 8


@cache
def _types(layout: str) -> dict[str, np.dtype[np.generic]]:
    pairs = (column.split(":") for column in layout.split(","))
    return {name: np.dtype(code) for name, code in pairs}


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT


class _Place(NamedTuple):
    """Where a whole table lies."""

    file: str
    offset: int
    layout: str  # NAME:TYPE,NAME:TYPE
    rows: int

    def offsets(self, row: int) -> dict[str, int]:
        """Of that row in each column."""
        offsets = {}
        column_offset = self.offset
        for name, kind in _types(self.layout).items():
            offsets[name] = column_offset + row * kind.itemsize
            column_offset += _padded(self.rows * kind.itemsize)
        return offsets


@dataclass(frozen=True, eq=False)
class Stored(Generic[Table]):
    """Some rows of a table of numbers. Without a shared folder, the handle carries them itself."""

    kind: Callable[..., Table]
    place: _Place | Rows
    first: int
    count: int

    def __len__(self) -> int:
        return self.count

    def part(self, first: int, stop: int) -> "Stored[Table]":
        """Those of its rows."""
        first, stop = int(first), int(stop)
        if isinstance(self.place, _Place):
            return Stored(self.kind, self.place, self.first + first, stop - first)
        columns = {name: values[first:stop] for name, values in self.place.items()}
        return Stored(self.kind, columns, 0, stop - first)

    def columns(self, *names: str) -> Rows:
        """Read those columns, or all."""
        if not isinstance(self.place, _Place):
            return {name: self.place[name].copy() for name in names or self.place}
        types, offsets = _types(self.place.layout), self.place.offsets(self.first)
        columns = {name: np.empty(self.count, types[name]) for name in names or types}
        with open(self.place.file, "rb") as file:
            for name, values in columns.items():
                file.seek(offsets[name])
                if file.readinto(values.data) != values.nbytes:
                    raise RecipeError(f"{file.name} was cut short during the run. Run it again.")
        return columns

    def read(self) -> Table:
        """The table."""
        return self.kind(**self.columns())

    def mapped(self, name: str) -> Array:
        """One column, of which only what is used is read. Keep it no longer than needed."""
        if not isinstance(self.place, _Place):
            return self.place[name]
        if not self.count:
            return self.columns(name)[name]
        kind, offset = _types(self.place.layout)[name], self.place.offsets(self.first)[name]
        return np.asarray(np.memmap(self.place.file, kind, "r", offset, self.count))


class Shelf:
    """What one task stores."""

    def __init__(self, folder: Path | None) -> None:
        self._file = folder and str(folder / os.urandom(8).hex())

    def put(self, table: SomeColumns) -> Stored[SomeColumns]:
        """It can be read at once, from any process."""
        return self._put(type(table), table.columns())

    def put_rows(self, columns: Rows) -> Stored[Rows]:
        """As `put`, for a table that has no class."""
        return self._put(dict, columns)

    def _put(self, kind: Callable[..., Table], columns: Rows) -> Stored[Table]:
        count = len(next(iter(columns.values())))
        if not self._file:
            return Stored(kind, columns, 0, count)
        with open(self._file, "ab") as file:
            offset = file.tell()
            for values in columns.values():
                file.write(np.ascontiguousarray(values).data)
                file.write(bytes(_padded(values.nbytes) - values.nbytes))
        layout = ",".join(f"{name}:{values.dtype.str}" for name, values in columns.items())
        return Stored(kind, _Place(self._file, offset, layout, count), 0, count)


def discard(tables: Iterable[Stored[object]]) -> None:
    """Free the disk of these, and of all else that the same tasks stored."""
    for file in {each.place.file for each in tables if isinstance(each.place, _Place)}:
        with suppress(OSError):
            os.unlink(file)
