"""Set runs side by side. The first is the baseline."""

import math
from typing import NamedTuple

import pandas as pd

from ...bundle.outcome import ComparisonData, RunData
from ...bundle.summary import ComparisonSummary, RunEntry
from ...bundle.tables import ComparisonTables, declared
from ...common.arrays import as_floats
from ...common.errors import Notice
from ...common.records import to_json
from ...common.version import BUNDLE_FORMAT
from ...common.vocabulary import NS_PER_MS, ROLES, Parameter
from .changes import changes_table
from .comparable import caveats, doubts, mismatch, prefixed
from .params import disagreements, group_size

# Student's t at 95%, two-sided, by degrees of freedom. Between two entries, the first is safe.
_T_95 = {
    1: 12.71,
    2: 4.30,
    3: 3.18,
    4: 2.78,
    5: 2.57,
    7: 2.36,
    10: 2.23,
    15: 2.13,
    30: 2.04,
    120: 1.98,
}

# Exposed times are rounded to whole nanoseconds. A remainder of a few of those is only that.
_ROUNDING_MS = 1e-5


class Run(NamedTuple):
    """One of the runs to compare."""

    name: str
    data: RunData
    params: dict[str, Parameter]


def _parts_ms(steps: pd.DataFrame) -> dict[str, float]:
    """Return the mean of each part of a step, or of a window. Means, unlike medians, add up."""
    mean = as_floats(steps).fillna(0).mean() / NS_PER_MS
    parts = {"compute": mean["compute_ns"] + mean["overlap_ns"]}
    for role in ROLES:
        transfer = mean[f"{role}_exposed_transfer_ns"]
        wait = mean[f"{role}_exposed_wait_ns"]
        unsplit = mean[f"{role}_exposed_ns"] - transfer - wait
        if unsplit < _ROUNDING_MS:
            transfer, unsplit = transfer + unsplit, 0
        parts |= {f"{role} transfer": transfer, f"{role} wait": wait, f"{role} unsplit": unsplit}
    return parts | {"graph": mean["graph_ns"], "empty": mean["empty_ns"]}


def _noise_ms(first: RunData, second: RunData) -> float | None:
    """Return the 95% margin of the difference of two mean step times, by Welch's method.

    Ranks move together, so a step counts once however many ranks there are.
    """
    samples = [
        run.analysed_steps.groupby("step")["window_ns"].mean() / NS_PER_MS
        for run in (first, second)
    ]
    if any(len(steps) <= 1 for steps in samples):
        return None
    variances_of_means = [float(steps.var()) / len(steps) for steps in samples]
    variance = sum(variances_of_means)
    if not variance:
        return 0
    shares = (part**2 / (len(steps) - 1) for part, steps in zip(variances_of_means, samples))
    freedom = max(variance**2 / sum(shares), 1)
    t_value = _T_95[max(listed for listed in _T_95 if listed <= freedom)]
    return t_value * math.sqrt(variance)


def _entry(run: Run, baseline: Run, parts: pd.DataFrame, by_step: bool) -> RunEntry:
    step_ms = parts.loc[run.name].sum()
    change_ms = noise_ms = exceeds_noise = unlike = None
    if run is not baseline:
        change_ms = step_ms - parts.loc[baseline.name].sum()
        unlike = mismatch(baseline.data, run.data) if by_step else None
        noise_ms = _noise_ms(baseline.data, run.data) if by_step and not unlike else None
        exceeds_noise = None if noise_ms is None else abs(change_ms) > noise_ms
    return RunEntry(
        run=run.name,
        ranks=len(run.data.ranks),
        steps=run.data.steady_steps["step"].nunique() or None,
        step_ms=step_ms,
        change_ms=change_ms,
        noise_ms=noise_ms,
        exceeds_noise=exceeds_noise,
        layout=run.data.record.layout,
        params=run.params,
        parts_ms=parts.loc[run.name].to_dict(),
        metrics=run.data.record.metrics,
        metric_reasons=run.data.record.metric_reasons,
        mismatch=unlike,
    )


