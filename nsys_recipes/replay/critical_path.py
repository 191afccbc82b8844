"""The chain of work that makes a typical step as long as it is.

It is followed back from the step's last end through the unchanged replay, each time along the edge
that was waited for, until the end of the step before. So it has no waiting, and no holes.
"""

import numpy as np
import pandas as pd

from ..common.arrays import Array, starts_run
from ..common.vocabulary import BEFORE
from .graph import BLOCK, NODE_PARTS, Graph
from .predictor import Predictor

_HOST, _LATENCY, _UNEXPLAINED = "host", "latency", "unexplained"


def typical_step(predictor: Predictor, shown: int | None) -> int:
    """A row of the graph's steps: that of the timeline if it is there, else the median one."""
    steps = predictor.graph.steps
    if shown in steps.number:
        return int(np.searchsorted(steps.number, shown or 0))
    counted = np.flatnonzero(steps.counts)
    lengths = np.diff(predictor.unchanged.step_ends)[counted]
    return int(counted[np.argsort(lengths)[len(counted) // 2]])


def _arrows(predictor: Predictor, step: int) -> Array:
    """Those of the path, in order."""
    engine, times, nodes = predictor.engine, predictor.unchanged, predictor.graph.nodes
    network = engine.network
    binding = network.binding(times.moments, engine.lengths(predictor.recorded))
    last_node = np.where((nodes.step == step) & (nodes.part < BLOCK), times.end, 0).argmax()
    moment = 2 * engine.node_count + last_node
    arrows = []
    while times.moments[moment] > times.step_ends[step] and binding[moment] >= 0:
        arrows.append(binding[moment])
        moment = network.source[binding[moment]]
    return np.array(arrows[::-1], np.int64)


def _segments(predictor: Predictor, arrows: Array) -> pd.DataFrame:
    """Each arrow as up to four segments. The gaps within a run of kernels are put before it."""
    engine, graph, moments = predictor.engine, predictor.graph, predictor.unchanged.moments
    edges, nodes = graph.edges, graph.nodes
    source, target = engine.network.source[arrows], engine.network.target[arrows]
    node = target % engine.node_count
    length = moments[target] - moments[source]
    is_edge = arrows < len(edges.source)
    edge = np.where(is_edge, arrows, 0)
    launches = target < engine.node_count
    fed_ns = edges.host_share[edge] * nodes.host_ns[edges.source[edge]]
    before = np.column_stack(
        [
            np.where(is_edge, fed_ns, length * launches),
            is_edge * edges.slack_ns[edge],
            is_edge * edges.latency_ns[edge],
        ]
    )
    bounds = np.column_stack([moments[source, None] + before.cumsum(axis=1), moments[target]])
    bounds = np.minimum(bounds, moments[target, None]).round().astype(np.int64).ravel()
    parts = np.tile(np.array([_HOST, _UNEXPLAINED, _LATENCY, ""], object), (len(arrows), 1))
    parts[:, -1] = np.array(NODE_PARTS, object)[nodes.part[node]]
    # Rounding can leave a nanosecond where a node has no work.
    parts[(nodes.part[node] >= BLOCK) | (is_edge & nodes.communicates[node]), -1] = _LATENCY
    return pd.DataFrame(
        {
            "node": np.repeat(node, parts.shape[1]),
            "start_ns": np.append(moments[source[:1]].round().astype(np.int64), bounds[:-1]),
            "end_ns": bounds,
            "part": parts.ravel(),
        }
    )


def _kernels(graph: Graph, work: pd.DataFrame) -> pd.DataFrame:
    """Each segment's time is shared out as that of its whole node is."""
    contents, kinds = graph.contents, graph.kinds
    on_path_ns = np.bincount(work["node"], work["end_ns"] - work["start_ns"], len(graph.nodes.rank))
    ns = np.bincount(contents.kind, contents.share * on_path_ns[contents.node], len(kinds.name))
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
    """Work has that of its main kernel, and the rest is before the next work."""
    names = np.append(graph.kinds.name, "the step's end")
    kind = pd.Series(np.where(is_work, graph.main_kinds()[segments["node"]], np.nan))
    name = names[kind.bfill().fillna(-1).to_numpy(np.int64)]
    return np.asarray(np.where(is_work, name, BEFORE + name))


def critical_path(predictor: Predictor, step: int) -> dict[str, pd.DataFrame]:
    """The tables `critical_path` and `critical_kernels`, for a row of the graph's steps."""
    graph = predictor.graph
    arrows = _arrows(predictor, step)
    if not len(arrows):
        return {}
    segments = _segments(predictor, arrows)
    segments["start_ns"] = segments["start_ns"].clip(round(predictor.unchanged.step_ends[step]))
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
        "critical_kernels": _kernels(graph, segments[is_work]),
    }
