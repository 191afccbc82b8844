"""Values as the text of a table's cells."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from ...bundle.outcome import RunData
from ...bundle.paths import last_names
from ...common.text import significant
from ...common.vocabulary import NS_PER_MS
from ..elements import UNKNOWN, Cell, Numeric, Paging

# In one table of the page. More would take long to make, and nobody would page through them.
MOST_ROWS = 10_000


def or_unknown(value: Any, as_text: Callable[[Any], str] = significant) -> str:
    """Any kind of null reads "unknown"."""
    return UNKNOWN if pd.isna(value) else as_text(value)


def milliseconds(ns: Any) -> str:
    """Without the unit, which stands in the heading."""
    return UNKNOWN if pd.isna(ns) else significant(ns / NS_PER_MS)


def numeric(*headings: str) -> list[Numeric]:
    """The headings of columns of numbers."""
    return [Numeric(heading) for heading in headings]


def paging(first: int, table: str, count: int) -> Paging:
    """For a sheet of the first MOST_ROWS of `count` rows, which come from that table."""
    return Paging(first, f"{table}.parquet", count)


def path_cell(path: str, count: int = 1) -> Cell:
    """The last names of a path of ranges, which open into all of it."""
    names = last_names(path, count)
    return Cell(names, full="" if names == path else path)


def share(value: Any) -> str:
    """Such as "62%", or nothing if it is unknown."""
    return or_blank(value, "{:.0%}".format)


def or_blank(value: Any, as_text: Callable[[Any], str] = significant) -> str:
    """For a column that does not apply to every row."""
    return "" if pd.isna(value) else as_text(value)


def why_absent(run: RunData, *needs: str) -> str:
    """The first of those things that the capture lacks, with its remedy; else nothing."""
    lacking = run.record.not_recorded
    if lacking is None:
        return "This bundle is older than this view. Run the recipe again."
    for need in needs:
        if need in lacking:
            return f"Not recorded: {need}. Use {lacking[need]}."
    return ""
