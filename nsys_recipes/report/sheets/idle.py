"""Tables of empty time, and of how the hosts keep up."""

from ...common.text import ms, percent, shorten
from ...common.vocabulary import IDLE_WORDS
from ...results import paths
from ...results.outcome import RunData
from ...results.periods import per_period, per_rank
from ..titles import unit_per_period
from ..views import Sheet
from .cells import milliseconds, numeric, or_unknown, share, where_the_rest_is, why_absent

_NAMES_OF_A_PLACE = 3
_LONGEST_PLACE = 130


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
    head = ["Cause", "", *numeric(unit_per_period(run), "Of Empty", "Most on rank", "There")]
    return Sheet(head, rows, remark)


def idle_places(run: RunData, most: int = 10) -> Sheet:
    """The causes and places that have most, over all ranks."""
    times = run.idle.groupby(["place", "cause"])["step_ns"].sum().astype(float)
    times = times[times > 0].sort_values(ascending=False, kind="stable")
    rows = [
        [
            shorten(paths.last_names(place, _NAMES_OF_A_PLACE), _LONGEST_PLACE),
            cause.capitalize(),
            milliseconds(ns / len(run.periods)),
        ]
        for (place, cause), ns in times.head(most).items()
    ]
    remark = where_the_rest_is(len(rows), len(times), "idle")
    return Sheet(["Place", "Cause", *numeric(unit_per_period(run))], rows, remark)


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
