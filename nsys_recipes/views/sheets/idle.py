"""Tables of empty time, and of how the hosts keep up."""

import pandas as pd

from ...bundle import paths
from ...bundle.outcome import RunData
from ...bundle.step_means import per_rank, per_step
from ...common.text import ms, percent
from ...common.vocabulary import IDLE_WORDS, PATH_SEPARATOR
from ..elements import Sheet
from ..titles import unit_per_period
from .cells import (
    MOST_ROWS,
    milliseconds,
    numeric,
    or_unknown,
    paging,
    path_cell,
    share,
    why_absent,
)

_NAMES_OF_A_PLACE = 2
_PLACE_KEYS = ["range", "cause"]
_WORST_RANK = ("Most on rank", "There")


def idle_causes(run: RunData) -> Sheet:
    """They add up to Empty. Each has the rank that has most of it."""
    times = per_step(run, run.idle, "cause")
    if times.empty:
        return Sheet([], [], why_absent(run))
    by_rank = per_rank(run, run.idle, "cause")
    rows = [
        [
            cause.capitalize(),
            IDLE_WORDS[cause][0].upper() + IDLE_WORDS[cause][1:],
            milliseconds(ns),
            percent(ns, times.sum()),
            str(by_rank[cause].idxmax()),
            milliseconds(by_rank[cause].max()),
        ]
        for cause, ns in times.items()
    ]
    remark = ""
    if after_sync_ns := per_step(run, run.idle, "cause", "step_after_sync_ns").sum():
        remark = (
            f"Of the waiting for the host, {ms(after_sync_ns)} directly follows blocking calls, "
            "which let the GPU run dry."
        )
    head = ["Cause", "", *numeric(unit_per_period(run), "Of Empty", *_WORST_RANK)]
    return Sheet(head, rows, remark)


def _range_of(places: pd.Series, ranges: set[str]) -> pd.Series:
    """The innermost range of each place. One that lies in none stays as it is."""
    innermost = {
        place: next(filter(ranges.__contains__, reversed(paths.lineage(place))), place)
        for place in places.unique()
    }
    return places.map(innermost)


def _most_of(sums: pd.Series, column: str) -> pd.DataFrame:
    """From sums by range, cause and `column`: for each range and cause, the largest one's row."""
    rows = sums.rename("ns").reset_index().sort_values("ns", ascending=False, kind="stable")
    return rows.drop_duplicates(_PLACE_KEYS).set_index(_PLACE_KEYS)[[column, "ns"]]


def idle_places(run: RunData, most: int = 10) -> Sheet:
    """Each range and cause, the largest first, with the call or kernel that has most of it."""
    idle = run.idle[run.idle["step_ns"] > 0]
    if idle.empty:
        return Sheet([], [])
    idle = idle.assign(range=_range_of(idle["place"], set(run.ranges["path"])))
    periods = run.analysed_steps.groupby("rank").size()
    idle = idle.assign(mean_ns=idle["step_ns"] / idle["rank"].map(periods))
    table = (idle.groupby(_PLACE_KEYS)["step_ns"].sum() / periods.sum()).to_frame()
    table = table.join(_most_of(idle.groupby([*_PLACE_KEYS, "rank"])["mean_ns"].sum(), "rank"))
    table["place"] = _most_of(idle.groupby([*_PLACE_KEYS, "place"])["step_ns"].sum(), "place")[
        "place"
    ]
    table = table.sort_values("step_ns", ascending=False, kind="stable").reset_index()
    rows = [
        [
            path_cell(row.range, _NAMES_OF_A_PLACE),
            row.place.removeprefix(row.range).removeprefix(PATH_SEPARATOR),
            row.cause.capitalize(),
            milliseconds(row.step_ns),
            str(row.rank),
            milliseconds(row.ns),
        ]
        for row in table.head(MOST_ROWS).itertuples()
    ]
    head = ["Place", "Its largest part", "Cause", *numeric(unit_per_period(run), *_WORST_RANK)]
    return Sheet(head, rows, paging=paging(most, "idle", len(table)))


def launches(run: RunData, most: int = 8) -> Sheet:
    """Each rank. Those whose hosts lead by least come first."""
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
    host = f"Host's own time, {unit_per_period(run)}"
    head = numeric("Rank", "Launch lead, ms", host, "Blocking calls", "In CUDA graphs")
    remark = "The lead is the median time from a launch to its kernel. Near 0, the GPU waits."
    return Sheet(head, rows, remark if rows else "", paging=paging(most, "launches", len(table)))
