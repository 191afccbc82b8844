"""The tables of communicators and of their bandwidth."""

from typing import Any

import numpy as np
import pandas as pd

from ...classify.communicators import Communicator
from ...common.text import number_list
from ...intervals import containing, groups
from ...model import Op
from .clocks import Clocks
from .timeline import Timeline
from .waits import UNMATCHED, Waits

_MOST_SIZES = 16
COMMUNICATORS = (
    *("name", "role", "confidence", "why", "members", "ranks", "size", "members_by", "operations", "streams"),
    *("kernels", "matched", "duration_ns", "bytes"),
)
BANDWIDTH = ("communicator", "role", "operation", "bytes", "calls", "transfer_ns", "algbw_gb_s", "busbw_gb_s")


def _factors(op: Op, n: int) -> tuple[float, float]:
    """As in nccl-tests: from NCCL's size argument to the data moved, and from algorithm to bus bandwidth."""
    if op == Op.ALL_REDUCE:
        return 1, 2 * (n - 1) / n
    return (n, (n - 1) / n) if op in (Op.ALL_GATHER, Op.REDUCE_SCATTER, Op.ALL_TO_ALL) else (1, 1)


def _gather(c: Communicator, waits: Waits, timeline: Timeline) -> dict[str, Any]:
    parts = []
    for member in c.members:
        rank, rows, place = member.rank.number, member.rows, timeline.placements[member.rank.number]
        table = member.rank.collectives.take(rows)
        inside = (table.end >= place.low_ns) & (table.start <= place.high_ns)
        counts = (containing(place.scope, table.start) >= 0) & ~waits.buffered[rank][rows]
        columns = table.op, table.size, table.end - table.start, waits.wait_ns[rank][rows], counts
        parts.append([column[inside] for column in columns])
    return dict(zip(("op", "size", "duration", "wait", "counts"), map(np.concatenate, zip(*parts))))


def _bandwidth(c: Communicator, calls: dict[str, Any], finest_ns: int) -> list[tuple[Any, ...]]:
    usable = calls["counts"] & (calls["wait"] != UNMATCHED) & (calls["size"] > 0)
    op, size, transfer = (calls["op"][usable], calls["size"][usable], (calls["duration"] - calls["wait"])[usable])
    bucket = size if len(np.unique(size)) <= _MOST_SIZES else np.log2(size).astype(np.int64)
    rows = []
    for key, at in groups(bucket << 4 | op).items():
        scale, bus = _factors(Op(key & 15), c.size or len(c.members))
        moved, time = scale * size[at].mean(), transfer[at].mean()
        # With a member unrecorded, or a transfer shorter than the clocks' error, waiting may hide in it.
        sure = (c.complete or key & 15 == Op.SEND_RECV) and time > finest_ns
        rate = moved / time if sure else np.nan
        rows.append((c.name, c.role, Op(key & 15).name.lower(), round(moved), len(at), round(time), rate, rate * bus))
    return rows


def traffic_tables(
    communicators: list[Communicator], waits: Waits, timeline: Timeline, clocks: Clocks
) -> tuple[pd.DataFrame, pd.DataFrame]:
    listed, bandwidth = [], []
    for c in communicators:
        calls = _gather(c, waits, timeline)
        ops, counts = np.unique(calls["op"], return_counts=True)
        sized = calls["size"][calls["size"] >= 0]
        listed.append(
            (
                *(c.name, c.role, c.confidence, c.why, number_list(c.ranks), c.recorded, c.size, c.found_by),
                ", ".join(Op(op).name.lower() for op in ops[np.argsort(-counts)]),
                number_list({stream for member in c.members for stream in member.channel.streams}),
                len(calls["op"]),
                int((calls["wait"] != UNMATCHED).sum()),
                int(calls["duration"].sum()),
                int(sized.sum()) if len(sized) else None,
            )
        )
        crosses = len({member.rank.host for member in c.members}) > 1 and c.members[0].rank.origin.host
        bandwidth += _bandwidth(c, calls, (clocks.residual_ns or 0) if crosses else 0)
    table = pd.DataFrame(listed, columns=COMMUNICATORS).astype({"size": "Int64", "bytes": "Int64"})
    return table, pd.DataFrame(bandwidth, columns=BANDWIDTH)
