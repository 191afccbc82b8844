"""A rank's compute and exposed communication, by the range that launched them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ...bundle import paths
from ...common.arrays import Array, Rows, batches, combinations, distinct, sums
from ...common.vocabulary import COMPUTE, LABELS
from ...label.kernels.phases import Phase
from ...label.kernels.range_tree import RangeTree
from ...label.timeline.timeline import RankWindow
from ...trace.intervals import Spans, covered, union
from ...trace.model import Kernels
from ..clipping import Clipped, HostClock, at_most
from ..registry import Subject, rank_analysis

OTHER_RANGES = "(other ranges)"


def by_path(tree: RangeTree, totals: Rows, most_rows: int) -> Rows:
    """The rows of the paths that have anything. Of too many, the least count for an ancestor."""
    used = np.flatnonzero(np.any(list(totals.values()), axis=0))
    rows = {"path": np.array(tree.paths, object)[used]}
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
    """For each communication kernel, its exposed time in the window and in the steady steps.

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


def _entries(subject: Subject) -> Array:
    """How often each path was entered while the host launched the window's work."""
    trace, tree = subject.trace, subject.purposes.tree
    low_ns, high_ns = subject.plan.window.extent
    ranges = trace.ranges
    counts = tree.is_annotation.copy()
    if any((work.start[:1] < low_ns).any() for work in trace.gpu_work):
        counts &= ranges.end > HostClock(trace).at(np.array([low_ns]))
    if any((work.start[-1:] > high_ns).any() for work in trace.gpu_work):
        counts &= ranges.start <= HostClock(trace).at(np.array([high_ns]))
    return np.bincount(tree.path[counts], minlength=len(tree.paths))


def _compute_totals(subject: Subject) -> Rows:
    kernels, purposes = subject.trace.kernels, subject.purposes
    path_count = len(purposes.tree.paths)
    names = ("kernels", "duration_ns", "step_duration_ns", "backward_ns", "step_backward_ns")
    totals = {name: np.zeros(path_count, np.int64) for name in names}
    for part in batches(len(kernels)):
        path = purposes.tree.path_at(purposes.range_row[part]).astype(np.intp)
        clipped = Clipped.of(kernels.take(part).spans, subject.plan.window)
        computes = subject.label[part] == COMPUTE
        is_backward = computes & (purposes.phase[part] == Phase.BACKWARD)
        totals["kernels"] += sums(path, clipped.counts, path_count)
        for name, rows in (("duration_ns", computes), ("backward_ns", is_backward)):
            totals[name] += sums(path, clipped.window_ns * rows, path_count)
            totals[f"step_{name}"] += sums(path, clipped.step_ns * rows, path_count)
    return totals


def _by_layer(subject: Subject, rows: Array, kernels: Kernels, exposed: Rows) -> Rows:
    """`rows` are the communication kernels'."""
    tree = subject.purposes.tree
    range_row = subject.purposes.range_row[rows]
    path, layer, role = tree.path_at(range_row), tree.layers_at(range_row), subject.label[rows]
    code, example = combinations(path, layer, role)
    clipped = Clipped.of(kernels.spans, subject.plan.window)
    values = {"count": clipped.counts, "duration_ns": clipped.window_ns} | exposed
    table = {
        "path": np.array(tree.paths, object)[path[example]],
        "layer": layer[example],
        "role": np.array(LABELS, object)[role[example]],
        **{name: np.bincount(code, each, len(example)) for name, each in values.items()},
    }
    table = {name: each[table["count"] > 0] for name, each in table.items()}
    pooled = {"path": OTHER_RANGES, "layer": ""}
    return at_most(table, subject.plan.most_named_rows, table["exposed_ns"], pooled)


@rank_analysis
def ranges(subject: Subject) -> Iterator[tuple[str, Rows]]:
    """Each path's own times, without those below it. Empty time is added by `idle`."""
    tree, kernels = subject.purposes.tree, subject.trace.kernels
    totals = {"count": _entries(subject)} | _compute_totals(subject)

    computes = subject.label == COMPUTE
    rows = np.flatnonzero(~computes)
    communication = kernels.take(rows)
    compute = union(kernels.start[computes], kernels.end[computes])
    times = exposed_times(communication.spans, compute, subject.plan.window)
    exposed = dict(zip(("exposed_ns", "step_exposed_ns"), times))
    path = tree.path_at(subject.purposes.range_row[rows])
    totals |= {name: sums(path, ns, len(tree.paths)) for name, ns in exposed.items()}
    yield "work_by_range", by_path(tree, totals, subject.plan.most_named_rows)
    if len(rows) and totals["count"].any():
        yield "communication_ranges", _by_layer(subject, rows, communication, exposed)
