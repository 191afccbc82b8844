"""Run one SELECT on DuckDB, which sees nothing but the tables that it is handed."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import pandas as pd
import pyarrow as pa

from ..bundle.folder import opened
from ..bundle.outcome import Outcome
from ..common.errors import RecipeError
from ..common.machine import command_line
from .catalog import COLUMNS, Catalog, catalog_of
from .datasets import CheckedDataset
from .mistakes import explained

REQUIREMENT = "duckdb>=1.2"

LIST_COLUMNS = f"SELECT * FROM {COLUMNS}"

# The number in the last `layers.3`, `Block_3`, `layer 3` or `h.3` of a path.
_LAYER_MACRO = r"""
CREATE MACRO layer(path) AS
TRY_CAST(regexp_extract(path, '(?i).*(?:layers?|blocks?|\bh)[._ \[]?(\d+)', 1) AS INTEGER)
"""
FUNCTIONS = {"layer(range)": "the number of the innermost layer that a path names, or null"}

# Beyond this memory, DuckDB sorts and joins in a temporary folder. Each thread needs some of it.
_MOST_THREADS = 8
_SETTINGS = {
    "memory_limit": "1GB",
    "max_temp_directory_size": "20GB",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,  # or our own variables would count as tables
}
_LOCKING = """
SET enable_external_access = false;
SET lock_configuration = true;
"""

# How DuckDB's versions say that Arrow could not deliver a table's rows.
_UNREADABLE = re.compile(r"arrow_scan|reading the stream|IOError|OSError|ArrowInvalid")

_NULLABLE_TYPES = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


def _duckdb() -> Any:
    try:
        import duckdb
    except ImportError:
        remedy = command_line([sys.executable, "-m", "pip", "install", REQUIREMENT])
        raise RecipeError(f"a query needs DuckDB, which this Python lacks. Run: {remedy}") from None
    return duckdb


def _hide_progress(connection: Any) -> None:
    """Turn DuckDB's progress bar off if it is on. In Jupyter, any such SET needs ipywidgets."""
    (is_on,) = connection.execute("SELECT current_setting('enable_progress_bar')").fetchone()
    if is_on:
        connection.execute("SET enable_progress_bar = false")


@contextmanager
def _connection() -> Iterator[Any]:
    """Open a database in memory that can reach no file, no network and no extension."""
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    with tempfile.TemporaryDirectory(prefix="nsys-recipes-query-") as spare:
        settings = _SETTINGS | {"threads": threads, "temp_directory": spare}
        with closing(_duckdb().connect(config=settings)) as connection:
            connection.execute(_LAYER_MACRO)
            _hide_progress(connection)
            connection.execute(_LOCKING)
            yield connection


def _named_in(sql: str, catalog: Catalog) -> Catalog:
    """Pick the tables whose names occur in a query, as only those need to be prepared."""
    text = sql.lower()
    return {
        name: source
        for name, source in catalog.items()
        if name.lower() in text and re.search(rf"(?<!\w){re.escape(name.lower())}(?!\w)", text)
    }


def _require_one_select(connection: Any, sql: str) -> None:
    kinds = [statement.type.name for statement in connection.extract_statements(sql)]
    if kinds == ["SELECT"]:
        return
    if re.search(r"\bpivot\b", sql, re.IGNORECASE):  # which would first create a type
        raise RecipeError(
            "a PIVOT must list its values, as in ON phase IN ('forward', 'backward')."
        )
    raise RecipeError("a query is one SELECT statement, as it may change nothing.")


def _raise_for_damage(tables: Catalog) -> None:
    """Find the file that Arrow could not read. Those of 0.1 and 0.2 have no checksum to tell."""
    for source in tables.values():
        for path in source.files():
            with opened(path) as file:
                for _ in file.iter_batches():
                    pass


def _rows(
    connection: Any, sql: str, datasets: dict[str, CheckedDataset], most: int | None
) -> Iterator[pa.RecordBatch]:
    _require_one_select(connection, sql)
    for name, dataset in datasets.items():
        connection.register(name, dataset)
    relation = connection.sql(sql)
    if most is not None:
        relation = relation.limit(most)
    with pa.RecordBatchReader.from_stream(relation) as reader:
        yield pa.RecordBatch.from_pylist([], reader.schema)
        yield from reader


def batches(outcome: Outcome, sql: str, most_rows: int | None = None) -> Iterator[pa.RecordBatch]:
    """Yield the answer to a query. The first batch has its columns, and no rows.

    Raises RecipeError for wrong SQL, for any statement but a SELECT, and for a damaged file.
    """
    sql = sql.encode(errors="replace").decode()  # a command line can hold bytes that are no text
    catalog = catalog_of(outcome)
    # A statement that names no table, such as SHOW TABLES, may be about all that are declared.
    tables = _named_in(sql, catalog) or {
        name: each for name, each in catalog.items() if each.columns
    }
    datasets = {name: source.dataset() for name, source in tables.items()}
    with _connection() as connection:
        try:
            yield from _rows(connection, sql, datasets, most_rows)
        except (_duckdb().Error, pa.ArrowException, OSError) as error:
            if damage := next((each.damage for each in datasets.values() if each.damage), None):
                raise damage from None
            if _UNREADABLE.search(str(error)):
                _raise_for_damage(tables)
            raise RecipeError(explained(error, sql, tables, catalog)) from None


def distinct_names(names: list[str]) -> list[str]:
    """Number the names that repeat, as after a join: rank, rank_1."""
    distinct: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" for number in range(1, 2 * len(names)))
        free = (each for each in numbered if each not in distinct and each not in names)
        distinct.append(next(free) if name in distinct else name)
    return distinct


def _as_series(column: pa.ChunkedArray) -> pd.Series:
    """Convert a column so that integers stay exact. DuckDB gives their sums as decimals."""
    is_decimal = pa.types.is_decimal(column.type)
    if is_decimal and column.type.scale:
        column = column.cast(pa.float64())
    elif is_decimal or pa.types.is_integer(column.type):
        try:
            column = column.cast(pa.int64())
        except pa.ArrowInvalid:  # too large for 64 bits
            whole = [None if value is None else int(value) for value in column.to_pylist()]
            return pd.Series(whole, dtype=object)
    return column.to_pandas(types_mapper=_NULLABLE_TYPES.get if column.null_count else None)


def as_frame(outcome: Outcome, sql: str) -> pd.DataFrame:
    """Answer a query with all its rows."""
    table = pa.Table.from_batches(list(batches(outcome, sql)))
    return pd.DataFrame(
        dict(zip(distinct_names(table.column_names), map(_as_series, table.columns)))
    )
