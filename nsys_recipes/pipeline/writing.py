"""Write a result or a comparison as a bundle."""

import json
import re
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path

from ..bundle.outcome import ComparisonData, Outcome, RunData
from ..bundle.writing.destination import Destination
from ..bundle.writing.predecessor import write_predecessor_tables
from ..bundle.writing.rank_parts import FINISHED
from ..bundle.writing.tables import write_csv_beside, write_parquet
from ..bundle.writing.users_files import CELLS_KEY, digest_of_cells
from ..common.atomic import rename
from ..common.text import some
from ..common.version import VERSION
from ..options import RECIPES, Options
from ..replay.graph import GRAPH_TABLES
from ..views.files import notebook
from ..views.files.page import Heading, write_page
from ..views.files.perfetto import write_perfetto
from ..views.sections import TITLES, in_full

_INPUTS_IN_SUBTITLE = 3
_FROM_FIRST_WILDCARD = re.compile(r"[^/\\]*[*?].*")


def _write_tables(
    outcome: Outcome, recipe: str, destination: Destination, options: Options
) -> None:
    """The workers have written the large ones."""
    folder = destination.draft
    for file in (destination.parts / FINISHED).glob("*.parquet"):
        rename(file, folder / file.name)
    for name in {*outcome.TABLES, *GRAPH_TABLES}.intersection(outcome.tables):
        if not (path := folder / f"{name}.parquet").exists():
            write_parquet(outcome.tables[name], path)
    if isinstance(outcome, RunData):
        write_predecessor_tables(folder, outcome, recipe)
        if options.perfetto:
            write_perfetto(folder, outcome, destination.parts)
    shutil.rmtree(destination.parts, ignore_errors=True)
    if options.csv:
        for path in list(folder.glob("*.parquet")):
            if path.stem not in GRAPH_TABLES:  # only `what_if` reads those
                write_csv_beside(path)


def _subtitle(outcome: Outcome, options: Options, began: datetime) -> str:
    """The inputs' names without their folders, as a page gets passed around."""
    if isinstance(outcome, ComparisonData):  # an input may have been passed over, or be many runs
        names = [entry.run for entry in outcome.record.runs]
    else:
        names = [Path(_FROM_FIRST_WILDCARD.sub("", path)).absolute().name for path in options.input]
    return f"{some(names, _INPUTS_IN_SUBTITLE)} · {began:%Y-%m-%d %H:%M}"


def _manifest(folder: Path, recipe: str, options: Options, began: datetime) -> str:
    """With the keys of NVIDIA's own. `Files` and CELLS_KEY tell what a user adds later."""
    content = {
        "RecipeVersion": VERSION,
        "RecipeName": recipe,
        "DisplayName": RECIPES[recipe].display_name,
        "Options": asdict(options),
        "StartTime": str(began),
        "EndTime": str(datetime.now()),
        "Outputs": {notebook.NAMES[recipe]: "Notebook"},
        CELLS_KEY: digest_of_cells(folder / notebook.NAMES[recipe]),
        "Files": sorted(path.name for path in folder.iterdir()),
    }
    return json.dumps(content, indent=4)


def write_bundle(
    outcome: Outcome,
    recipe: str,
    options: Options,
    destination: Destination,
    began: datetime,
    preface: Sequence[str],
) -> Path:
    """Fill the destination's draft and publish it. Returns where the bundle went."""
    folder = destination.draft
    _write_tables(outcome, recipe, destination, options)
    summary = json.dumps(outcome.summary, indent=1, allow_nan=False)
    (folder / outcome.SUMMARY_FILE).write_text(summary, "utf-8")

    sections = in_full(replace(outcome, path=folder), recipe)
    notebook.write_notebook(folder, outcome, recipe, preface, sections)
    heading = Heading(TITLES[recipe], _subtitle(outcome, options, began), preface)
    write_page(folder / "report.html", heading, outcome, sections)
    return destination.publish(_manifest(folder, recipe, options, began))
