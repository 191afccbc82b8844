"""One rank's sweep: how long each set of lanes was active, and the figures that follow."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ... import intervals
from ...common.arrays import Array, Rows, groups, pair_key, split_key, starts_run
from ...common.vocabulary import COMPUTE, GRAPH, LABELS, ROLES
from ...intervals import Spans, last_at_or_before, union
from ...model import NONE
from ...results import shares
from ..cross.waits import UNMATCHED
from .registry import Subject


class Phase(IntEnum):
    """The part of a kernel that a lane holds."""

    WAITING = 0
    TRANSFER = 1
    WHOLE = 2  # it computes, or could not be matched


class Lane(NamedTuple):
    """Kernels that the sweep need not tell apart."""

    kind: str  # by their names: compute, communication or graph
    label: int  # index into LABELS
    stream: int = NONE
    communicator: str = ""
    phase: Phase = Phase.WHOLE


class Segments(NamedTuple):
    """Segment i runs from edges[i] to edges[i + 1], on the timeline."""

    edges: Array
    value: Array

    def merged(self) -> "Segments":
        """With neighbours of one value joined."""
        changes = starts_run(self.value)
        return Segments(self.edges[np.append(changes, True)], self.value[changes])


def _compute_lanes(subject: Subject) -> Iterator[tuple[Lane, Spans]]:
    kernels, computes = subject.trace.kernels, ~subject.communicates
    for stream in np.unique(kernels.stream[computes]).tolist():
        rows = computes & (kernels.stream == stream)
        label = int(subject.label[rows.argmax()])
        yield Lane("compute", label, stream), union(kernels.start[rows], kernels.end[rows])


def _communication_lanes(subject: Subject) -> Iterator[tuple[Lane, Spans]]:
    kernels, plan = subject.trace.kernels, subject.plan
    all_rows = np.flatnonzero(subject.communicates)
    for key, places in groups(pair_key(kernels.stream[all_rows], plan.endpoint)).items():
        stream, endpoint = split_key(key)
        rows = all_rows[places]
        lane = Lane(
            "communication", int(subject.label[rows[0]]), stream, plan.communicators[endpoint]
        )
        start, end, wait_ns = kernels.start[rows], kernels.end[rows], plan.wait_ns[places]
        matched = wait_ns != UNMATCHED
        all_arrived = (start + wait_ns)[matched]
        parts = {
            Phase.WAITING: Spans(start[matched], all_arrived),
            Phase.TRANSFER: Spans(all_arrived, end[matched]),
            Phase.WHOLE: Spans(start[~matched], end[~matched]),
        }
        for phase, part in parts.items():
            if len(part.start):
                yield lane._replace(phase=phase), union(*part)


class RankSweep:
    """Any spans that are asked about later must have their edges among the `cuts`."""

    def __init__(self, subject: Subject, cuts: Array) -> None:
        self._subject = subject
        lanes = dict([*_compute_lanes(subject), *_communication_lanes(subject)])
        if len(graphs := subject.trace.graphs):
            lanes[Lane("graph", GRAPH)] = union(*graphs.spans)
        self.lanes = list(lanes)
        self.swept = intervals.sweep(list(lanes.values()), cuts)
        self.present = self._present(*Phase)
        self.state = shares.state_of(self.present).astype(np.int8)  # for each set

    def _present(self, *phases: Phase) -> Array:
        """Sets x labels, counting only the lanes in these phases."""
        has_label = np.zeros((len(self.lanes), len(LABELS)), bool)
        for row, lane in enumerate(self.lanes):
            has_label[row, lane.label] = lane.phase in phases
        return np.asarray(self.swept.active @ has_label)

    @property
    def waiting(self) -> Array:
        """Sets x labels. A role waits only while none of its kernels transfers."""
        return np.asarray(
            self._present(Phase.WAITING) & ~self._present(Phase.TRANSFER, Phase.WHOLE)
        )

    def _kernel_counts(self, over: Spans) -> Rows:
        """How many kernels of each role touch each span. One of no length counts at its start."""
        kernels, label = self._subject.trace.kernels, self._subject.label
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
        shift_ns = self._subject.plan.placement.shift_ns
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
        runs.edges[:] += self._subject.plan.placement.shift_ns
        return runs
