"""Run one of the three recipes, from its options to a finished outcome.

nsys, the standalone command and the library all call `run`.
"""

import errno
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime

import numpy as np

from ..common.conditions import MetricCondition
from ..common.decisions import logging_to
from ..common.errors import RecipeError
from ..common.text import printable
from ..common.vocabulary import COMPARE
from ..findings import metrics
from ..options import Options
from ..parallel.executor import Executor, Progress
from ..views.display import Comparison, Result, read_tables
from .runs import Runs, RunSource


@contextmanager
def _explaining_failures() -> Iterator[None]:
    """Turn the system's errors about files and memory into a RecipeError that says what to do."""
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


def _print_decision(line: str) -> None:
    print(printable(line), file=sys.stderr)


def _keep_tables(result: Result) -> None:
    """Read the tables of a result and of its baseline, which a script may use much later."""
    read_tables(result)
    result.communicators["ranks"] = result.communicators["ranks"].map(np.ndarray.tolist)
    if result.baseline:
        read_tables(result.baseline)


def run(
    recipe: str,
    options: Options,
    *,
    write: bool = True,
    keeps_tables: bool = False,
    progress: Progress | None = None,
    runs: Sequence[RunSource] | None = None,
    baselines: Sequence[RunSource] = (),
    preface: Callable[[Result], Sequence[str]] | None = None,
) -> Result | Comparison:
    """Run a recipe, and with `write` make its bundle.

    `runs` and `baselines` stand in for --input and --baseline where the library has results. With
    `keeps_tables`, all tables are read into memory. `preface` gives paragraphs with which one run's
    page and notebook open. What can be refused without any work is checked first.
    """
    began = datetime.now()
    gates = [each for each in options.fail_if if isinstance(each, MetricCondition)]
    gated = [gate.metric for gate in gates]
    chosen = metrics.choose(metrics.available(options.metrics_file), options.metrics, gated)
    for gate in gates:
        gate.check_unit(chosen[gate.metric].unit)
    against = baselines or options.baseline
    with _explaining_failures(), ExitStack() as stack:
        stack.enter_context(logging_to(_print_decision if options.verbose else None))
        writer = None
        if write:
            from .writing import BundleWriter  # the page and the notebook are slow to import

            writer = stack.enter_context(BundleWriter(recipe, options, began))
        executor = stack.enter_context(Executor(options, progress))
        getter = Runs(options, executor, chosen, writer.spare if writer else None)

        outcome: Result | Comparison
        if recipe == COMPARE:
            from .comparison import compare_sources

            outcome = compare_sources(against, runs or options.input, getter)
        else:
            outcome = getter.of_input(recipe if write else None, against)
            if keeps_tables:
                _keep_tables(outcome)
        if writer is None:
            return outcome
        opening = preface(outcome) if preface and isinstance(outcome, Result) else ()
        return writer.write(outcome, opening, executor)
