"""Tables of communicators, their waiting and their bandwidth."""

from typing import Any

import pandas as pd

from ...bundle.longest_waits import find_longest_waits
from ...bundle.outcome import RunData
from ...common.text import is_cut_short, number_list
from ...common.vocabulary import NS_PER_S, ROLES, title
from ..elements import Cell, Numeric, Sheet
from ..links import to_timeline
from .cells import (
    MOST_ROWS,
    list_cell,
    milliseconds,
    numeric,
    or_blank,
    or_unknown,
    paging,
    percent,
    size,
)

_MARGIN_AROUND_A_CALL = 0.5  # as a share of the call's length
_MOST_REASONS = 2
_FROM_THE_SUREST = ("given", "high", "medium", "low", "none")


def _members(communicator: Any) -> str:
    """Word a communicator's members, and how sure that list is."""
    members, recorded = communicator.members, len(communicator.ranks)
    if communicator.members_by not in ("ID", "stream"):
        return f"{members} (by {communicator.members_by})"
    if pd.isna(communicator.size):
        return f"{members} of ?"
    if communicator.size == recorded:
        return str(members)
    return f"{members} ({recorded} of {communicator.size} recorded)"


def _all_members(communicator: Any) -> str:
    """List all recorded members, if the communicator's own list is cut short."""
    if not is_cut_short(communicator.members):
        return ""
    return number_list(communicator.ranks, len(communicator.ranks))


def _all_streams(run: RunData, table: pd.DataFrame) -> pd.Series:
    """Find all streams of those communicators whose own list of them is cut short."""
    names = [each.name for each in table.itertuples() if is_cut_short(each.streams)]
    rows = run.activity[run.activity["communicator"].isin(names)]
    return rows.groupby("communicator")["stream"].unique()


def communicators(run: RunData, most_per_role: int = 4) -> Sheet:
    """Tabulate the communicators with the evidence for their roles.

    A few of each role and each kind of traffic come first.
    """
    table = run.communicators.sort_values(
        "role", key=lambda roles: roles.map(ROLES.index), kind="stable"
    )
    turn = table.groupby(["role", "operations"]).cumcount()
    is_first = turn.groupby(table["role"]).rank(method="first") <= most_per_role
    shown = pd.concat([table[is_first], table[~is_first]]).head(MOST_ROWS)
    streams = _all_streams(run, shown)
    rows = [
        [
            title(each.role),
            each.name,
            Cell(_members(each), full=_all_members(each)),
            each.operations,
            or_unknown(each.bytes, size),
            list_cell(streams[each.name]) if each.name in streams else each.streams,
            each.confidence,
            each.why,
        ]
        for each in shown.itertuples()
    ]
    head = ["Role", "Communicator", "Members", "Operations", Numeric("Bytes")]
    head += ["Streams", "Confidence", "Why"]
    pages = paging(int(is_first.sum()), "communicators", len(table))
    remark = "" if rows else "No communication found."
    return Sheet(head, rows, remark, shown["role"].tolist(), paging=pages)


def _role_row(role: str, own: pd.DataFrame) -> list[str]:
    """Sum up one role's communicators in a row.

    What takes the most time is named first. The confidence is that of the least sure group.
    """
    own = own.sort_values("duration_ns", ascending=False, kind="stable")
    sizes = [str(size) for size in sorted(set(own["size"].dropna()))]
    if own["size"].isna().any():
        sizes.append("?")
    operations = dict.fromkeys(filter(None, ", ".join(own["operations"]).split(", ")))
    reasons = list(dict.fromkeys(why.partition("; ")[0] for why in own["why"]))
    why = "; ".join(reasons[:_MOST_REASONS])
    if reasons[_MOST_REASONS:]:
        why += f"; and {len(reasons) - _MOST_REASONS} more"
    return [
        title(role),
        str(len(own)),
        ", ".join(sizes),
        ", ".join(operations),
        or_unknown(own["bytes"].sum(skipna=False), size),
        max(own["confidence"], key=_FROM_THE_SUREST.index),
        why,
    ]


def roles(run: RunData) -> Sheet:
    """Tabulate the roles, each with a row that sums up all its communicators."""
    by_role = dict(list(run.communicators.groupby("role")))
    rows = [_role_row(role, by_role[role]) for role in ROLES if role in by_role]
    head = ["Role", Numeric("Groups"), "Size", "Operations", Numeric("Bytes"), "Confidence", "Why"]
    return Sheet(head, rows)


