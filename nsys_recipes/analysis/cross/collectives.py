"""The table `collectives`: a row for each matched call, and which kernels make up each row.

A call is a collective with a kernel on every recorded member, or the messages between two kernels.
A kernel that exchanges with two peers is in two calls. Its waiting counts for the one that it
waited for, so the calls' waits add up to the kernels'.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...classify.communicators import PAIR, Communicator, Member
from ...common.arrays import Array, Rows, pair_key, split_key, sums
from ...intervals import containing
from ...model import NONE, Columns, Op, at
from ...results.tables import RunTables
from .matches import MatchedJob, Matches
from .matching import MessagePairs
from .timeline import Timeline
from .waits import UNMATCHED, Waits

_OPERATIONS = np.array([op.name.lower() for op in Op], object)
_MAY_BE_UNKNOWN = ("bytes", "step", "cause_rank")


@dataclass(frozen=True, eq=False, repr=False)
class Memberships(Columns):
    """A row for each call that one of a rank's kernels is in."""

    row: Array  # among the rank's communication kernels
    call: Array  # a row of the table
    peer: Array  # the other rank, if the call has two; else NONE
    starts_first: Array  # on the timeline; of equals, the lowest rank
    starts_last: Array  # likewise, the highest


class _Series(NamedTuple):
    """The calls between the same members."""

    communicator: Communicator
    members: tuple[Member, ...]
    rows: Array  # members x calls

    def of_kernels(self, column: str) -> Array:
        """Members x calls: that column of their ranks' `Collectives`."""
        kernels = (member.rank.traffic.collectives for member in self.members)
        return np.array([getattr(own, column)[rows] for own, rows in zip(kernels, self.rows)])

    @property
    def ranks(self) -> list[int]:
        return [member.rank.number for member in self.members]


def _by_two_members(messages: list[MessagePairs]) -> Iterator[tuple[list[int], Array, Array]]:
    """For two members, the 2 x calls rows of their kernels, and each call's bytes both ways."""
    keys: dict[tuple[int, int], list[Array]] = {}
    sizes: dict[tuple[int, int], list[Array]] = {}
    for pairs in messages:
        rows = {pairs.sender: pairs.sent, pairs.receiver: pairs.received}
        lower, higher = sorted(rows)
        keys.setdefault((lower, higher), []).append(pair_key(rows[lower], rows[higher]))
        sizes.setdefault((lower, higher), []).append(pairs.size)
    for both in keys:
        distinct, call = np.unique(np.concatenate(keys[both]), return_inverse=True)
        size = np.concatenate(sizes[both])
        total = sums(call, size, len(distinct))
        total[call[size == NONE]] = NONE
        yield list(both), np.array(split_key(distinct)), total


