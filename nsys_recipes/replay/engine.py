"""Work out when each node of a graph is launched, starts and ends, for given durations.

A task starts once it is launched, and what it depends on has ended. A matched kernel ends its
transfer time after the last of its meeting has started. The host goes from launch to launch in its
own time, and stops at each blocking call until that returns.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array
from .graph import BEGIN, BLOCK, Graph, Unpredictable
from .longest_paths import Cycle, Network

# Cases are replayed together while that takes no more than so many numbers.
_MOST_CELLS = 4_000_000


class Durations(NamedTuple):
    """One case to replay. The arrays have a value for each node."""

    work_ns: Array
    host_ns: Array
    keeps_slack: bool = True
    apart: Array | None = None  # those that wait for nobody


class Times(NamedTuple):
    """The outcome of one case, on the graph's clock."""

    moments: Array
    start: Array  # by node; only of those that communicate
    end: Array  # by node
    step_ends: Array  # when the last rank begins the first step, and then ends each
    step_ns: float  # the mean of the steps that count


class Engine:
    """Its moments are the nodes' launches, starts and ends, then the meetings, and last time zero.

    Its arrows are the graph's edges, and then those that `__init__` lists.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        nodes, edges, meetings = graph.nodes, graph.edges, graph.meetings
        self.node_count = count = len(nodes.rank)
        launch = np.arange(count, dtype=np.int32)
        start, end = launch + count, launch + 2 * count
        meeting = meetings.meeting + 3 * count
        zero = int(meeting.max(initial=3 * count)) + 1
        host_goes_on = np.where(nodes.part == BLOCK, end, launch)

        self._begins = np.flatnonzero(nodes.part == BEGIN)
        self._not_last = np.flatnonzero(nodes.part[1:] != BEGIN).astype(np.int32)
        self._communicating = np.flatnonzero(nodes.communicates).astype(np.int32)
        self._waiting = meetings.node[meetings.waits]
        arrows = [
            (
                np.where(edges.from_host, host_goes_on[edges.source], end[edges.source]),
                np.where(nodes.communicates, start, end)[edges.target],
            ),
            (host_goes_on[self._not_last], launch[self._not_last + 1]),  # the host's own time
            (start[self._communicating], end[self._communicating]),  # a kernel that comes last
            (meeting[meetings.waits], end[self._waiting]),  # one that has waited
            (start[meetings.node], meeting),  # arrivals
            (np.full(len(self._begins), zero), launch[self._begins]),
        ]
        source, target = (np.concatenate(side, dtype=np.int32) for side in zip(*arrows))
        try:
            self.network = Network(zero + 1, source, target)
        except Cycle:
            raise Unpredictable("the matched calls contradict each other in their order") from None
        self._on_gpu = np.flatnonzero(nodes.part < BLOCK).astype(np.int32)

    def recorded(self) -> Durations:
        """With nothing changed."""
        nodes = self.graph.nodes
        return Durations(nodes.work_ns.astype(float), nodes.host_ns.astype(float))

    def lengths(self, case: Durations) -> Array:
        """Of the arrows."""
        edges = self.graph.edges
        of_edges = edges.work_share * case.work_ns[edges.target]
        of_edges += edges.host_share * case.host_ns[edges.source]
        of_edges += edges.latency_ns
        if case.keeps_slack:
            of_edges += edges.slack_ns
        after_meetings = case.work_ns[self._waiting]
        if case.apart is not None:
            after_meetings[case.apart[self._waiting]] = -np.inf
        parts = [
            of_edges,
            case.host_ns[self._not_last],
            case.work_ns[self._communicating],
            after_meetings,
            np.zeros(len(self.graph.meetings.node)),
            self.graph.ranks.begin_ns,
        ]
        return np.concatenate(parts)

    def _times(self, moments: Array) -> Times:
        """A step ends when its last rank ends it."""
        _, start, end = moments[: 3 * self.node_count].reshape(3, -1)
        counts = self.graph.steps.counts
        step_ends = np.zeros(len(counts) + 1)
        step_ends[0] = end[self._begins].max()
        np.maximum.at(step_ends, self.graph.nodes.step[self._on_gpu] + 1, end[self._on_gpu])
        step_ends = np.maximum.accumulate(step_ends)
        return Times(moments, start, end, step_ends, float(np.diff(step_ends)[counts].mean()))

    @property
    def cases_at_once(self) -> int:
        """A narrow graph costs about as much for many cases as for one."""
        return max(_MOST_CELLS // len(self.network.source), 1)

    def replay_all(self, cases: Sequence[Durations]) -> Iterator[Times]:
        """In their order."""
        for first in range(0, len(cases), self.cases_at_once):
            lengths = [self.lengths(case) for case in cases[first : first + self.cases_at_once]]
            stacked = np.column_stack(lengths) if len(lengths) > 1 else lengths[0][:, None]
            yield from map(self._times, np.ascontiguousarray(self.network.times(stacked).T))

    def replay(self, case: Durations) -> Times:
        """One case."""
        return next(self.replay_all([case]))
