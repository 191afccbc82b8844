"""Tables of communicators, their waiting and their bandwidth."""

from typing import Any

import pandas as pd

from ...common.text import size
from ...common.vocabulary import ROLES, title
from ...results.outcome import RunData
from ..views import Numeric, Sheet
from .cells import milliseconds, numeric, or_unknown, where_the_rest_is

_MOST_REASONS = 2
_FROM_THE_SUREST = ("given", "high", "medium", "low", "none")


def _members(communicator: Any) -> str:
    """Its members, and how sure that list is."""
    members, recorded = communicator.members, len(communicator.ranks)
    if communicator.members_by not in ("ID", "stream"):
        return f"{members} (by {communicator.members_by})"
    if pd.isna(communicator.size):
        return f"{members} of ?"
    if communicator.size == recorded:
        return str(members)
    return f"{members} ({recorded} of {communicator.size} recorded)"


def communicators(run: RunData, most_per_role: int = 4) -> Sheet:
    """A few of each role, with the evidence for that role. Each kind of traffic gets its turn."""
    table = run.communicators.sort_values(
        "role", key=lambda roles: roles.map(ROLES.index), kind="stable"
    )
    turn = table.groupby(["role", "operations"]).cumcount()
    is_shown = turn.groupby(table["role"]).rank(method="first") <= most_per_role
    shown = table[is_shown]
    rows = [
        [
            title(each.role),
            each.name,
            _members(each),
            each.operations,
            or_unknown(each.bytes, size),
            each.streams,
            each.confidence,
            each.why,
        ]
        for each in shown.itertuples()
    ]
    head = ["Role", "Communicator", "Members", "Operations", Numeric("Bytes")]
    head += ["Streams", "Confidence", "Why"]
    remark = where_the_rest_is(len(rows), len(table), "communicators")
    return Sheet(head, rows, remark if rows else "No communication found.", shown["role"].tolist())


def _role_row(role: str, own: pd.DataFrame) -> list[str]:
    """What takes the most time is named first. The confidence is that of the least sure group."""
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
    """A row for each role, which sums up all its communicators."""
    by_role = dict(list(run.communicators.groupby("role")))
    rows = [_role_row(role, by_role[role]) for role in ROLES if role in by_role]
    head = ["Role", Numeric("Groups"), "Size", "Operations", Numeric("Bytes"), "Confidence", "Why"]
    return Sheet(head, rows)


def bubbles(run: RunData) -> Sheet:
    """Each pipeline stage's, and how much of it faults explain."""
    rows = [
        [
            str(bubble.stage),
            milliseconds(bubble.bubble_ns),
            f"{bubble.percent:.1f}%",
            milliseconds(bubble.own_ns),
            milliseconds(bubble.inherited_ns),
        ]
        for bubble in run.record.bubble
    ]
    head = numeric("Pipeline stage", "Bubble, ms", "Share", "The schedule's own", "Inherited")
    return Sheet(head, rows)


def bandwidth(run: RunData, most: int = 16) -> Sheet:
    """The communicators of one role are pooled. The slowest one shows beside the median."""
    table = run.bandwidth.assign(time_ns=run.bandwidth["transfer_ns"] * run.bandwidth["calls"])
    pooled = table.groupby(["role", "operation", "bytes"]).agg(
        time_ns=("time_ns", "sum"),
        calls=("calls", "sum"),
        algorithm=("algbw_gb_s", "median"),
        bus=("busbw_gb_s", "median"),
        slowest=("busbw_gb_s", "min"),
    )
    shown = pooled.sort_values("time_ns", ascending=False).head(most).reset_index()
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
    return Sheet(head, rows, remark, shown["role"].tolist())
