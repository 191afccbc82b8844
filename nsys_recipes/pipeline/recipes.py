"""The three recipes, from options to a finished outcome. Both hosts and the library call `run`."""

import errno
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path

from ..bundle.large import Tables
from ..bundle.loading import bundle_kind
from ..bundle.outcome import amended
from ..bundle.summary import Inputs
from ..bundle.writing.destination import Destination
from ..common.errors import Notice, RecipeError
from ..common.machine import absolute, expand_user
from ..common.parsing import number_in
from ..common.text import natural, printable, some
from ..common.vocabulary import COMPARE, Parameter
from ..findings import metrics
from ..findings.comparison.comparable import caveats, doubts, prefixed
from ..findings.comparison.compare import Run, compare_runs
from ..install.locate import candidates, named_nsys
from ..label.groups.flags import patterns_used
from ..options import Options
from ..parallel.executor import Mapper, Progress
from ..trace.inputs.discover import folder_of, holds_reports
from ..trace.inputs.folders import matching
from ..trace.inputs.params import read_params
from ..views.display import Comparison, Result, load
from ..views.files.page import plotly_js
from . import analysis as pipeline
from .writing import write_bundle

# Reports or a bundle, by their path, or a run that the library was given.
RunSource = str | Result

# A run's name has at most this many of the last parts of its path.
_MOST_NAME_PARTS = 3


def _expand_patterns(sources: Sequence[RunSource]) -> Iterator[RunSource]:
    """In a comparison, each match of a pattern is a run. One without any is left for an error."""
    for source in sources:
        if isinstance(source, str) and not os.path.exists(source):
            yield from sorted(map(str, matching(expand_user(source))), key=natural) or [source]
        else:
            yield source


def _path_of(source: RunSource) -> Path | None:
    if isinstance(source, Result):
        return source.path
    return absolute(source)


def _is_no_run(source: RunSource) -> bool:
    """Such as logs/, which `sweep/*` takes in too. What does not exist is left for an error."""
    if isinstance(source, Result) or not os.path.lexists(path := Path(expand_user(source))):
        return False
    return not bundle_kind(path) and not holds_reports(path)


def _run_names(paths: list[Path | None]) -> list[str]:
    """The shortest ends of the paths that tell them apart; failing that, with their number."""
    names = [path.name if path else "run" for path in paths]
    for parts in range(2, _MOST_NAME_PARTS + 1):
        counts = Counter(names)
        for index, path in enumerate(paths):
            if path and counts[names[index]] > 1 and paths.count(path) == 1:
                names[index] = "/".join(path.parts[-parts:])
    return [
        printable(name if names.count(name) == 1 else f"{name} #{number}")
        for number, name in enumerate(names, 1)
    ]


def _warnings_beside(baseline: Result, run: Result) -> list[Notice]:
    """A run's own, after those about comparing it, and then the baseline's."""
    have_steps = not baseline.steps.empty and not run.steps.empty
    about_both = list(doubts(baseline, run)) if have_steps else []
    return [*about_both, *run.record.warnings, *prefixed("The baseline", caveats(baseline))]


def _unlabelled(runs: list[Run], options: Options) -> Iterator[Notice]:
    """A role that is given in one run only would show as a change."""
    used = patterns_used([run.data.communicators for run in runs], options)
    given = options.comm_role or {}
    for run, own in zip(runs, used):
        if roles := set(given.values()) - {given[pattern] for pattern in own}:
            yield Notice(
                "no-such-communicator",
                f"{run.name}: --comm-role gives none of its communicators the role "
                f"{some(sorted(roles))}. IDs differ between runs, so give this run's as well.",
            )


