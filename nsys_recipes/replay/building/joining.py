"""Join the ranks' parts of the dependency graph, by their matched collectives and messages."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ...common.arrays import Array, combinations, joined_rows, pair_key
from ...label.groups.roles import Roles
from ...label.matching.arrivals import awaited_kernels, awaited_receives
from ...label.matching.batches import CallBatch, CollectiveBatch, MessageBatch, Series
from ...label.matching.waits import Waited, Waits
from ...label.timeline.timeline import Timeline
from ...label.work import UNMATCHED
from ...trace.intervals import last_at_or_before
from ...trace.model import NONE
from ..graph import NO_SET, CallMembers, Contents, Edges, Graph, Kinds, Nodes, Ranks, StepsOfGraph
from .rank_graph import RankGraph
from .sizes import Sizes
from .steps import Replayed

# Some matched calls of one size, as members x calls: the nodes, and whether each waits.
_CallNodes = tuple[Array, Array]


class _Matcher:
    """A look-up from the kernels of matched calls to their nodes in the graph."""

    def __init__(self, waits: Waits, calls: list[Array]) -> None:
        """Index the nodes by rank and communication kernel.

        `calls` has an array for each rank: each node's row among the rank's communication kernels,
        or NONE.
        """
        ids, wait_ns = [], []
        for (rank, stored), call in zip(waits.by_rank.items(), calls):
            own = stored.columns("row", "wait_ns")
            # One more row at the end takes what is NONE.
            by_row = np.full(len(stored) + 1, UNMATCHED)
            by_row[own["row"]] = own["wait_ns"]
            wait_ns.append(by_row[call])
            ids.append(np.where(call == NONE, NONE, pair_key(np.array(rank), call)))
        self.wait_ns = np.concatenate(wait_ns)  # by node
        id_of_node = np.concatenate(ids)
        self._by_id = np.argsort(id_of_node, kind="stable").astype(np.int32)
        self._sorted_ids = id_of_node[self._by_id]

    def _in_graph(self, series: Series[Waited]) -> tuple[Array, Series[Waited]]:
        """Return the nodes of the calls that lie wholly in the graph, and those calls.

        The members of those that lie there in part count as unmatched.
        """
        ids = pair_key(series.ranks[:, None], series.kernels.row)
        found = last_at_or_before(self._sorted_ids, ids)
        nodes = np.where(self._sorted_ids[found] == ids, self._by_id[found], NONE)
        is_whole = (nodes != NONE).all(axis=0)
        cut = nodes[:, ~is_whole]
        self.wait_ns[cut[cut != NONE]] = UNMATCHED
        return nodes[:, is_whole], series.take(is_whole)

    def collectives(self, batch: CollectiveBatch[Waited]) -> Iterator[_CallNodes]:
        """Yield the nodes of a batch of collectives, and whether each waits for the others.

        A member that ended before the last had started only waits for one that came in time, with
        which it makes a call of two.
        """
        node, series = self._in_graph(batch.read())
        start, end = series.start, series.end
        left_early = series.kernels.buffered & (end < start.max(axis=0))
        yield node, ~left_early
        if left_early.any():
            awaited = node[awaited_kernels(start, end, left_early.any(axis=0))]
            pairs = np.array([awaited[left_early], node[left_early]])
            yield pairs, np.broadcast_to([[False], [True]], pairs.shape)

    def messages(self, batch: MessageBatch[Waited]) -> Iterator[_CallNodes]:
        """Yield the nodes of a batch of sends and receives.

        A buffered send waits for nobody, unless it is stuck behind an earlier message. It then
        makes a call of two with that one's receive.
        """
        exchanged = batch.read()
        for route in exchanged.routes:
            nodes, series = self._in_graph(exchanged.on(route))
            left_early = series.kernels.buffered[0] & (series.end[0] < series.start[1])
            yield nodes, np.array([~left_early, np.ones_like(left_early)])
            awaited = awaited_receives(series.start, series.end, batch.unfitted_drift_ns)
            is_stuck = left_early & (awaited != NONE)
            pairs = np.array([nodes[1, awaited[is_stuck]], nodes[0, is_stuck]])
            yield pairs, np.broadcast_to([[False], [True]], pairs.shape)


def _call_members(matcher: _Matcher, batches: Iterable[CallBatch[Waited]]) -> CallMembers:
    parts = [(np.zeros((1, 0), np.int32), np.zeros((1, 0), bool))]
    for batch in batches:
        parts += (
            matcher.messages(batch)
            if isinstance(batch, MessageBatch)
            else matcher.collectives(batch)
        )
    sizes = np.concatenate([np.full(nodes.shape[1], len(nodes)) for nodes, _ in parts])
    node, waits = (np.concatenate([each.T.ravel() for each in side]) for side in zip(*parts))
    call = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    return CallMembers(call, node, waits & (matcher.wait_ns[node] != UNMATCHED))


def _ranks(
    parts: list[RankGraph],
    replayed: Replayed,
    timeline: Timeline,
    roles: Roles,
    peer_sets: list[list[int]],
) -> Ranks:
    numbers = list(replayed.step_bounds)
    set_of = {rank: index for index, ranks in enumerate(peer_sets) for rank in ranks}
    shift_ns = np.array([replayed.shift_ns[rank] for rank in numbers])
    sizes = map(np.array, zip(*(part.sizes for part in parts)))
    return Ranks(
        number=np.array(numbers),
        stage=np.array([roles.stages.get(rank, NO_SET) for rank in numbers]),
        pipeline=np.array([roles.pipelines.get(rank, (NO_SET,))[0] for rank in numbers]),
        peers=np.array([set_of.get(rank, NO_SET) for rank in numbers]),
        begin_ns=np.array([part.begin_ns for part in parts]) + shift_ns,
        shift_ns=np.array([timeline.windows[rank].shift_ns for rank in numbers]) - shift_ns,
        **dict(zip(Sizes._fields, sizes)),
    )


def join_graph(
    batches: Iterable[CallBatch[Waited]],
    waits: Waits,
    timeline: Timeline,
    replayed: Replayed,
    roles: Roles,
    peer_sets: list[list[int]],
    by_rank: list[RankGraph],
) -> tuple[Graph, bool]:
    """Join the ranks' graphs into one. Also return whether all ranks recorded CUDA events."""
    nodes = [own.nodes.read() for own in by_rank]
    edges = [own.edges.read() for own in by_rank]
    contents = [own.contents.read() for own in by_rank]
    kinds = [dict(own.kinds) for own in by_rank]
    node_counts = [len(part["step"]) for part in nodes]
    first_nodes = np.cumsum([0, *node_counts]).tolist()
    first_kinds = np.cumsum([0, *(len(part["name"]) for part in kinds)]).tolist()
    all_kinds = joined_rows(kinds)
    kind, example = combinations(*all_kinds.values())
    for own_edges, own_contents, first_node, first_kind in zip(
        edges, contents, first_nodes, first_kinds
    ):
        for columns, name in ((own_edges, "source"), (own_edges, "target"), (own_contents, "node")):
            columns[name] = columns[name] + np.int32(first_node)
        own_contents["kind"] = kind[own_contents["kind"] + first_kind].astype(np.int32)

    matcher = _Matcher(waits, [part.pop("call") for part in nodes])
    members = _call_members(matcher, batches)
    rank = np.repeat(np.arange(len(nodes), dtype=np.int32), node_counts)
    joined = Nodes(rank, **joined_rows(nodes))
    work_ns = (joined.work_ns - matcher.wait_ns.clip(0)).clip(0)
    unseen_ns = joined.unseen_ns.clip(0, work_ns).astype("f4")
    graph = Graph(
        ranks=_ranks(by_rank, replayed, timeline, roles, peer_sets),
        steps=StepsOfGraph(replayed.numbers, replayed.counts),
        nodes=replace(
            joined,
            opaque=joined.opaque & (matcher.wait_ns == UNMATCHED) & (joined.unseen_ns == UNMATCHED),
            work_ns=(work_ns - unseen_ns.astype(np.int64)).clip(0),
            unseen_ns=unseen_ns,
        ),
        edges=Edges(**joined_rows(edges)),
        meetings=members,
        contents=Contents(**joined_rows(contents)),
        kinds=Kinds(**{name: values[example] for name, values in all_kinds.items()}),
    )
    return graph, all(own.has_events for own in by_rank)
