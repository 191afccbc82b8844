"""The tables of communicators and of their bandwidth."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...classify.communicators import Communicator, Member
from ...common.arrays import Array, groups, pair_key, split_key
from ...common.text import number_list
from ...intervals import containing
from ...model import Columns, Op
from ...results.tables import RunTables
from .clocks import Clocks
from .timeline import Timeline
from .waits import UNMATCHED, Waits

# Beyond this many sizes, as with tokens routed to experts, they are pooled by powers of two.
_MOST_SIZES = 16

Row = dict[str, object]


@dataclass(frozen=True, eq=False, repr=False)
class _Calls(Columns):
    """A communicator's kernels within the window, of all members."""

    op: Array
    size: Array
    duration: Array
    wait_ns: Array
    shows_bandwidth: Array  # it lies within a sound step, and its size and transfer time are known


def _calls_of(member: Member, waits: Waits, timeline: Timeline) -> _Calls:
    rows = member.rows
    kernels = member.rank.traffic.collectives.take(rows)
    placement = timeline.placements[member.rank.number]
    rank_waits = waits.by_rank[member.rank.number]
    wait_ns = rank_waits.wait_ns[rows]
    shows_bandwidth = containing(placement.sound, kernels.start) >= 0
    shows_bandwidth &= (wait_ns != UNMATCHED) & ~rank_waits.buffered[rows] & (kernels.size > 0)
    calls = _Calls(kernels.op, kernels.size, kernels.duration, wait_ns, shows_bandwidth)
    low_ns, high_ns = placement.window
    return calls.take((kernels.end >= low_ns) & (kernels.start <= high_ns))


def _factors(op: Op, members: int) -> tuple[float, float]:
    """As in nccl-tests: from NCCL's size to the data moved, and from algorithm to bus bandwidth."""
    others = (members - 1) / members
    if op == Op.ALL_REDUCE:
        return 1, 2 * others
    if op in (Op.ALL_GATHER, Op.REDUCE_SCATTER, Op.ALL_TO_ALL, Op.GATHER, Op.SCATTER):
        return members, others
    return 1, 1


def _clock_error_ns(communicator: Communicator, clocks: Clocks) -> int:
    """How far its members' clocks may be apart. Traces that name no host may share one."""
    recordings = [member.rank.recording for member in communicator.members]
    is_between_hosts = len({each.clock for each in recordings}) > 1 and recordings[0].origin.host
    return (clocks.residual_ns or 0) if is_between_hosts else 0


def _bandwidth_rows(communicator: Communicator, calls: _Calls, clocks: Clocks) -> Iterator[Row]:
    calls = calls.take(calls.shows_bandwidth)
    transfer_ns = calls.duration - calls.wait_ns
    clock_error_ns = _clock_error_ns(communicator, clocks)
    sizes, size_class = np.unique(calls.size, return_inverse=True)
    if len(sizes) > _MOST_SIZES:
        size_class = np.log2(calls.size).astype(np.int64)
    for key, rows in groups(pair_key(size_class, calls.op)).items():
        op = Op(split_key(key)[1])
        to_moved, to_bus = _factors(op, communicator.size or len(communicator.members))
        moved_bytes = to_moved * calls.size[rows].mean()
        mean_ns = transfer_ns[rows].mean()
        # Waiting can hide in the transfer if a member is unrecorded, or the clocks are too coarse.
        is_sound = (communicator.complete or op == Op.SEND_RECV) and mean_ns > clock_error_ns
        gb_per_s = moved_bytes / mean_ns if is_sound else np.nan
        yield {
            "communicator": communicator.name,
            "role": communicator.role,
            "operation": op.name.lower(),
            "bytes": round(moved_bytes),
            "calls": len(rows),
            "transfer_ns": round(mean_ns),
            "algbw_gb_s": gb_per_s,
            "busbw_gb_s": gb_per_s * to_bus,
        }


def _communicator_row(communicator: Communicator, calls: _Calls) -> Row:
    ops, counts = np.unique(calls.op, return_counts=True)
    sizes = calls.size[calls.size >= 0]
    streams = {stream for member in communicator.members for stream in member.endpoint.streams}
    return {
        "name": communicator.name,
        **communicator.verdict._asdict(),
        "members": number_list(communicator.ranks),
        "ranks": communicator.recorded,
        "size": communicator.size,
        "members_by": communicator.found_by,
        "operations": ", ".join(Op(op).name.lower() for op in ops[np.argsort(-counts)]),
        "streams": number_list(streams),
        "kernels": len(calls),
        "matched": int((calls.wait_ns != UNMATCHED).sum()),
        "duration_ns": int(calls.duration.sum()),
        "bytes": int(sizes.sum()) if len(sizes) else None,
    }


def traffic_tables(
    communicators: list[Communicator],
    waits: Waits,
    timeline: Timeline,
    clocks: Clocks,
) -> dict[str, pd.DataFrame]:
    """`communicators` and `bandwidth`, by name."""
    communicator_rows = []
    bandwidth_rows: list[Row] = []
    for each in communicators:
        calls = _Calls.concat([_calls_of(member, waits, timeline) for member in each.members])
        communicator_rows.append(_communicator_row(each, calls))
        bandwidth_rows += _bandwidth_rows(each, calls, clocks)
    table = pd.DataFrame(communicator_rows, columns=RunTables.communicators.names)
    return {
        "communicators": table.astype({"size": "Int64", "bytes": "Int64"}),
        "bandwidth": pd.DataFrame(bandwidth_rows, columns=RunTables.bandwidth.names),
    }
