"""The longest paths in a directed graph without cycles, a whole level of it at a time."""

import numpy as np

from ..common.arrays import Array, starts_run


class Cycle(Exception):
    """The graph has one."""


def _levels(count: int, source: Array, target: Array) -> Array:
    """For each vertex, the number of arrows on the longest way to it (Kahn's algorithm)."""
    leads_to = target[np.argsort(source, kind="stable")]
    fan_out = np.bincount(source, minlength=count)
    last_arrow = np.cumsum(fan_out)
    awaited = np.bincount(target, minlength=count)
    level = np.zeros(count, np.int32)
    ready = np.flatnonzero((awaited == 0) & (fan_out > 0))
    depth = 0
    while len(ready):
        level[ready] = depth
        depth += 1
        fans = fan_out[ready]
        so_far = fans.cumsum()
        reached = leads_to[(last_arrow[ready] - so_far).repeat(fans) + np.arange(so_far[-1])]
        np.subtract.at(awaited, reached, 1)
        ready = reached[awaited[reached] == 0]
        # Of a vertex that was reached twice, only the position that was written last is kept.
        position = np.arange(len(ready))
        level[ready] = position
        ready = ready[level[ready] == position]
    if awaited.any():
        raise Cycle
    return level


class Network:
    """Vertices are moments. Each comes as soon as all arrows into it allow; without any, at 0."""

    def __init__(self, count: int, source: Array, target: Array) -> None:
        self._count = count
        self.source, self.target = source, target
        level = _levels(count, source, target)[target]
        self._order = np.argsort(level.astype(np.int64) * count + target).astype(np.int32)
        ordered_target = target[self._order]
        first_arrow = np.flatnonzero(starts_run(ordered_target))
        cuts = np.flatnonzero(starts_run(level[self._order[first_arrow]]))
        arrow_cuts = [*first_arrow[cuts].tolist(), len(source)]
        vertex_cuts = [*cuts.tolist(), len(first_arrow)]
        ordered_source = source[self._order]
        self._by_level = [
            (
                slice(low, high),
                ordered_source[low:high],
                ordered_target[first_arrow[first:stop]],
                first_arrow[first:stop] - low,
            )
            for low, high, first, stop in zip(
                arrow_cuts, arrow_cuts[1:], vertex_cuts, vertex_cuts[1:]
            )
        ]

    def times(self, lengths: Array) -> Array:
        """From arrows x cases to moments x cases."""
        times = np.zeros((self._count, lengths.shape[1]))
        for arrows, sources, targets, firsts in self._by_level:
            arrivals = times.take(sources, axis=0) + lengths.take(self._order[arrows], axis=0)
            times[targets] = np.maximum.reduceat(arrivals, firsts)
        return times

    def binding(self, times: Array, lengths: Array) -> Array:
        """For each moment of one case, the first arrow that it waited for, or -1."""
        arrows = np.flatnonzero(times[self.source] + lengths >= times[self.target])[::-1]
        binding = np.full(self._count, -1, np.int32)
        binding[self.target[arrows]] = arrows
        return binding
