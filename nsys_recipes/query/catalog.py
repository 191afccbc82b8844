"""Which tables a query can name, what their columns are, and where their rows come from."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from ..bundle import events
from ..bundle.folder import Tables, opened
from ..bundle.outcome import ComparisonData, Outcome, RunData, has_events
from ..bundle.schema import Column, Table, integer, text
from ..bundle.tables import GRAPH_TABLES, ComparisonTables, RunTables, declared
from . import datasets
from .datasets import CheckedDataset, Constants, File
from .summary_tables import SUMMARY_TABLES, rows_in

COLUMNS = "columns"
_ABOUT_COLUMNS = Table(
    "column of these tables",
    text("table_name", "Its table"),
    text("column_name", "Its name"),
    text("type", "integer, number, boolean, text or list"),
    text("unit", "Such as ns; empty if it has none"),
    text("meaning", "In words"),
)

_ANALYSED_STEPS = Table(
    "rank and steady step, or without steps per rank: what findings and metrics rest on",
    *RunTables.steps.columns,
    integer("stage", "The rank's pipeline stage"),
)

_RUN = text("run", "The run's name, as in the table `runs`")

# Finds a table's files, or else gives its rows.
_Rows = Callable[[], Sequence[File] | pd.DataFrame]


class Part(NamedTuple):
    """The rows that one run, or a comparison itself, has of a table."""

    rows: _Rows
    constants: Constants = {}


class Source(NamedTuple):
    """A table that a query can name. Nothing is read until its `dataset` is asked for."""

    row: str  # what it has a row for
    columns: Sequence[Column]  # none, if only its file knows them
    parts: Sequence[Part]
    types: Mapping[str, pa.DataType] = {}  # where they do not follow from the columns' kinds

    def files(self) -> list[Path]:
        """List the files that it is read from."""
        found = (part.rows() for part in self.parts)
        return [file.path for rows in found if not isinstance(rows, pd.DataFrame) for file in rows]

    def _schema(self) -> pa.Schema:
        if not self.columns:
            with opened(self.files()[0]) as file:
                return file.schema_arrow.remove_metadata()
        plain = datasets.schema_of(self.columns)
        return pa.schema({field.name: self.types.get(field.name, field.type) for field in plain})

    def dataset(self) -> CheckedDataset:
        """Offer its rows to be scanned."""
        files: list[File] = []
        frames = []
        for part in self.parts:
            rows = part.rows()
            if isinstance(rows, pd.DataFrame):
                frames.append(rows.assign(**part.constants))
            else:
                files += (File(path, {**own, **part.constants}) for path, own in rows)
        return CheckedDataset(files, frames, self._schema())


Catalog = dict[str, Source]


def _source(table: Table, rows: _Rows) -> Source:
    return Source(table.row, table.columns, [Part(rows)])


def _stored_rows(tables: Mapping[str, pd.DataFrame], name: str) -> list[File] | pd.DataFrame:
    """Return a table's file, or its rows if they are in memory, as the file may be gone."""
    if not isinstance(tables, Tables) or name not in tables.on_disk or name in tables.in_memory:
        return tables[name]
    return _whole_file(tables.file_of(name))


def _whole_file(path: Path) -> list[File]:
    return [File(path, {})]


def _event_files(run: RunData) -> list[File]:
    ranks = run.ranks["rank"].tolist() if has_events(run) else []
    return [File(events.file_of(run.tables.folder, rank), {"rank": rank}) for rank in ranks]


def _analysed_steps(run: RunData) -> pd.DataFrame:
    steps = run.analysed_steps
    return steps.assign(stage=steps["rank"].map(run.ranks.set_index("rank")["stage"]))


def _of_run(run: RunData) -> Catalog:
    # Names and paths are long and repeat, so they stay coded until a query needs their text.
    types = {field.name: field.type for field in events.ARROW_SCHEMA}
    of_events = _source(events.EVENTS, partial(_event_files, run))._replace(types=types)
    catalog = {events.EVENTS.name: of_events}
    for table in declared(RunTables):
        catalog[table.name] = _source(table, partial(_stored_rows, run.tables, table.name))
    catalog["analysed_steps"] = _source(_ANALYSED_STEPS, partial(_analysed_steps, run))
    for key, table in SUMMARY_TABLES.items():
        catalog[key] = _source(table, partial(rows_in, run.summary, key))
    return catalog


def _of_predecessor(run: RunData) -> Catalog:
    """Find the predecessor's tables (docs/bundle.md), which only a bundle has."""
    ours = {*run.TABLES, *GRAPH_TABLES, events.EVENTS.name}
    files = sorted(run.path.glob("*.parquet")) if run.path else []
    return {
        file.stem: Source("", (), [Part(partial(_whole_file, file))])
        for file in files
        if file.stem not in ours and file.is_file()
    }


def _over_runs(runs: Mapping[str, RunData]) -> Catalog:
    """Join each table of several runs into one, whose first column names the run."""
    catalog: Catalog = {}
    for name, run in runs.items():
        for table, own in _of_run(run).items():
            earlier = catalog[table].parts if table in catalog else ()
            catalog[table] = own._replace(
                row=f"run and {own.row}",
                columns=(_RUN, *own.columns),
                parts=[*earlier, *(Part(part.rows, {_RUN.name: name}) for part in own.parts)],
            )
    return catalog


def _of_comparison(comparison: ComparisonData) -> Catalog:
    catalog: Catalog = {}
    for table in declared(ComparisonTables):
        rows = partial(comparison.tables.__getitem__, table.name)
        catalog[table.name] = _source(table, rows)
        if table.more_columns:
            more = _undeclared_columns(rows(), table, comparison.record.metric_units)
            catalog[table.name] = catalog[table.name]._replace(columns=(*table.columns, *more))
    for name, source in _over_runs(comparison.of_runs).items():
        catalog[f"run_{name}" if name in catalog else name] = source
    return catalog


def _undeclared_columns(
    frame: pd.DataFrame, table: Table, units: Mapping[str, str]
) -> list[Column]:
    """Describe the columns that depend on the input, such as metrics and parameters."""
    meaning = f"Of the further columns: {table.more_columns}"
    return [
        Column(name, datasets.kind_of(frame[name]), units.get(name, ""), meaning)
        for name in frame
        if name not in table.names
    ]


def _columns_of(catalog: Catalog) -> pd.DataFrame:
    rows = [
        (name, column.name, column.kind, column.unit, column.meaning)
        for name, source in catalog.items()
        for column in source.columns
    ]
    return pd.DataFrame(rows, columns=_ABOUT_COLUMNS.names)


def catalog_of(outcome: Outcome) -> Catalog:
    """List the tables that a query of a run or a comparison can name."""
    if isinstance(outcome, RunData):
        own = _of_run(outcome)
        catalog = own | {
            name: source for name, source in _of_predecessor(outcome).items() if name not in own
        }
    else:
        assert isinstance(outcome, ComparisonData)
        catalog = _of_comparison(outcome)
    catalog[COLUMNS] = _source(_ABOUT_COLUMNS, partial(_columns_of, catalog))
    return catalog
