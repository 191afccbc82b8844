"""Fill in a notebook template and run it here, without a kernel, so that it opens with its outputs."""

import json
import re
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ..hosts.locate import ENGINE, shipped
from ..options import COMPARE, PACE, TRACE
from ..results.result import Outcome, Result
from . import views

NAMES = {TRACE: "trace.ipynb", PACE: "pace.ipynb", COMPARE: "compare.ipynb"}
HELPER = "nsys_view"
# `views` and all that it imports. None of these may import anything else of the package.
_HELPER_MODULES = (
    *("common/errors", "common/text", "common/vocabulary", "intervals", "results/result", "results/shares"),
    *(f"report/{name}" for name in ("compare_figures", "figures", "panels", "sheets", "style", "views")),
)


class Cell(NamedTuple):
    content: dict[str, Any]  # as in the file
    shown: list[views.View]


def stream_ids(activity: pd.DataFrame) -> dict[str, list[int | str]]:
    """The shortest lists for which `relabel` gives the labels that the analysis used."""
    lanes = activity[activity["stream"] >= 0].drop_duplicates(["rank", "stream", "kind", "communicator", "label"])
    lanes = lanes.assign(place=lanes["rank"].astype(str) + ":" + lanes["stream"].astype(str))
    computes = (lanes["label"] == "compute").groupby([lanes["stream"], lanes["rank"]]).any().groupby("stream").all()
    ids: dict[str, list[int | str]] = {"compute": computes.index[computes].tolist()}
    # Beside communication, a stream's compute kernels stay compute whatever the lists say.
    talks = lanes["kind"] == "communication"
    lanes = lanes[talks | ~talks.groupby(lanes["place"]).transform("any")]

    def uniform(column: str) -> pd.Series:
        return lanes.groupby(column)["label"].transform("nunique") == 1

    # Only names can tell apart the communicators of one stream. Only a place can except one rank from its name.
    by_name = ~uniform("place") | (uniform("communicator") & (lanes["kind"] == "communication"))
    entries = lanes["communicator"].where(by_name, lanes["place"]).astype(object)
    for label, entry in zip(lanes["label"], entries.mask(uniform("stream"), lanes["stream"].astype(object))):
        ids.setdefault(label, []).append(entry)
    return {label: list(dict.fromkeys(listed)) for label, listed in ids.items()}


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
