"""The tables of communicators and of their bandwidth, from sums that workers make over members."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...bundle.tables import RunTables
from ...common.arrays import Array, pair_key, sums
from ...common.text import number_list
from ...label.groups.communicators import Communicator
from ...label.job import LabelledJob
from ...label.matching.clocks import Clocks
from ...label.matching.waits import Waited
from ...label.work import UNMATCHED
from ...parallel.executor import MEMBER_SIZE, Executor
from ...trace.intervals import Extent, Spans, containing
from ...trace.model import NONE, Columns, Op
from ...trace.scratch import Stored

# Beyond this many sizes, as with tokens routed to experts, they are pooled by powers of two.
_MOST_SIZES = 16

Row = dict[str, object]


@dataclass(frozen=True, eq=False, repr=False)
class _BySize(Columns):
    """Sums by operation and size, over the kernels from which bandwidth is measured."""

    op: Array
    size: Array  # of one call; where sizes are pooled, of any one in the pool
    calls: Array
    bytes: Array
    transfer_ns: Array

    def summed(self, is_pooled: bool) -> tuple["_BySize", bool]:
        """Add up the rows of each size and operation. Also returns whether sizes are now pooled."""
        sizes, size_class = np.unique(self.size, return_inverse=True)
        if is_pooled := is_pooled or len(sizes) > _MOST_SIZES:
            size_class = np.log2(self.size).astype(np.int64)
        key = pair_key(size_class, self.op)
        _, first, code = np.unique(key, return_index=True, return_inverse=True)
        totals = (
            sums(code, each, len(first)) for each in (self.calls, self.bytes, self.transfer_ns)
        )
        return _BySize(self.op[first], self.size[first], *totals), is_pooled


class _Sums(NamedTuple):
    """Sums over the kernels of some members of one communicator, within the window."""

    of_operation: Array  # the number of kernels of each `Op`
    matched: int  # how many have a known wait
    duration_ns: int
    sized: int  # how many have a size
    bytes: int
    by_size: _BySize
    is_pooled: bool


class _Member(NamedTuple):
    """One member's kernels of a communicator, and the parts of its time that count."""

    kernels: Stored[Waited]
    window: Extent
    clean: Spans

    @property
    def size(self) -> int:
        return len(self.kernels) + MEMBER_SIZE


def _add_up(members: list[_Member]) -> _Sums:
    """Sum some members' kernels.

    Bandwidth comes from those in clean steps with a known size and wait.
    """
    parts, touches, starts_clean = [], [], []
    for stored, (low_ns, high_ns), clean in members:
        parts.append(own := stored.read())
        touches.append((own.end >= low_ns) & (own.start <= high_ns))
        starts_clean.append(containing(clean, own.start) != NONE)
    kernels = Waited.concat(parts)
    in_window, duration = np.concatenate(touches), kernels.duration
    is_matched = in_window & (kernels.wait_ns != UNMATCHED)
    shows = is_matched & np.concatenate(starts_clean) & ~kernels.buffered & (kernels.size > 0)
    size, transfer_ns = kernels.size[shows], (duration - kernels.wait_ns)[shows]
    singly = _BySize(kernels.op[shows], size, np.ones(len(size)), size, transfer_ns)
    sizes = kernels.size[in_window & (kernels.size >= 0)]
    return _Sums(
        np.bincount(kernels.op[in_window], minlength=len(Op)),
        int(is_matched.sum()),
        int(duration[in_window].sum()),
        len(sizes),
        int(sizes.sum()),
        *singly.summed(is_pooled=False),
    )


def _total(parts: list[_Sums]) -> _Sums:
    if len(parts) == 1:
        return parts[0]
    by_size = _BySize.concat([part.by_size for part in parts])
    return _Sums(
        np.sum([part.of_operation for part in parts], axis=0),
        sum(part.matched for part in parts),
        sum(part.duration_ns for part in parts),
        sum(part.sized for part in parts),
        sum(part.bytes for part in parts),
        *by_size.summed(any(part.is_pooled for part in parts)),
    )


