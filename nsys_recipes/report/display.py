"""`Result` and `Comparison`: outcomes that can draw themselves. And what else a notebook calls."""

import os
from collections.abc import Callable
from typing import Any, ClassVar

from ..common.errors import RecipeError
from ..results.loading import read_bundle
from ..results.outcome import ComparisonData, RunData
from . import figures, panels, sheets
from .html import mime_bundle
from .sections import ViewMaker
from .views import Figure, Note, View, flatten


def show(*shown: View | list[View]) -> None:
    """Display views in a notebook."""
    from IPython.display import display

    for view in flatten(shown):
        display(mime_bundle(view), raw=True)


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
