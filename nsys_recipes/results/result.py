"""What an analysis or a comparison gives, and how a bundle is read back."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from ..common.errors import RecipeError
from ..common.vocabulary import BUNDLE_FORMAT


class _Table:
    def __init__(self, doc: str) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: Any, name: str) -> None:
        self.name = name
        owner.TABLES = (*owner.TABLES, name)

    def __get__(self, outcome: "Outcome | None", owner: Any) -> pd.DataFrame:
        return self if outcome is None else outcome.tables[self.name]


@dataclass(repr=False, eq=False)
class Outcome:
    summary: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    path: Path | None = None  # its bundle, if it has one

    TABLES: ClassVar[tuple[str, ...]] = ()
    SUMMARY_FILE: ClassVar[str]

    @property
    def warnings(self) -> list[dict[str, str]]:
        return list(self.summary["warnings"])

    def figure(self, name: str) -> Any:
        """A `plotly.graph_objects.Figure`. An unknown name gives an error that lists the known ones."""
        from plotly.graph_objects import Figure

        from ..report.views import figure_named

        return Figure(figure_named(self, name))

    def _ipython_display_(self) -> None:
        from ..report.views import overview, show

        show(*overview(self))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with the tables {', '.join(self.TABLES)}>"


@dataclass(repr=False, eq=False)
class Result(Outcome):
    """One run. Times are integer nanoseconds; docs/bundle.md describes every column."""

    baseline: "Result | None" = field(default=None)

    SUMMARY_FILE = "summary.json"
    ranks = _Table("A row per rank: where it comes from, and its states and roles over its window.")
    subranges = _Table("States and roles for each sub-range and rank.")
    steps = _Table("States and roles for each rank and step.")
    communicators = _Table("A row per communicator: its role, members and the evidence.")
    bandwidth = _Table("Bandwidth on transfer time, by communicator, operation and message size.")
    kernels = _Table("A row per kernel name, summed over ranks.")
    streams = _Table("A row per rank and stream.")
    over_time = _Table("Each rank's states in equal slices of the window.")
    timeline = _Table("What each rank does during one typical step.")
    activity = _Table("How long each set of streams and communicators was active.")

    @property
    def windows(self) -> pd.DataFrame:
        """Each rank's window, with the columns of `steps`, as if it were one step."""
        return self.ranks.assign(step=0, host_ns=None)[self.steps.columns]

    @property
    def periods(self) -> pd.DataFrame:
        """What verdicts and metrics rest on: the steps, or if there are none, the windows."""
        return self.windows if self.steps.empty else self.steps

    @property
    def layout(self) -> dict[str, int]:
        return dict(self.summary["layout"])

    @property
    def findings(self) -> list[dict[str, Any]]:
        return list(self.summary["findings"])

    @property
    def stragglers(self) -> list[dict[str, Any]] | None:
        """None if no two ranks could be compared."""
        found = self.summary["stragglers"]
        return None if found is None else list(found)

    @property
    def metrics(self) -> dict[str, float | None]:
        return dict(self.summary["metrics"])


@dataclass(repr=False, eq=False)
class Comparison(Outcome):
    """Several runs; the first is the baseline. Times are mean milliseconds per step."""

    SUMMARY_FILE = "performance.json"
    runs = _Table("A row per run: step time, change, noise, metrics, layout and parameters.")
    parts = _Table("Each run's step time in parts that add up, and their change from the baseline.")
    kernels = _Table("Each kernel name's time against the baseline's, largest change first.")


def bundle_kind(folder: Path) -> type[Result] | type[Comparison] | None:
    if folder.is_dir() and any(folder.glob("*.nsys-analysis")):
        return next((kind for kind in (Result, Comparison) if (folder / kind.SUMMARY_FILE).is_file()), None)
    return None


def load(bundle: str | os.PathLike[str]) -> Result | Comparison:
    """Read a bundle that any of the recipes wrote."""
    folder = Path(bundle).expanduser()
    kind = bundle_kind(folder)
    if kind is None:
        raise RecipeError(f"{folder} is not a bundle of these recipes. Give the folder that holds summary.json.")
    file = folder / kind.SUMMARY_FILE
    try:
        summary = json.loads(file.read_bytes())
        if summary["format"] > BUNDLE_FORMAT:
            raise RecipeError(f"{folder} has the newer bundle format {summary['format']}. Upgrade nsys-recipes.")
        tables = {}
        for name in kind.TABLES:
            with (file := folder / f"{name}.parquet").open("rb") as stream:
                tables[name] = pd.read_parquet(stream)
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise RecipeError(f"{file} is missing or damaged ({error}). Copy the bundle or run the recipe again.") from None
    return kind(summary, tables, folder.absolute())
