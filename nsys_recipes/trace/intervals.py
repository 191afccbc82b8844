"""Arithmetic on half-open intervals of integer nanoseconds. Arrays in, arrays out.

A *union* is a `Spans` whose intervals are sorted and do not touch, as `union` returns it. A *track*
is one union among several, such as the time during which one stream is busy. All of this is checked
against an oracle that looks at every nanosecond, in tests/trace/test_intervals.py.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..common.arrays import FEW_DISTINCT, Array, batches, distinct, pair_key, ranges_of, starts_run

# A set of up to this many tracks is a bit mask in an int64.
_TRACKS_IN_A_MASK = 62


class Spans(NamedTuple):
    """A list of intervals. Interval i runs from start[i] up to, but not including, end[i]."""

    start: Array
    end: Array

    def take(self, rows: Array) -> "Spans":
        """Select the intervals at these positions, or under this mask."""
        return Spans(self.start[rows], self.end[rows])


class Extent(NamedTuple):
    """One stretch of time, from `low_ns` up to `high_ns`."""

    low_ns: int
    high_ns: int


class Sweep(NamedTuple):
    """Time cut into segments, during each of which the same set of tracks is active."""

    edges: Array  # segment i runs from edges[i] to edges[i + 1]
    sets: Array  # for each segment, the number of its set
    set_count: int

    def merged(self, number_of_set: Array) -> "Sweep":
        """Renumber the sets as `number_of_set` says. Sets that get the same number become one."""
        count = int(number_of_set.max(initial=-1)) + 1
        return Sweep(self.edges, number_of_set.astype(np.min_scalar_type(count))[self.sets], count)


class Memberships(NamedTuple):
    """The tracks in each set of a `Sweep`, as pairs of a set's number and a track's index."""

    set: Array
    track: Array


class TooManyError(Exception):
    """The error for more memberships than the caller allowed."""


def spans(pairs: Sequence[tuple[int, int]]) -> Spans:
    """Make `Spans` from pairs of start and end."""
    table = np.array(pairs, dtype=np.int64).reshape(-1, 2)
    return Spans(table[:, 0], table[:, 1])


def concatenate(*many: Spans) -> Spans:
    """Put several lists of intervals into one, in the order given and without merging any."""
    return Spans(
        np.concatenate([part.start for part in many]),
        np.concatenate([part.end for part in many]),
    )


def union(start: Array, end: Array, depth: int = 1) -> Spans:
    """Find the times at which at least `depth` of the intervals run, as a union.

    With starts and ends sorted separately, that holds from start number i + depth - 1 to end number
    i. Pieces that touch are then merged.
    """
    if len(start) < depth:
        return Spans(start[:0], end[:0])
    low = np.sort(start, kind="stable")[depth - 1 :]
    high = np.sort(end, kind="stable")[: len(low)]
    has_length = high > low
    if not has_length.all():
        low, high = low[has_length], high[has_length]
    if not len(low):
        return Spans(low, high)
    is_edge = np.ones(len(low) + 1, bool)
    is_edge[1:-1] = low[1:] > high[:-1]
    return Spans(low[is_edge[:-1]], high[is_edge[1:]])


def join(*many: Spans) -> Spans:
    """Return the union of several lists of intervals."""
    return union(*concatenate(*many))


def complement(inside: Spans, low: int, high: int) -> Spans:
    """Return the parts of low..high that lie outside the union `inside`."""
    gap_start = np.append(low, inside.end)
    gap_end = np.append(inside.start, high)
    return union(gap_start.clip(low, high), gap_end.clip(low, high))


def last_at_or_before(sorted_times: Array, time: Array) -> Array:
    """Find for each time the index of the last of `sorted_times` that is not later, or -1."""
    return np.asarray(sorted_times.searchsorted(time, side="right") - 1)


def covered(cover: Spans, start: Array, end: Array) -> Array:
    """Measure how much of each interval lies under the union `cover`.

    That is the length of the cover before the interval's end, less that before its start.
    """
    if len(start) and len(cover.start) > 1:
        first = np.searchsorted(cover.end, min(start.min(), end.min()))
        stop = np.searchsorted(cover.start, max(start.max(), end.max()))
        cover = Spans(cover.start[first:stop], cover.end[first:stop])
    if not len(cover.start) or not len(start):
        return np.zeros(len(start), np.int64)
    if len(cover.start) == 1:
        low, high = cover.start[0], cover.end[0]
        return np.asarray(end.clip(low, high) - start.clip(low, high))
    running_total = np.cumsum(cover.end - cover.start)

    def covered_before(time: Array) -> Array:
        last = last_at_or_before(cover.start, time)
        still_to_come = np.maximum(cover.end[last] - time, 0)
        return np.where(last < 0, 0, running_total[last] - still_to_come)

    return np.asarray(covered_before(end) - covered_before(start))


def containing(cover: Spans, time: Array) -> Array:
    """Find the index of the span that holds each time, or -1. The spans are sorted and disjoint."""
    if not len(cover.start):
        return np.full(len(time), -1)
    last = last_at_or_before(cover.start, time)
    return np.where((last >= 0) & (time < cover.end[last]), last, -1)


def nearest(sorted_times: Array, time: Array) -> Array:
    """Find the index of the closest of `sorted_times` to each time. The earlier wins a tie."""
    after = np.minimum(np.searchsorted(sorted_times, time), len(sorted_times) - 1)
    before = np.maximum(after - 1, 0)
    before_is_closer = time - sorted_times[before] <= sorted_times[after] - time
    return np.where(before_is_closer, before, after)


def split(pieces: Spans, cuts: Array) -> tuple[Array, Spans]:
    """Cut intervals at sorted, distinct times.

    Returns each part's interval index, and the parts.
    """
    first = np.searchsorted(cuts, pieces.start, side="right")
    inside = np.maximum(np.searchsorted(cuts, pieces.end) - first, 0)
    whole = np.repeat(np.arange(len(first)), inside + 1)
    start, end = pieces.start[whole], pieces.end[whole]
    later_parts = np.flatnonzero(~starts_run(whole))
    cuts_before = np.cumsum(inside) - inside
    cut = (first - cuts_before)[whole[later_parts]] + np.arange(len(later_parts))
    start[later_parts] = end[later_parts - 1] = cuts[cut]
    return whole, Spans(start, end)


def sweep(tracks: Sequence[Spans], cuts: Array) -> Sweep:
    """Cut time wherever a track starts or stops, and at `cuts`, of which there must be some.

    Each track is a union. Real traces have millions of segments but few distinct sets of active
    tracks, so each set is stored once and a segment only has its number.
    """
    edges, sets = _number_sets(tracks, cuts)
    sets = sets[:-1]
    return Sweep(edges, sets, int(sets.max(initial=-1)) + 1)


def _number_sets(tracks: Sequence[Spans], cuts: Array) -> tuple[Array, Array]:
    """Return the segments' edges, and for each edge the number of the set active from there on.

    Each track has a bit, which is added where it starts and subtracted where it ends. The running
    sum is then the mask of the active tracks. With too many tracks for that, a set is the pair of
    the sets in their two halves.
    """
    if len(tracks) <= _TRACKS_IN_A_MASK:
        edges = distinct(cuts, *(side for track in tracks for side in track))
        key = np.zeros(len(edges), np.int64)
        for bit, track in enumerate(tracks):
            key[np.searchsorted(edges, track.start)] += 1 << bit
            key[np.searchsorted(edges, track.end)] -= 1 << bit
        np.cumsum(key, out=key)
    else:
        middle = len(tracks) // 2
        halves = [_number_sets(half, cuts[:1]) for half in (tracks[:middle], tracks[middle:])]
        edges = distinct(cuts, *(own_edges for own_edges, _ in halves))
        # Before its first edge, a half has the set that follows its last: the empty one.
        key = pair_key(*(sets[last_at_or_before(own_edges, edges)] for own_edges, sets in halves))
    return edges, pd.factorize(key, size_hint=FEW_DISTINCT)[0].astype(np.int32)


def memberships(swept: Sweep, tracks: Sequence[Spans], most: float = np.inf) -> Memberships:
    """List the tracks in each set of a sweep. Raises `TooManyError` beyond `most` pairs.

    It is enough to look up, in each track, one time at which the set is active.
    """
    time_of_set = np.zeros(swept.set_count, np.int64)
    time_of_set[swept.sets] = swept.edges[:-1]
    in_time_order = np.argsort(time_of_set)
    times = time_of_set[in_time_order]
    sets_of_track, count = [], 0
    for track in tracks:
        first, stop = np.searchsorted(times, track.start), np.searchsorted(times, track.end)
        holds_some = stop > first
        sets_of_track.append(in_time_order[ranges_of(first[holds_some], stop[holds_some])])
        count += len(sets_of_track[-1])
        if count > most:
            raise TooManyError
    track_numbers = np.repeat(np.arange(len(tracks)), list(map(len, sets_of_track)) or 0)
    return Memberships(np.concatenate([in_time_order[:0], *sets_of_track]), track_numbers)


def time_by_set(swept: Sweep, over: Spans) -> Array:
    """Sum how long each set is active over all the spans.

    This is the sum of the rows of `tally`, for when the sets are too many for its table.
    """
    total = np.zeros(swept.set_count, np.int64)
    for first, last in zip(*(np.searchsorted(swept.edges, side) for side in over)):
        np.add.at(total, swept.sets[first:last], np.diff(swept.edges[first : last + 1]))
    return total


def tally(swept: Sweep, over: Spans) -> Array:
    """Measure how long each set is active in each span, as a table of spans x sets.

    The spans' edges must have been among the sweep's cuts.

    The spans may overlap. So a running total is kept at every edge of one, and a span's time is
    the difference of two totals.
    """
    cuts = np.unique(np.concatenate(over))
    running = np.zeros((len(cuts), swept.set_count), np.int64)
    bounds = swept.edges.searchsorted(cuts)
    for part in batches(int(bounds.max(initial=0)), start=int(bounds.min(initial=len(swept.sets)))):
        segments = np.diff(bounds.clip(part.start, part.stop))  # between each cut and the next
        row_start = np.repeat(np.arange(1, len(cuts)) * swept.set_count, segments)
        lengths = np.diff(swept.edges[part.start : part.stop + 1])
        np.add.at(running.reshape(-1), row_start + swept.sets[part], lengths)
    np.cumsum(running, axis=0, out=running)
    at_start = running[np.searchsorted(cuts, over.start)]
    at_end = running[np.searchsorted(cuts, over.end)]
    return np.asarray(at_end - at_start)


def _chain(start: Array, end: Array) -> Array:
    """Mark the first interval, the next that starts once it has ended, and so on.

    Each interval points to the next that is clear of it. Each round follows the pointers from all
    that are reached, and then doubles their length.
    """
    count = len(start)
    following = np.maximum(np.searchsorted(start, end), np.arange(1, count + 1))
    pointer = np.append(following, count)
    is_reached = np.arange(count + 1) == 0
    while not is_reached[count]:
        is_reached[pointer[is_reached]] = True
        pointer = pointer[pointer]
    return np.asarray(is_reached[:count])


def first_fit(start: Array, end: Array) -> Array:
    """Assign each interval, sorted by start, the lowest track that is free when it starts."""
    track = np.zeros(len(start), np.int64)
    left = np.arange(len(start))
    while (start[left[1:]] < end[left[:-1]]).any():
        left = left[~_chain(start[left], end[left])]
        track[left] += 1
    return track
