"""Format values as a table's cells. A rounded number keeps its value, for sorting."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import compress
from typing import Any

import pandas as pd

from ...bundle.outcome import RunData
from ...bundle.paths import last_names
from ...common import text
from ...common.vocabulary import NS_PER_MS
from ..elements import UNKNOWN, Cell, Numeric, Paging, Sheet

# The most rows in one table of the page. More are slow to make, and nobody would page through them.
MOST_ROWS = 10_000


def significant(value: float) -> Cell:
    """Format a number with three significant digits."""
    return Cell(text.significant(value), value=value)


def percent(part: float, whole: float) -> str:
    """Format `part / whole` as "12.5%", or as a dash if `whole` is 0."""
    return Cell(text.percent(part, whole), value=100 * part / whole if whole else None)


def size(count: float) -> Cell:
    """Format a number of bytes, such as "4.19 MB"."""
    return Cell(text.size(count), value=count)


def or_unknown(value: Any, as_text: Callable[[Any], str] = significant) -> str:
    """Format a value with `as_text`. Any kind of null reads "unknown"."""
    return UNKNOWN if pd.isna(value) else as_text(value)


def milliseconds(ns: Any) -> str:
    """Format nanoseconds as milliseconds, without the unit, which stands in the heading."""
    return UNKNOWN if pd.isna(ns) else significant(ns / NS_PER_MS)


def qualified(word: str, cell: str) -> Cell:
    """Put a word such as "about " before a number, which still sorts by its value."""
    return Cell(word + cell, value=Cell(cell).value)


def numeric(*headings: str) -> list[Numeric]:
    """Mark headings as those of columns of numbers."""
    return [Numeric(heading) for heading in headings]


def without_blank_columns(sheet: Sheet) -> Sheet:
    """Drop the columns in which no row has anything."""
    kept = [any(column) for column in zip(*sheet.rows)]
    rows = [list(compress(row, kept)) for row in sheet.rows]
    return sheet._replace(head=list(compress(sheet.head, kept)), rows=rows)


def paging(first: int, table: str, count: int) -> Paging:
    """Set up paging for a sheet with up to MOST_ROWS of the `count` rows of a bundle's table."""
    return Paging(first, f"{table}.parquet", count)


def path_cell(path: str, count: int = 1) -> Cell:
    """Make a cell of the last names in a path of ranges, which opens into the whole path."""
    names = last_names(path, count)
    return Cell(names, full="" if names == path else path)


def list_cell(numbers: Iterable[int], most: int = 6) -> Cell:
    """Make a cell of the first `most` runs of some ranks or streams, which opens into all."""
    numbers = list(numbers)
    return Cell(text.number_list(numbers, most), full=text.number_list(numbers, len(numbers)))


def kernel_cells(names: Iterable[str], *runs: RunData) -> list[Cell]:
    """Make cells of kernels' names, each of which opens into its full names in `runs`."""
    full_names = defaultdict(list)
    pairs = (tuple(pair) for run in runs for pair in run.kernel_names.to_numpy().tolist())
    for name, full_name in dict.fromkeys(pairs):
        full_names[name].append(full_name)
    return [Cell(name, full=full_names[name]) for name in names]


def share(value: Any) -> str:
    """Format a fraction as in "62%", or as nothing if it is unknown."""
    return "" if pd.isna(value) else Cell(f"{value:.0%}", value=100 * value)


def or_blank(value: Any, as_text: Callable[[Any], str] = significant) -> str:
    """Format a value with `as_text`, or null as blank, for a column that some rows do not have."""
    return "" if pd.isna(value) else as_text(value)


def why_absent(run: RunData, *needs: str) -> str:
    """Explain a view's missing data: the bundle is too old, or the capture lacks one of `needs`.

    The first that it lacks is named, with the option that records it. Empty if nothing is missing.
    """
    lacking = run.record.not_recorded
    if lacking is None:
        return "This bundle is older than this view. Run the recipe again."
    for need in needs:
        if need in lacking:
            return f"Not recorded: {need}. Use {lacking[need]}."
    return ""
