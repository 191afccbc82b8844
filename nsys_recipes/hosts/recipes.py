"""The three recipes, from options to a finished outcome. Both hosts and the library call `run`."""

import errno
import glob
import os
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from .. import pipeline
from ..analysis.verdicts import metrics
from ..analysis.verdicts.compare import Run, compare_runs
from ..analysis.verdicts.params import read_params
from ..common.errors import Notice, RecipeError
from ..common.text import natural, printable
from ..execution.mapper import Mapper, Progress
from ..options import COMPARE, Options
from ..report import page
from ..report.exports.bundle import write_bundle
from ..report.exports.destination import Destination
from ..results.result import Comparison, Outcome, Result, bundle_kind, load

RunSource = str | Result


def _run_of(source: RunSource, options: Options, mapper: Mapper) -> Result:
    """Reports are analysed; a bundle is taken as it was made."""
    if isinstance(source, Result):
        return replace(source, summary=dict(source.summary))
    if bundle_kind(Path(source).expanduser()) is None:
        return pipeline.run(replace(options, input=(source,), subtimerange=()), mapper)
    result = load(source)
    if not isinstance(result, Result):
        raise RecipeError(f"{source} is a comparison, not one run. Give reports, or the bundle of one run.")
    return result


def _expand_runs(sources: list[RunSource]) -> list[RunSource]:
    found: list[RunSource] = []
    for source in sources:
        is_glob = isinstance(source, str) and not os.path.exists(source)
        found += (is_glob and sorted(glob.glob(os.path.expanduser(str(source))), key=natural)) or [source]
    return found


def _run_names(paths: list[Path | None]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    names = [path.name if path else "run" for path in paths]
    for depth in (2, 3):
        counts = Counter(names)
        names = [
            "/".join(p.parts[-depth:]) if p and counts[n] > 1 and paths.count(p) == 1 else n
            for p, n in zip(paths, names)
        ]
    return [printable(name if names.count(name) == 1 else f"{name} #{i}") for i, name in enumerate(names, 1)]


def _compare(
    sources: list[RunSource], options: Options, mapper: Mapper, chosen: dict[str, metrics.Metric]
) -> Comparison:
    sources = _expand_runs(sources)
    if len(sources) < 2:
        raise RecipeError("a comparison needs two runs or more: --input BASELINE RUN...")
    paths = [s.path if isinstance(s, Result) else Path(os.path.abspath(os.path.expanduser(s))) for s in sources]
    declared = [read_params(path) if path and path.is_dir() else {} for path in paths]
    runs = []
    for source, name, params in zip(sources, _run_names(paths), declared):
        result = _run_of(source, options, mapper)
        runs.append(Run(name, result, params))
        result.baseline = runs[0].result
        # A run's own amounts come first: in a sweep they differ.
        result.summary["inputs"] = {
            key: params[key] if isinstance(params.get(key), (int, float)) else getattr(options, key) or stored
            for key, stored in result.summary["inputs"].items()
        }
        metrics.evaluate(result, chosen)
    return compare_runs(runs)


def _explain(error: OSError) -> RecipeError:
    where = f" at {error.filename}" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return RecipeError(
            f"the disk is full{where} ({error.strerror}). Free some space, or move the bundle with --output and "
            "the cache with --export-dir. Earlier bundles are untouched."
        )
    return RecipeError(f"{error.strerror or error}{where}. Check the path and its permissions.")


def run(
    recipe: str,
    options: Options,
    *,
    write: bool = True,
    progress: Progress | None = None,
    runs: list[RunSource] | None = None,
    baseline: Result | None = None,
) -> Outcome:
    """`runs` and `baseline` stand in for --input and --baseline where the library is given results."""
    began = datetime.now()
    chosen = metrics.choose(
        metrics.registry(options.metrics_file), options.metrics, (c.metric for c in options.fail_if)
    )
    against = baseline or options.baseline
    outcome: Outcome
    try:
        with ExitStack() as stack:
            if write:
                page.plotly_js()  # fail before the work, not after it
            destination = stack.enter_context(Destination(recipe, options)) if write else None
            mapper = stack.enter_context(Mapper(options, progress))
            if recipe == COMPARE:
                outcome = _compare([*filter(None, [against]), *(runs or options.input)], options, mapper, chosen)
            else:
                before = _run_of(against, options, mapper) if against else None
                outcome = pipeline.run(options, mapper, recipe, destination.parts if destination else None)
                outcome.baseline = before
                metrics.evaluate(outcome, chosen)
            if destination:
                if destination.diverted:
                    message = (
                        f"{options.output} exists, so the bundle went elsewhere. --force-overwrite replaces a bundle."
                    )
                    outcome.summary["warnings"].insert(0, Notice("output-exists", message)._asdict())
                write_bundle(outcome, recipe, options, destination, began)
    except OSError as error:
        raise _explain(error) from None
    except MemoryError:
        raise RecipeError("there is not enough memory. Try --workers 1, or profile fewer steps.") from None
    return outcome


def failed_conditions(outcome: Outcome, options: Options) -> list[str]:
    """A metric that is unknown fails its gate: nothing shows that it would pass."""
    failures = []
    for entry in outcome.summary["runs"][1:] if isinstance(outcome, Comparison) else [outcome.summary]:
        for condition in options.fail_if:
            value, where = entry["metrics"][condition.metric], f" in {entry['run']}" if "run" in entry else ""
            if value is None:
                failures.append(f"{condition} cannot be checked{where}: {entry['metric_reasons'][condition.metric]}")
            elif condition.holds(value):
                failures.append(f"{condition} holds{where}: {condition.metric} is {value:.6g}")
    return failures
