"""Join the ranks' parts of the dependency graph, by their matched collectives and messages."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...classify.communicators import Member
from ...classify.job import Job
from ...common.arrays import Array, Rows, combinations
from ...model import NONE
from ...results.replay.graph import (
    NO_SET,
    Contents,
    Edges,
    Graph,
    Kinds,
    Meetings,
    Nodes,
    Ranks,
    StepsOfGraph,
)
from .matches import MatchedJob, Matches
from .replayed import Replayed
from .timeline import Timeline
from .waits import UNMATCHED, Waits, last_to_start_in_time

# What the workers give, by rank.
RankParts = list[dict[str, list[Rows]]]

# Some meetings of one size, as members x meetings: the nodes, and whether each waits.
_Batch = tuple[Array, Array]


def _joined(parts: list[Rows]) -> Rows:
    """The parts are emptied on the way."""
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}


class _Matcher:
    """Finds the nodes of matched kernels."""

    def __init__(self, job: Job, matched: MatchedJob, waits: Waits, calls: list[Array]) -> None:
        """`calls` has for each rank's nodes their rows among its communication kernels."""
        self._clocks, self._waits = matched.clocks, waits
        self._node: dict[int, Array] = {}
        wait_ns = []
        first_node = 0
        for rank, call in zip(job.ranks, calls):
            # One more row at the end takes what is NONE.
            node = np.full(len(rank.traffic.collectives) + 1, NONE, np.int32)
            node[call] = first_node + np.arange(len(call))
            self._node[rank.number] = node[:-1]
            wait_ns.append(np.append(waits.by_rank[rank.number].wait_ns, UNMATCHED)[call])
            first_node += len(call)
        self.wait_ns = np.concatenate(wait_ns)  # by node

    def _of(self, member: Member, rows: Array) -> tuple[Array, Array, Array, Array]:
        """Those kernels' nodes, starts and ends, and whether they ran apart from the others."""
        rank, shared = member.rank, self._clocks.of(member.rank)
        kernels = rank.traffic.collectives
        return (
            self._node[rank.number][rows],
            shared(kernels.start[rows]),
            shared(kernels.end[rows]),
            self._waits.by_rank[rank.number].buffered[rows],
        )

    def _whole(self, nodes: Array) -> Array:
        """Which meetings lie wholly in the graph. The others' members count as unmatched."""
        is_whole = (nodes != NONE).all(axis=0)
        cut = nodes[:, ~is_whole]
        self.wait_ns[cut[cut != NONE]] = UNMATCHED
        return np.asarray(is_whole)

    def collectives(self, matches: Matches) -> Iterator[_Batch]:
        """A member that ended before the last had started only waits for one that came in time."""
        members = matches.communicator.members
        rows = matches.collectives
        in_graph = [self._node[each.rank.number][own] != NONE for each, own in zip(members, rows)]
        rows = rows[:, np.any(in_graph, axis=0)]
        node, start, end, apart = map(np.array, zip(*map(self._of, members, rows)))
        is_whole = self._whole(node)
        node, start, end, apart = (each[:, is_whole] for each in (node, start, end, apart))
        left_early = apart & (end < start.max(axis=0))
        yield node, ~left_early
        if left_early.any():
            awaited = np.take_along_axis(node, last_to_start_in_time(start, end), axis=0)
            pairs = np.array([awaited[left_early], node[left_early]])
            yield pairs, np.broadcast_to([[False], [True]], pairs.shape)

    def messages(self, matches: Matches) -> Iterator[_Batch]:
        """A buffered send waits for nobody."""
        members = matches.communicator.members
        for pairs in matches.messages:
            send, _, sent, apart = self._of(members[pairs.sender], pairs.sent)
            receive, posted, _, _ = self._of(members[pairs.receiver], pairs.received)
            nodes = np.array([send, receive])
            waits = np.array([~(apart & (sent < posted)), np.ones(len(send), bool)])
            is_whole = self._whole(nodes)
            yield nodes[:, is_whole], waits[:, is_whole]


def _meetings(matcher: _Matcher, matched: MatchedJob) -> Meetings:
    batches = [(np.zeros((1, 0), np.int32), np.zeros((1, 0), bool))]
    for matches in matched.matches:
        batches += [*matcher.collectives(matches), *matcher.messages(matches)]
    sizes = np.concatenate([np.full(nodes.shape[1], len(nodes)) for nodes, _ in batches])
    node, waits = (np.concatenate([each.T.ravel() for each in side]) for side in zip(*batches))
    meeting = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    return Meetings(meeting, node, waits & (matcher.wait_ns[node] != UNMATCHED))


def _ranks(
    parts: list[Rows],
    replayed: Replayed,
    timeline: Timeline,
    stages: dict[int, int],
    peer_sets: list[list[int]],
) -> Ranks:
    numbers = list(replayed.edges)
    set_of = {rank: index for index, ranks in enumerate(peer_sets) for rank in ranks}
    shift_ns = np.array([replayed.shift_ns[rank] for rank in numbers])
    return Ranks(
        number=np.array(numbers),
        stage=np.array([stages.get(rank, NO_SET) for rank in numbers]),
        peers=np.array([set_of.get(rank, NO_SET) for rank in numbers]),
        begin_ns=np.concatenate([part["begin_ns"] for part in parts]) + shift_ns,
        shift_ns=np.array([timeline.placements[rank].shift_ns for rank in numbers]) - shift_ns,
    )


def join_graph(
    job: Job,
    matched: MatchedJob,
    waits: Waits,
    timeline: Timeline,
    replayed: Replayed,
    stages: dict[int, int],
    peer_sets: list[list[int]],
    by_rank: RankParts,
) -> tuple[Graph, bool]:
    """The graph, and whether all ranks have recorded events. Its parts are taken from `by_rank`."""
    ranks, nodes, edges, contents, kinds = (
        [own.pop(f"graph_{name}")[0] for own in by_rank]
        for name in ("ranks", "nodes", "edges", "contents", "kinds")
    )
    node_counts = [len(part["step"]) for part in nodes]
    first_nodes = np.cumsum([0, *node_counts]).tolist()
    first_kinds = np.cumsum([0, *(len(part["name"]) for part in kinds)]).tolist()
    all_kinds = _joined(kinds)
    kind, example = combinations(*all_kinds.values())
    for own_edges, own_contents, first_node, first_kind in zip(
        edges, contents, first_nodes, first_kinds
    ):
        for columns, name in ((own_edges, "source"), (own_edges, "target"), (own_contents, "node")):
            columns[name] = columns[name] + np.int32(first_node)
        own_contents["kind"] = kind[own_contents["kind"] + first_kind].astype(np.int32)

    matcher = _Matcher(job, matched, waits, [part.pop("call") for part in nodes])
    meetings = _meetings(matcher, matched)
    rank = np.repeat(np.arange(len(nodes), dtype=np.int32), node_counts)
    joined = Nodes(rank, **_joined(nodes))
    graph = Graph(
        ranks=_ranks(ranks, replayed, timeline, stages, peer_sets),
        steps=StepsOfGraph(replayed.numbers, replayed.counts),
        nodes=replace(
            joined,
            opaque=joined.opaque & (matcher.wait_ns == UNMATCHED),
            work_ns=(joined.work_ns - matcher.wait_ns.clip(0)).clip(0),
        ),
        edges=Edges(**_joined(edges)),
        meetings=meetings,
        contents=Contents(**_joined(contents)),
        kinds=Kinds(**{name: values[example] for name, values in all_kinds.items()}),
    )
    return graph, all(part["has_events"][0] for part in ranks)
