"""The notebook: for each section, a cell that calls its views, with their output already in place.

No cell is run here. Its source names the same functions that made the output, and a test runs it in
a real kernel to see that the two agree. The cells' templates are in `notebooks/`.
"""

import json
import os
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from ...bundle.outcome import Outcome, RunData
from ...bundle.relabel import Entry, stream_ids
from ...common.errors import RecipeError
from ...common.paths import ENGINE, shipped
from ...common.vocabulary import NS_PER_MS
from ...options import RECIPES
from .. import figures, panels, sheets
from ..elements import Note, View
from ..html import mime_bundle
from ..list_effects import list_effects
from ..sections import TITLES, Section, Shown, ViewMaker

# The name of the copy of our code in each bundle. An import contract in pyproject.toml ensures that
# it needs nothing else of ours.
HELPER = "nsys_view"
_HELPER_PACKAGES = ("common", "bundle", "query", "replay", "views")
_NOT_IN_HELPER = {"writing", "building", "files", "timeline", "__pycache__"}

_LISTING_WIDTH = 96

# These show the same whatever role a stream has. Any other view is taken to depend on the roles.
_WITHOUT_ROLES = (
    figures.class_bars,
    figures.idle_bars,
    figures.memory,
    sheets.classes,
    sheets.idle_causes,
    sheets.idle_places,
    sheets.launches,
    sheets.memory,
    sheets.operators,
)

Cell = dict[str, Any]


def _listing(entries: Sequence[Entry]) -> str:
    """Format entries as a Python list. JSON's quoting keeps a trace's names from becoming code."""
    items = ", ".join(json.dumps(entry) for entry in entries)
    lines = textwrap.wrap(items, _LISTING_WIDTH, break_long_words=False, break_on_hyphens=False)
    if len(lines) <= 1:
        return f"[{items}]"
    return "[\n" + textwrap.indent("\n".join(lines), "    ") + "\n]"


@cache
def _templates() -> jinja2.Environment:
    """Load the cells' templates. They make Python and Markdown, so nothing is escaped for HTML."""
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(shipped("notebooks")))
    environment.globals["helper"] = HELPER
    environment.filters["listing"] = _listing
    return environment


def _source(template: str, **values: object) -> str:
    return _templates().get_template(f"{template}.jinja").render(**values)


def _markdown(template: str, **values: object) -> Cell:
    source = _source(template, **values)
    return {"cell_type": "markdown", "metadata": {}, "source": source.splitlines(keepends=True)}


def _code(template: str, views: Sequence[View] = (), **values: object) -> Cell:
    outputs = [
        {"output_type": "display_data", "metadata": {}, "data": mime_bundle(view)} for view in views
    ]
    return _markdown(template, **values) | {"cell_type": "code", "outputs": outputs}


def _name_in_notebook(maker: ViewMaker) -> str:
    for module in (panels, sheets, figures):
        if getattr(module, maker.__name__, None) is maker:
            return f"{module.__name__.rpartition('.')[2]}.{maker.__name__}"
    raise LookupError(f"{maker.__name__} must be exported by panels, sheets or figures")


def _example(outcome: Outcome) -> list[View]:
    """Make the output of the example cell, whose template is `own.py`."""
    if isinstance(outcome, RunData):
        states = ["compute_ns", "overlap_ns", "communicate_ns", "empty_ns"]
        table = outcome.ranks.set_index("rank")[states]
        return [
            sheets.of_frame(table.head()),
            figures.frame_bars(table / NS_PER_MS, "ms in the whole window"),
        ]
    table = outcome.tables["runs"].set_index("run")[["step_ms"]]
    return [sheets.of_frame(table.round(3)), figures.frame_bars(table, "ms")]


def _uses_roles(section: Section) -> bool:
    return any(maker not in _WITHOUT_ROLES for maker in section.views)


def _with_stream_lists(run: RunData, views: list[View], names: list[str]) -> Iterator[Cell]:
    """Make the cell of editable lists, and the cell that shows the views as those say."""
    ids = stream_ids(run.activity)
    ids.pop("unknown", None)  # which is what no list has
    try:
        views = [*list_effects(run, ids), *views]
    except RecipeError as error:  # flags can give roles that no lists can express
        views = [Note(f"Edit the lists before you run this cell: {error}"), *views]
    yield _markdown("relabel.md")
    yield _code("stream_ids.py", ids=ids)
    yield _code("relabel.py", views, names=names)


def _section_cells(outcome: Outcome, sections: list[Shown]) -> Iterator[Cell]:
    """Make each section's heading and code. Its group's heading stands above the first of those."""
    group, is_below_lists = "", False
    for section, views in sections:
        names = [_name_in_notebook(maker) for maker in section.views]
        yield _markdown(
            "heading.md",
            section=section,
            opens_group=section.group not in ("", group),
            ignores_lists=is_below_lists and _uses_roles(section),
        )
        group = section.group
        if section.follows_stream_lists and isinstance(outcome, RunData):
            yield from _with_stream_lists(outcome, views, names)
            is_below_lists = True
        else:
            yield _code("views.py", views, names=names)


def _cells(
    outcome: Outcome, recipe: str, preface: Sequence[str], sections: list[Shown]
) -> Iterator[Cell]:
    yield _markdown("opening.md", title=TITLES[recipe], preface=preface)
    yield _code("setup.py")
    yield from _section_cells(outcome, sections)
    is_run = isinstance(outcome, RunData)
    yield _markdown(
        "own.md",
        is_run=is_run,
        may_plan=panels.may_plan(outcome),
        unit="nanoseconds" if is_run else "milliseconds",
    )
    yield _code("views.py", [sheets.dataframes(outcome)], names=["sheets.dataframes"])
    yield _code("own.py", _example(outcome), is_run=is_run)


def _write_helper(folder: Path) -> None:
    """Copy the code that the notebook needs, but not its permissions, which may be read-only."""
    for package in _HELPER_PACKAGES:
        for source, subfolders, names in os.walk(ENGINE / package):
            subfolders[:] = set(subfolders) - _NOT_IN_HELPER
            target = folder / Path(source).relative_to(ENGINE)
            target.mkdir(parents=True)
            for name in names:
                shutil.copyfile(Path(source, name), target / name)
    (folder / "__init__.py").write_text(_source("helper.py") + "\n", "utf-8")


def write_notebook(
    folder: Path, outcome: Outcome, recipe: str, preface: Sequence[str], sections: list[Shown]
) -> None:
    """Write the notebook with its helper code, so that it runs where this package is absent."""
    cells = list(_cells(outcome, recipe, preface, sections))
    for number, cell in enumerate(cells):
        cell["id"] = f"cell-{number}"
    code_cells = [cell for cell in cells if cell["cell_type"] == "code"]
    for count, cell in enumerate(code_cells, 1):
        cell["execution_count"] = count
    notebook = {
        "cells": cells,
        "metadata": {
            "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
            "language_info": {"name": "python"},
        },
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    (folder / RECIPES[recipe].notebook).write_text(json.dumps(notebook, allow_nan=False), "utf-8")
    _write_helper(folder / HELPER)
