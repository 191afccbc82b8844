"""The tables of a comparison."""

import pandas as pd

from ...bundle.outcome import ComparisonData
from ...bundle.summary import RunEntry
from ...common.text import some
from ...common.vocabulary import NO_RANGE
from ..differences import LEAST_CHANGE_MS, signed
from ..elements import UNKNOWN, Cell, Paging, Sheet
from ..panels import layout_text
from ..titles import change_title, column_title, part_title, run_titles, value_text, varied_columns
from .cells import MOST_ROWS, kernel_cells, numeric, or_unknown, paging, significant
from .metrics import were_picked

# How many metrics and parameters fit beside the other columns of the table of runs.
_MOST_METRICS = 6
_MOST_PARAMS = 4

_MAIN_METRICS = ("latency", "speedup", "regression", "throughput", "mfu")

_FEWEST_ROWS_PER_RUN = 2
_NAME_WIDTH = 40

_ANSWERS = {True: "yes", False: "no", None: UNKNOWN}


def _signed(change_ms: float) -> str:
    return Cell(signed(change_ms), value=change_ms)


def _run_cells(comparison: ComparisonData) -> dict[str, Cell]:
    """Make a cell for each run's name. A long one is cut, and opens into the whole."""
    titles = run_titles(comparison, _NAME_WIDTH)
    return {name: Cell(text, full=name if text != name else "") for name, text in titles.items()}


def _change(run: RunEntry) -> list[str]:
    if run.change_ms is None:
        return ["", ""]
    if run.mismatch:
        return [UNKNOWN, UNKNOWN]
    return [_signed(run.change_ms), _ANSWERS[run.exceeds_noise]]


def _known_metrics(comparison: ComparisonData) -> list[str]:
    """List the metrics that the user picked, or else those that any run has.

    In that case the main ones come first, and shares are left out.
    """
    units = comparison.record.metric_units
    if were_picked(units):
        return list(units)
    names = dict.fromkeys([*(name for name in _MAIN_METRICS if name in units), *units])
    return [
        name
        for name in names
        if not name.endswith("_share") and comparison.runs[name].notna().any()
    ]


def _varied_params(comparison: ComparisonData) -> list[str]:
    columns = (column for column in varied_columns(comparison) if column.startswith("params."))
    return [column.removeprefix("params.") for column in columns]


def runs(comparison: ComparisonData) -> Sheet:
    """Tabulate the runs, with the first varying parameters and picked (or else main) metrics."""
    units = comparison.record.metric_units
    all_metrics, all_params = _known_metrics(comparison), _varied_params(comparison)
    if not were_picked(units):
        all_metrics = [name for name in all_metrics if name in _MAIN_METRICS]
    metric_names, params = all_metrics[:_MOST_METRICS], all_params[:_MOST_PARAMS]
    names = _run_cells(comparison)
    rows = [
        [
            names[run.run],
            layout_text(dict(run.layout)),
            *(str(run.params.get(name, "")) for name in params),
            significant(run.step_ms),
            *_change(run),
            *(or_unknown(run.metrics[name]) for name in metric_names),
        ]
        for run in comparison.record.runs
    ]
    has_run_noise = any(
        run.difference.run_noise for run in comparison.record.runs if run.difference
    )
    noise = "Over run noise" if has_run_noise else "Over step noise"
    head = ["Run", "Layout", *params, *numeric("Mean, ms", "Change"), noise]
    head += numeric(*(f"{name} {units[name]}" for name in metric_names))
    left_out = [*all_params[_MOST_PARAMS:], *all_metrics[_MOST_METRICS:]]
    remark = f"Not in this table: {some(left_out)}. The page's Parameters and Metrics have all."
    return Sheet(head, rows, remark if left_out else "")


def parameters(comparison: ComparisonData, most: int = 16) -> Sheet:
    """Tabulate each size and parameter that varies, with its value in each run."""
    table = comparison.runs
    rows = [
        [column_title(column), *(or_unknown(value, value_text) for value in table[column])]
        for column in varied_columns(comparison)
    ]
    head = ["Parameter", *_run_cells(comparison).values()]
    return Sheet(head, rows[:MOST_ROWS], paging=paging(most, "runs", len(rows)))


