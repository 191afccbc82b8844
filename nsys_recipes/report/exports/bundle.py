"""Write a result or comparison as a bundle."""

import json
import re
import shutil
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from ... import __version__
from ...common.text import cell_safe, some
from ...options import RECIPES, Options
from ...results.result import Outcome, Result
from .. import notebook, page
from . import predecessor
from .destination import Destination


def _csv_column(column: pa.Array) -> pa.Array:
    if pa.types.is_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), " ")
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    encoded = column.dictionary_encode()
    return pa.array(map(cell_safe, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


def _write_csv(source: Path) -> None:
    """A batch at a time, with the index first."""
    with source.open("rb") as stream, source.with_suffix(".csv").open("wb") as target:
        file = pq.ParquetFile(stream)
        described = json.loads((file.metadata.metadata or {}).get(b"pandas", "{}"))
        names = [name for name in described.get("index_columns", []) if isinstance(name, str)]
        names += [name for name in file.schema_arrow.names if name not in names]
        target.write(pd.DataFrame(columns=list(map(cell_safe, names))).to_csv(index=False).encode())
        for batch in file.iter_batches():
            table = pa.table([_csv_column(batch[name]) for name in names], names)
            pyarrow.csv.write_csv(table, target, pyarrow.csv.WriteOptions(include_header=False))


def _write_table(table: pd.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        pq.write_table(pa.Table.from_pandas(table, preserve_index=any(table.index.names), nthreads=1), file)


def write_bundle(outcome: Outcome, recipe: str, options: Options, destination: Destination, began: datetime) -> None:
    folder = outcome.path = destination.staging
    tables = {name: outcome.tables[name] for name in outcome.TABLES}
    if isinstance(outcome, Result):
        tables |= predecessor.write_tables(outcome, recipe, destination.parts, folder)
    for name, table in tables.items():
        _write_table(table, folder / f"{name}.parquet")
    for path in list(folder.glob("*.parquet")) if options.csv else ():
        _write_csv(path)
    (folder / outcome.SUMMARY_FILE).write_text(json.dumps(outcome.summary, indent=1, allow_nan=False))
    content, cells = notebook.render(outcome, recipe)
    (folder / notebook.NAMES[recipe]).write_text(json.dumps(content, allow_nan=False))
    notebook.write_helper(folder)
    inputs = some([Path(re.sub(r"[^/]*[*?].*", "", path)).absolute().name for path in options.input], 3)
    (folder / "report.html").write_text(page.render(cells, f"{inputs} · {began:%Y-%m-%d %H:%M}"), "utf-8")

    files = sorted(path.name for path in folder.iterdir() if path != destination.parts)
    description = {
        "RecipeVersion": __version__,
        "RecipeName": recipe,
        "DisplayName": RECIPES[recipe].display_name,
        "Options": asdict(options),
        "StartTime": str(began),
        "EndTime": str(datetime.now()),
        "Outputs": {notebook.NAMES[recipe]: "Notebook"},
        "Files": files,
    }

    def seal(name: str) -> Path:
        path = folder / f"{name}.nsys-analysis"
        path.write_text(json.dumps(description, indent=4))
        return path

    shutil.rmtree(destination.parts, ignore_errors=True)
    outcome.path = destination.publish(seal)
