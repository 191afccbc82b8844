"""One rank's sweep: how long each set of tracks was active, and the figures that follow."""

from typing import NamedTuple

import numpy as np

from ...bundle import shares
from ...common.arrays import Array, Rows, renumber, starts_run
from ...common.vocabulary import COMPUTE, LABELS, ROLES
from ...label.work import LabelledWork
from ...trace import intervals
from ...trace.intervals import Spans, last_at_or_before
from .tracks import KernelPart, sweep_tracks


class Segments(NamedTuple):
    """A value over time. Segment i runs from edges[i] to edges[i + 1], on the timeline."""

    edges: Array
    value: Array

    def merged(self) -> "Segments":
        """Join neighbouring segments that have the same value."""
        changes = starts_run(self.value)
        return Segments(self.edges[np.append(changes, True)], self.value[changes])


class RankSweep:
    """A rank's time, cut into segments in each of which the same set of tracks is active.

    Any spans that are asked about later must have their edges among the `cuts`.

    `by_track` tells all tracks apart. `swept` only tells labels and kernel parts apart, so its sets
    are few however many streams there are.
    """

    def __init__(self, rank: LabelledWork, cuts: Array) -> None:
        self._rank = rank
        self.by_track = sweep_tracks(rank, cuts)
        tracks, swept, pairs, _ = self.by_track
        bit_of_track = [track.label * len(KernelPart) + track.part for track in tracks]
        mask_of_set = np.zeros(swept.set_count, np.int64)
        np.bitwise_or.at(mask_of_set, pairs.set, 1 << np.array(bit_of_track, np.int64)[pairs.track])
        number_of_set, masks = renumber(mask_of_set)
        self.swept = swept.merged(number_of_set)
        bits = np.arange(len(LABELS) * len(KernelPart)).reshape(len(LABELS), len(KernelPart))
        self._active = masks[:, None, None] >> bits & 1 > 0  # sets x labels x kernel parts
        self.present = self._present(*KernelPart)
        self.state = shares.state_of(self.present).astype(np.int8)  # for each set

    def _present(self, *parts: KernelPart) -> Array:
        """Say which labels are active in these kernel parts, as sets x labels."""
        return np.asarray(self._active[:, :, list(parts)].any(axis=2))

    @property
    def waiting(self) -> Array:
        """The roles that wait, as sets x labels: only while none of their kernels transfers."""
        return np.asarray(
            self._present(KernelPart.WAITING)
            & ~self._present(KernelPart.TRANSFER, KernelPart.WHOLE)
        )

    def _kernel_counts(self, over: Spans) -> Rows:
        """Count each role's kernels that touch each span. One of no length counts at its start."""
        kernels, label = self._rank.trace.kernels, self._rank.label
        communication = np.flatnonzero(label != COMPUTE)
        counts = {}
        for position, role in enumerate(ROLES):
            rows = communication[label[communication] == position]
            ends = np.sort(np.maximum(kernels.end[rows], kernels.start[rows] + 1))
            begun = np.searchsorted(kernels.start[rows], over.end)
            over_before = np.searchsorted(ends, over.start, side="right")
            counts[f"{role}_kernels"] = np.where(over.end > over.start, begun - over_before, 0)
        return counts

    def figures(self, over: Spans) -> Rows:
        """Measure the time of each state and role in each span."""
        duration = intervals.tally(self.swept, over)
        shift_ns = self._rank.shift_ns
        table = {"start_ns": over.start + shift_ns, "end_ns": over.end + shift_ns}
        table |= shares.divide(duration, self.present) | self._kernel_counts(over)
        exposure = shares.exposure(self.present)
        in_part = {"wait": self.waiting, "transfer": self._present(KernelPart.TRANSFER)}
        for position, role in enumerate(ROLES):
            for part, present in in_part.items():
                sets = present[:, position]
                exposed = duration @ (exposure[:, position] * sets)
                table[f"{role}_{part}_ns"] = duration[:, sets].sum(axis=1)
                table[f"{role}_exposed_{part}_ns"] = exposed.astype(np.int64)
        return table

    def segments(self, value_of_set: Array, low_ns: int, high_ns: int) -> Segments:
        """Return the runs of a value, which is given for each set, from `low_ns` to `high_ns`.

        Those two are in the rank's own time and within its window. The runs are on the timeline.
        """
        if low_ns >= high_ns:
            return Segments(np.zeros(1, np.int64), value_of_set[:0])
        edges = self.swept.edges
        first = int(last_at_or_before(edges, np.array(low_ns)))
        stop = int(np.searchsorted(edges, high_ns))
        runs = Segments(edges[first : stop + 1], value_of_set[self.swept.sets[first:stop]]).merged()
        runs.edges[[0, -1]] = low_ns, high_ns
        runs.edges[:] += self._rank.shift_ns
        return runs
