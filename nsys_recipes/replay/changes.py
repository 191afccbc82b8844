"""Change the durations in a replay's graph: scale them, or copy them from other ranks."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from ..common.arrays import Array, which_names
from ..common.scenarios import CLASS, HOST, ROLE, Factor
from ..common.text import rank_list
from ..common.vocabulary import ROLES, title
from .engine import Durations
from .graph import NO_SET, NODE_PARTS, Graph, Unpredictable

# A rank that is no slower than this keeps its own times. To copy a peer's would make the two vary
# alike, and so promise a gain from noise.
_BEYOND_NOISE = 1.02


def of_roles(graph: Graph, roles: Collection[str]) -> Array:
    """Return a mask of the nodes that are communication of one of those roles."""
    return np.asarray(which_names(NODE_PARTS, roles.__contains__)[graph.nodes.part])


def of_route(graph: Graph, role: str, numbers: Collection[int]) -> Array:
    """Return a mask of the nodes of that role whose matched calls involve only those ranks."""
    call, node = graph.meetings.meeting, graph.meetings.node
    is_outsider = ~np.isin(graph.ranks.number, list(numbers))[graph.nodes.rank[node]]
    is_among_them = np.zeros(len(graph.nodes.rank), bool)
    is_among_them[node[np.bincount(call, is_outsider)[call] == 0]] = True
    return np.asarray(is_among_them & of_roles(graph, [role]))


def with_work(case: Durations, nodes: Array, factor: float) -> Durations:
    """Return the case with `factor` on the work of the nodes under the mask `nodes`."""
    return case._replace(work_ns=np.where(nodes, factor * case.work_ns, case.work_ns))


def _kinds_under(graph: Graph, factor: Factor) -> Array:
    """Return a mask of the kinds of kernel that a factor on a class or a name pattern selects."""
    kinds = graph.kinds
    if factor.on == CLASS:
        chosen = np.isin(kinds.kernel_class, factor.names)
        lacking = f"is of the class {factor.names[0]}"
    else:
        chosen = which_names(kinds.name.tolist(), re.compile(factor.names[0]).search)
        chosen &= kinds.kernel_class != ""
        lacking = f"matches '{factor.names[0]}'; the table `kernels` has their names"
    if not chosen.any():
        raise Unpredictable(f"no kernel of the replayed steps {lacking}")
    return chosen


def scaled(graph: Graph, case: Durations, factors: Sequence[Factor]) -> Durations:
    """Apply a scenario's factors to a case. Several factors on one kernel multiply."""
    by_kind = np.ones(len(graph.kinds.name))
    for factor in factors:
        if factor.on == HOST:
            case = case._replace(host_ns=factor.value * case.host_ns)
        elif factor.on != ROLE:
            by_kind[_kinds_under(graph, factor)] *= factor.value
        elif (nodes := of_roles(graph, factor.names)).any():
            case = with_work(case, nodes, factor.value)
        else:
            role = "" if factor.names == ROLES else f"{title(factor.names[0])} "
            raise Unpredictable(f"the replayed steps have no {role}communication")
    if (by_kind == 1).all():
        return case
    contents = graph.contents
    change = contents.share * (by_kind - 1)[contents.kind]
    by_node = 1 + np.bincount(contents.node, change, len(case.work_ns))
    return case._replace(work_ns=by_node.clip(0) * case.work_ns)


class _Progress:
    """A measure of how far through its program a rank is at each of its nodes.

    Peers run the same program, but not the same kernels: on a slower GPU, cuBLAS picks others. They
    do make the same calls to communicate. So progress is the number of those calls so far, and
    between two, the share of the tasks. Where the calls differ as well, it goes by whole steps.
    """

    def __init__(self, graph: Graph, rank: int) -> None:
        self.rows = graph.nodes_of(rank)
        nodes = graph.nodes
        self.communicates = nodes.communicates[self.rows]
        self._tasks = nodes.tasks[self.rows]
        self._step = np.maximum.accumulate(nodes.step[self.rows])
        self.calls = np.bincount(self._step, self.communicates).tolist()

    def at_bounds(self, by_calls: bool) -> Array:
        """Return the progress at the start of each node, and at the end of the last."""
        stretch = self._step + (np.cumsum(self.communicates) if by_calls else 0)
        tasks = np.bincount(stretch, self._tasks)
        before = np.cumsum(self._tasks) - self._tasks - (np.cumsum(tasks) - tasks)[stretch]
        return np.append(stretch + before / tasks[stretch], stretch[-1] + 1)

    def as_on(self, peer: "_Progress", ns: Array) -> Array:
        """Return for each node the part of the peer's `ns` that is at the same progress."""
        by_calls = self.calls == peer.calls
        so_far = np.append(0, np.cumsum(ns))
        so_far_at_bounds = np.interp(self.at_bounds(by_calls), peer.at_bounds(by_calls), so_far)
        return np.asarray(np.diff(so_far_at_bounds))