class MatchedCalls:
    """The calls of a job that touch its window, in the order of time."""

    def __init__(self, matched: MatchedJob, waits: Waits, timeline: Timeline) -> None:
        self._clocks = matched.clocks
        self._waits = waits.by_rank
        self._timeline = timeline
        self._series: list[_Series] = []
        self._first_and_last: list[Array] = []  # for each series, 2 x calls: a member
        parts = [part for matches in matched.matches for part in self._parts(matches)]
        self.table, self._calls = _in_time_order(parts)
        self._places_of_rank: dict[int, list[tuple[int, int]]] = {}
        for number, series in enumerate(self._series):
            for member, rank in enumerate(series.ranks):
                self._places_of_rank.setdefault(rank, []).append((number, member))

    def _on_timeline(self, series: _Series, column: str) -> Array:
        shifts_ns = [[self._timeline.placements[rank].shift_ns] for rank in series.ranks]
        return np.asarray(series.of_kernels(column) + shifts_ns)

    def _on_shared_clock(self, series: _Series, column: str) -> Array:
        times = zip(series.members, series.of_kernels(column))
        return np.array([self._clocks.of(member.rank)(own) for member, own in times])

    def _of_waits(self, series: _Series, column: str) -> Array:
        """Members x calls: that column of their ranks' `RankWaits`."""
        waits = (self._waits[rank] for rank in series.ranks)
        return np.array([getattr(own, column)[rows] for own, rows in zip(waits, series.rows)])

    def _counts(self, series: _Series) -> Array:
        """Whether each call touches the window, and all its kernels' waits are known."""
        low_ns, high_ns = self._timeline.window
        touches = self._on_timeline(series, "end").max(axis=0) >= low_ns
        touches &= self._on_timeline(series, "start").min(axis=0) <= high_ns
        return np.asarray(touches & (self._of_waits(series, "wait_ns") != UNMATCHED).all(axis=0))

    def _waits_for_the_peer(self, series: _Series, uncounted: dict[int, Array]) -> Array:
        """Of two members' kernels, the waits that end when the other starts.

        `uncounted` has each rank's waits that no call has taken yet, and is kept up to date.
        """
        start, end = (self._on_shared_clock(series, column) for column in ("start", "end"))
        until_peer_ns = np.minimum(start[::-1], end) - start
        wait_ns = np.zeros_like(start)
        for member, (rank, rows) in enumerate(zip(series.ranks, series.rows)):
            left_ns = uncounted.setdefault(rank, self._waits[rank].wait_ns.copy())
            fitting = np.flatnonzero(left_ns[rows] == until_peer_ns[member])
            taken, first = np.unique(rows[fitting], return_index=True)
            wait_ns[member, fitting[first]] = left_ns[taken]
            left_ns[taken] = 0
        return wait_ns

    def _parts(self, matches: Matches) -> Iterator[Rows]:
        """The table's rows for each series of a communicator, which is also noted."""
        communicator = matches.communicator
        series = _Series(communicator, communicator.members, matches.collectives)
        series = series._replace(rows=series.rows[:, self._counts(series)])
        if series.rows.size:
            size = series.of_kernels("size").max(axis=0)
            yield self._part(series, size, self._of_waits(series, "wait_ns"))
        uncounted: dict[int, Array] = {}
        for both, rows, size in _by_two_members(matches.messages):
            series = _Series(communicator, tuple(communicator.members[i] for i in both), rows)
            counts = self._counts(series)
            series = series._replace(rows=rows[:, counts])
            yield self._part(series, size[counts], self._waits_for_the_peer(series, uncounted))

    def _steps(self, series: _Series, own_start: Array) -> Array:
        """Members x calls: the step in which each kernel starts, or NONE."""
        placements = (self._timeline.placements[rank] for rank in series.ranks)
        return np.array(
            [
                at(placement.step_numbers, containing(placement.steps.spans, start))
                for placement, start in zip(placements, own_start)
            ]
        )

    def _part(self, series: _Series, size: Array, wait_ns: Array) -> Rows:
        start = self._on_timeline(series, "start")
        self._series.append(series)
        self._first_and_last.append(np.argsort(start, axis=0, kind="stable")[[0, -1]])
        ranks, calls = np.array(series.ranks), np.arange(len(size))
        own_start = series.of_kernels("start")
        arrival = self._on_shared_clock(series, "start")
        last = arrival.argmax(axis=0)
        last_but_one_ns, last_ns = np.sort(arrival, axis=0)[-2:]
        longest = wait_ns.argmax(axis=0)
        longest_ns = wait_ns[longest, calls]
        transfer_ns = series.of_kernels("end") - own_start - self._of_waits(series, "wait_ns")
        cause = self._of_waits(series, "cause")[longest, calls]
        return {
            "communicator": np.full(len(calls), series.communicator.name, object),
            "role": np.full(len(calls), series.communicator.role, object),
            "operation": _OPERATIONS[series.of_kernels("op")[0]],
            "bytes": size,
            "members": np.full(len(calls), len(ranks)),
            "step": self._steps(series, own_start)[last, calls],
            "start_ns": start.min(axis=0),
            "end_ns": self._on_timeline(series, "end").max(axis=0),
            "last_rank": ranks[last],
            "late_ns": last_ns - last_but_one_ns,
            "wait_ns": wait_ns.sum(axis=0),
            "transfer_ns": transfer_ns.clip(0).mean(axis=0).round().astype(np.int64),
            "longest_wait_ns": longest_ns,
            "waiting_rank": ranks[longest],
            "report_ns": own_start[longest, calls],
            "cause_rank": np.where(longest_ns > 0, cause, NONE),
        }

    def of_rank(self, rank: int) -> Memberships:
        """The calls that its kernels are in."""
        parts = [Memberships.empty()]
        for number, member in self._places_of_rank.get(rank, ()):
            series, calls = self._series[number], self._calls[number]
            peer = series.members[1 - member].rank.number if len(series.members) == PAIR else NONE
            first, last = self._first_and_last[number] == member
            parts.append(
                Memberships(series.rows[member], calls, np.full(len(calls), peer), first, last)
            )
        return Memberships.concat(parts)


def _in_time_order(parts: list[Rows]) -> tuple[pd.DataFrame, list[Array]]:
    """The table, and for each part the rows that its calls got."""
    if not parts:
        return RunTables.collectives.empty(), []
    edges = np.cumsum([len(part["start_ns"]) for part in parts])
    order = np.argsort(np.concatenate([part["start_ns"] for part in parts]), kind="stable")
    columns = {}
    for name in list(parts[0]):
        values = np.concatenate([part.pop(name) for part in parts])[order]
        if name in _MAY_BE_UNKNOWN:
            values = pd.arrays.IntegerArray(values.astype(np.int64), values == NONE)
        columns[name] = values
    return pd.DataFrame(columns, copy=False), np.split(np.argsort(order), edges[:-1])
