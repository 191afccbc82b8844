"""`Result` and `Comparison`, which can draw themselves, and the functions that notebooks call."""

import json
import os
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, cast

import pandas as pd

from ..bundle.loading import read_bundle
from ..bundle.outcome import ComparisonData, Outcome, RunData
from ..bundle.tables import INTERNAL_TABLES
from ..common import parsing, scenarios
from ..common.errors import RecipeError
from ..common.records import to_json
from ..replay.graph import Unpredictable
from ..replay.what_if import Predictions
from . import figures, panels, sheets
from .elements import Figure, Note, flatten, is_view
from .html import mime_bundle
from .predicted import Plans, Prediction, tabulated
from .sections import ViewMaker


def _as_view(thing: Any) -> Any:
    """Convert a Series, DataFrame or Plotly figure to a view. Anything else stays as it is."""
    if isinstance(thing, pd.Series):
        thing = thing.to_frame()
    if isinstance(thing, pd.DataFrame):
        return sheets.of_frame(thing)
    return json.loads(thing.to_json()) if hasattr(thing, "to_plotly_json") else thing


def show(*shown: Any) -> None:
    """Display views, DataFrames, predictions and figures; anything else as Jupyter does."""
    from IPython.display import display

    for thing in map(_as_view, flatten(list(map(tabulated, shown)))):
        if is_view(thing):
            display(mime_bundle(thing), raw=True)
        else:
            display(thing)


class _Displayable:
    _FIGURES: ClassVar[tuple[Callable[[Any], Figure | Note], ...]]
    _OVERVIEW: ClassVar[tuple[ViewMaker, ...]]

    def figure(self, name: str) -> Any:
        """Draw the named figure as a `plotly.graph_objects.Figure`.

        An unknown name gives an error that lists the known ones.
        """
        from plotly import graph_objects

        by_name = {draw.__name__: draw for draw in self._FIGURES}
        if str(name) not in by_name:
            raise RecipeError(f"there is no figure '{name}'. There are: {', '.join(by_name)}.")
        drawn = by_name[str(name)](self)
        if isinstance(drawn, Note):
            raise RecipeError(drawn.text)
        return graph_objects.Figure(drawn)

    def query(self, sql: str | None = None) -> pd.DataFrame:
        """Run one SELECT over the tables, as `nsys-recipes query` does, and give all its rows.

        Without SQL, it lists each table's columns, with their units and meanings. Wrong SQL raises
        RecipeError.
        """
        from ..query.engine import LIST_COLUMNS, as_frame  # most runs need none of its imports

        if not isinstance(sql, str | None):
            raise RecipeError(f"a query is text, such as 'SELECT * FROM ranks', not {sql!r:.40}.")
        return as_frame(cast(Outcome, self), LIST_COLUMNS if sql is None else sql)

    def _ipython_display_(self) -> None:
        show(*(make(self) for make in self._OVERVIEW))


class Result(_Displayable, RunData):
    """The results of one run. Times are integer nanoseconds; docs/bundle.md has every column."""

    _FIGURES = figures.OF_A_RUN
    _OVERVIEW = (
        panels.headline,
        panels.setup,
        panels.basis,
        panels.findings,
        sheets.breakdown,
        panels.warnings,
    )

    @cached_property
    def _predictions(self) -> Predictions:
        return Predictions(self)

    def what_if(self, scenario: str) -> dict[str, Any]:
        """Predict the step, as --what-if does. Gives an entry like those of `summary["what_if"]`.

        A mistyped scenario raises RecipeError. One that cannot be predicted has a `reason`.
        Jupyter shows the dict as a table.
        """
        return Prediction(to_json(self._predictions.of(scenarios.scenario(str(scenario)))))

    def plan(self, gpus: int | None = None) -> list[dict[str, Any]]:
        """Search schedules and layouts, as --plan does. Gives entries like `summary["plans"]`.

        It plans for as many GPUs as the job had, unless told. If there is no plan, it raises
        RecipeError with the reason. Jupyter shows the list as a table.
        """
        try:
            plans = self._predictions.plans(None if gpus is None else parsing.gpus(str(gpus)))
        except Unpredictable as why:
            raise RecipeError(f"no plan: {why}.") from None
        return Plans(map(Prediction, to_json(plans)))


class Comparison(_Displayable, ComparisonData):
    """A comparison of runs; the first is the baseline. Times are mean milliseconds per step."""

    _FIGURES = figures.OF_A_COMPARISON
    _OVERVIEW = (panels.differences, sheets.runs, panels.warnings)


def open_bundle(bundle: str | os.PathLike[str]) -> Result | Comparison:
    """Open a bundle as `load` does, but read each table only when it is used."""
    data = read_bundle(bundle)
    if isinstance(data, RunData):
        return Result(data.summary, data.tables, data.path)
    return Comparison(data.summary, data.tables, data.path, data.of_runs)


def read_tables(outcome: Outcome) -> None:
    """Read all users' tables but `events` into memory, so that they outlast their folder."""
    for name in outcome.tables.keys() - INTERNAL_TABLES:
        outcome.tables[name]


def load(bundle: str | os.PathLike[str]) -> Result | Comparison:
    """Read a bundle that any of the recipes wrote, in this release or an earlier one."""
    if not isinstance(bundle, (str, os.PathLike)):
        raise RecipeError(f"load takes a bundle's folder, not {type(bundle).__name__}.")
    outcome = open_bundle(bundle)
    read_tables(outcome)
    return outcome
