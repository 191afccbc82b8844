"""A rank's compute and exposed communication, by the range that launched them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ...bundle import paths
from ...common.arrays import Array, Rows, batches, combinations, distinct, sums
from ...common.vocabulary import COMPUTE, LABELS
from ...label.kernels.phases import Phase
from ...label.kernels.range_tree import RangeTree
from ...label.rank import LabelledRank
from ...label.timeline.window import RankWindow
from ...trace.intervals import Spans, covered, union
from ...trace.model import Kernels
from ..clipping import Clipped, HostClock, at_most
from ..registry import rank_analysis
from ..settings import Settings

OTHER_RANGES = "(other ranges)"


def by_path(tree: RangeTree, totals: Rows, most_rows: int) -> Rows:
    """Make a row for each path of ranges whose `totals` are not all 0.

    Beyond `most_rows`, the lightest paths count for their nearest ancestor that is kept.
    """
    used = np.flatnonzero(np.any(list(totals.values()), axis=0))
    rows = {"path": tree.paths[used]}
    rows |= {name: values[used] for name, values in totals.items()}
    if len(used) <= most_rows:
        return rows
    weight = sum(values for name, values in rows.items() if name.endswith("_ns"))
    heaviest = rows["path"][np.argsort(-weight, kind="stable")[:most_rows]]
    kept = {each for path in heaviest for each in paths.lineage(path)}

    def stand_in(path: str) -> str:
        while path and path not in kept:
            path = paths.parent(path)
        return path or OTHER_RANGES

    table = pd.DataFrame(rows)
    is_kept = table["path"].isin(kept)
    if "count" in table:  # entering a range is not entering its ancestor
        table["count"] *= is_kept
    table = table.groupby(table.pop("path").map(stand_in)).sum().reset_index()
    return {name: table[name].to_numpy(values.dtype) for name, values in rows.items()}


def exposed_times(kernels: Spans, compute: Spans, window: RankWindow) -> tuple[Array, Array]:
    """Return each communication kernel's exposed time, in the window and in the analysed steps.

    Where k of them run and no compute does, each gets 1/k. That is summed along the time, and a
    kernel's time is the difference of the sums at its two ends.
    """
    edges = distinct(*kernels, *window.analysed, np.array(window.extent))
    segments = Spans(edges[:-1], edges[1:])
    first, last = (np.searchsorted(edges, side) for side in kernels)
    starting, ending = (np.bincount(side, minlength=len(edges)) for side in (first, last))
    running = np.cumsum(starting - ending)[:-1]
    each_ns = (np.diff(edges) - covered(compute, *segments)) / running.clip(1) * (running > 0)

    def within(length_ns: Array) -> Array:
        so_far = np.append(0, np.cumsum(each_ns * (length_ns > 0)))
        return np.asarray(so_far[last] - so_far[first])

    clipped = Clipped.of(segments, window)
    return within(clipped.window_ns), within(clipped.step_ns)


def _entries(rank: LabelledRank) -> Array:
    """Count how often each path was entered while the host launched the window's work."""
    trace, tree = rank.trace, rank.tree
    low_ns, high_ns = rank.extent
    ranges = trace.ranges
    counts = tree.rows.is_annotation.copy()
    if any((work.start[:1] < low_ns).any() for work in trace.gpu_work):
        counts &= ranges.end > HostClock(trace).at(np.array([low_ns]))
    if any((work.start[-1:] > high_ns).any() for work in trace.gpu_work):
        counts &= ranges.start <= HostClock(trace).at(np.array([high_ns]))
    return np.bincount(tree.rows.path[counts], minlength=len(tree.paths))


def _compute_totals(rank: LabelledRank) -> Rows:
    kernels, purposes = rank.trace.kernels, rank.purposes
    path_count = len(rank.tree.paths)
    names = ("kernels", "duration_ns", "step_duration_ns", "backward_ns", "step_backward_ns")
    totals = {name: np.zeros(path_count, np.int64) for name in names}
    for part in batches(len(kernels)):
        path = rank.tree.path_at(purposes.range_row[part]).astype(np.intp)
        clipped = Clipped.of(kernels.take(part).spans, rank.window)
        computes = rank.label[part] == COMPUTE
        is_backward = computes & (purposes.phase[part] == Phase.BACKWARD)
        totals["kernels"] += sums(path, clipped.counts, path_count)
        for name, rows in (("duration_ns", computes), ("backward_ns", is_backward)):
            totals[name] += sums(path, clipped.window_ns * rows, path_count)
            totals[f"step_{name}"] += sums(path, clipped.step_ns * rows, path_count)
    return totals


def _by_layer(
    rank: LabelledRank, rows: Array, kernels: Kernels, exposed: Rows, most_rows: int
) -> Rows:
    """Sum the communication kernels by range, layer and role. `rows` index the trace's kernels."""
    tree = rank.tree
    range_row = rank.purposes.range_row[rows]
    path, layer, role = tree.path_at(range_row), tree.layers_at(range_row), rank.label[rows]
    code, example = combinations(path, layer, role)
    clipped = Clipped.of(kernels.spans, rank.window)
    values = {"count": clipped.counts, "duration_ns": clipped.window_ns} | exposed
    table = {
        "path": tree.paths[path[example]],
        "layer": layer[example],
        "role": np.array(LABELS, object)[role[example]],
        **{name: np.bincount(code, each, len(example)) for name, each in values.items()},
    }
    table = {name: each[table["count"] > 0] for name, each in table.items()}
    pooled = {"path": OTHER_RANGES, "layer": ""}
    return at_most(table, most_rows, table["exposed_ns"], pooled)


@rank_analysis
def ranges(rank: LabelledRank, settings: Settings) -> Iterator[tuple[str, Rows]]:
    """Measure each path's own times, without those below it. Empty time is added by `idle`."""
    tree, kernels = rank.tree, rank.trace.kernels
    totals = {"count": _entries(rank)} | _compute_totals(rank)

    computes = rank.label == COMPUTE
    rows = np.flatnonzero(~computes)
    communication = kernels.take(rows)
    compute = union(kernels.start[computes], kernels.end[computes])
    times = exposed_times(communication.spans, compute, rank.window)
    exposed = dict(zip(("exposed_ns", "step_exposed_ns"), times))
    path = tree.path_at(rank.purposes.range_row[rows])
    totals |= {name: sums(path, ns, len(tree.paths)) for name, ns in exposed.items()}
    yield "work_by_range", by_path(tree, totals, settings.most_named_rows)
    if len(rows) and totals["count"].any():
        by_layer = _by_layer(rank, rows, communication, exposed, settings.most_named_rows)
        yield "communication_ranges", by_layer