def bubbles(run: RunData) -> Sheet:
    """Tabulate each pipeline stage's bubble, and how much of it faults explain."""
    rows = [
        [
            str(bubble.stage),
            milliseconds(bubble.bubble_ns),
            percent(bubble.percent, 100),
            milliseconds(bubble.own_ns),
            milliseconds(bubble.inherited_ns),
        ]
        for bubble in run.record.bubble
    ]
    head = numeric("Pipeline stage", "Bubble, ms", "Share", "The schedule's own", "Inherited")
    return Sheet(head, rows)


def bandwidth(run: RunData, most: int = 16) -> Sheet:
    """Tabulate bandwidth by role, operation and size.

    The communicators of one role are pooled. The slowest one shows beside the median.
    """
    table = run.bandwidth.assign(time_ns=run.bandwidth["transfer_ns"] * run.bandwidth["calls"])
    pooled = table.groupby(["role", "operation", "bytes"]).agg(
        time_ns=("time_ns", "sum"),
        calls=("calls", "sum"),
        algorithm=("algbw_gb_s", "median"),
        bus=("busbw_gb_s", "median"),
        slowest=("busbw_gb_s", "min"),
    )
    shown = pooled.sort_values("time_ns", ascending=False).head(MOST_ROWS).reset_index()
    rows = [
        [
            title(row.role),
            row.operation,
            size(row.bytes),
            f"{row.calls:,}",
            milliseconds(row.time_ns / row.calls),
            *map(or_unknown, (row.algorithm, row.bus, row.slowest)),
        ]
        for row in shown.itertuples()
    ]
    head = ["Role", "Operation", *numeric("Size", "Kernels", "Transfer, ms")]
    head += numeric("Algorithm GB/s", "Bus GB/s", "Slowest group")
    remark = "Bandwidth is unknown: it needs message sizes and matched calls."
    if rows:
        remark = (
            "On transfer time only; bandwidth.parquet has each communicator. "
            "Unknown where a member is not recorded or the clocks are too coarse."
        )
    pages = paging(most, "bandwidth", len(pooled))
    return Sheet(head, rows, remark, shown["role"].tolist(), paging=pages)


def partly_recorded(run: RunData) -> set[str]:
    """Name the communicators that have, or may have, members without a report."""
    table = run.communicators
    lacks_members = table["size"] > table["ranks"].map(len)
    lacks_ranks = run.record.world_size != len(run.ranks)
    return set(table["name"][lacks_members.fillna(lacks_ranks).astype(bool)])


def _time_in_report(call: Any) -> Cell:
    """Make a cell of a call's time in its report, linked to the timeline around the call."""
    margin_ns = round(_MARGIN_AROUND_A_CALL * (call.end_ns - call.start_ns))
    start_ns, end_ns = call.start_ns - margin_ns, call.end_ns + margin_ns
    link = to_timeline(call.waiting_rank, start_ns, end_ns, call=call.Index)
    return Cell(f"{call.report_ns / NS_PER_S:.6f}", link=link)


def longest_waits(run: RunData, most: int = 10) -> Sheet:
    """Tabulate the calls with the longest waits, each with the member that waited longest."""
    if not run.tables.row_count("collectives"):
        return Sheet([], [])
    shown, waiting = find_longest_waits(run.tables)
    files = dict(zip(run.ranks["rank"], run.ranks["file"]))
    rows = [
        [
            f"{title(call.role)} {call.operation}",
            milliseconds(call.longest_wait_ns),
            str(call.waiting_rank),
            str(call.last_rank),
            or_blank(call.cause_rank, str),
            or_blank(call.step, str),
            _time_in_report(call),
            files[call.waiting_rank],
            call.communicator,
        ]
        for call in shown.itertuples()
    ]
    head = ["Call", *numeric("Wait, ms", "Rank", "Last to arrive", "Traced to", "Step")]
    head += [Numeric("Seconds into its report"), "Report", "Communicator"]
    remark = (
        "The seconds are those of the waiting rank's own report, as the Nsight Systems UI shows "
        "them. If the last to arrive had itself been waiting, the wait is traced further back; "
        "in a pipeline that can lead to the waiting rank's own earlier work."
    )
    if partly_recorded(run).intersection(shown["communicator"]):
        remark += " A rank that was not recorded may have come later still."
    pages = paging(most, "collectives", waiting)
    return Sheet(head, rows, remark if rows else "", shown["role"].tolist(), paging=pages)
