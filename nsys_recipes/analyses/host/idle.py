"""A rank's empty time by cause, and by *place*: where in its program the host was.

A place is a range, a Python function, an operator and a call, as far as there are any. While the
GPU waits for the host, it is where the host is at that time. Otherwise it is where the host was
when it launched the copy, or the work that is waited for. Where only a range is known, the next
kernel says how far the program has got.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ...common.arrays import (
    Array,
    Rows,
    combinations,
    distinct,
    groups,
    joined_rows,
    summed_by,
    sums,
)
from ...common.vocabulary import BEFORE, IDLE_CAUSES, NO_RANGE, PATH_SEPARATOR, Activity
from ...label.kernels.kernel_names import telling_name
from ...label.kernels.open_ranges import innermost_open
from ...label.kernels.range_names import path_of
from ...label.kernels.range_tree import OUTSIDE
from ...label.rank import LabelledRank
from ...trace.intervals import covered, last_at_or_before, union
from ...trace.model import COPY_WORDS, NONE, CopyKind, at
from ..clipping import at_most
from ..compute.ranges import OTHER_RANGES, by_path
from ..registry import rank_analysis
from ..settings import Settings
from .gaps import GAPS, HELD, HOST, LAUNCH, SYNC, Pieces, empty_pieces, whole_gaps

_PLACE_KEYS = ("path", "frame", "operator", "call", "system_call", "copy", "kernel")
_KEYS = ("cause", "activity", *_PLACE_KEYS)
_SUMS = ("duration_ns", "step_ns", "step_after_sync_ns")

# Findings name the main place of each activity, so a rank's few longest are enough.
_PLACES_OF_AN_ACTIVITY = 6


def _activity_of(rank: LabelledRank, pieces: Pieces) -> Array:
    """Return the host's `Activity` in each piece, or NONE where the host is not the cause."""
    activity = np.where(pieces.cause == LAUNCH, Activity.LAUNCHING, NONE).astype(np.int8)
    waits = np.isin(pieces.cause, (HOST, SYNC))
    activity[waits] = rank.activities.at(pieces.start[waits])
    return activity


class _Places:
    """A look-up of what the host does during the pieces of empty time."""

    def __init__(self, rank: LabelledRank) -> None:
        self._rank = rank
        self._analysed = union(*rank.window.analysed)
        self._tree = rank.tree
        self._calls = calls = rank.launcher_calls
        self._host_edges = distinct(
            *rank.trace.ranges.spans,
            *calls.spans,
            *rank.sources.frames.spans,
            *rank.trace.system_calls.spans,
            *rank.activities.spans,
        )
        blocking = calls.take(calls.blocks.astype(bool))
        self._blocking = blocking.take(np.argsort(blocking.end, kind="stable"))

    def _call_at(self, thread: Array, time: Array) -> Array:
        """Find the CUDA call open on that thread, or else a blocking one on any; or NONE."""
        calls = self._calls
        own = innermost_open(calls, thread, time)
        blocking = np.flatnonzero(calls.blocks)
        latest = at(blocking, last_at_or_before(calls.start[blocking], time))
        is_open = (latest != NONE) & (at(calls.end, latest) > time)
        return np.where((own == NONE) & is_open, latest, own)

    def _after_sync_ns(self, pieces: Pieces) -> Array:
        """Measure how much of each piece follows a blocking call that ended in its gap.

        Only time in analysed steps counts. Without the call the host would have been ahead by its
        length, so no more than that counts.
        """
        blocking = self._blocking
        last = last_at_or_before(blocking.end, pieces.start)
        ended = at(blocking.end, last)
        until = (ended + at(blocking.duration, last)).clip(pieces.start, pieces.end)
        follows = (last != NONE) & (ended >= pieces.gap_start) & (pieces.cause == HOST)
        return np.asarray(covered(self._analysed, pieces.start, until) * follows)

    def _described(self, pieces: Pieces, time: Array, call: Array) -> Rows:
        """Sum the pieces for each combination of _KEYS. `time` is the host's time for each."""
        trace, tree = self._rank.trace, self._tree
        rows = tree.rows_at(pieces.thread, time)
        operator = at(trace.ranges.name, at(tree.rows.outer_operator, rows))
        frame = self._rank.sources.at(pieces.thread, time)
        system_call = innermost_open(trace.system_calls, pieces.thread, time)
        system_call[(call != NONE) | (pieces.cause != HOST)] = NONE  # the driver makes many
        is_vague = (np.array([operator, frame, call, system_call]) == NONE).all(axis=0)
        is_vague &= np.isin(pieces.cause, (HOST, HELD))
        keys = (
            pieces.cause,
            _activity_of(self._rank, pieces),
            tree.path_at(rows),
            frame,
            operator,
            at(self._calls.name, call),
            at(trace.system_calls.name, system_call),
            at(trace.copies.kind, pieces.copy),
            np.where(is_vague, pieces.name, NONE),
        )
        step_ns = covered(self._analysed, *pieces.spans)
        after_sync_ns = self._after_sync_ns(pieces) if len(self._blocking) else 0 * step_ns
        times = (pieces.duration, step_ns, after_sync_ns)
        return summed_by(dict(zip(_KEYS, keys)), dict(zip(_SUMS, times)))

    def placed(self, pieces: Pieces) -> Iterator[tuple[Pieces, Rows]]:
        """Yield pieces with their final causes, and their sums by cause and place.

        First come those in which the GPU waits for the host, and then the others.
        """
        waiting = pieces.take(pieces.cause == HOST).cut(self._host_edges)
        call = self._call_at(waiting.thread, waiting.start)
        waiting.cause[at(self._calls.blocks, call, False).astype(bool)] = SYNC
        yield waiting, self._described(waiting, waiting.start, call)

        others = pieces.take(pieces.cause != HOST)
        call = np.full(len(others), NONE)
        launching = others.cause == LAUNCH
        call[launching] = innermost_open(
            self._calls, others.thread[launching], others.launch[launching]
        )
        yield others, self._described(others, others.launch, call)


