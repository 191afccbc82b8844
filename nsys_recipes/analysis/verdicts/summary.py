"""The parts of summary.json that come from the tables."""

import math
from typing import Any

import numpy as np
import pandas as pd

from ...common.vocabulary import ROLES, STATES
from .stragglers import robust_sigma

_OUTLIER_FLOOR = 5  # percentage points


def plain(value: Any) -> Any:
    """As JSON holds it: no NumPy types, and null for what is not a finite number."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, np.ndarray)):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if value is pd.NA or (isinstance(value, float) and not math.isfinite(value)) else value


def mark_unknown(figures: pd.DataFrame, without_launches: list[int]) -> pd.DataFrame:
    """Replace the zeros that only mean "not measured"."""
    columns = {name: values.to_numpy() for name, values in figures.items()}
    unknown = {"starved_ns": np.isin(columns["rank"], without_launches)}
    for role in ROLES:
        unsplit = (columns[f"{role}_total_ns"] > 0) & (columns[f"{role}_wait_ns"] + columns[f"{role}_transfer_ns"] == 0)
        unknown |= {f"{role}_{part}_ns": unsplit for part in ("wait", "transfer", "exposed_wait", "exposed_transfer")}
    masked = {
        name: pd.arrays.IntegerArray(columns[name].astype(np.int64), mask.copy()) for name, mask in unknown.items()
    }
    return pd.DataFrame(columns | masked)


def rank_entries(figures: pd.DataFrame) -> list[dict[str, Any]]:
    keys = ["rank", "rank_source", "file", "stage", "steps", "clock_offset_ns", "window_ns"]
    keys += [f"{name}_ns" for name in (*STATES, "copy", "peer_copy")]
    parts = ("kernels", "total_ns", "exposed_ns", "wait_ns", "transfer_ns")
    return [
        {key: row[key] for key in keys}
        | {"roles": {role: {p: row[f"{role}_{p}"] for p in parts} for role in ROLES if row[f"{role}_kernels"]}}
        for row in figures.to_dict("records")
    ]


def overlap_effect(work: pd.DataFrame, periods: pd.DataFrame) -> dict[str, Any] | None:
    """Did overlap pay? None if no kernel ran often enough both alone and beside communication."""
    beside, alone = work["beside_ns"].sum(), work["if_alone_ns"].sum()
    if not alone:
        return None
    return {
        "slowdown": beside / alone,
        "kernels": work["beside_count"].sum(),
        "coverage": min(1, beside / max(periods["overlap_ns"].sum(), 1)),
        "cost_ns": round((beside - alone) / len(periods)),
        "hidden_ns": round(periods["overlap_ns"].mean()),
    }


def outliers(periods: pd.DataFrame, peer_sets: list[list[int]]) -> list[dict[str, Any]]:
    """Ranks whose share of a state is far from that of the ranks with the same work (if those are few, of all).

    Far is over 3.5 robust standard deviations from the median, and at least five percentage points.
    A mean and an ordinary deviation would not do: among 8 ranks, none can be 3 of those away.
    """
    totals = periods.groupby("rank")[["window_ns", *(f"{state}_ns" for state in STATES)]].sum()
    totals = totals[totals["window_ns"] > 0]
    found = []
    for peers in [peers for peers in peer_sets if len(peers) >= 3] or [totals.index]:
        rows = totals[totals.index.isin(peers)]
        for state in STATES if len(rows) >= 3 else ():
            percent = 100 * rows[f"{state}_ns"] / rows["window_ns"]
            distance = (percent - percent.median()).abs()
            far = distance > max(3.5 * robust_sigma(distance.to_numpy()), _OUTLIER_FLOOR)
            found += [
                {"rank": rank, "state": state, "percent": value, "median_percent": percent.median()}
                for rank, value in percent[far].items()
            ]
    return sorted(found, key=lambda entry: -abs(entry["percent"] - entry["median_percent"]))


def bubbles(periods: pd.DataFrame, stages: dict[int, int]) -> list[dict[str, Any]]:
    """For each pipeline stage, the exposed waiting of its sends and receives."""
    columns = periods[["pp_exposed_wait_ns", "window_ns"]].astype(float)
    means = columns.groupby(periods["rank"].map(stages)).mean().dropna()
    return [
        {"stage": int(stage), "bubble_ns": round(wait), "percent": 100 * wait / window}
        for stage, wait, window in means.itertuples()
        if window
    ]