def _factors(op: Op, members: int) -> tuple[float, float]:
    """Return the factors from NCCL's size to the data moved, and from algorithm to bus bandwidth.

    They are those of nccl-tests.
    """
    others = (members - 1) / members
    if op == Op.ALL_REDUCE:
        return 1, 2 * others
    if op in (Op.ALL_GATHER, Op.REDUCE_SCATTER, Op.ALL_TO_ALL, Op.GATHER, Op.SCATTER):
        return members, others
    return 1, 1


def _clock_error_ns(communicator: Communicator, clocks: Clocks) -> int:
    """Return how far the members' clocks may be apart. Traces that name no node may share one."""
    recordings = [member.rank.recording for member in communicator.members]
    is_between_nodes = len({each.clock for each in recordings}) > 1 and recordings[0].origin.host
    return (clocks.residual_ns or 0) if is_between_nodes else 0


def _bandwidth_rows(communicator: Communicator, by_size: _BySize, clocks: Clocks) -> Iterator[Row]:
    clock_error_ns = _clock_error_ns(communicator, clocks)
    columns = (by_size.op, by_size.calls, by_size.bytes, by_size.transfer_ns)
    for code, calls, total_bytes, total_ns in zip(*(each.tolist() for each in columns)):
        op = Op(code)
        to_moved, to_bus = _factors(op, communicator.size or len(communicator.members))
        moved_bytes = to_moved * (total_bytes / calls)
        mean_ns = total_ns / calls
        # Waiting can hide in the transfer if a member is unrecorded, or the clocks are too coarse.
        is_reliable = (communicator.complete or op == Op.SEND_RECV) and mean_ns > clock_error_ns
        gb_per_s = moved_bytes / mean_ns if is_reliable else np.nan
        yield {
            "communicator": communicator.name,
            "role": communicator.role,
            "operation": op.name.lower(),
            "bytes": round(moved_bytes),
            "calls": calls,
            "transfer_ns": round(mean_ns),
            "algbw_gb_s": gb_per_s,
            "busbw_gb_s": gb_per_s * to_bus,
        }


def _communicator_row(communicator: Communicator, total: _Sums) -> Row:
    ops = np.flatnonzero(total.of_operation)
    counts = total.of_operation[ops]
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
        "kernels": int(counts.sum()),
        "matched": total.matched,
        "duration_ns": total.duration_ns,
        "bytes": total.bytes if total.sized else None,
    }


def _members(communicator: Communicator, labelled: LabelledJob) -> Iterator[_Member]:
    for member in communicator.members:
        rank = member.rank.number
        window = labelled.timeline.windows[rank]
        yield _Member(member.own(labelled.waits.by_rank[rank]), window.extent, window.clean)


def traffic_tables(labelled: LabelledJob, executor: Executor) -> dict[str, pd.DataFrame]:
    """Make the tables `communicators` and `bandwidth`."""
    communicators, clocks = labelled.roles.communicators, labelled.clocks
    tasks = [
        executor.batches(_members(each, labelled), lambda member: member.size)
        for each in communicators
    ]
    parts = executor.map_nested(_add_up, tasks, lambda members: sum(each.size for each in members))

    communicator_rows = []
    bandwidth_rows: list[Row] = []
    for each, total in zip(communicators, map(_total, parts)):
        communicator_rows.append(_communicator_row(each, total))
        bandwidth_rows += _bandwidth_rows(each, total.by_size, clocks)
    table = pd.DataFrame(communicator_rows, columns=RunTables.communicators.names)
    return {
        "communicators": table.astype({"size": "Int64", "bytes": "Int64"}),
        "bandwidth": pd.DataFrame(bandwidth_rows, columns=RunTables.bandwidth.names),
    }
