"""How long each set of streams ran in each range: all that is needed to relabel streams later.

A *member* of a set is a track without its division into waiting and transfer. See tracks.py.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...bundle.relabel import SET_OF_THE_POOLED
from ...common.arrays import (
    Array,
    Rows,
    distinct,
    joined_rows,
    pair_key,
    ranges_of,
    split_key,
    sums,
)
from ...common.vocabulary import LABELS
from ...trace import intervals
from ...trace.intervals import Spans
from ...trace.model import NONE
from .tracks import SweptTracks, Track


class _Sets(NamedTuple):
    """The distinct sets of members. Set i is members[offsets[i] : offsets[i + 1]]."""

    of_tracks: Array  # for each set of tracks, the number of its set of members
    offsets: Array
    members: Array


def _sets_of_members(by_track: SweptTracks, member_of_track: Array, empty: int) -> _Sets:
    """Turn the sets of tracks into sets of members.

    Sets that differ only in waiting and transfer become one. The set of no tracks gets the member
    `empty`.
    """
    pairs, count = by_track.memberships, by_track.swept.set_count
    without_tracks = np.setdiff1d(np.arange(count), pairs.set)
    which_set, member = split_key(
        distinct(
            pair_key(pairs.set, member_of_track[pairs.track]),
            pair_key(without_tracks, np.full(len(without_tracks), empty)),
        )
    )
    offsets = np.searchsorted(which_set, np.arange(count + 1))
    # Arrow numbers equal texts, so each list of members is given to it as its bytes.
    buffers = [None, pa.py_buffer(offsets * member.itemsize), pa.py_buffer(member)]
    encoded = pa.Array.from_buffers(pa.large_binary(), count, buffers).dictionary_encode()
    number = np.asarray(encoded.indices)
    _, example = np.unique(number, return_index=True)
    first, stop = offsets[example], offsets[example + 1]
    return _Sets(number, np.append(0, np.cumsum(stop - first)), member[ranges_of(first, stop)])


def _rows(sets: _Sets, subrange: int, duration: Array, step_ns: Array) -> Rows:
    """Make a row for each member of each set that is active in a sub-range.

    The window, which is sub-range 0, lists every set, so that all kinds on a stream are known.
    """
    listed = np.flatnonzero((duration > 0) | (subrange == 0))
    first, stop = sets.offsets[listed], sets.offsets[listed + 1]
    which_set = np.repeat(listed, stop - first)
    return {
        "subrange": np.full(len(which_set), subrange),
        "set": which_set,
        "duration_ns": duration[which_set],
        "step_ns": step_ns[which_set],
        "member": sets.members[ranges_of(first, stop)],
    }


def _rows_of_the_pooled(members: Array) -> Rows:
    zeros = dict.fromkeys(("subrange", "duration_ns", "step_ns"), np.zeros_like(members))
    return zeros | {"set": np.full(len(members), SET_OF_THE_POOLED), "member": members}


def _described(members: list[Track]) -> Rows:
    """Make the columns that describe each member, with one more row for "empty"."""
    rows = [(each.kind, each.stream, each.communicator, LABELS[each.label]) for each in members]
    kind, stream, communicator, label = zip(*rows, ("empty", NONE, "", "empty"))
    return {
        "kind": np.array(kind, object),
        "stream": np.array(stream),
        "communicator": np.array(communicator, object),
        "label": np.array(label, object),
    }


class Activity:
    """A maker of one rank's rows of the table `activity`.

    A communicator's waiting and transfer count as one member here.
    """

    def __init__(self, by_track: SweptTracks) -> None:
        self._swept = by_track.swept
        members = [*(track.member for track in by_track.tracks), *by_track.pooled]
        number_of = {member: number for number, member in enumerate(dict.fromkeys(members))}
        member_of_track = np.array([number_of[track.member] for track in by_track.tracks], np.int64)
        self._sets = _sets_of_members(by_track, member_of_track, empty=len(number_of))
        self._pooled = np.array([number_of[member] for member in by_track.pooled], np.int64)
        self._members = _described(list(number_of))

    def _time_in(self, over: Spans) -> Array:
        of_tracks = intervals.time_by_set(self._swept, over)
        return sums(self._sets.of_tracks, of_tracks, len(self._sets.offsets) - 1)

    def _with_members(self, parts: list[Rows]) -> Rows:
        rows = joined_rows(parts)
        member = rows.pop("member")
        return rows | {name: values[member] for name, values in self._members.items()}

    def of_window(self, window: Spans, analysed: Spans) -> Rows:
        """Return the rows of sub-range 0, with each set's time in the analysed steps."""
        rows = _rows(self._sets, 0, self._time_in(window), self._time_in(analysed))
        return self._with_members([rows, _rows_of_the_pooled(self._pooled)])

    def of_subranges(self, subranges: Spans) -> Rows:
        """Return the rows of the sub-ranges, which are numbered from 1."""
        parts = []
        for row in range(len(subranges.start)):
            duration = self._time_in(subranges.take(np.array([row])))
            parts.append(_rows(self._sets, row + 1, duration, step_ns=np.zeros_like(duration)))
        return self._with_members(parts)
