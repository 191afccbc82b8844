"""Sort a rank's kernels into tracks, and find which of those are ever active together."""

from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ...bundle.relabel import POOLED
from ...common.arrays import Array, groups, pair_key, split_key
from ...common.vocabulary import GRAPH
from ...label.work import UNMATCHED, LabelledWork
from ...trace import intervals
from ...trace.intervals import Memberships, Spans, Sweep, union
from ...trace.model import NONE

# Where dozens of streams overlap freely, nearly every instant has a set of its own. Beyond this
# many pairs of a set and a track, only a few streams are told apart, and the rest are *pooled*.
# Real jobs have about 100.
_MOST_MEMBERSHIPS = 500_000
_MEMBERS_KEPT_APART = 10


class KernelPart(IntEnum):
    """The part of a kernel's duration that a track holds."""

    WAITING = 0
    TRANSFER = 1
    WHOLE = 2  # it computes, or could not be matched


class Track(NamedTuple):
    """A group of kernels, or of their waiting or transfer, that the sweep need not tell apart."""

    kind: str  # by their names: compute, communication or graph; or POOLED
    label: int  # index into LABELS
    stream: int = NONE
    communicator: str = ""
    part: KernelPart = KernelPart.WHOLE

    @property
    def member(self) -> "Track":
        """The track that stands for these kernels whole, both waiting and transfer."""
        return self._replace(part=KernelPart.WHOLE)


class SweptTracks(NamedTuple):
    """A rank's tracks, and which set of them is active at each time."""

    tracks: list[Track]
    swept: Sweep
    memberships: Memberships
    pooled: list[Track]  # the members that the pooled tracks stand for


def _compute_tracks(rank: LabelledWork) -> Iterator[tuple[Track, Spans]]:
    kernels = rank.trace.kernels
    all_rows = np.flatnonzero(~rank.communicates)
    for stream, positions in groups(kernels.stream[all_rows]).items():
        rows = all_rows[positions]
        label = int(rank.label[rows[0]])
        yield Track("compute", label, stream), union(kernels.start[rows], kernels.end[rows])


def _communication_tracks(rank: LabelledWork) -> Iterator[tuple[Track, Spans]]:
    """Yield each stream's and communicator's tracks: waiting, transfer, and unmatched kernels."""
    kernels = rank.trace.kernels
    all_rows = np.flatnonzero(rank.communicates)
    for key, positions in groups(pair_key(kernels.stream[all_rows], rank.communicator)).items():
        stream, communicator = split_key(key)
        rows = all_rows[positions]
        track = Track(
            "communication", int(rank.label[rows[0]]), stream, rank.communicators[communicator]
        )
        start, end, wait_ns = kernels.start[rows], kernels.end[rows], rank.wait_ns[positions]
        matched = wait_ns != UNMATCHED
        all_arrived = (start + wait_ns)[matched]
        parts = {
            KernelPart.WAITING: Spans(start[matched], all_arrived),
            KernelPart.TRANSFER: Spans(all_arrived, end[matched]),
            KernelPart.WHOLE: Spans(start[~matched], end[~matched]),
        }
        for part, spans in parts.items():
            if len(spans.start):
                yield track._replace(part=part), union(*spans)


def _members_to_pool(tracks: dict[Track, Spans]) -> list[Track]:
    """Choose the members whose streams are not told apart, which is all but a few.

    Communication is what users relabel, so its busiest members are kept first.
    """
    busy_ns = Counter[Track]()
    for track, spans in tracks.items():
        busy_ns[track.member] += int((spans.end - spans.start).sum())
    on_streams = [member for member in busy_ns if member.stream != NONE]
    on_streams.sort(key=lambda member: (member.kind == "compute", -busy_ns[member]))
    return on_streams[_MEMBERS_KEPT_APART:]


def _with_pools(tracks: dict[Track, Spans], pooled: set[Track]) -> dict[Track, Spans]:
    """Join the tracks of the `pooled` members into one for each label and kernel part."""
    parts: dict[Track, list[Spans]] = {}
    for track, spans in tracks.items():
        joined = Track(POOLED, track.label, part=track.part) if track.member in pooled else track
        parts.setdefault(joined, []).append(spans)
    return {track: intervals.join(*many) for track, many in parts.items()}


def sweep_tracks(rank: LabelledWork, cuts: Array) -> SweptTracks:
    """Sort a rank's kernels into tracks and sweep them, cutting time at `cuts` too.

    If there are too many sets, tracks are pooled. That changes no figure. It only limits which
    streams the notebook can relabel.
    """
    tracks = dict([*_compute_tracks(rank), *_communication_tracks(rank)])
    if len(graphs := rank.trace.graphs):
        tracks[Track("graph", GRAPH)] = union(*graphs.spans)
    swept = intervals.sweep(list(tracks.values()), cuts)
    pooled: list[Track] = []
    try:
        memberships = intervals.memberships(swept, list(tracks.values()), _MOST_MEMBERSHIPS)
    except intervals.TooManyError:
        pooled = _members_to_pool(tracks)
        tracks = _with_pools(tracks, set(pooled))
        swept = intervals.sweep(list(tracks.values()), cuts)
        memberships = intervals.memberships(swept, list(tracks.values()))
    return SweptTracks(list(tracks), swept, memberships, pooled)
