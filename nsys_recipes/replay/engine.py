"""Work out when each node of a graph is launched, starts and ends, for given durations.

A task starts once it is launched, and what it depends on has ended. A kernel of a matched call (a
collective, or a send and its receive) ends one transfer time after the last member has started. The
host goes from launch to launch in its own time, and stops at each blocking call until that returns.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array
from .graph import BEGIN, BLOCKING_CALL, Graph, Unpredictable
from .longest_paths import Cycle, Dag

# Cases are replayed together, as long as edges x cases stays within this.
_MOST_CELLS = 4_000_000


class Durations(NamedTuple):
    """The durations with which to replay a graph, called a *case*. Arrays have a value per node."""

    work_ns: Array
    host_ns: Array
    pause_ns: Array  # the part of `host_ns` that is not launching
    keeps_slack: bool = True
    never_waits: Array | None = None  # a mask of the nodes that do not wait for other members
    never_blocks: Array | None = None  # a mask of the blocking calls that return at once
    delay_ns: Array | None = None  # work that is added before a node


class Times(NamedTuple):
    """The outcome of replaying one case, on the graph's clock."""

    at_vertex: Array  # by vertex of the engine's `Dag`; the first are the nodes' launches
    start: Array  # by node; only meaningful for those that communicate
    end: Array  # by node
    step_ends: Array  # when the last rank begins the first step, and then ends each
    step_ns: float  # the mean of the steps that count


class Engine:
    """A replayer for one graph, which it expands into a `Dag` to find the longest paths.

    With n nodes, the vertices are:

        0 to n       each node's launch
        n to 2n      each node's start
        2n to 3n     each node's end
        3n and up    for each matched call, when its last member starts; and finally time zero

    The edges are the graph's stored edges, and then the others that `__init__` lists.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        nodes, edges, members = graph.nodes, graph.edges, graph.meetings
        self.node_count = count = len(nodes.rank)
        launch = np.arange(count, dtype=np.int32)
        start, end = launch + count, launch + 2 * count
        all_started = members.meeting + 3 * count
        zero = int(all_started.max(initial=3 * count)) + 1
        host_goes_on = np.where(nodes.part == BLOCKING_CALL, end, launch)

        self._begins = np.flatnonzero(nodes.part == BEGIN)
        self._not_last = np.flatnonzero(nodes.part[1:] != BEGIN).astype(np.int32)
        self._communicating = np.flatnonzero(nodes.communicates).astype(np.int32)
        self._waiting = members.node[members.waits]
        dag_edges = [
            (
                np.where(edges.from_host, host_goes_on[edges.source], end[edges.source]),
                np.where(nodes.communicates, start, end)[edges.target],
            ),
            (host_goes_on[self._not_last], launch[self._not_last + 1]),  # the host's own time
            (start[self._communicating], end[self._communicating]),  # a kernel's own transfer
            (all_started[members.waits], end[self._waiting]),  # the transfer after a wait
            (start[members.node], all_started),  # each member's arrival
            (np.full(len(self._begins), zero), launch[self._begins]),
        ]
        source, target = (np.concatenate(side, dtype=np.int32) for side in zip(*dag_edges))
        try:
            self.dag = Dag(zero + 1, source, target)
        except Cycle:
            raise Unpredictable("the matched calls contradict each other in their order") from None
        self._on_gpu = np.flatnonzero(nodes.part < BLOCKING_CALL).astype(np.int32)

    def recorded(self) -> Durations:
        """Return the case with nothing changed."""
        nodes = self.graph.nodes
        return Durations(nodes.work_ns.astype(float), nodes.host_ns.astype(float), nodes.pause_ns)

    def lengths(self, case: Durations) -> Array:
        """Return the length of each edge of the `Dag` in a case, in the order of `__init__`."""
        edges = self.graph.edges
        of_edges = edges.work_share * case.work_ns[edges.target]
        of_edges += edges.host_share * case.host_ns[edges.source]
        of_edges += edges.latency_ns
        if case.keeps_slack:
            of_edges += edges.slack_ns
        if case.delay_ns is not None:
            of_edges += case.delay_ns[edges.target]
        if case.never_blocks is not None:
            of_edges[case.never_blocks[edges.target] & ~edges.from_host] = -np.inf
        after_wait_ns = case.work_ns[self._waiting]
        if case.never_waits is not None:
            after_wait_ns[case.never_waits[self._waiting]] = -np.inf
        parts = [
            of_edges,
            case.host_ns[self._not_last],
            case.work_ns[self._communicating],
            after_wait_ns,
            np.zeros(len(self.graph.meetings.node)),
            self.graph.ranks.begin_ns,
        ]
        return np.concatenate(parts)

    def _times(self, at_vertex: Array) -> Times:
        """Make `Times` from the vertices' times. A step ends when its last rank ends it."""
        _, start, end = at_vertex[: 3 * self.node_count].reshape(3, -1)
        counts = self.graph.steps.counts
        step_ends = np.zeros(len(counts) + 1)
        step_ends[0] = end[self._begins].max()
        np.maximum.at(step_ends, self.graph.nodes.step[self._on_gpu] + 1, end[self._on_gpu])
        step_ends = np.maximum.accumulate(step_ends)
        return Times(at_vertex, start, end, step_ends, float(np.diff(step_ends)[counts].mean()))

    @property
    def cases_at_once(self) -> int:
        """The size of a batch. A narrow graph costs about as much for many cases as for one."""
        return max(_MOST_CELLS // len(self.dag.source), 1)

    def replay_all(self, cases: Sequence[Durations]) -> Iterator[Times]:
        """Replay the cases in batches, and yield their outcomes in the same order."""
        for first in range(0, len(cases), self.cases_at_once):
            lengths = [self.lengths(case) for case in cases[first : first + self.cases_at_once]]
            stacked = np.column_stack(lengths) if len(lengths) > 1 else lengths[0][:, None]
            yield from map(self._times, np.ascontiguousarray(self.dag.times(stacked).T))

    def replay(self, case: Durations) -> Times:
        """Replay one case."""
        return next(self.replay_all([case]))
