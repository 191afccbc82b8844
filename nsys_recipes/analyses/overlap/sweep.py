"""One rank's sweep: how long each set of tracks was active, and the figures that follow."""

from typing import NamedTuple

import numpy as np

from ...bundle import shares
from ...common.arrays import Array, Rows, renumber, starts_run
from ...common.vocabulary import COMPUTE, LABELS, ROLES
from ...label.work import LabelledWork
from ...trace import intervals
from ...trace.intervals import Spans, last_at_or_before
from .tracks import Phase, sweep_tracks


class Segments(NamedTuple):
    """Segment i runs from edges[i] to edges[i + 1], on the timeline."""

    edges: Array
    value: Array

    def merged(self) -> "Segments":
        """With neighbours of one value joined."""
        changes = starts_run(self.value)
        return Segments(self.edges[np.append(changes, True)], self.value[changes])


class RankSweep:
    """Any spans that are asked about later must have their edges among the `cuts`.

    `by_track` tells all tracks apart. `swept` only tells labels and phases apart, so its sets are
    few however many streams there are.
    """

    def __init__(self, rank: LabelledWork, cuts: Array) -> None:
        self._rank = rank
        self.by_track = sweep_tracks(rank, cuts)
        tracks, swept, pairs, _ = self.by_track
        bit_of_track = [track.label * len(Phase) + track.phase for track in tracks]
        mask_of_set = np.zeros(swept.set_count, np.int64)
        np.bitwise_or.at(mask_of_set, pairs.set, 1 << np.array(bit_of_track, np.int64)[pairs.track])
        number_of_set, masks = renumber(mask_of_set)
        self.swept = swept.merged(number_of_set)
        bits = np.arange(len(LABELS) * len(Phase)).reshape(len(LABELS), len(Phase))
        self._active = masks[:, None, None] >> bits & 1 > 0  # sets x labels x phases
        self.present = self._present(*Phase)
        self.state = shares.state_of(self.present).astype(np.int8)  # for each set

    def _present(self, *phases: Phase) -> Array:
        """Sets x labels, counting only the tracks in these phases."""
        return np.asarray(self._active[:, :, list(phases)].any(axis=2))

    @property
    def waiting(self) -> Array:
        """Sets x labels. A role waits only while none of its kernels transfers."""
        return np.asarray(
            self._present(Phase.WAITING) & ~self._present(Phase.TRANSFER, Phase.WHOLE)
        )

    def _kernel_counts(self, over: Spans) -> Rows:
        """How many kernels of each role touch each span. One of no length counts at its start."""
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
        """States and roles for each span."""
        duration = intervals.tally(self.swept, over)
        shift_ns = self._rank.shift_ns
        table = {"start_ns": over.start + shift_ns, "end_ns": over.end + shift_ns}
        table |= shares.divide(duration, self.present) | self._kernel_counts(over)
        exposure = shares.exposure(self.present)
        in_phase = {"wait": self.waiting, "transfer": self._present(Phase.TRANSFER)}
        for position, role in enumerate(ROLES):
            for phase, present in in_phase.items():
                sets = present[:, position]
                exposed = duration @ (exposure[:, position] * sets)
                table[f"{role}_{phase}_ns"] = duration[:, sets].sum(axis=1)
                table[f"{role}_exposed_{phase}_ns"] = exposed.astype(np.int64)
        return table

    def segments(self, value_of_set: Array, low_ns: int, high_ns: int) -> Segments:
        """The runs of a value between two moments within the rank's window, in its own time."""
        if low_ns >= high_ns:
            return Segments(np.zeros(1, np.int64), value_of_set[:0])
        edges = self.swept.edges
        first = int(last_at_or_before(edges, np.array(low_ns)))
        stop = int(np.searchsorted(edges, high_ns))
        runs = Segments(edges[first : stop + 1], value_of_set[self.swept.sets[first:stop]]).merged()
        runs.edges[[0, -1]] = low_ns, high_ns
        runs.edges[:] += self._rank.shift_ns
        return runs
