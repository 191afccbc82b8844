"""A rank's empty time by cause and by place.

While the GPU waits for the host, the place is where the host is at that moment. Otherwise it is
where the host was when it launched the copy, or the work that is waited for. Where the host is in
no operator or call, the next kernel says how far the program has got.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ...common.arrays import Array, Rows, combinations, distinct, sums
from ...common.vocabulary import BEFORE, IDLE_CAUSES, NO_RANGE, PATH_SEPARATOR
from ...label.kernels.kernel_names import telling_name
from ...label.kernels.open_ranges import innermost_open
from ...label.kernels.range_names import path_of
from ...label.kernels.range_tree import OUTSIDE
from ...trace.intervals import covered, last_at_or_before, union
from ...trace.model import COPY_WORDS, NONE, CopyKind, CudaCalls, at
from ..clipping import at_most
from ..compute.ranges import OTHER_RANGES, by_path
from ..registry import Subject, rank_analysis
from .gaps import HELD, HOST, LAUNCH, SYNC, Pieces, empty_pieces

_KEYS = ["cause", "path", "operator", "call", "copy", "kernel"]
_SUMS = ["duration_ns", "step_ns", "step_after_sync_ns"]


def calls_of_launchers(subject: Subject) -> CudaCalls:
    """Those of the threads that feed the GPU. Others, such as a watchdog, hold nothing up."""
    trace = subject.trace
    calls = trace.cuda_calls
    threads = [*pd.unique(trace.kernels.thread[~trace.kernels.in_graph])]
    if len(trace.graphs) or not threads:  # who launches a graph is not kept
        return calls
    return calls.take(np.isin(calls.thread, [*threads, subject.purposes.tree.main_thread]))


class _Places:
    """Finds what the host does during the pieces of empty time."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._scope = union(*subject.plan.window.analysed)
        self._tree = subject.purposes.tree
        self._calls = calls = calls_of_launchers(subject)
        self._host_edges = distinct(*subject.trace.ranges.spans, *calls.spans)
        blocking = calls.take(calls.blocks.astype(bool))
        self._blocking = blocking.take(np.argsort(blocking.end, kind="stable"))

    def _call_at(self, thread: Array, time: Array) -> Array:
        """The row of the call on that thread, or else of a blocking one on any; or NONE."""
        calls = self._calls
        own = innermost_open(calls, thread, time)
        blocking = np.flatnonzero(calls.blocks)
        latest = at(blocking, last_at_or_before(calls.start[blocking], time))
        is_open = (latest != NONE) & (at(calls.end, latest) > time)
        return np.where((own == NONE) & is_open, latest, own)

    def _after_sync_ns(self, pieces: Pieces) -> Array:
        """Of each piece's time in steady steps, what follows a blocking call that ended in its gap.

        Without the call the host would have been ahead by its length, so no more than that counts.
        """
        blocking = self._blocking
        last = last_at_or_before(blocking.end, pieces.start)
        ended = at(blocking.end, last)
        until = (ended + at(blocking.duration, last)).clip(pieces.start, pieces.end)
        follows = (last != NONE) & (ended >= pieces.gap_start) & (pieces.cause == HOST)
        return np.asarray(covered(self._scope, pieces.start, until) * follows)

    def _described(self, pieces: Pieces, time: Array, call: Array) -> pd.DataFrame:
        """Sums for each combination of _KEYS. `time` is the host's moment for each piece."""
        trace, tree = self._subject.trace, self._tree
        rows = tree.rows_at(pieces.thread, time)
        operator = at(trace.ranges.name, at(tree.outer_operator, rows))
        is_vague = (operator == NONE) & (call == NONE) & np.isin(pieces.cause, (HOST, HELD))
        keys = (
            pieces.cause,
            tree.path_at(rows),
            operator,
            at(self._calls.name, call),
            at(trace.copies.kind, pieces.copy),
            np.where(is_vague, pieces.name, NONE),
        )
        step_ns = covered(self._scope, *pieces.spans)
        after_sync_ns = self._after_sync_ns(pieces) if len(self._blocking) else 0 * step_ns
        code, example = combinations(*keys)
        totals = (sums(code, ns, len(example)) for ns in (pieces.duration, step_ns, after_sync_ns))
        return pd.DataFrame(dict(zip(_KEYS + _SUMS, (*(key[example] for key in keys), *totals))))

    def sums(self, pieces: Pieces) -> Iterator[pd.DataFrame]:
        """For the pieces in which the GPU waits for the host, and then for the others."""
        waiting = pieces.take(pieces.cause == HOST).cut(self._host_edges)
        call = self._call_at(waiting.thread, waiting.start)
        waiting.cause[at(self._calls.blocks, call, False).astype(bool)] = SYNC
        yield self._described(waiting, waiting.start, call)
        others = pieces.take(pieces.cause != HOST)
        call = np.full(len(others), NONE)
        launching = others.cause == LAUNCH
        call[launching] = innermost_open(
            self._calls, others.thread[launching], others.launch[launching]
        )
        yield self._described(others, others.launch, call)


def _place(subject: Subject, path: int, operator: int, call: int, copy: int, kernel: int) -> str:
    trace = subject.trace
    names = [] if path == OUTSIDE else [subject.purposes.tree.paths[path]]
    if operator != NONE:
        name = trace.range_names[operator].rpartition("evaluate_function: ")[2]
        names.append(name if "::" in name else path_of(name))
    if call != NONE:
        names.append(trace.cuda_call_names[call])
    if copy != NONE:
        names.append(COPY_WORDS[CopyKind(copy)])
    if kernel != NONE:
        names.append(BEFORE + telling_name(trace.kernel_names[kernel], trace.short_names[kernel]))
    return PATH_SEPARATOR.join(names) or NO_RANGE


@rank_analysis
def idle(subject: Subject) -> Iterator[tuple[str, Rows]]:
    """Also gives each range's own empty time."""
    plan, tree = subject.plan, subject.purposes.tree
    places = _Places(subject)
    parts = [pd.DataFrame(np.zeros((0, len(_KEYS + _SUMS)), np.int64), columns=_KEYS + _SUMS)]
    for pieces in empty_pieces(subject.trace, *plan.window.extent):
        parts += places.sums(pieces)
    table = pd.concat(parts).astype(np.int64).groupby(_KEYS, as_index=False).sum()

    path = table["path"].to_numpy()
    totals = {
        "empty_ns": sums(path, table["duration_ns"].to_numpy(), len(tree.paths)),
        "step_empty_ns": sums(path, table["step_ns"].to_numpy(), len(tree.paths)),
    }
    yield "empty_by_range", by_path(tree, totals, plan.most_named_rows)

    cause, where = table["cause"].to_numpy(), table[_KEYS[1:]].to_numpy().tolist()
    place = np.array([_place(subject, *keys) for keys in where], object)
    code, example = combinations(cause, place)
    rows = {"cause": np.array(IDLE_CAUSES, object)[cause[example]], "place": place[example]}
    rows |= {name: sums(code, table[name].to_numpy(), len(example)) for name in _SUMS}
    rows = at_most(rows, plan.most_named_rows, rows["duration_ns"], {"place": OTHER_RANGES})
    longest_first = np.argsort(-rows["duration_ns"], kind="stable")
    yield "idle", {name: values[longest_first] for name, values in rows.items()}
