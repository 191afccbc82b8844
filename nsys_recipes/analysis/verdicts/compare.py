"""Set runs side by side. The first is the baseline."""

import math
from typing import Any, NamedTuple

import pandas as pd

from ...common.errors import Notice
from ...common.vocabulary import BUNDLE_FORMAT, ROLES
from ...results.result import Comparison, Result
from .params import disagreements
from .summary import plain

# Student's t at 95%, two-sided, by degrees of freedom.
_T = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 7: 2.36, 10: 2.23, 15: 2.13, 30: 2.04, 120: 1.98}


class Run(NamedTuple):
    name: str
    result: Result
    params: dict[str, Any]


def _parts(periods: pd.DataFrame) -> dict[str, float]:
    """Mean milliseconds. Means, unlike medians, add up."""
    mean = periods.astype(float).fillna(0).mean() / 1e6
    parts = {"compute": mean["compute_ns"] + mean["overlap_ns"]}
    for role in ROLES:
        transfer, wait = mean[f"{role}_exposed_transfer_ns"], mean[f"{role}_exposed_wait_ns"]
        rest = mean[f"{role}_exposed_ns"] - transfer - wait
        if rest < 1e-5:  # only rounding
            transfer, rest = transfer + rest, 0
        parts |= {f"{role} transfer": transfer, f"{role} wait": wait, f"{role} unsplit": rest}
    return parts | {"graph": mean["graph_ns"], "empty": mean["empty_ns"]}


def _noise(a: Result, b: Result) -> float | None:
    """The 95% margin of the difference of two mean step times (Welch), in ms.

    Ranks move together, so a step counts once however many ranks there are.
    """
    steps = [result.steps.groupby("step")["window_ns"].mean() / 1e6 for result in (a, b)]
    if min(map(len, steps)) < 2:
        return None
    variances = [float(times.var()) / len(times) for times in steps]
    if not sum(variances):
        return 0
    freedom = sum(variances) ** 2 / sum(v**2 / (len(times) - 1) for v, times in zip(variances, steps))
    return _T[max(n for n in _T if n <= max(freedom, 1))] * math.sqrt(sum(variances))


def _kernel_changes(runs: list[Run], stepped: bool) -> pd.DataFrame:
    def per_step(result: Result) -> pd.DataFrame:
        table = result.kernels.set_index("name")
        columns = table[["step_count", "step_ns"] if stepped else ["count", "duration_ns"]]
        return columns.set_axis(["count", "ms"], axis=1) / len(result.steps if stepped else result.ranks) / [1, 1e6]

    tables = []
    for run in runs[1:]:
        both = per_step(runs[0].result).add_prefix("baseline_").join(per_step(run.result), how="outer").fillna(0)
        both = both.assign(run=run.name, change_ms=both["ms"] - both["baseline_ms"]).reset_index()
        tables.append(both.sort_values("change_ms", key=abs, ascending=False, kind="stable"))
    return pd.concat(tables, ignore_index=True)


def _notices(runs: list[Run], stepped: bool) -> list[Notice]:
    notices = [
        Notice("params-disagree", f"{run.name}: {problem}. Check its params file.")
        for run in runs
        for problem in disagreements(run.params, run.result)
    ]
    sources = {run.result.summary["step_source"] for run in runs}
    if not stepped:
        lacking = next(run.name for run in runs if run.result.steps.empty)
        message = f"{lacking} has no steps, so whole windows are compared, which may hold different work. Give --name."
        notices.append(Notice("no-steps", message))
    elif len(sources) > 1:
        message = (
            f"The runs' steps come from {' and '.join(sorted(sources))}. Check that they mean the same, or give --name."
        )
        notices.append(Notice("different-steps", message))
    for run in runs:
        notices += [
            Notice(w["code"], f"{run.name}: {w['message']}") for w in run.result.warnings if w["code"] != "no-steps"
        ]
    return notices


def compare_runs(runs: list[Run]) -> Comparison:
    stepped = not any(run.result.steps.empty for run in runs)
    parts = pd.DataFrame(
        [_parts(run.result.steps if stepped else run.result.windows) for run in runs], [run.name for run in runs]
    )
    parts = parts.loc[:, parts.any()]
    entries: list[dict[str, Any]] = []
    for run in runs:
        result, total = run.result, parts.loc[run.name].sum()
        change = None if run is runs[0] else total - parts.iloc[0].sum()
        noise = _noise(runs[0].result, result) if stepped and change is not None else None
        entry = {"run": run.name, "ranks": len(result.ranks), "steps": result.steps["step"].nunique() or None}
        entry |= {"step_ms": total, "change_ms": change, "noise_ms": noise}
        entry["exceeds_noise"] = None if noise is None else abs(change or 0) > noise
        entry |= {"layout": result.layout, "params": run.params, "parts_ms": parts.loc[run.name].to_dict()}
        entries.append(entry | {key: result.summary[key] for key in ("metrics", "metric_reasons")})
    table = pd.DataFrame(
        {key: value for key, value in entry.items() if not isinstance(value, dict)}
        | entry["metrics"]
        | {f"layout.{role}": size for role, size in entry["layout"].items()}
        | {f"params.{name}": value for name, value in entry["params"].items()}
        for entry in entries
    )
    for column in table.filter(like="params.").select_dtypes(object):  # one name can have values of several types
        table[column] = table[column].map(str, na_action="ignore")
    long = parts.rename_axis(index="run", columns="part").stack().rename("ms").reset_index()
    long["change_ms"] = long["ms"] - long["part"].map(parts.iloc[0])
    summary = {
        "format": BUNDLE_FORMAT,
        "basis": "step" if stepped else "window",
        "runs": entries,
        "metric_units": runs[0].result.summary["metric_units"],
        "warnings": [notice._asdict() for notice in _notices(runs, stepped)],
    }
    return Comparison(plain(summary), {"runs": table, "parts": long, "kernels": _kernel_changes(runs, stepped)})
