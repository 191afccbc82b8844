"""The Python API. Keyword arguments are the flags with underscores, as in tp_streams=[24]."""

import os
from collections.abc import Iterable
from typing import Any, cast

from .common.errors import RecipeError
from .common.vocabulary import COMPARE, TRACE
from .findings.gates import failed_conditions
from .findings.metrics import register_metric
from .options import Options
from .pipeline import recipes
from .pipeline.runs import RunSource
from .views.display import Comparison, Result, load

__all__ = ["Comparison", "RecipeError", "Result", "analyze", "compare", "load", "register_metric"]

PathLike = str | os.PathLike[str]


def _run(
    recipe: str,
    keywords: dict[str, Any],
    runs: list[RunSource] | None = None,
) -> Result | Comparison:
    baseline = keywords.pop("baseline") if isinstance(keywords.get("baseline"), Result) else None
    options = Options.of(keywords)
    write = options.output is not None
    if options.perfetto and (recipe == COMPARE or not write):
        raise RecipeError("perfetto writes into the bundle of one run. Use analyze, with output=.")
    outcome = recipes.run(
        recipe, options, write=write, keeps_tables=True, runs=runs, baseline=baseline
    )
    if failures := failed_conditions(outcome, options.fail_if):
        raise RecipeError(f"fail_if: {'; '.join(failures)}.")
    return outcome


def analyze(paths: PathLike | Iterable[PathLike], **options: Any) -> Result:
    """Analyse one job's reports, or query the bundle (the results folder) of an earlier analysis.

    With `output=`, also write a bundle there. `baseline` may be a Result. Bad input raises
    RecipeError.
    """
    return cast(Result, _run(TRACE, options | {"input": paths}))


def compare(*runs: PathLike | Result | Iterable[PathLike | Result], **options: Any) -> Comparison:
    """Compare runs, given singly or as a list: reports, bundles or Results.

    The first is the baseline. Bad input raises RecipeError.
    """
    sources: list[RunSource] = []
    for given in runs:
        listed = [given] if isinstance(given, (str, os.PathLike, Result)) else given
        sources += [run if isinstance(run, Result) else os.fspath(run) for run in listed]
    # The paths are what --force-overwrite must spare, and what the page's subtitle names.
    paths = [source.path if isinstance(source, Result) else source for source in sources]
    keywords = options | {"input": [path for path in paths if path]}
    return cast(Comparison, _run(COMPARE, keywords, sources))
