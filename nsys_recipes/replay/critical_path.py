"""The critical path: the chain of work that makes a typical step as long as it is.

It is followed back through the unchanged replay, from the step's last end to the end of the step
before, each time along the edge that was waited for. So it has no waiting, and no holes.
"""

import numpy as np
import pandas as pd

from ..common.arrays import Array, starts_run
from ..common.vocabulary import BEFORE
from .graph import BLOCKING_CALL, COPIES, COPY, NODE_PARTS, Graph
from .recording import Recording

_HOST, _LATENCY, _UNEXPLAINED, _COPY = "host", "latency", "unexplained", "copy"


def typical_step(recording: Recording, shown: int | None) -> int:
    """Choose the step whose path is found, as a row of the graph's steps.

    It is the step numbered `shown`, which the timeline shows, if that was replayed. Otherwise it is
    the one of median length.
    """
    steps = recording.graph.steps
    if shown in steps.number:
        return int(np.searchsorted(steps.number, shown or 0))
    counted = np.flatnonzero(steps.counts)
    lengths = np.diff(recording.times.step_ends)[counted]
    return int(counted[np.argsort(lengths)[len(counted) // 2]])


def _path_edges(recording: Recording, step: int) -> Array:
    """List the edges of the engine's `Dag` that are on the step's critical path, in order."""
    engine, times, nodes = recording.engine, recording.times, recording.graph.nodes
    dag = engine.dag
    binding = dag.binding(times.at_vertex, engine.lengths(recording.case))
    last_node = np.where((nodes.step == step) & (nodes.part < BLOCKING_CALL), times.end, 0).argmax()
    vertex = 2 * engine.node_count + last_node
    path = []
    while times.at_vertex[vertex] > times.step_ends[step] and binding[vertex] >= 0:
        path.append(binding[vertex])
        vertex = dag.source[binding[vertex]]
    return np.array(path[::-1], np.int64)


def _is_copy(graph: Graph) -> Array:
    """Return a mask of the rows of the graph's contents that are copies."""
    return np.asarray(graph.kinds.is_copy[graph.contents.kind])


def _copy_share(graph: Graph) -> Array:
    """Return for each node the part of its work that is copies."""
    contents = graph.contents
    return np.bincount(contents.node, contents.share * _is_copy(graph), len(graph.nodes.rank))


def _segments(recording: Recording, path: Array) -> pd.DataFrame:
    """Split each edge of the path into five segments: host, unexplained, latency, copy and work.

    Some have no length. The gaps and the copies within a run of kernels are put before the run.
    """
    engine, graph, at_vertex = recording.engine, recording.graph, recording.times.at_vertex
    edges, nodes = graph.edges, graph.nodes
    source, target = engine.dag.source[path], engine.dag.target[path]
    node = target % engine.node_count
    length = at_vertex[target] - at_vertex[source]
    is_stored = path < len(edges.source)
    edge = np.where(is_stored, path, 0)
    launches = target < engine.node_count
    fed_ns = edges.host_share[edge] * nodes.host_ns[edges.source[edge]]
    before = np.column_stack(
        [
            np.where(is_stored, fed_ns, length * launches),
            is_stored * edges.slack_ns[edge],
            is_stored * edges.latency_ns[edge],
        ]
    )
    work_ns = (length - before.sum(axis=1)).clip(0)
    before = np.column_stack([before, work_ns * _copy_share(graph)[node]])
    bounds = np.column_stack([at_vertex[source, None] + before.cumsum(axis=1), at_vertex[target]])
    bounds = np.minimum(bounds, at_vertex[target, None]).round().astype(np.int64).ravel()
    parts = np.tile(np.array([_HOST, _UNEXPLAINED, _LATENCY, _COPY, ""], object), (len(path), 1))
    parts[:, -1] = np.array(NODE_PARTS, object)[nodes.part[node]]
    parts[nodes.part[node] == COPY, -1] = "compute"
    # Rounding can leave a nanosecond where a node has no work.
    parts[(nodes.part[node] >= BLOCKING_CALL) | (is_stored & nodes.communicates[node]), -1] = (
        _LATENCY
    )
    return pd.DataFrame(
        {
            "node": np.repeat(node, parts.shape[1]),
            "start_ns": np.append(at_vertex[source[:1]].round().astype(np.int64), bounds[:-1]),
            "end_ns": bounds,
            "part": parts.ravel(),
        }
    )


def _kernels(graph: Graph, work: pd.DataFrame) -> pd.DataFrame:
    """Sum the path's time by kernel name. A segment is shared out as its node's kernels are."""
    contents, kinds = graph.contents, graph.kinds
    on_path_ns = np.bincount(work["node"], work["end_ns"] - work["start_ns"], len(graph.nodes.rank))
    share = contents.share * ~_is_copy(graph)
    share = share / np.bincount(contents.node, share)[contents.node].clip(np.finfo("f4").tiny)
    ns = np.bincount(contents.kind, share * on_path_ns[contents.node], len(kinds.name))
    table = pd.DataFrame(
        {
            "name": kinds.name,
            "class": kinds.kernel_class,
            "duration_ns": ns.round().astype(np.int64),
        }
    )
    table = table[(table["duration_ns"] > 0) & (table["class"] != "")]
    return table.sort_values("duration_ns", ascending=False, kind="stable", ignore_index=True)


def _names(graph: Graph, segments: pd.DataFrame, is_work: Array) -> Array:
    """Name each segment: work after its main kernel, and the rest as "before" the next work."""
    names = np.append(graph.kinds.name, "the step's end")
    kind = pd.Series(np.where(is_work, graph.main_kinds()[segments["node"]], np.nan))
    name = names[kind.bfill().fillna(-1).to_numpy(np.int64)]
    name[(segments["part"] == _COPY).to_numpy()] = COPIES
    return np.asarray(np.where(is_work, name, BEFORE + name))


def critical_path(recording: Recording, step: int) -> dict[str, pd.DataFrame]:
    """Make the tables `critical_path` and `critical_kernels` for a row of the graph's steps."""
    graph = recording.graph
    path = _path_edges(recording, step)
    if not len(path):
        return {}
    segments = _segments(recording, path)
    segments["start_ns"] = segments["start_ns"].clip(round(recording.times.step_ends[step]))
    segments = segments[segments["end_ns"] > segments["start_ns"]]
    is_work = ~segments["part"].isin([_HOST, _LATENCY, _UNEXPLAINED]).to_numpy()
    rank = graph.nodes.rank[segments["node"]]
    table = pd.DataFrame(
        {
            "rank": graph.ranks.number[rank],
            "start_ns": segments["start_ns"].to_numpy() + graph.ranks.shift_ns[rank],
            "end_ns": segments["end_ns"].to_numpy() + graph.ranks.shift_ns[rank],
            "part": segments["part"].to_numpy(),
            "name": _names(graph, segments, is_work),
        }
    )
    opens = np.any([starts_run(table[key].to_numpy()) for key in ("rank", "part", "name")], axis=0)
    ends_ns = table["end_ns"].to_numpy()[np.append(opens[1:], True)]
    return {
        "critical_path": table[opens].assign(end_ns=ends_ns).reset_index(drop=True),
        "critical_kernels": _kernels(graph, segments[is_work & (segments["part"] != _COPY)]),
    }
