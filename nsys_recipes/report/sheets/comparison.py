"""The tables of a comparison."""

import pandas as pd

from ...common.text import shorten, significant
from ...results.outcome import ComparisonData
from ...results.summary import RunEntry
from ..panels import layout_text
from ..titles import change_title, part_title, varied_columns
from ..views import UNKNOWN, Sheet
from .cells import numeric, or_unknown

# What fits beside the other columns.
_MOST_METRICS = 8
_MOST_PARAMS = 6

_LONGEST_NAME = 60
_FEWEST_ROWS_PER_RUN = 2
_ANSWERS = {True: "yes", False: "no", None: UNKNOWN}


def _signed(change_ms: float) -> str:
    return f"{change_ms:+,.3f}"


def _change(run: RunEntry) -> list[str]:
    if run.change_ms is None:
        return ["", ""]
    if run.mismatch:
        return [UNKNOWN, UNKNOWN]
    return [_signed(run.change_ms), _ANSWERS[run.exceeds_noise]]


def runs(comparison: ComparisonData, metric_names: tuple[str, ...] = ()) -> Sheet:
    """With the parameters that vary, and by default all known metrics but the shares."""
    units = comparison.record.metric_units
    metric_names = metric_names or tuple(
        name
        for name in units
        if not name.endswith("_share") and comparison.runs[name].notna().any()
    )
    metric_names = metric_names[:_MOST_METRICS]
    varied = [column for column in varied_columns(comparison) if column.startswith("params.")]
    params = [column.removeprefix("params.") for column in varied[:_MOST_PARAMS]]
    rows = [
        [
            run.run,
            layout_text(dict(run.layout)),
            *(str(run.params.get(name, "")) for name in params),
            significant(run.step_ms),
            *_change(run),
            *(or_unknown(run.metrics[name]) for name in metric_names),
        ]
        for run in comparison.record.runs
    ]
    head = ["Run", "Layout", *params, *numeric("Mean, ms", "Change"), "Over noise"]
    head += numeric(*(f"{name} {units[name]}" for name in metric_names))
    return Sheet(head, rows)


def part_changes(comparison: ComparisonData) -> Sheet:
    """The parts of a step, in the baseline and in the second run."""
    name = comparison.record.runs[1].run
    table = comparison.parts[comparison.parts["run"] == name]
    rows = [
        [
            part_title(row.part),
            significant(row.ms - row.change_ms),
            significant(row.ms),
            _signed(row.change_ms),
        ]
        for row in table.itertuples()
    ]
    colours = [part.partition(" ")[0] for part in table["part"]]
    return Sheet(["ms", *numeric("Baseline", name, "Change")], rows, colours=colours)


def _shared_out(comparison: ComparisonData, table: pd.DataFrame, most: int) -> pd.DataFrame:
    """The first rows of each run after the baseline, about `most` in all."""
    per_run = max(most // (len(comparison.runs) - 1), _FEWEST_ROWS_PER_RUN)
    return table.groupby("run", sort=False).head(per_run)


def kernel_changes(comparison: ComparisonData, most: int = 10) -> Sheet:
    """The kernels whose time changed most. The rows are shared out among the runs."""
    rows = [
        [
            shorten(row.name, _LONGEST_NAME),
            row.run,
            significant(row.baseline_ms),
            significant(row.ms),
            _signed(row.change_ms),
            f"{row.baseline_count:.4g} → {row.count:.4g}",
        ]
        for row in _shared_out(comparison, comparison.kernels, most).itertuples()
    ]
    head = ["Kernel", "Run", *numeric("Baseline, ms", "ms", "Change", "Launches")]
    return Sheet(head, rows, f"Summed durations per rank and {comparison.record.basis}.")


def _changes(comparison: ComparisonData, by: str, heading: str, most: int) -> Sheet:
    """The largest rows of one kind in the table `changes`, shared out among the runs."""
    table = comparison.changes[comparison.changes["by"] == by]
    rows = [
        [
            change_title(by, row.name, row.place),
            row.run,
            significant(row.baseline_ms),
            significant(row.ms),
            _signed(row.change_ms),
        ]
        for row in _shared_out(comparison, table, most).itertuples()
    ]
    remark = "" if rows else f"{heading}: unknown, as the runs do not both record it."
    return Sheet([heading, "Run", *numeric("Baseline, ms", "ms", "Change")], rows, remark)


def class_changes(comparison: ComparisonData, most: int = 10) -> Sheet:
    """Compute by class of kernel."""
    return _changes(comparison, "class", "Class", most)


def range_changes(comparison: ComparisonData, most: int = 10) -> Sheet:
    """Each range's own compute, exposed communication and empty time together."""
    return _changes(comparison, "range", "Range", most)


def idle_changes(comparison: ComparisonData, most: int = 10) -> Sheet:
    """Empty time by cause."""
    return _changes(comparison, "idle", "Cause of Empty", most)
