"""Tables of empty time, and of how the hosts keep up."""

import pandas as pd

from ...bundle import paths
from ...bundle.outcome import RunData
from ...bundle.step_means import per_rank, per_step
from ...common.text import ms
from ...common.vocabulary import IDLE_WORDS, PATH_SEPARATOR
from ..elements import Sheet
from ..titles import unit_per_step
from .cells import (
    MOST_ROWS,
    milliseconds,
    numeric,
    or_unknown,
    paging,
    path_cell,
    percent,
    share,
    why_absent,
    without_blank_columns,
)

_PATH_NAMES_SHOWN = 2
_GROUP_KEYS = ["range", "cause"]
_WORST_RANK = ("Worst rank", "Its ms")


def _worst_rank(run: RunData, rank: int, ns: float) -> list[str]:
    """Fill the columns of _WORST_RANK, which a lone rank leaves blank."""
    return [str(rank), milliseconds(ns)] if len(run.ranks) > 1 else ["", ""]


def idle_causes(run: RunData) -> Sheet:
    """Tabulate the causes of Empty, which add up to it, each with the rank that has most of it."""
    times = per_step(run, run.idle, "cause")
    if times.empty:
        return Sheet([], [], why_absent(run))
    by_rank = per_rank(run, run.idle, "cause")
    rows = [
        [
            cause.capitalize(),
            milliseconds(ns),
            percent(ns, times.sum()),
            *_worst_rank(run, by_rank[cause].idxmax(), by_rank[cause].max()),
            IDLE_WORDS[cause][0].upper() + IDLE_WORDS[cause][1:],
        ]
        for cause, ns in times.items()
    ]
    remark = ""
    if after_sync_ns := per_step(run, run.idle, "cause", "step_after_sync_ns").sum():
        remark = (
            f"Of the waiting for the host, {ms(after_sync_ns)} directly follows blocking calls, "
            "which let the GPU run dry."
        )
    head = ["Cause", *numeric(unit_per_step(run), "Of Empty", *_WORST_RANK), ""]
    return without_blank_columns(Sheet(head, rows, remark))


def _range_of(places: pd.Series, ranges: set[str]) -> pd.Series:
    """Map each `place` of the table `idle` to its innermost range. One in none stays as it is."""
    innermost = {
        place: next(filter(ranges.__contains__, reversed(paths.lineage(place))), place)
        for place in places.unique()
    }
    return places.map(innermost)


def _most_of(sums: pd.Series, column: str) -> pd.DataFrame:
    """Pick the largest sum for each range and cause, from sums by range, cause and `column`."""
    rows = sums.rename("ns").reset_index().sort_values("ns", ascending=False, kind="stable")
    return rows.drop_duplicates(_GROUP_KEYS).set_index(_GROUP_KEYS)[[column, "ns"]]


def idle_places(run: RunData, most: int = 10) -> Sheet:
    """Tabulate empty time by range and cause, with the call or kernel that has most of each.

    The largest comes first.
    """
    idle = run.idle[run.idle["step_ns"] > 0]
    if idle.empty:
        return Sheet([], [])
    idle = idle.assign(range=_range_of(idle["place"], set(run.ranges["path"])))
    step_counts = run.analysed_steps.groupby("rank").size()
    idle = idle.assign(mean_ns=idle["step_ns"] / idle["rank"].map(step_counts))
    table = (idle.groupby(_GROUP_KEYS)["step_ns"].sum() / step_counts.sum()).to_frame()
    table = table.join(_most_of(idle.groupby([*_GROUP_KEYS, "rank"])["mean_ns"].sum(), "rank"))
    table["place"] = _most_of(idle.groupby([*_GROUP_KEYS, "place"])["step_ns"].sum(), "place")[
        "place"
    ]
    table = table.sort_values("step_ns", ascending=False, kind="stable").reset_index()
    rows = [
        [
            path_cell(row.range, _PATH_NAMES_SHOWN),
            row.place.removeprefix(row.range).removeprefix(PATH_SEPARATOR),
            row.cause.capitalize(),
            milliseconds(row.step_ns),
            *_worst_rank(run, row.rank, row.ns),
        ]
        for row in table.head(MOST_ROWS).itertuples()
    ]
    head = ["Place", "Its largest part", "Cause", *numeric(unit_per_step(run), *_WORST_RANK)]
    return without_blank_columns(Sheet(head, rows, paging=paging(most, "idle", len(table))))


def launches(run: RunData, most: int = 8) -> Sheet:
    """Tabulate how far each rank's launches lead their kernels, the smallest lead first."""
    table = run.launches.sort_values("lead_ns", kind="stable")
    rows = [
        [
            str(row.rank),
            milliseconds(row.lead_ns),
            milliseconds(row.host_ns),
            or_unknown(row.syncs, "{:,.0f}".format),
            share(row.in_graphs_share),
        ]
        for row in table.head(MOST_ROWS).itertuples()
    ]
    host = f"Host's own time, {unit_per_step(run)}"
    head = numeric("Rank", "Launch lead, ms", host, "Blocking calls", "In CUDA graphs")
    remark = "The lead is the median time from a launch to its kernel. Near 0, the GPU waits."
    return Sheet(head, rows, remark if rows else "", paging=paging(most, "launches", len(table)))