class _Runner:
    """Analyses runs with one set of options and workers."""

    def __init__(
        self,
        options: Options,
        mapper: Mapper,
        chosen: dict[str, metrics.Metric],
        parts: Path | None,
    ) -> None:
        self._parts = parts
        self._options = options
        self._mapper = mapper
        self._chosen = chosen

    def _find_nsys(self) -> list[Path]:
        given = self._options.nsys_path
        return [named_nsys(given)] if given else candidates()

    def _analyse(self, options: Options, recipe: str | None = None) -> Result:
        """`recipe` is given if its bundle is to be written."""
        data = pipeline.run(options, self._mapper, self._find_nsys, self._parts, recipe)
        return Result(data.summary, data.tables)

    def _obtain(self, source: RunSource) -> Result:
        """Reports are analysed; a bundle is taken as it was made."""
        if isinstance(source, Result):
            return source
        if bundle_kind(Path(expand_user(source))) is None:
            options = replace(self._options, input=(source,), subtimerange=(), what_if=())
            return self._analyse(options)
        loaded = load(source)
        if not isinstance(loaded, Result):
            raise RecipeError(
                f"{source} is a comparison, not one run. Give reports, or the bundle of one run."
            )
        return loaded

    def one_run(self, recipe: str, baseline: RunSource | None) -> Result:
        before = self._obtain(baseline) if baseline else None
        result = self._analyse(self._options, recipe if self._parts else None)
        runs = [result] if before is None else [result, before]
        patterns_used([run.communicators for run in runs], self._options)
        if before is not None:
            result = amended(result, warnings=_warnings_beside(before, result))
        return metrics.evaluate(replace(result, baseline=before), self._chosen)

    def _inputs(self, result: Result, params: dict[str, Parameter]) -> Inputs:
        """A run's own params come first, as in a sweep they differ; then flags; then its bundle."""
        amounts = {}
        for name, stored in asdict(result.record.inputs).items():
            own = number_in(params.get(name))
            given = getattr(self._options, name) or stored
            amounts[name] = given if own is None else own
        return Inputs(**amounts)

    def _only_runs(self, sources: list[RunSource]) -> tuple[list[RunSource], list[Notice]]:
        """Under a gate, none is passed over: it could be a run that failed before it wrote."""
        others = list(filter(_is_no_run, sources))
        runs = [source for source in sources if isinstance(source, Result) or source not in others]
        options = self._options
        must_stay = options.fail_if or options.strict or options.baseline in others
        if not others or must_stay or len(runs) <= 1:
            return sources, []
        return runs, [Notice("no-reports", f"Passed over {some(others)}: no run is there.")]

    def comparison(self, sources: Sequence[RunSource]) -> Comparison:
        sources, notices = self._only_runs(list(_expand_patterns(sources)))
        if len(sources) <= 1:
            raise RecipeError("a comparison needs two runs or more: --input BASELINE RUN...")
        paths = [_path_of(source) for source in sources]
        all_params = [read_params(folder_of(path)) if path else {} for path in paths]
        runs: list[Run] = []
        for source, name, params in zip(sources, _run_names(paths), all_params):
            result = self._obtain(source)
            result = amended(result, inputs=self._inputs(result, params))
            result = replace(result, baseline=runs[0].data if runs else result)
            runs.append(Run(name, metrics.evaluate(result, self._chosen), params))
        data = compare_runs(runs)
        notices += _unlabelled(runs, self._options)
        data = amended(data, warnings=(*notices, *data.record.warnings))
        return Comparison(data.summary, data.tables)


def _in_memory(result: Result) -> Result:
    """With its large tables read, and its baseline's."""
    baseline = result.baseline
    if baseline and isinstance(baseline.tables, Tables):
        baseline = replace(baseline, tables=dict(baseline.tables))
    return replace(result, tables=dict(result.tables), baseline=baseline)


@contextmanager
def _explaining_failures() -> Iterator[None]:
    """Turn what the machine refuses into errors with a remedy."""
    try:
        yield
    except OSError as error:
        where = f" at {error.filename}" if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise RecipeError(
                f"the disk is full{where} ({error.strerror}). Free some space, or move the bundle "
                "with --output and the cache with --export-dir. Earlier bundles are untouched."
            ) from None
        raise RecipeError(
            f"{error.strerror or error}{where}. Check the path and its permissions."
        ) from None
    except MemoryError:
        raise RecipeError(
            "there is not enough memory. Try --workers 1, or profile fewer steps."
        ) from None


def run(
    recipe: str,
    options: Options,
    *,
    write: bool = True,
    keeps_tables: bool = False,
    progress: Progress | None = None,
    runs: Sequence[RunSource] | None = None,
    baseline: Result | None = None,
    preface: Callable[[Result], Sequence[str]] | None = None,
) -> Result | Comparison:
    """`runs` and `baseline` stand in for --input and --baseline where the library has results.

    Only with `keeps_tables` can the outcome's large tables be read afterwards. `preface` gives
    paragraphs with which one run's page and notebook open.

    What can be refused without any work, such as a metric's name or the output, is checked first.
    """
    began = datetime.now()
    gated = [condition.metric for condition in options.fail_if]
    chosen = metrics.choose(metrics.available(options.metrics_file), options.metrics, gated)
    against = baseline or options.baseline
    with _explaining_failures(), ExitStack() as stack:
        destination = None
        if write:
            plotly_js()
            destination = stack.enter_context(Destination(recipe, options))
        mapper = stack.enter_context(Mapper(options, progress))
        runner = _Runner(options, mapper, chosen, destination.parts if destination else None)

        outcome: Result | Comparison
        if recipe == COMPARE:
            outcome = runner.comparison([*([against] if against else []), *(runs or options.input)])
        else:
            outcome = runner.one_run(recipe, against)
            if keeps_tables:
                outcome = _in_memory(outcome)
        if destination is None:
            return outcome

        if notices := destination.notices:
            outcome = amended(outcome, warnings=(*notices, *outcome.record.warnings))
        opening = preface(outcome) if preface and isinstance(outcome, Result) else ()
        path = write_bundle(outcome, recipe, options, destination, began, opening)
        return replace(outcome, path=path)