def _copy_work(own: _Progress, peer: _Progress, computed_ns: Array, work_ns: Array) -> None:
    """Overwrite a rank's compute times in `work_ns` with its peer's.

    Only nodes that compute can take the peer's time. What falls on another node goes to the next
    that computes, so that none is lost.
    """
    wanted = own.as_on(peer, computed_ns[peer.rows])
    computing = np.flatnonzero(computed_ns[own.rows] > 0)
    if len(computing):
        taker = np.searchsorted(computing, np.arange(len(wanted))).clip(max=len(computing) - 1)
        work_ns[own.rows][computing] = np.bincount(taker, wanted, len(computing))


def _typical(rows: Array, totals: Array) -> int:
    """Pick the row whose total is the median. Of two in the middle, pick the slower."""
    return int(rows[np.argsort(totals[rows], kind="stable")[len(rows) // 2]])


def as_peers(
    graph: Graph, case: Durations, numbers: Collection[int], slow: Collection[int] = ()
) -> Durations:
    """Make the ranks `numbers` compute as their median peer does, and launch as the median host.

    Peers are ranks that do the same work. Those in `slow` are only copied if there are no others.
    """
    ranks, nodes = graph.ranks, graph.nodes
    if absent := sorted(set(numbers) - set(ranks.number.tolist())):
        raise Unpredictable(f"the job has no {rank_list(absent)}")
    is_fixed, is_slow = (np.isin(ranks.number, list(each)) for each in (numbers, slow))
    computed_ns = np.where(nodes.communicates, 0, case.work_ns)
    counts = graph.steps.counts[nodes.step]
    on_gpu_ns = np.bincount(nodes.rank, computed_ns * counts)
    on_host_ns = np.bincount(nodes.rank, case.host_ns * counts)
    work_ns, host_ns = case.work_ns.copy(), case.host_ns.copy()
    for rank in np.flatnonzero(is_fixed).tolist():
        is_peer = (ranks.peers == ranks.peers[rank]) & (ranks.peers != NO_SET) & ~is_fixed
        if not is_peer.any():
            raise Unpredictable(f"no other rank does the same work as rank {ranks.number[rank]}")
        peers = np.flatnonzero(is_peer & ~is_slow if (is_peer & ~is_slow).any() else is_peer)
        own = _Progress(graph, rank)
        by_gpu, by_host = _typical(peers, on_gpu_ns), _typical(peers, on_host_ns)
        if on_gpu_ns[rank] > _BEYOND_NOISE * on_gpu_ns[by_gpu]:
            _copy_work(own, _Progress(graph, by_gpu), computed_ns, work_ns)
        if on_host_ns[rank] > _BEYOND_NOISE * on_host_ns[by_host]:
            peer = _Progress(graph, by_host)
            host_ns[own.rows] = own.as_on(peer, case.host_ns[peer.rows])
    return case._replace(work_ns=work_ns, host_ns=host_ns)


def evened(graph: Graph, case: Durations) -> Durations:
    """Scale the compute so that, in each step, all peers take as long as they do on average."""
    nodes, ranks = graph.nodes, graph.ranks
    computed_ns = np.where(nodes.communicates, 0, case.work_ns)
    totals = np.zeros((len(ranks.number), len(graph.steps.number)))
    np.add.at(totals, (nodes.rank, nodes.step), computed_ns)
    factor = np.ones_like(totals)
    for peers in np.unique(ranks.peers[ranks.peers != NO_SET]):
        own = totals[ranks.peers == peers]
        factor[ranks.peers == peers] = own.mean(axis=0) / own.clip(1)
    work_ns = np.where(nodes.communicates, 1, factor[nodes.rank, nodes.step]) * case.work_ns
    return case._replace(work_ns=work_ns)


def with_even_stages(graph: Graph, case: Durations) -> Durations:
    """Scale all pipeline stages' passes to their mean length, as if layers could be cut."""
    nodes = graph.nodes
    _, stage = np.unique(graph.ranks.stage, return_inverse=True)
    in_a_pass = ~of_roles(graph, ["pp", "dp", "other"])
    by_rank = np.bincount(nodes.rank, case.work_ns * in_a_pass)
    by_stage = np.bincount(stage, by_rank) / np.bincount(stage)
    factor = (by_stage.mean() / by_stage.clip(1))[stage[nodes.rank]]
    work_ns = np.where(in_a_pass, factor, 1) * case.work_ns
    return case._replace(work_ns=work_ns, host_ns=factor * case.host_ns)
