"""Read a bundle back, whichever release wrote it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from ..common.errors import RecipeError
from ..common.machine import expand_user
from ..common.version import BUNDLE_FORMAT
from ..replay.graph import GRAPH_TABLES
from .outcome import ComparisonData, RunData
from .schema import FIRST_RELEASE, Table
from .tables import declared

# Of the file by which the Nsight Systems UI knows a bundle.
MANIFEST_ENDING = ".nsys-analysis"


def bundle_kind(folder: Path) -> type[RunData] | type[ComparisonData] | None:
    """None if the folder is no bundle of ours."""
    if os.path.isdir(folder) and any(folder.glob(f"*{MANIFEST_ENDING}")):
        for kind in (RunData, ComparisonData):
            if (folder / kind.SUMMARY_FILE).is_file():
                return kind
    return None


def manifest_entry(folder: Path, key: str) -> object:
    """None if the bundle's manifest lacks it, or cannot be read."""
    try:
        manifest = next(folder.glob(f"*{MANIFEST_ENDING}"))
        return json.loads(manifest.read_bytes())[key]
    except (OSError, ValueError, KeyError, TypeError, StopIteration):
        return None


def listed_files(folder: Path) -> set[str] | None:
    """What a bundle says that it was written with. None if it does not say."""
    files = manifest_entry(folder, "Files")
    return set(map(str, files)) if isinstance(files, list) else None


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise RecipeError(
            f"{file} is missing or damaged ({error}). Copy the bundle or run the recipe again."
        ) from None


def _read_parquet(file: Path) -> pd.DataFrame:
    with _reading(file), file.open("rb") as stream:
        return pd.read_parquet(stream)


def _read_table(folder: Path, table: Table, listed: set[str] | None) -> pd.DataFrame:
    """A table that is newer than the bundle is empty. One that was lost since is an error."""
    file = folder / f"{table.name}.parquet"
    was_written = table.since == FIRST_RELEASE if listed is None else file.name in listed
    if not was_written and not file.exists():
        return table.empty()
    return table.completed(_read_parquet(file))


def _read_graph(folder: Path, listed: set[str]) -> dict[str, pd.DataFrame]:
    """Only a run that could be replayed has one."""
    tables = {}
    for name in GRAPH_TABLES:
        file = folder / f"{name}.parquet"
        if file.name in listed or file.exists():
            tables[name] = _read_parquet(file)
    return tables


def read_bundle(bundle: str | os.PathLike[str]) -> RunData | ComparisonData:
    """Raises RecipeError for what is no bundle, a damaged one, or one of a later format."""
    folder = Path(expand_user(bundle))
    kind = bundle_kind(folder)
    if kind is None:
        raise RecipeError(
            f"{folder} is not a bundle of these recipes. Give the folder that holds summary.json."
        )
    file = folder / kind.SUMMARY_FILE
    with _reading(file):
        summary = json.loads(file.read_bytes())
        if summary["format"] > BUNDLE_FORMAT:
            raise RecipeError(
                f"{folder} has the newer bundle format {summary['format']}. Upgrade nsys-recipes."
            )
    listed = listed_files(folder)
    tables = {table.name: _read_table(folder, table, listed) for table in declared(kind)}
    if kind is RunData:
        tables |= _read_graph(folder, listed or set())
    outcome = kind(summary, tables, folder.absolute())
    with _reading(file):
        _ = outcome.record  # fail now, with the file's name, if a key is missing
    return outcome
