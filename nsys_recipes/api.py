"""The library. Keyword arguments are the flags with underscores: subtimerange="1-2", tp_streams=[24]."""

import os
from collections.abc import Iterable
from typing import Any, cast

from .analysis.verdicts.metrics import register_metric
from .common.errors import RecipeError
from .hosts import recipes
from .options import COMPARE, TRACE, Options
from .results.result import Comparison, Outcome, Result, load

__all__ = ["Comparison", "RecipeError", "Result", "analyze", "compare", "load", "register_metric"]
PathLike = str | os.PathLike[str]


def _run(recipe: str, values: dict[str, Any], runs: list[recipes.RunSource] | None = None) -> Outcome:
    baseline = values.pop("baseline") if isinstance(values.get("baseline"), Result) else None
    options = Options.of(values)
    outcome = recipes.run(recipe, options, write=options.output is not None, runs=runs, baseline=baseline)
    if failures := recipes.failed_conditions(outcome, options):
        raise RecipeError(f"fail_if: {'; '.join(failures)}.")
    return outcome


def analyze(paths: PathLike | Iterable[PathLike], **options: Any) -> Result:
    """Analyse one job's reports. With `output=`, also write the bundle of compute_comm_trace there.

    `baseline` may be a Result. Bad input raises RecipeError.
    """
    return cast(Result, _run(TRACE, options | {"input": paths}))


def compare(*runs: PathLike | Result | Iterable[PathLike | Result], **options: Any) -> Comparison:
    """Compare runs, given singly or as a list: reports, bundles or Results. The first is the baseline."""
    flat = [run for given in runs for run in ([given] if isinstance(given, (str, os.PathLike, Result)) else given)]
    sources = [run if isinstance(run, Result) else os.fspath(run) for run in flat]
    paths = [path for source in sources if (path := source.path if isinstance(source, Result) else source)]
    return cast(Comparison, _run(COMPARE, options | {"input": paths}, sources))
