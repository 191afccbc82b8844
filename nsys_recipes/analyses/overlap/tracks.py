"""Sort a rank's kernels into lanes, and find which of those are ever active together."""

from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ...bundle.relabel import POOLED
from ...common.arrays import Array, groups, pair_key, split_key
from ...common.vocabulary import GRAPH
from ...label.matching.arrivals import UNMATCHED
from ...trace import intervals
from ...trace.intervals import Memberships, Spans, Sweep, union
from ...trace.model import NONE
from ..registry import Subject

# Where dozens of streams overlap freely, nearly every moment has a set of its own. Beyond this many
# pairs of a set and a lane, only a few streams are told apart. Real jobs have about 100.
_MOST_MEMBERSHIPS = 500_000
_MEMBERS_KEPT_APART = 10


class Phase(IntEnum):
    """The part of a kernel that a lane holds."""

    WAITING = 0
    TRANSFER = 1
    WHOLE = 2  # it computes, or could not be matched


class Lane(NamedTuple):
    """Kernels that the sweep need not tell apart."""

    kind: str  # by their names: compute, communication or graph; or POOLED
    label: int  # index into LABELS
    stream: int = NONE
    communicator: str = ""
    phase: Phase = Phase.WHOLE

    @property
    def member(self) -> "Lane":
        """What stands for all phases of these kernels."""
        return self._replace(phase=Phase.WHOLE)


class SweptLanes(NamedTuple):
    """The lanes, and their sets over time."""

    lanes: list[Lane]
    swept: Sweep
    memberships: Memberships
    pooled: list[Lane]  # the members that the pooled lanes stand for


def _compute_lanes(subject: Subject) -> Iterator[tuple[Lane, Spans]]:
    kernels = subject.trace.kernels
    all_rows = np.flatnonzero(~subject.communicates)
    for stream, places in groups(kernels.stream[all_rows]).items():
        rows = all_rows[places]
        label = int(subject.label[rows[0]])
        yield Lane("compute", label, stream), union(kernels.start[rows], kernels.end[rows])


def _communication_lanes(subject: Subject) -> Iterator[tuple[Lane, Spans]]:
    kernels, plan = subject.trace.kernels, subject.plan
    all_rows = np.flatnonzero(subject.communicates)
    for key, places in groups(pair_key(kernels.stream[all_rows], subject.waited.endpoint)).items():
        stream, endpoint = split_key(key)
        rows = all_rows[places]
        lane = Lane(
            "communication", int(subject.label[rows[0]]), stream, plan.communicators[endpoint]
        )
        start, end, wait_ns = kernels.start[rows], kernels.end[rows], subject.waited.wait_ns[places]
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


def _members_to_pool(lanes: dict[Lane, Spans]) -> list[Lane]:
    """All but a few. Communication is what users relabel, so its busiest are kept first."""
    busy_ns = Counter[Lane]()
    for lane, spans in lanes.items():
        busy_ns[lane.member] += int((spans.end - spans.start).sum())
    on_streams = [member for member in busy_ns if member.stream != NONE]
    on_streams.sort(key=lambda member: (member.kind == "compute", -busy_ns[member]))
    return on_streams[_MEMBERS_KEPT_APART:]


def _with_pools(lanes: dict[Lane, Spans], pooled: set[Lane]) -> dict[Lane, Spans]:
    """Those members' lanes are joined into one for each label and phase."""
    parts: dict[Lane, list[Spans]] = {}
    for lane, spans in lanes.items():
        joined = Lane(POOLED, lane.label, phase=lane.phase) if lane.member in pooled else lane
        parts.setdefault(joined, []).append(spans)
    return {lane: intervals.join(*many) for lane, many in parts.items()}


def sweep_lanes(subject: Subject, cuts: Array) -> SweptLanes:
    """Pooling changes no figure. It only limits which streams the notebook can relabel."""
    lanes = dict([*_compute_lanes(subject), *_communication_lanes(subject)])
    if len(graphs := subject.trace.graphs):
        lanes[Lane("graph", GRAPH)] = union(*graphs.spans)
    swept = intervals.sweep(list(lanes.values()), cuts)
    pooled: list[Lane] = []
    try:
        memberships = intervals.memberships(swept, list(lanes.values()), _MOST_MEMBERSHIPS)
    except intervals.TooManyError:
        pooled = _members_to_pool(lanes)
        lanes = _with_pools(lanes, set(pooled))
        swept = intervals.sweep(list(lanes.values()), cuts)
        memberships = intervals.memberships(swept, list(lanes.values()))
    return SweptLanes(list(lanes), swept, memberships, pooled)
