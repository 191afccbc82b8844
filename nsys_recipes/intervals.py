"""Arithmetic on half-open intervals of integer nanoseconds. Arrays in, arrays out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[Any]


class Spans(NamedTuple):
    start: Array
    end: Array


class Sweep(NamedTuple):
    """Time cut into segments during which the same set of channels is active."""

    edges: Array  # segment i is edges[i]..edges[i + 1]
    sets: Array  # the row of `active` for each segment
    active: Array  # sets x channels, boolean


def spans(pairs: Sequence[tuple[int, int]]) -> Spans:
    table = np.array(pairs, dtype=np.int64).reshape(-1, 2)
    return Spans(table[:, 0], table[:, 1])


def union(start: Array, end: Array, depth: int = 1) -> Spans:
    """Where at least `depth` intervals run, as sorted spans that do not touch."""
    # With starts and ends sorted apart, that holds between start i + depth - 1 and end i.
    low = np.sort(start, kind="stable")[depth - 1 :]
    high = np.sort(end, kind="stable")[: len(low)]
    keep = high > low
    if not keep.all():
        low, high = low[keep], high[keep]
    if not len(low):
        return Spans(low, high)
    gap = low[1:] > high[:-1]
    return Spans(low[np.r_[True, gap]], high[np.r_[gap, True]])


def join(*many: Spans) -> Spans:
    return union(np.concatenate([s.start for s in many]), np.concatenate([s.end for s in many]))


def complement(inside: Spans, low: int, high: int) -> Spans:
    """The parts of low..high outside a union."""
    return union(np.r_[low, inside.end].clip(low, high), np.r_[inside.start, high].clip(low, high))


def covered(cover: Spans, start: Array, end: Array) -> Array:
    """How much of each interval lies under a union."""
    if not len(cover.start):
        return np.zeros(len(start), np.int64)
    total = np.cumsum(cover.end - cover.start)

    def until(time: Array) -> Array:
        last = np.searchsorted(cover.start, time, side="right") - 1
        return np.where(last < 0, 0, total[last] - np.maximum(cover.end[last] - time, 0))

    return np.asarray(until(end) - until(start))


def containing(cover: Spans, time: Array) -> Array:
    """The index of the span that holds each moment, or -1. The spans are sorted and disjoint."""
    if not len(cover.start):
        return np.full(len(time), -1)
    last = np.searchsorted(cover.start, time, side="right") - 1
    return np.where((last >= 0) & (time < cover.end[last]), last, -1)


def nearest(sorted_times: Array, time: Array) -> Array:
    """The index of the closest of `sorted_times` to each moment."""
    after = np.searchsorted(sorted_times, time).clip(0, len(sorted_times) - 1)
    before = np.maximum(after - 1, 0)
    return np.where(time - sorted_times[before] <= sorted_times[after] - time, before, after)


def sweep(channels: Sequence[Spans], cuts: Array) -> Sweep:
    """Each channel is a union. Segments are also cut at `cuts`, which must not be empty."""
    edges = np.concatenate([cuts, *(side for channel in channels for side in channel)])
    edges.sort(kind="stable")
    edges = edges[np.r_[True, edges[1:] != edges[:-1]]]
    sets = np.zeros(len(edges) - 1, np.int32)
    for first in range(0, len(channels), 31):
        # The low 31 bits are for these channels, the high ones for the set of all earlier channels.
        bits = np.zeros(len(edges), np.int64)
        for bit, channel in enumerate(channels[first : first + 31]):
            bits[np.searchsorted(edges, channel.start)] += 1 << bit
            bits[np.searchsorted(edges, channel.end)] -= 1 << bit
        np.cumsum(bits, out=bits)
        if first:
            bits[:-1] += sets.astype(np.int64) << 31
        sets = pd.factorize(bits[:-1], size_hint=1024)[0].astype(np.int32)
    moment = np.zeros(sets.max(initial=-1) + 1, np.int64)
    moment[sets] = edges[:-1]
    active = np.zeros((len(moment), len(channels)), bool)
    for column, channel in enumerate(channels):
        active[:, column] = containing(channel, moment) >= 0
    return Sweep(edges, sets, active)


def tally(swept: Sweep, over: Spans) -> Array:
    """Spans x sets: how long each set was active. The spans' edges must have been among the cuts."""
    cuts = np.unique(np.concatenate(over))
    at = np.searchsorted(swept.edges, cuts)
    running = np.zeros((len(cuts), len(swept.active)), np.int64)
    for row, (a, b) in enumerate(zip(at, at[1:]), 1):
        np.add.at(running[row], swept.sets[a:b], np.diff(swept.edges[a : b + 1]))
    np.cumsum(running, axis=0, out=running)
    return np.asarray(running[np.searchsorted(cuts, over.end)] - running[np.searchsorted(cuts, over.start)])


def groups(key: Array) -> dict[int, Array]:
    """The positions of each value of `key`, in order."""
    order = np.argsort(key, kind="stable")
    ordered = key[order]
    first = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])[: len(key)]
    return dict(zip(ordered[first].tolist(), np.split(order, first[1:])))
