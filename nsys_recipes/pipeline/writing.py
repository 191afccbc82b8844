"""Write a result or a comparison as a bundle."""

import json
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path

from ..bundle import events
from ..bundle.folder import Tables, reading
from ..bundle.loading import RUNS_FOLDER, with_own_runs
from ..bundle.outcome import (
    ComparisonData,
    Outcome,
    RunData,
    SomeOutcome,
    amended,
    has_events,
    summary_text,
)
from ..bundle.tables import EXTENTS, GRAPH_TABLES, INTERNAL
from ..bundle.writing import predecessor
from ..bundle.writing.destination import Destination
from ..bundle.writing.rank_parts import joined_files
from ..bundle.writing.tables import write_csv_beside, write_tables
from ..bundle.writing.users_files import CELLS_KEY, digest_of_cells
from ..common.text import ms, some
from ..common.version import VERSION
from ..findings.gates import failed_conditions
from ..options import RECIPES, Options
from ..parallel.executor import Executor
from ..views import pull_request
from ..views.differences import named_differences
from ..views.files import notebook, perfetto
from ..views.files.page import Heading, plotly_js, write_page
from ..views.sections import TITLES, in_full

_INPUTS_IN_SUBTITLE = 3
_FROM_FIRST_WILDCARD = re.compile(r"[^/\\]*[*?].*")


def _copy_events(run: RunData, folder: Path) -> None:
    """Copy the table `events` into a new bundle.

    Only the files' content is copied, as those of a bundle can be read-only.
    """
    (folder / events.FOLDER).mkdir()
    for rank in run.ranks["rank"].tolist():
        source = events.file_of(run.tables.folder, rank)
        with reading(source):
            source.stat()
        shutil.copyfile(source, events.file_of(folder, rank))


def _copy_if_there(names: Iterable[str], run: RunData, folder: Path) -> None:
    for name in names:
        if (run.tables.folder / name).exists():
            shutil.copyfile(run.tables.folder / name, folder / name)


def _write_run_files(run: RunData, recipe: str, folder: Path, executor: Executor) -> None:
    """Write the table `events`, the predecessor's tables and the trace for Perfetto."""
    large = joined_files(recipe, run.ranks)
    _copy_if_there([perfetto.NAME, *(each.file_name for each in large)], run, folder)
    if not has_events(run):  # a bundle of 0.1 or 0.2: nothing can be rebuilt
        _copy_if_there(predecessor.FILES, run, folder)
        return

    _copy_events(run, folder)
    predecessor.write_predecessor_tables(folder, run, recipe)
    if not all((folder / each.file_name).exists() for each in large):  # as from the other recipe
        from .other_recipe import write_large_table

        write_large_table(run, recipe, folder, executor)


def _write_compared_runs(comparison: ComparisonData, folder: Path) -> None:
    """Give a comparison's bundle each run's summary and tables, so that queries can reach them."""
    for number, run in enumerate(comparison.of_runs.values()):
        own = folder / RUNS_FOLDER / str(number)
        own.mkdir(parents=True)
        kept = {name: run.tables.declarations[name] for name in run.TABLES}
        if has_events(run):
            kept[EXTENTS] = None
            _copy_events(run, own)
        write_tables(replace(run.tables, declarations=kept), own)
        (own / run.SUMMARY_FILE).write_text(summary_text(run), "utf-8")


def _heading(
    outcome: Outcome, recipe: str, options: Options, began: datetime, preface: Sequence[str]
) -> Heading:
    """Head the page with the inputs' names and the time.

    Their folders are left out, as a page gets passed around. Many are called "reports", so the
    browser's tab also has the step's time.
    """
    if isinstance(outcome, ComparisonData):  # an input may have been passed over, or be many runs
        names = [entry.run for entry in outcome.record.runs]
    else:
        names = [Path(_FROM_FIRST_WILDCARD.sub("", path)).absolute().name for path in options.input]
    inputs, time = some(names, _INPUTS_IN_SUBTITLE), f"{began:%Y-%m-%d %H:%M}"
    step = [ms(outcome.mean_step_ns)] if isinstance(outcome, RunData) and len(outcome.steps) else []
    tab = " · ".join([inputs, *step, TITLES[recipe], time])
    return Heading(TITLES[recipe], f"{inputs} · {time}", tab, preface)