def run_metrics(comparison: ComparisonData) -> Sheet:
    """Tabulate each metric that any run has, with the reason where a run lacks it."""
    record = comparison.record
    rows = [
        [
            f"{name} {record.metric_units[name]}",
            *(
                Cell(or_unknown(run.metrics[name]), full=run.metric_reasons.get(name, ""))
                for run in record.runs
            ),
        ]
        for name in _known_metrics(comparison)
    ]
    return Sheet(["Metric", *numeric(*_run_cells(comparison).values())], rows)


def _with_a_change(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["change_ms"].abs() >= LEAST_CHANGE_MS]


def part_changes(comparison: ComparisonData) -> Sheet:
    """Tabulate the parts of a step, in the baseline and in the second run."""
    name = comparison.record.runs[1].run
    table = _with_a_change(comparison.parts[comparison.parts["run"] == name])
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
    return Sheet(
        ["ms", *numeric("Baseline", _run_cells(comparison)[name], "Change")], rows, colours=colours
    )


def _shared_out(
    comparison: ComparisonData, table: pd.DataFrame, name: str, most: int
) -> tuple[pd.DataFrame, Paging]:
    """Move each run's first rows to the top, about `most` in all, and make those the first page.

    `name` is the bundle's table that the rows come from. Rows without a change are left out.
    """
    table = _with_a_change(table)
    per_run = max(most // (len(comparison.runs) - 1), _FEWEST_ROWS_PER_RUN)
    leads = table.groupby("run", sort=False).cumcount() < per_run
    ordered = pd.concat([table[leads], table[~leads]]).head(MOST_ROWS)
    return ordered, paging(int(leads.sum()), name, len(table))


def kernel_changes(comparison: ComparisonData, most: int = 10) -> Sheet:
    """Tabulate the kernels whose time changed most. The first rows are shared among the runs."""
    kernels, names = comparison.kernels, _run_cells(comparison)
    only_waited = (kernels["change_ms"] - kernels["wait_change_ms"]).abs() < LEAST_CHANGE_MS
    table, pages = _shared_out(comparison, kernels[~only_waited], "kernels", most)
    kernel_names = kernel_cells(table["name"], *comparison.of_runs.values())
    rows = [
        [
            kernel_name,
            names[row.run],
            significant(row.baseline_ms),
            significant(row.ms),
            _signed(row.change_ms),
            or_unknown(row.wait_change_ms, _signed) if row.wait_change_ms else "",
            f"{row.baseline_count:.4g} → {row.count:.4g}",
        ]
        for kernel_name, row in zip(kernel_names, table.itertuples())
    ]
    head = ["Kernel", "Run", *numeric("Baseline, ms", "ms", "Change", "In waiting", "Launches")]
    remark = f"Summed durations per rank and {comparison.record.basis}."
    return Sheet(head, rows, remark, paging=pages)


def _changes(comparison: ComparisonData, by: str, heading: str, most: int) -> Sheet:
    """Tabulate the largest rows of one kind in the table `changes`, shared out among the runs."""
    recorded = comparison.changes[comparison.changes["by"] == by]
    table, pages = _shared_out(comparison, recorded[recorded["name"] != NO_RANGE], "changes", most)
    names = _run_cells(comparison)
    rows = [
        [
            Cell(change_title(by, row.name, row.place), full=row.name if by == "range" else ""),
            names[row.run],
            significant(row.baseline_ms),
            significant(row.ms),
            _signed(row.change_ms),
        ]
        for row in table.itertuples()
    ]
    why = "unknown, as the runs do not both record it" if recorded.empty else "no change"
    remark = "" if rows else f"{heading}: {why}."
    head = [heading, "Run", *numeric("Baseline, ms", "ms", "Change")]
    return Sheet(head, rows, remark, paging=pages)


def class_changes(comparison: ComparisonData, most: int = 10) -> Sheet:
    """Tabulate the change in compute time by class of kernel."""
    return _changes(comparison, "class", "Class", most)


def range_changes(comparison: ComparisonData, most: int = 10) -> Sheet:
    """Tabulate the change in the sum of each range's own compute, exposed and empty time."""
    return _changes(comparison, "range", "Range", most)


def idle_changes(comparison: ComparisonData, most: int = 10) -> Sheet:
    """Tabulate the change in empty time by cause."""
    return _changes(comparison, "idle", "Cause of Empty", most)
