"""Longest paths in a directed acyclic graph, computed for a whole level of vertices at a time."""

import numpy as np

from ..common.arrays import Array, starts_run


class Cycle(Exception):
    """The error for a graph that has a cycle."""


def _levels(count: int, source: Array, target: Array) -> Array:
    """Count for each vertex the edges on the longest path to it (Kahn's algorithm)."""
    leads_to = target[np.argsort(source, kind="stable")]
    fan_out = np.bincount(source, minlength=count)
    last_edge = np.cumsum(fan_out)
    awaited = np.bincount(target, minlength=count)
    level = np.zeros(count, np.int32)
    ready = np.flatnonzero((awaited == 0) & (fan_out > 0))
    depth = 0
    while len(ready):
        level[ready] = depth
        depth += 1
        fans = fan_out[ready]
        so_far = fans.cumsum()
        reached = leads_to[(last_edge[ready] - so_far).repeat(fans) + np.arange(so_far[-1])]
        np.subtract.at(awaited, reached, 1)
        ready = reached[awaited[reached] == 0]
        # Of a vertex that was reached twice, only the position that was written last is kept.
        position = np.arange(len(ready))
        level[ready] = position
        ready = ready[level[ready] == position]
    if awaited.any():
        raise Cycle
    return level


class Dag:
    """A directed acyclic graph of `count` vertices. Edge i leads from source[i] to target[i].

    A vertex is an event, and an edge's length is the least time between two. Each vertex happens as
    soon as all edges into it allow, or at 0 if it has none. Raises `Cycle` if there is a cycle.
    """

    def __init__(self, count: int, source: Array, target: Array) -> None:
        self._count = count
        self.source, self.target = source, target
        level = _levels(count, source, target)[target]
        self._order = np.argsort(level.astype(np.int64) * count + target).astype(np.int32)
        ordered_target = target[self._order]
        first_edge = np.flatnonzero(starts_run(ordered_target))
        cuts = np.flatnonzero(starts_run(level[self._order[first_edge]]))
        edge_cuts = [*first_edge[cuts].tolist(), len(source)]
        vertex_cuts = [*cuts.tolist(), len(first_edge)]
        ordered_source = source[self._order]
        self._by_level = [
            (
                slice(low, high),
                ordered_source[low:high],
                ordered_target[first_edge[first:stop]],
                first_edge[first:stop] - low,
            )
            for low, high, first, stop in zip(
                edge_cuts, edge_cuts[1:], vertex_cuts, vertex_cuts[1:]
            )
        ]

    def times(self, lengths: Array) -> Array:
        """Compute when each vertex happens. Takes edges x cases, and returns vertices x cases."""
        times = np.zeros((self._count, lengths.shape[1]))
        for edges, sources, targets, firsts in self._by_level:
            arrivals = times.take(sources, axis=0) + lengths.take(self._order[edges], axis=0)
            times[targets] = np.maximum.reduceat(arrivals, firsts)
        return times

    def binding(self, times: Array, lengths: Array) -> Array:
        """Find for each vertex the first edge that it waited for in one case, or -1."""
        edges = np.flatnonzero(times[self.source] + lengths >= times[self.target])[::-1]
        binding = np.full(self._count, -1, np.int32)
        binding[self.target[edges]] = edges
        return binding
