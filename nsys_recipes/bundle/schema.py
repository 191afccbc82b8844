"""The means to declare a table, a column and a key of the summary."""

from dataclasses import MISSING, field
from typing import Any, NamedTuple, overload

import pandas as pd

from ..common.records import ABSENT_IF_NONE

# What is added in a later release names that release in `since`.
FIRST_RELEASE = "0.1.0"
SECOND_RELEASE = "0.2.0"
THIRD_RELEASE = "0.3.0"

# For each kind of column, the pandas type that can also say "unknown".
_NULLABLE_TYPES = {"integer": "Int64", "number": "float64", "boolean": "boolean"}


class Column(NamedTuple):
    """A column of a table, or a key of the summary."""

    name: str
    kind: str  # integer, number, boolean, text or list
    unit: str
    meaning: str
    since: str = FIRST_RELEASE

    def unknown(self, index: pd.Index) -> pd.Series:
        """Return this column with null in each row."""
        return pd.Series(None, index, _NULLABLE_TYPES.get(self.kind, object))


def nanoseconds(name: str, meaning: str, since: str = FIRST_RELEASE) -> Column:
    """Declare a column of times or durations."""
    return Column(name, "integer", "ns", meaning, since)


def integer(name: str, meaning: str, unit: str = "", since: str = FIRST_RELEASE) -> Column:
    """Declare a column of whole numbers, such as counts, IDs or sizes."""
    return Column(name, "integer", unit, meaning, since)


def number(name: str, meaning: str, unit: str = "", since: str = FIRST_RELEASE) -> Column:
    """Declare a column of real numbers, such as means or rates."""
    return Column(name, "number", unit, meaning, since)


def text(name: str, meaning: str, since: str = FIRST_RELEASE) -> Column:
    """Declare a column of names or descriptions."""
    return Column(name, "text", "", meaning, since)


class Table:
    """The declaration of a table.

    It is a descriptor: as the class attribute `steps`, it makes `run.steps` give the DataFrame
    `run.tables["steps"]`.
    """

    name: str

    def __init__(
        self,
        row: str,
        *columns: Column,
        since: str = FIRST_RELEASE,
        more_columns: str = "",
    ) -> None:
        """Declare a table with a row per `row`. `more_columns` describes input-dependent ones."""
        self.row = row
        self.columns = columns
        self.since = since
        self.more_columns = more_columns
        self.__doc__ = f"A row per {row}."

    def __set_name__(self, owner: Any, name: str) -> None:
        self.name = name
        owner.TABLES = (*getattr(owner, "TABLES", ()), name)

    @overload
    def __get__(self, holder: None, owner: type) -> "Table": ...

    @overload
    def __get__(self, holder: object, owner: type) -> pd.DataFrame: ...

    def __get__(self, holder: Any, owner: type) -> Any:
        return self if holder is None else holder.tables[self.name]

    @property
    def names(self) -> list[str]:
        """The names of the columns, in order."""
        return [column.name for column in self.columns]

    def checked(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Put a frame's columns in the declared order. An undeclared or absent one is a bug."""
        names, present = self.names, frame.columns.tolist()
        absent = [name for name in names if name not in present]
        undeclared = [name for name in present if name not in names]
        if absent or (undeclared and not self.more_columns):
            raise ValueError(f"{self.name} lacks {absent} and has the undeclared {undeclared}")
        order = [*names, *undeclared]
        return frame if present == order else frame[order]

    def completed(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Add to a bundle's frame, as nulls, the columns declared since it was written."""
        added = [column for column in self.columns if column.name not in frame]
        if not added:
            return frame
        return frame.assign(**{column.name: column.unknown(frame.index) for column in added})

    def empty(self) -> pd.DataFrame:
        """Return a frame with all columns and no rows."""
        index = pd.RangeIndex(0)
        return pd.DataFrame({column.name: column.unknown(index) for column in self.columns})


def key(
    meaning: str,
    unit: str = "",
    since: str = FIRST_RELEASE,
    default: Any = MISSING,
    absent_if_none: bool = False,
) -> Any:
    """Declare a field of a summary's record. One added later needs a default, for old bundles."""
    metadata = {"meaning": meaning, "unit": unit, "since": since, ABSENT_IF_NONE: absent_if_none}
    return field(default=default, metadata=metadata)
