"""Make a run's tables of what the workers measured on each rank."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..bundle.tables import OVERVIEW, RunTables, declared
from ..common.pass_orders import Schedule
from ..label.job import LabelledJob
from .breakdowns import breakdowns
from .communication.routes import Transfers
from .memory.allocator import noted_peaks
from .passes.schedule import passes_table
from .rows import added_up, with_nulls

_PPM = 1e6

# With more of a kernel name's time unmatched, its waiting is unknown.
_MOST_UNMATCHED_SHARE = 0.1

_ONLY_DRAWN = ("timeline", "over_time", "passes", OVERVIEW)


@dataclass(frozen=True, repr=False, eq=False)
class Measured(RunTables):
    """A run's tables, with the further measurements that its findings rest on."""

    tables: Mapping[str, pd.DataFrame]
    work: pd.DataFrame  # by rank and kernel name: see stragglers/work.py
    work_by_class: pd.DataFrame  # by rank and class of kernel, likewise
    like_kernels: pd.DataFrame | None  # by rank of a pipeline: see stragglers/like_kernels.py
    jitter: float  # the random variation of single kernels, relative to their length
    operator_sums: pd.DataFrame | None  # by rank: see compute/operators.py
    formats: pd.DataFrame  # by rank and number format: see compute/operators.py
    attention_steps: pd.DataFrame  # by rank and step: see stragglers/work.py
    signs: pd.DataFrame  # by rank: see setup/signs.py
    work_kinds: pd.DataFrame  # by rank, phase and kind of kernel, likewise
    activity_steps: pd.DataFrame  # by rank, step and activity of the host: see host/idle.py
    activity_places: pd.DataFrame  # by rank, activity and place, likewise
    compute_calls: pd.DataFrame | None  # a sample of each rank: see quality/compute_calls.py
    unseen_waits: pd.DataFrame | None  # by rank, communicator and step: see absent/waiting.py
    passes_ns: pd.Series  # by rank: the time of all its passes in a steady step
    blame_ns: dict[int, float]  # by rank: see stragglers/blame.py
    transfers: list[Transfers]
    schedule: Schedule | None  # of its pipeline, if that is recognised

    def without_drawings(self) -> "Measured":
        """Drop the tables that are only drawn. They are the largest, and no finding reads them."""
        kept = {name: table for name, table in self.tables.items() if name not in _ONLY_DRAWN}
        return replace(self, tables=kept)


def _identities(labelled: LabelledJob) -> pd.DataFrame:
    """Make the columns of `ranks` that say who each rank is."""
    job, roles, clocks, timeline = labelled.job, labelled.roles, labelled.clocks, labelled.timeline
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


def _kernels(parts: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Make the table `kernels`, with a row for each name.

    A kernel whose operators give it several classes is listed with the one of most time.
    """
    names = ["name", "short_name"]
    work = parts["work"].drop(columns=["rank", "compute_count", "compute_ns"])
    kernels = added_up(parts.get("names"), names).join(work.groupby(names).sum())
    kernels = kernels.fillna(0).astype(np.int64).reset_index()
    is_known = kernels.pop("unmatched_ns") <= _MOST_UNMATCHED_SHARE * kernels["step_ns"]
    kernels["step_wait_ns"] = kernels["step_wait_ns"].astype("Int64").where(is_known)
    by_class = parts["name_classes"].groupby(["name", "class"], as_index=False)["duration_ns"].sum()
    main_class = by_class.sort_values("duration_ns", kind="stable").groupby("name")["class"].last()
    kernels["class"] = main_class.reindex(kernels["name"]).to_numpy()
    return kernels.sort_values("duration_ns", ascending=False, kind="stable", ignore_index=True)


def _passes_ns(passes: pd.DataFrame, steps: pd.DataFrame) -> pd.Series:
    passes = passes.merge(steps.loc[steps["steady"], ["rank", "step"]])
    by_step = (passes["end_ns"] - passes["start_ns"]).groupby([passes["rank"], passes["step"]])
    return by_step.sum().groupby("rank").mean()


def combine(
    labelled: LabelledJob,
    parts: dict[str, pd.DataFrame],
    blame_ns: dict[int, float],
    transfers: list[Transfers],
    schedule: Schedule | None,
) -> Measured:
    """Make the run's tables from `parts`: the ranks' stacked rows and the communicators' tables.

    A declared table is taken from `parts` as it is, unless it is worked out here.
    """
    ranks = labelled.job.ranks
    without_launches = [rank.number for rank in ranks if not rank.recording.has_launches]
    windows = with_nulls(parts["windows"], without_launches)
    if "memory_peaks" not in parts and len(peaks := noted_peaks(labelled.job)):
        parts = parts | {"memory_peaks": peaks}
    made = parts | breakdowns(parts)
    made |= {
        "ranks": _identities(labelled).merge(windows),
        "subranges": windows.iloc[:0].assign(subrange=0),
        "steps": with_nulls(parts["steps"], without_launches),
        "streams": added_up(parts.get("streams"), ["rank", "stream"]).reset_index(),
        "kernels": _kernels(parts),
        "passes": passes_table(parts.get("passes"), labelled.roles, schedule),
    }
    tables = {
        table.name: table.checked(made[table.name]) if table.name in made else table.empty()
        for table in declared(RunTables)
        if table is not RunTables.collectives  # it is too large: see communication/call_table.py
    }
    if OVERVIEW in parts:
        tables[OVERVIEW] = parts[OVERVIEW]
    return Measured(
        tables=tables,
        work=parts["work"],
        work_by_class=parts["work_by_class"],
        like_kernels=parts.get("like_kernels"),
        jitter=float(parts["jitter"]["jitter"].median()),
        operator_sums=parts.get("operators"),
        formats=parts["formats"],
        attention_steps=parts["attention_steps"],
        signs=parts["signs"],
        work_kinds=parts["work_kinds"],
        activity_steps=parts["activity_steps"],
        activity_places=parts["activity_places"],
        compute_calls=parts.get("compute_calls"),
        unseen_waits=parts.get("unseen_waits"),
        passes_ns=_passes_ns(tables["passes"], tables["steps"]),
        blame_ns=blame_ns,
        transfers=transfers,
        schedule=schedule,
    )
