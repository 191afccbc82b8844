"""Tables of communicators, their waiting and their bandwidth."""

from typing import Any

import pandas as pd

from ...common.text import size
from ...common.vocabulary import ROLES, title
from ...results.outcome import RunData
from ..views import Numeric, Sheet
from .cells import milliseconds, numeric, or_unknown, where_the_rest_is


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
    """The first few of each role, with the evidence for that role."""
    table = run.communicators.sort_values(
        "role", key=lambda roles: roles.map(ROLES.index), kind="stable"
    )
    shown = table.groupby("role").head(most_per_role)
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


def bubbles(run: RunData) -> Sheet:
    """Each pipeline stage's."""
    rows = [
        [str(bubble.stage), milliseconds(bubble.bubble_ns), f"{bubble.percent:.1f}%"]
        for bubble in run.record.bubble
    ]
    return Sheet(numeric("Pipeline stage", "Bubble, ms", "Share"), rows)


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
