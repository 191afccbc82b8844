"""Format values as the text of a table's cells."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from ...bundle.outcome import RunData
from ...bundle.paths import last_names
from ...common.text import significant
from ...common.vocabulary import NS_PER_MS
from ..elements import UNKNOWN, Cell, Numeric, Paging

# The most rows in one table of the page. More are slow to make, and nobody would page through them.
MOST_ROWS = 10_000


def or_unknown(value: Any, as_text: Callable[[Any], str] = significant) -> str:
    """Format a value with `as_text`. Any kind of null reads "unknown"."""
    return UNKNOWN if pd.isna(value) else as_text(value)


def milliseconds(ns: Any) -> str:
    """Format nanoseconds as milliseconds, without the unit, which stands in the heading."""
    return UNKNOWN if pd.isna(ns) else significant(ns / NS_PER_MS)


def numeric(*headings: str) -> list[Numeric]:
    """Mark headings as those of columns of numbers."""
    return [Numeric(heading) for heading in headings]


def paging(first: int, table: str, count: int) -> Paging:
    """Set up paging for a sheet with up to MOST_ROWS of the `count` rows of a bundle's table."""
    return Paging(first, f"{table}.parquet", count)


def path_cell(path: str, count: int = 1) -> Cell:
    """Make a cell of the last names in a path of ranges, which opens into the whole path."""
    names = last_names(path, count)
    return Cell(names, full="" if names == path else path)


def share(value: Any) -> str:
    """Format a fraction as in "62%", or as nothing if it is unknown."""
    return or_blank(value, "{:.0%}".format)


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
