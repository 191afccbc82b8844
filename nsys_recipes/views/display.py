"""`Result` and `Comparison`: outcomes that can draw themselves. And what else a notebook calls."""

import json
import os
from collections.abc import Callable
from typing import Any, ClassVar

import pandas as pd

from ..bundle.loading import read_bundle
from ..bundle.outcome import ComparisonData, RunData
from ..common.errors import RecipeError
from . import figures, panels, sheets
from .elements import Figure, Note, flatten, is_view
from .html import mime_bundle
from .sections import ViewMaker


def _as_view(thing: Any) -> Any:
    """What cannot be made a view stays as it is."""
    if isinstance(thing, pd.Series):
        thing = thing.to_frame()
    if isinstance(thing, pd.DataFrame):
        return sheets.of_frame(thing)
    return json.loads(thing.to_json()) if hasattr(thing, "to_plotly_json") else thing


def show(*shown: Any) -> None:
    """Display views, DataFrames and Plotly figures in a notebook; anything else as Jupyter does."""
    from IPython.display import display

    for thing in map(_as_view, flatten(shown)):
        if is_view(thing):
            display(mime_bundle(thing), raw=True)
        else:
            display(thing)


class _Displayable:
    _FIGURES: ClassVar[tuple[Callable[[Any], Figure | Note], ...]]
    _OVERVIEW: ClassVar[tuple[ViewMaker, ...]]

    def figure(self, name: str) -> Any:
        """A `plotly.graph_objects.Figure`. An unknown name gives an error that lists the others."""
        from plotly import graph_objects

        by_name = {draw.__name__: draw for draw in self._FIGURES}
        if name not in by_name:
            raise RecipeError(f"there is no figure '{name}'. There are: {', '.join(by_name)}.")
        drawn = by_name[name](self)
        if isinstance(drawn, Note):
            raise RecipeError(drawn.text)
        return graph_objects.Figure(drawn)

    def _ipython_display_(self) -> None:
        show(*(make(self) for make in self._OVERVIEW))


class Result(_Displayable, RunData):
    """One run. Times are integer nanoseconds; docs/bundle.md describes every column."""

    _FIGURES = figures.OF_A_RUN
    _OVERVIEW = (panels.headline, panels.basis, panels.findings, sheets.breakdown, panels.warnings)


class Comparison(_Displayable, ComparisonData):
    """Several runs; the first is the baseline. Times are mean milliseconds per step."""

    _FIGURES = figures.OF_A_COMPARISON
    _OVERVIEW = (panels.verdicts, sheets.runs, panels.warnings)


def load(bundle: str | os.PathLike[str]) -> Result | Comparison:
    """Read a bundle that any of the recipes wrote, in this release or an earlier one."""
    data = read_bundle(bundle)
    kind = Result if isinstance(data, RunData) else Comparison
    return kind(data.summary, data.tables, data.path)
