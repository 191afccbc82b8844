"""What a notebook uses. A bundle carries a copy of this module and those it imports, as `nsys_view`."""

from collections.abc import Callable
from typing import Any

from ..common.errors import RecipeError
from ..results.result import Comparison, Outcome, Result, load
from ..results.shares import relabel
from . import compare_figures, figures, panels, sheets
from .sheets import Sheet
from .style import Figure, Html, note

__all__ = ["compare_figures", "figures", "load", "note", "panels", "relabel", "sheets", "show"]
View = Figure | Html | Sheet
_FIGURES: dict[type, list[Callable[..., Figure | Html]]] = {
    Result: [
        *(figures.pie, figures.rank_bars, figures.state_bars, figures.state_heatmap, figures.over_time),
        *(figures.step_bars, figures.step_heatmap, figures.timeline, figures.rank_grid),
    ],
    Comparison: [compare_figures.waterfall, compare_figures.run_bars, compare_figures.against_parameters],
}


def as_html(view: Html | Sheet) -> str:
    """The classes keep MathJax away from dollar signs in names."""
    inner = panels.table(view) if isinstance(view, Sheet) else view
    return f'<div class="nr tex2jax_ignore mathjax_ignore">{inner}</div>' if inner else ""


def mime_bundle(view: View) -> dict[str, Any]:
    if isinstance(view, dict):
        return {"application/vnd.plotly.v1+json": view, "text/plain": "A Plotly figure; report.html shows it too."}
    return {"text/html": f"<style>{panels.CSS}</style>{as_html(view)}"}


def show(*views: View) -> None:
    from IPython.display import display

    for view in views:
        display(mime_bundle(view), raw=True)


def figure_named(outcome: Outcome, name: str) -> Figure:
    known = {function.__name__: function for function in _FIGURES[type(outcome)]}
    if name not in known:
        raise RecipeError(f"there is no figure '{name}'. There are: {', '.join(known)}.")
    drawn = known[name](outcome)
    if isinstance(drawn, Html):
        raise RecipeError(drawn.partition(">")[2].removesuffix("</p>"))
    return drawn


def overview(outcome: Outcome) -> list[View]:
    if isinstance(outcome, Result):
        return [panels.headline(outcome), panels.findings(outcome), sheets.breakdown(outcome), panels.warnings(outcome)]
    assert isinstance(outcome, Comparison)
    return [panels.verdict(outcome), sheets.runs(outcome), panels.warnings(outcome)]
