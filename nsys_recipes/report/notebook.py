"""Fill in a notebook template and run it here, without a kernel, so that it opens with its outputs."""

import json
import re
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ..locate import ENGINE, shipped
from ..options import COMPARE, PACE, TRACE
from ..result import Outcome, Result
from . import views

NAMES = {TRACE: "trace.ipynb", PACE: "pace.ipynb", COMPARE: "compare.ipynb"}
HELPER = "nsys_view"
# `views` and all that it imports. None of these may import anything else of the package.
_HELPER_MODULES = (
    *("errors", "intervals", "result", "text", "vocabulary", "analysis/shares"),
    *(f"report/{name}" for name in ("compare_figures", "figures", "panels", "sheets", "style", "views")),
)


class Cell(NamedTuple):
    content: dict[str, Any]  # as in the file
    shown: list[views.View]


def stream_ids(activity: pd.DataFrame) -> dict[str, list[int | str]]:
    """The shortest lists for which `relabel` gives the labels that the analysis used."""
    lanes = activity[activity["stream"] >= 0].drop_duplicates(["rank", "stream", "kind", "communicator", "label"])
    talks = lanes["kind"] == "communication"
    uniform = lanes.groupby("communicator")["label"].nunique() == 1
    ids: dict[str, list[int | str]] = {}
    # Beside communication, a stream's compute kernels stay compute whatever the lists say.
    fixed = ~talks & talks.groupby([lanes["rank"], lanes["stream"]]).transform("any")
    for stream, rows in lanes.groupby("stream"):
        free, computing = rows[~fixed[rows.index]], rows[rows["label"] == "compute"]
        entries: list[tuple[str, int | str]] = (
            [("compute", int(stream))] if set(computing["rank"]) == set(rows["rank"]) else []
        )
        if free["label"].nunique() == 1:
            entries.append((free["label"].iloc[0], int(stream)))
        else:
            by_name = (
                free["communicator"].map(uniform) & (free["kind"] == "communication") & (free["label"] != "compute")
            )
            entries += zip(free["label"], free["communicator"].where(by_name, free["rank"].astype(str) + f":{stream}"))
        for label, entry in entries:
            ids.setdefault(label, []).append(entry)
    return {label: list(dict.fromkeys(entries)) for label, entries in ids.items()}


def _fill(source: str, ids: dict[str, list[int | str]]) -> str:
    def assignment(found: re.Match[str]) -> str:
        entries = ", ".join(json.dumps(entry) for entry in ids.get(found[1].lower(), []))
        lines = textwrap.wrap(entries, 96, break_long_words=False, break_on_hyphens=False)
        return f"{found[1]}_ID = [" + ("\n    ".join(["", *lines]) + "\n" if lines[1:] else entries) + "]"

    return re.sub(r"^(\w+)_ID = \[\]", assignment, source, flags=re.MULTILINE)


def render(outcome: Outcome, recipe: str) -> tuple[dict[str, Any], list[Cell]]:
    notebook = json.loads((shipped("notebooks") / NAMES[recipe]).read_bytes())
    cells: list[Cell] = []
    scope = {name: getattr(views, name) for name in views.__all__}
    scope |= {"run": outcome, "show": lambda *shown: cells[-1].shown.extend(shown)}
    count = 0
    for content in notebook["cells"]:
        cells.append(Cell(content, []))
        if content["cell_type"] != "code":
            continue
        source, tags = "".join(content["source"]), content["metadata"].get("tags", [])
        if "stream-ids" in tags and isinstance(outcome, Result):
            source = _fill(source, stream_ids(outcome.activity))
        if "setup" not in tags:  # that cell loads from disk what `scope` already holds
            exec(source, scope)
        outputs = [
            {"output_type": "display_data", "metadata": {}, "data": views.mime_bundle(v)} for v in cells[-1].shown
        ]
        content |= {
            "source": source.splitlines(keepends=True),
            "outputs": outputs,
            "execution_count": (count := count + 1),
        }
    return notebook, cells


def write_helper(folder: Path) -> None:
    """So that the notebook runs where this package is not installed."""
    for module in _HELPER_MODULES:
        target = folder / HELPER / f"{module}.py"
        target.parent.mkdir(parents=True, exist_ok=True)
        (target.parent / "__init__.py").touch()
        target.write_bytes((ENGINE / f"{module}.py").read_bytes())
    (folder / HELPER / "__init__.py").write_text("from .report.views import *\n")
