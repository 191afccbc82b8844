"""Get the runs of compute_comm_compare, each with its name and parameters, and compare them."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..bundle.loading import bundle_kind
from ..bundle.outcome import amended
from ..bundle.summary import Inputs
from ..common.errors import Notice, RecipeError
from ..common.machine import absolute, expand_user
from ..common.parsing import number_in
from ..common.text import natural, printable, some
from ..common.vocabulary import Parameter
from ..findings import metrics
from ..findings.comparison.compare import Run, compare_runs
from ..label.groups.flags import patterns_used
from ..options import Options
from ..trace.inputs.discover import folder_of, holds_reports
from ..trace.inputs.folders import matching
from ..trace.inputs.params import read_params
from ..views.display import Comparison, Result
from .runs import Runs, RunSource

# A run's name has at most this many of the last parts of its path.
_MOST_NAME_PARTS = 3


def _expand_patterns(sources: Sequence[RunSource]) -> Iterator[RunSource]:
    """Replace each wildcard pattern by its matches, as in a comparison each match is a run.

    A pattern without a match is kept, so that it causes an error later.
    """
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
    """Say whether a path holds neither reports nor a bundle, such as logs/ in `sweep/*`.

    A path that does not exist counts as a run, so that it causes an error later.
    """
    if isinstance(source, Result) or not os.path.lexists(path := Path(expand_user(source))):
        return False
    return not bundle_kind(path) and not holds_reports(path)


def _run_names(paths: list[Path | None]) -> list[str]:
    """Name each run by the shortest end of its path that is unique, or else add its number."""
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


def _unlabelled(runs: list[Run], options: Options) -> Iterator[Notice]:
    """Warn of each run in which no communicator gets one of the roles of --comm-role.

    A role that is given in one run only would show as a change.
    """
    used = patterns_used([run.data.communicators for run in runs], options)
    given = options.comm_role or {}
    for run, own in zip(runs, used):
        if roles := set(given.values()) - {given[pattern] for pattern in own}:
            yield Notice(
                "no-such-communicator",
                f"{run.name}: --comm-role gives none of its communicators the role "
                f"{some(sorted(roles))}. IDs differ between runs, so give this run's as well.",
            )


def _inputs(result: Result, params: dict[str, Parameter], options: Options) -> Inputs:
    """Choose the amounts that a run's metrics need, such as the tokens in a step.

    The run's own params come first, as in a sweep they differ; then the flags; then its bundle.
    """
    amounts: dict[str, Any] = {}
    for name, stored in asdict(result.record.inputs).items():
        own = number_in(params.get(name))
        given = getattr(options, name) or stored
        amounts[name] = given if own is None else own
    return Inputs(**amounts)


def _only_runs(sources: list[RunSource], options: Options) -> tuple[list[RunSource], list[Notice]]:
    """Drop the paths that hold no run, with a warning.

    None is dropped under --fail-if or --strict, as it could be a run that failed before it wrote
    anything. Nor is any if the baseline is among them, or if fewer than two runs would remain.
    """
    others = list(filter(_is_no_run, sources))
    runs = [source for source in sources if isinstance(source, Result) or source not in others]
    must_stay = options.fail_if or options.strict or options.baseline in others
    if not others or must_stay or len(runs) <= 1:
        return sources, []
    return runs, [Notice("no-reports", f"Passed over {some(others)}: no run is there.")]


def compare_sources(sources: Sequence[RunSource], getter: Runs) -> Comparison:
    """Compare the runs that these paths, patterns or results stand for with the first of them."""
    options = getter.options
    sources, notices = _only_runs(list(_expand_patterns(sources)), options)
    if len(sources) <= 1:
        raise RecipeError("a comparison needs two runs or more: --input BASELINE RUN...")
    paths = [_path_of(source) for source in sources]
    all_params = [read_params(folder_of(path)) if path else {} for path in paths]

    runs: list[Run] = []
    for source, name, params in zip(sources, _run_names(paths), all_params):
        result = getter.to_compare(source)
        result = amended(result, inputs=_inputs(result, params, options))
        result = replace(result, baseline=runs[0].data if runs else result)
        runs.append(Run(name, metrics.evaluate(result, getter.chosen_metrics), params))

    data = compare_runs(runs)
    notices += _unlabelled(runs, options)
    data = amended(data, warnings=(*notices, *data.record.warnings))
    return Comparison(data.summary, data.tables)
