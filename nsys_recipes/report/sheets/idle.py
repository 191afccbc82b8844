"""Tables of empty time, and of how the hosts keep up."""

import pandas as pd

from ...common.text import ms, percent, shorten
from ...common.vocabulary import IDLE_WORDS, PATH_SEPARATOR
from ...results import paths
from ...results.outcome import RunData
from ...results.periods import per_period, per_rank
from ..titles import unit_per_period
from ..views import Sheet
from .cells import milliseconds, numeric, or_unknown, share, where_the_rest_is, why_absent

_NAMES_OF_A_PLACE = 2
_LONGEST_PLACE = 80
_WORST_RANK = ("Most on rank", "There")


def idle_causes(run: RunData) -> Sheet:
    """They add up to Empty. Each has the rank that has most of it."""
    times = per_period(run, run.idle, "cause")
    if times.empty:
        return Sheet([], [], why_absent(run))
    by_rank = per_rank(run, run.idle, "cause")
    rows = [
        [
            cause.capitalize(),
            IDLE_WORDS[cause].capitalize(),
            milliseconds(ns),
            percent(ns, times.sum()),
            str(by_rank[cause].idxmax()),
            milliseconds(by_rank[cause].max()),
        ]
        for cause, ns in times.items()
    ]
    remark = ""
    if after_sync_ns := per_period(run, run.idle, "cause", "step_after_sync_ns").sum():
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


def idle_places(run: RunData, most: int = 10) -> Sheet:
    """The ranges and causes that have most, each with the call or kernel that has most of it."""
    idle = run.idle[run.idle["step_ns"] > 0]
    idle = idle.assign(range=_range_of(idle["place"], set(run.ranges["path"])))
    groups = idle.groupby(["range", "cause"])
    times = groups["step_ns"].sum().astype(float).sort_values(ascending=False, kind="stable")
    periods = run.periods.groupby("rank").size()
    rows = []
    for (path, cause), ns in times.head(most).items():
        own = groups.get_group((path, cause))
        by_rank = (own.groupby("rank")["step_ns"].sum() / periods).dropna()
        place = own.groupby("place")["step_ns"].sum().idxmax()
        row = [
            shorten(paths.last_names(path, _NAMES_OF_A_PLACE), _LONGEST_PLACE),
            shorten(place.removeprefix(path).removeprefix(PATH_SEPARATOR), _LONGEST_PLACE),
            cause.capitalize(),
            milliseconds(ns / periods.sum()),
            str(by_rank.idxmax()),
            milliseconds(by_rank.max()),
        ]
        rows.append(row)
    head = ["Place", "Its largest part", "Cause", *numeric(unit_per_period(run), *_WORST_RANK)]
    return Sheet(
        head, rows, "The largest. All are in idle.parquet." if len(rows) < len(times) else ""
    )


def launches(run: RunData, most: int = 8) -> Sheet:
    """The ranks whose hosts lead by least."""
    table = run.launches.sort_values("lead_ns", kind="stable").head(most).sort_values("rank")
    rows = [
        [
            str(row.rank),
            milliseconds(row.lead_ns),
            milliseconds(row.host_ns),
            or_unknown(row.syncs, "{:,.0f}".format),
            share(row.in_graphs_share),
        ]
        for row in table.itertuples()
    ]
    host = f"Host's own time, {unit_per_period(run)}"
    head = numeric("Rank", "Launch lead, ms", host, "Blocking calls", "In CUDA graphs")
    remark = "The lead is the median time from a launch to its kernel. Near 0, the GPU waits. "
    if len(rows) < len(run.launches):
        remark += "These ranks have least. "
    remark += where_the_rest_is(len(rows), len(run.launches), "launches")
    return Sheet(head, rows, remark.strip() if rows else "")