def _place(rank: LabelledRank, keys: Sequence[int]) -> str:
    """Put a place into words, as a path. `keys` are its values of _PLACE_KEYS."""
    path, frame, operator, call, system_call, copy, kernel = keys
    trace = rank.trace
    names = [] if path == OUTSIDE else [rank.tree.paths[path]]
    if frame != NONE:
        names.append(trace.frame_names[frame])
    if operator != NONE:
        name = trace.range_names[operator].rpartition("evaluate_function: ")[2]
        names.append(name if "::" in name else path_of(name))
    if call != NONE:
        names.append(trace.cuda_call_names[call])
    if system_call != NONE:
        names.append(trace.system_call_names[system_call])
    if copy != NONE:
        names.append(COPY_WORDS[CopyKind(copy)])
    if kernel != NONE:
        names.append(BEFORE + telling_name(trace.kernel_names[kernel], trace.short_names[kernel]))
    return PATH_SEPARATOR.join(names) or NO_RANGE


def _by_place(table: Rows, place: Array, most_rows: int) -> Rows:
    """Sum the rows whose cause and place read alike. The longest come first."""
    code, example = combinations(table["cause"], place)
    rows = {
        "cause": np.array(IDLE_CAUSES, object)[table["cause"][example]],
        "place": place[example],
    }
    rows |= {name: sums(code, table[name], len(example)) for name in _SUMS}
    rows = at_most(rows, most_rows, rows["duration_ns"], {"place": OTHER_RANGES})
    longest_first = np.argsort(-rows["duration_ns"], kind="stable")
    return {name: values[longest_first] for name, values in rows.items()}


def _activity_places(table: Rows, place: Array) -> Rows:
    """List the main places of each activity but launching, which happens everywhere."""
    rows = [np.zeros(0, np.int64)]
    for activity, own in groups(table["activity"]).items():
        if activity not in (NONE, Activity.LAUNCHING):
            rows.append(own[np.argsort(-table["duration_ns"][own])[:_PLACES_OF_AN_ACTIVITY]])
    kept = np.concatenate(rows)
    columns = {name: table[name][kept] for name in ("activity", "duration_ns", "step_ns")}
    return columns | {"place": place[kept]}


def _activity_steps(rank: LabelledRank, pieces: Pieces) -> Rows:
    """Sum the empty time that the host causes, by step and activity.

    Without steps, the window counts as step 0.
    """
    activity = _activity_of(rank, pieces)
    step = np.zeros(len(pieces), np.int64)
    if len(rank.window.steps):
        step = rank.window.numbered_steps.at(pieces.start)
    rows = (activity != NONE) & (step != NONE)
    keys = {"step": step[rows], "activity": activity[rows]}
    return summed_by(keys, {"empty_ns": pieces.duration[rows]})


@rank_analysis
def idle(rank: LabelledRank, settings: Settings) -> Iterator[tuple[str, Rows]]:
    """Measure the table `idle`, each range's own empty time, and the gaps for `events`.

    For the findings, it also sums by the host's activity.
    """
    places = _Places(rank)
    parts = [dict.fromkeys(_KEYS + _SUMS, np.zeros(0, np.int64))]
    yield "activity_steps", _activity_steps(rank, Pieces.empty())
    for pieces in empty_pieces(rank.trace, *rank.extent):
        with_causes, sums_by_place = zip(*places.placed(pieces))
        parts += sums_by_place
        yield GAPS, whole_gaps(with_causes)
        yield from (("activity_steps", _activity_steps(rank, each)) for each in with_causes)
    rows = joined_rows(parts)
    table = summed_by({name: rows[name] for name in _KEYS}, {name: rows[name] for name in _SUMS})

    path_count = len(rank.tree.paths)
    totals = {
        "empty_ns": sums(table["path"], table["duration_ns"], path_count),
        "step_empty_ns": sums(table["path"], table["step_ns"], path_count),
    }
    yield "empty_by_range", by_path(rank.tree, totals, settings.most_named_rows)
    keys = zip(*(table[name].tolist() for name in _PLACE_KEYS))
    place = np.array([_place(rank, own) for own in keys], object)
    yield "idle", _by_place(table, place, settings.most_named_rows)
    yield "activity_places", _activity_places(table, place)