def _manifest(folder: Path, recipe: str, options: Options, began: datetime) -> str:
    """Return the bundle's manifest as JSON, with the keys that NVIDIA's own recipes write.

    `Files` and CELLS_KEY are extra, and serve to detect what a user adds later.
    """
    files = [*folder.iterdir(), *folder.glob(f"{INTERNAL}/*")]
    content = {
        "RecipeVersion": VERSION,
        "RecipeName": recipe,
        "DisplayName": RECIPES[recipe].display_name,
        "Options": asdict(options),
        "StartTime": str(began),
        "EndTime": str(datetime.now()),
        "Outputs": {RECIPES[recipe].notebook: "Notebook"},
        CELLS_KEY: digest_of_cells(folder / RECIPES[recipe].notebook),
        "Files": sorted(path.relative_to(folder).as_posix() for path in files),
    }
    return json.dumps(content, indent=4)


class BundleWriter(ExitStack):
    """A writer of one bundle. Use it in a `with` block around the whole run.

    That way a folder that cannot be written is refused before any work, and a failure leaves
    nothing behind.
    """

    def __init__(self, recipe: str, options: Options, began: datetime) -> None:
        super().__init__()
        self._recipe = recipe
        self._options = options
        self._began = began
        plotly_js()
        self._destination = self.enter_context(Destination(recipe, options))
        self.spare = self._destination.draft / "work"  # for files that the bundle does not keep

    def _write_tables(self, outcome: Outcome, executor: Executor) -> None:
        folder = self._destination.draft
        write_tables(outcome.tables, folder)
        if isinstance(outcome, RunData):
            _write_run_files(outcome, self._recipe, folder, executor)
        elif isinstance(outcome, ComparisonData):
            _write_compared_runs(outcome, folder)
        if self._options.csv:
            for path in list(folder.glob("*.parquet")):
                if path.stem not in GRAPH_TABLES:  # only `what_if` reads those
                    write_csv_beside(path)

    def _write_pull_request(self, outcome: Outcome) -> None:
        """Write the summary for a pull request, if there is a baseline."""
        if isinstance(outcome, (RunData, ComparisonData)) and named_differences(outcome):
            conditions = self._options.fail_if
            failures = failed_conditions(outcome, conditions)
            text = pull_request.summary(outcome, bool(conditions), failures)
            (self._destination.draft / pull_request.NAME).write_text(text, "utf-8")

    def write(
        self, outcome: SomeOutcome, preface: Sequence[str], executor: Executor
    ) -> SomeOutcome:
        """Write and publish the bundle, and return the outcome with its path and tables there."""
        folder, recipe, options = self._destination.draft, self._recipe, self._options
        if notices := self._destination.notices:
            outcome = amended(outcome, warnings=(*notices, *outcome.record.warnings))
        self._write_tables(outcome, executor)
        (folder / outcome.SUMMARY_FILE).write_text(summary_text(outcome), "utf-8")
        self._write_pull_request(outcome)

        sections = in_full(replace(outcome, path=folder), recipe)
        notebook.write_notebook(folder, outcome, recipe, preface, sections)
        heading = _heading(outcome, recipe, options, self._began, preface)
        write_page(folder / "report.html", heading, outcome, sections)

        shutil.rmtree(self.spare, ignore_errors=True)
        path = self._destination.publish(_manifest(folder, recipe, options, self._began))
        if isinstance(outcome, ComparisonData):
            outcome = with_own_runs(outcome, path)
        tables = outcome.tables
        return replace(
            outcome,
            path=path,
            tables=tables.moved_to(path) if isinstance(tables, Tables) else tables,
        )