def _runs_table(entries: tuple[RunEntry, ...], runs: list[Run]) -> pd.DataFrame:
    """Make the table `runs`, with a column for each metric, role's size and parameter.

    A role of any run's layout has its size in all of them, which is 1 where it is not used.
    """
    roles = dict.fromkeys(role for entry in entries for role in entry.layout)
    table = pd.DataFrame(
        {name: getattr(entry, name) for name in ComparisonTables.runs.names}
        | dict(entry.metrics)
        | {f"layout.{role}": entry.layout.get(role) or group_size(run.data, role) for role in roles}
        | {f"params.{name}": value for name, value in entry.params.items()}
        for entry, run in zip(entries, runs)
    )
    # One parameter can have values of several types, which a column of Parquet cannot.
    for column, values in table.filter(like="params.").items():
        if values.dtype == object:
            table[column] = values.map(str, na_action="ignore")
    return table


def _parts_table(parts: pd.DataFrame) -> pd.DataFrame:
    table = parts.rename_axis(index="run", columns="part").stack().rename("ms").reset_index()
    return table.assign(change_ms=table["ms"] - table["part"].map(parts.iloc[0]))


def _mean_kernels(run: RunData, by_step: bool, by_function: bool) -> pd.DataFrame:
    """Return each kernel's count and time per rank: in a step, or else in the window."""
    count, duration = ("step_count", "step_ns") if by_step else ("count", "duration_ns")
    samples = len(run.analysed_steps if by_step else run.ranks)
    name = run.kernels["name"]
    if by_function:
        name = name.where(run.kernels["short_name"].isna(), run.kernels["short_name"])
    kernels = run.kernels[[count, duration]].groupby(name).sum()
    return pd.DataFrame(
        {"count": kernels[count] / samples, "ms": kernels[duration] / samples / NS_PER_MS}
    )


def _kernels_table(runs: list[Run], by_step: bool) -> pd.DataFrame:
    """Make the table `kernels`: each kernel's change from the baseline, the largest first.

    An older bundle names generic kernels only by their functions. If there is one, all runs are
    compared by function.
    """
    by_function = any(run.data.kernels["short_name"].isna().any() for run in runs)
    baseline = _mean_kernels(runs[0].data, by_step, by_function).add_prefix("baseline_")
    tables = []
    for run in runs[1:]:
        own = _mean_kernels(run.data, by_step, by_function)
        both = baseline.join(own, how="outer").fillna(0)
        both = both.assign(run=run.name, change_ms=both["ms"] - both["baseline_ms"]).reset_index()
        tables.append(both.sort_values("change_ms", key=abs, ascending=False, kind="stable"))
    return pd.concat(tables, ignore_index=True)


def _doubt_about_steps(runs: list[Run]) -> list[Notice]:
    for run in runs:
        if run.data.steps.empty:
            message = (
                f"{run.name} has no steps, so whole windows are compared, which may hold different "
                "work. Give --name."
            )
            return [Notice("no-steps", message)]
    baseline, *others = runs
    return [each for run in others for each in prefixed(run.name, doubts(baseline.data, run.data))]


def _warnings(runs: list[Run]) -> tuple[Notice, ...]:
    of_params = [
        Notice("params-disagree", f"{run.name}: {problem}. Check its params file.")
        for run in runs
        for problem in disagreements(run.params, run.data)
    ]
    of_runs = [each for run in runs for each in prefixed(run.name, caveats(run.data))]
    of_runs = [each for each in of_runs if each.code != "no-steps"]
    return (*of_params, *_doubt_about_steps(runs), *of_runs)


def compare_runs(runs: list[Run]) -> ComparisonData:
    """Compare runs by their mean steady steps, or, unless all have steps, by their windows."""
    by_step = not any(run.data.steps.empty for run in runs)
    parts = pd.DataFrame(
        [_parts_ms(run.data.analysed_steps if by_step else run.data.windows) for run in runs],
        index=[run.name for run in runs],
    )
    parts = parts.loc[:, parts.any() | (parts.columns == "compute")]
    summary = ComparisonSummary(
        format=BUNDLE_FORMAT,
        basis="step" if by_step else "window",
        runs=tuple(_entry(run, runs[0], parts, by_step) for run in runs),
        metric_units=runs[0].data.record.metric_units,
        warnings=_warnings(runs),
    )
    made = {
        "runs": _runs_table(summary.runs, runs),
        "parts": _parts_table(parts),
        "kernels": _kernels_table(runs, by_step),
        "changes": changes_table({run.name: run.data for run in runs}, by_step),
    }
    tables = {table.name: table.checked(made[table.name]) for table in declared(ComparisonTables)}
    return ComparisonData(to_json(summary), tables)
