"""Traces from the events of a PyTorch profiler's file: one for each GPU."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...common.arrays import Array, Rows, renumber, which_names
from ...common.symbols import unqualified
from ...model import (
    NEVER,
    NONE,
    Calls,
    Copies,
    Kernels,
    Launches,
    Op,
    Origin,
    Ranges,
    RankClaim,
    Trace,
    unrecorded,
)
from .. import damage
from ..assemble import has_valid_times, in_time_order, require_work, timed_copies
from .collectives import Described, describe, whole_number
from .events import Recorded, read_events

# The thread of the kernels whose launch is unknown. It is not NONE, so that they can have calls.
_STAND_IN_THREAD = -2


def read_traces(path: Path) -> Iterator[Trace]:
    """Ordered by GPU. The host's ranges and calls are the same in all."""
    recorded = read_events(path)
    is_valid = has_valid_times(recorded.kernels["start"], recorded.kernels["end"])
    require_work(int(is_valid.sum()))
    info = recorded.header.get("distributedInfo") or {}
    described, groups = describe(recorded.calls, info)
    kernels = _launched_kernels(recorded, described)
    calls = _calls(recorded, kernels, described)
    ranges = _ranges(recorded)
    unanswered = _unanswered(recorded, is_valid)
    recorded_until_ns = int(np.append(recorded.launches["end"], ranges.end).max(initial=NEVER))

    devices, kernel_counts = np.unique(recorded.kernels["device"][is_valid], return_counts=True)
    # A process on several GPUs has one rank number. The GPU that it uses most gets it.
    main_device = devices[kernel_counts.argmax()]
    rank = whole_number(info.get("rank"))
    claims = () if rank == NONE else (RankClaim(rank, "trace metadata"),)
    base_ns = whole_number(recorded.header.get("baseTimeNanoseconds"), 0)
    host = recorded.header.get("host_name")

    for device in devices.tolist():
        on_device = recorded.kernels["device"] == device
        rows = np.flatnonzero(on_device & is_valid)
        mine = kernels.take(in_time_order(rows, kernels.start, kernels.stream, kernels.end))
        name, used_names = renumber(mine.name)
        names = [recorded.names[index] for index in used_names]
        origin = Origin(
            pid=int(next(iter(recorded.launches["pid"]), 0)),
            device=device,
            session_start_ns=base_ns + recorded.zero_ns,
            host=str(host) if host else None,
            claims=claims if device == main_device else (),
            world_size=whole_number(info.get("world_size"), 0) or None,
            groups=groups,
            dropped_kernels=int(on_device.sum()) - len(mine),
            last_call_ns=int(recorded.launches["start"].max(initial=NEVER)),
            recorded_until_ns=recorded_until_ns,
        )
        trace = Trace(
            origin=origin,
            kernels=replace(mine, name=name),
            kernel_names=names,
            short_names=[unqualified(name) for name in names],
            copies=_copies(recorded, device),
            calls=calls,
            ranges=ranges,
            range_names=recorded.range_names,
            unanswered=unanswered,
        )
        yield damage.screened(trace)


def _unanswered(recorded: Recorded, is_valid: Array) -> Launches:
    """The launches that have no kernel with sound times on any GPU."""
    calls = recorded.launches

    def is_named(pattern: str) -> Array:
        matches = which_names(recorded.names, re.compile(pattern).search)
        return np.asarray(matches[calls["name"]] & (calls["start"] > NEVER))

    rows = is_named(damage.LAUNCHES_A_KERNEL) & (calls["correlation"] != 0)
    rows &= ~np.isin(calls["correlation"], recorded.kernels["correlation"][is_valid])
    return damage.outside_graph_captures(
        Launches(calls["start"][rows], calls["thread"][rows]),
        begins=calls["start"][is_named(damage.BEGINS_A_CAPTURE)],
        ends=calls["start"][is_named(damage.ENDS_A_CAPTURE)],
    )


def _launched_kernels(recorded: Recorded, described: Described) -> Kernels:
    """The kernels of all GPUs, in the file's order.

    The earliest call with a kernel's correlation ID launched it. When a kernel of a graph was
    captured is not recorded.
    """
    kernels, launches = recorded.kernels, recorded.launches
    order = np.lexsort((launches["start"], launches["correlation"]))
    place = np.searchsorted(launches["correlation"][order], kernels["correlation"])

    def at_launch(column: Array, absent: int) -> Array:
        """A launch's value for each kernel. One more row at the end stands for "none"."""
        return np.asarray(np.append(column[order], absent)[place])

    has_launch = at_launch(launches["correlation"], NONE) == kernels["correlation"]
    has_launch &= kernels["correlation"] != 0
    place[~has_launch] = len(order)
    launches_graph = which_names(recorded.names, lambda name: "GraphLaunch" in name)
    launch = at_launch(launches["start"], NEVER)
    thread = at_launch(launches["thread"], _STAND_IN_THREAD)
    issued = np.where(at_launch(launches_graph[launches["name"]], False), NEVER, launch)

    # A kernel that carries its call's arguments needs a moment at which to meet that call.
    needs_moment = (described.op[kernels["call"]] != Op.UNKNOWN) & (issued == NEVER)
    issued[needs_moment] = kernels["start"][needs_moment]
    thread[needs_moment] = _STAND_IN_THREAD
    return Kernels(
        start=kernels["start"],
        end=kernels["end"],
        stream=kernels["stream"],
        name=kernels["name"],
        blocks=kernels["blocks"],
        launch=launch,
        issued=issued,
        thread=thread,
    )


def _calls(recorded: Recorded, kernels: Kernels, described: Described) -> Calls:
    """Arguments stand on an operator, on its kernel, or on both.

    Those on a kernel become a call that lasts one nanosecond, at the moment of its launch.
    """

    def those_described(start: Array, end: Array, thread: Array, events: Rows) -> Calls:
        rows = np.flatnonzero(described.op[events["call"]] != Op.UNKNOWN)
        op, group, size, peer = (column[events["call"][rows]] for column in described)
        number = events["number"][rows]
        return Calls(start[rows], end[rows], thread[rows], op, group, size, peer, number)

    ranges = recorded.ranges
    issued = kernels.issued
    of_kernels = those_described(issued, issued + 1, kernels.thread, recorded.kernels)
    of_operators = those_described(ranges["start"], ranges["end"], ranges["thread"], ranges)
    calls = Calls.concat([of_kernels, of_operators])
    return calls.take(np.argsort(calls.start, kind="stable"))


def _ranges(recorded: Recorded) -> Ranges:
    table = recorded.ranges
    rows = np.flatnonzero(has_valid_times(table["start"], table["end"]))
    rows = in_time_order(rows, table["start"], -table["end"])
    columns = {name: table[name][rows] for name in ("start", "end", "thread", "name", "kind")}
    return Ranges(**columns, shapes=unrecorded(len(rows)))


def _copies(recorded: Recorded, device: int) -> Copies:
    table = recorded.copies
    rows = (table["device"] == device) & has_valid_times(table["start"], table["end"])
    is_peer = which_names(recorded.names, lambda name: "PtoP" in name)
    return timed_copies(table["start"][rows], table["end"][rows], is_peer[table["name"][rows]])
