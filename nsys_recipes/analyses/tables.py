"""Make a run's tables of what the workers measured on each rank."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..bundle.drawing import STRIPS
from ..bundle.tables import SUMS, RunTables, declared
from ..common.arrays import Rows
from ..common.vocabulary import ROLES
from ..label.groups.roles import Roles
from ..label.matching.clocks import Clocks
from ..label.ranks.job import Job
from ..label.timeline.timeline import Timeline
from .breakdowns import breakdowns

_SUMS = [column.name for column in SUMS]
_PPM = 1e6
_ONLY_DRAWN = ("timeline", "over_time", STRIPS)


@dataclass(frozen=True, repr=False, eq=False)
class Measured(RunTables):
    """All that the verdicts rest on."""

    tables: Mapping[str, pd.DataFrame]
    work: pd.DataFrame  # by rank and kernel name: see analysis/rank/work.py
    work_by_class: pd.DataFrame  # by rank and class of kernel, likewise
    jitter: float  # of single kernels, relative to their length
    operator_sums: pd.DataFrame | None  # by rank: see analysis/rank/operators.py
    formats: pd.DataFrame  # by rank and number format, likewise

    def without_drawings(self) -> "Measured":
        """Those tables are the largest, and no verdict reads them."""
        kept = {name: table for name, table in self.tables.items() if name not in _ONLY_DRAWN}
        return replace(self, tables=kept)


def stack(job: Job, by_rank: list[dict[str, list[Rows]]]) -> dict[str, pd.DataFrame]:
    """Each table with the rows of all ranks, and a column `rank`. `by_rank` is emptied."""
    tables = {}
    for name in dict.fromkeys(name for own in by_rank for name in own):
        parts = [
            (rank.number, part)
            for rank, own in zip(job.ranks, by_rank)
            for part in own.pop(name, [])
        ]
        names = list(parts[0][1])
        lengths = [len(part[names[0]]) for _, part in parts]
        columns = {"rank": np.repeat([rank for rank, _ in parts], lengths)}
        columns |= {column: np.concatenate([part[column] for _, part in parts]) for column in names}
        tables[name] = pd.DataFrame(columns)
    return tables


def identities(job: Job, roles: Roles, clocks: Clocks, timeline: Timeline) -> pd.DataFrame:
    """The columns of `ranks` that say who each rank is."""
    table = pd.DataFrame(
        {
            "rank": rank.number,
            "rank_source": rank.number_source,
            "file": rank.recording.source.label,
            "host": rank.recording.origin.host,
            "pid": rank.recording.origin.pid,
            "device": rank.recording.origin.device,
            "gpu": rank.recording.origin.gpu.name or None,
            "multiprocessors": rank.recording.origin.gpu.multiprocessors,
            "zero_ns": timeline.windows[rank.number].shift_ns,
            "stage": roles.stages.get(rank.number),
            "steps": len(timeline.windows[rank.number].steps) or None,
            "clock_offset_ns": clocks.offset_ns[rank.number] if clocks.known(rank.number) else None,
            "clock_drift_ppm": clocks.drift[rank.number] * _PPM
            if clocks.known(rank.number)
            else None,
        }
        for rank in job.ranks
    )
    integers = dict.fromkeys(("stage", "steps", "clock_offset_ns", "multiprocessors"), "Int64")
    return table.astype(integers | {"clock_drift_ppm": "float64"})


def _with_nulls(figures: pd.DataFrame, job: Job) -> pd.DataFrame:
    """Replace the numbers that only mean "not measured"."""
    columns = {name: values.to_numpy() for name, values in figures.items()}
    without_launches = [rank.number for rank in job.ranks if not rank.recording.has_launches]
    is_unknown = {"starved_ns": np.isin(columns["rank"], without_launches)}
    is_unknown |= {name: columns[name] < 0 for name in ("host_ns", "tokens") if name in columns}
    for role in ROLES:
        matched_ns = columns[f"{role}_wait_ns"] + columns[f"{role}_transfer_ns"]
        none_matched = (columns[f"{role}_total_ns"] > 0) & (matched_ns == 0)
        for part in ("wait", "transfer", "exposed_wait", "exposed_transfer"):
            is_unknown[f"{role}_{part}_ns"] = none_matched
    for name, mask in is_unknown.items():
        columns[name] = pd.arrays.IntegerArray(columns[name].astype(np.int64), mask.copy())
    return pd.DataFrame(columns)


def _added_up(sums: pd.DataFrame | None, keys: list[str]) -> pd.DataFrame:
    """With one row for each value of the keys. None stands for no rows at all."""
    if sums is None:
        sums = pd.DataFrame(columns=[*keys, *_SUMS], dtype=np.int64)
    return sums.groupby(keys)[_SUMS].sum()


def _kernels(parts: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """A kernel whose operators give it several classes is listed with the one of most time."""
    names = ["name", "short_name"]
    work = parts["work"].drop(columns=["rank", "compute_count", "compute_ns"])
    kernels = _added_up(parts.get("names"), names).join(work.groupby(names).sum())
    kernels = kernels.fillna(0).astype(np.int64).reset_index()
    by_class = parts["name_classes"].groupby(["name", "class"], as_index=False)["duration_ns"].sum()
    main_class = by_class.sort_values("duration_ns", kind="stable").groupby("name")["class"].last()
    kernels["class"] = main_class.reindex(kernels["name"]).to_numpy()
    return kernels.sort_values("duration_ns", ascending=False, kind="stable", ignore_index=True)


def combine(job: Job, who: pd.DataFrame, parts: dict[str, pd.DataFrame]) -> Measured:
    """`parts` are the stacked tables and those about communicators, and `who` is `identities`.

    A declared table is taken as it is, unless it is worked out here.
    """
    ranges = _with_nulls(parts["spans"], job)
    is_window = ranges["subrange"] == 0
    made = parts | breakdowns(parts)
    made |= {
        "ranks": who.merge(ranges[is_window].drop(columns="subrange")),
        "subranges": ranges[~is_window].reset_index(drop=True),
        "steps": _with_nulls(parts["steps"], job),
        "streams": _added_up(parts.get("streams"), ["rank", "stream"]).reset_index(),
        "kernels": _kernels(parts),
    }
    tables = {
        table.name: table.checked(made[table.name]) if table.name in made else table.empty()
        for table in declared(RunTables)
        if table is not RunTables.collectives  # it is too large: see cross/call_table.py
    }
    # This one is not stored. The predecessor's grouped_stream is made of it.
    by_subrange = _added_up(parts.get("subrange_streams"), ["stream", "subrange"])
    tables["subrange_streams"] = by_subrange.reset_index()
    # Nor is this. It is only there if a page is to be made.
    if STRIPS in parts:
        tables[STRIPS] = parts[STRIPS]
    jitter = float(parts["jitter"]["jitter"].median())
    return Measured(
        tables,
        parts["work"],
        parts["work_by_class"],
        jitter,
        parts.get("operators"),
        parts["formats"],
    )
