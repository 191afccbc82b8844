"""A result's DataFrames as a list, and any DataFrame as a table."""

import pandas as pd

from ...bundle.folder import Tables
from ...bundle.outcome import Outcome
from ...common.text import some
from ..elements import Numeric, Sheet
from ..titles import value_text
from .cells import or_blank

_COLUMNS_NAMED = 8


def dataframes(outcome: Outcome) -> Sheet:
    """List a result's DataFrames that have rows, with their sizes and columns."""
    rows = []
    for name in outcome.TABLES:
        tables = outcome.tables
        if count := tables.row_count(name) if isinstance(tables, Tables) else len(tables[name]):
            table = getattr(type(outcome), name)
            columns = list(outcome.tables[name]) if table.more_columns else table.names
            row = table.row.partition(". ")[0]
            rows.append([f"result.{name}", f"{count:,}", row, some(columns, _COLUMNS_NAMED)])
    return Sheet(["DataFrame", Numeric("Rows"), "A row per", "Columns"], rows)


def of_frame(table: pd.DataFrame, most: int = 20) -> Sheet:
    """Tabulate a DataFrame's first rows. An index that only counts them is left out."""
    first = table.head(most)
    columns = list(first.items())
    if any(first.index.names) or not isinstance(first.index, pd.RangeIndex):
        levels = map(first.index.get_level_values, range(first.index.nlevels))
        columns[:0] = [(level.name or "", level) for level in levels]
    head = [
        Numeric(name) if pd.api.types.is_numeric_dtype(values) else str(name)
        for name, values in columns
    ]
    rows = [
        [
            or_blank(value, value_text) if pd.api.types.is_scalar(value) else str(value)
            for value in row
        ]
        for row in zip(*(values for _, values in columns))
    ]
    is_whole = 0 < len(table) <= most
    return Sheet(head, rows, "" if is_whole else f"{len(rows):,} of {len(table):,} rows.")
