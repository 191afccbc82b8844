"""The Python API. Keyword arguments are the flags with underscores, as in tp_streams=[24]."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, cast

import pandas as pd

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
Runs = PathLike | Result | Iterable[PathLike | Result]

_WHAT_A_RUN_IS = "A run is a Result, or the path of its reports or of its bundle."


def _is_a_notebooks_result(given: object) -> bool:
    """Say whether something was loaded by the copy of our code in a bundle, with its own types."""
    has_our_name = type(given).__name__ in (Result.__name__, Comparison.__name__)
    return has_our_name and hasattr(given, "path") and not isinstance(given, (Result, Comparison))


def _source(given: Any) -> RunSource:
    """Take one run. Raises RecipeError unless it is a path or a Result."""
    if _is_a_notebooks_result(given):
        given = load(given.path)
    if isinstance(given, Result):
        return given
    if isinstance(given, (str, bytes, os.PathLike)):
        return os.fsdecode(given)
    if isinstance(given, Comparison):
        raise RecipeError("a Comparison is not a run. Its runs are comparison.of_runs.values().")
    what = "None" if given is None else f"a value of type {type(given).__name__}"
    raise RecipeError(f"{what} is not a run. {_WHAT_A_RUN_IS}")


def _sources(given: Runs) -> list[RunSource]:
    """Take one run or several. A dict gives its keys, which must then be paths."""
    if isinstance(given, Mapping) and not all(os.path.exists(str(key)) for key in given):
        raise RecipeError(
            f"this dict's keys are not runs. {_WHAT_A_RUN_IS} If its values are, give .values()."
        )
    is_several = isinstance(given, Iterable) and not isinstance(given, (str, bytes, pd.DataFrame))
    return list(map(_source, cast(Iterable[Any], given) if is_several else [given]))


def _as_input(source: RunSource) -> PathLike:
    """Give the path from which to analyse a run. For a Result, that is its bundle."""
    if not isinstance(source, Result):
        return source
    if source.path is None:
        raise RecipeError(
            "this Result has no bundle to read. Give its reports, or analyse them with output=."
        )
    return source.path


def _paths(sources: list[RunSource]) -> list[PathLike]:
    """List the runs' paths, which --force-overwrite must spare."""
    paths = (source.path if isinstance(source, Result) else source for source in sources)
    return [path for path in paths if path]


def _run(
    recipe: str,
    keywords: dict[str, Any],
    runs: list[RunSource] | None = None,
) -> Result | Comparison:
    baselines = _sources([] if keywords.get("baseline") is None else keywords["baseline"])
    options = Options.of(keywords | {"baseline": _paths(baselines)})
    write = options.output is not None
    if options.perfetto and (recipe == COMPARE or not write):
        raise RecipeError("perfetto writes into the bundle of one run. Use analyze, with output=.")
    outcome = recipes.run(
        recipe, options, write=write, keeps_tables=True, runs=runs, baselines=baselines
    )
    if failures := failed_conditions(outcome, options.fail_if):
        raise RecipeError(f"fail_if: {'; '.join(failures)}.")
    return outcome


def analyze(paths: Runs, **options: Any) -> Result:
    """Analyse one job's reports, or query the bundle (the results folder) of an earlier analysis.

    A Result stands for its bundle. With `output=`, also write a bundle there. `baseline` is one run
    or several, each a path or a Result. Bad input raises RecipeError.
    """
    inputs = list(map(_as_input, _sources(paths)))
    return cast(Result, _run(TRACE, options | {"input": inputs}))


def compare(*runs: Runs, **options: Any) -> Comparison:
    """Compare runs, given singly or as a list: reports, bundles or Results.

    The first is the baseline, unless `baseline=` gives some. Bad input raises RecipeError.
    """
    by_keyword = [options.pop(name) for name in ("runs", "input") if name in options]
    sources = [source for given in (*runs, *by_keyword) for source in _sources(given)]
    if not sources:
        raise RecipeError(f"give the runs to compare: compare(before, after). {_WHAT_A_RUN_IS}")
    return cast(Comparison, _run(COMPARE, options | {"input": _paths(sources)}, sources))
