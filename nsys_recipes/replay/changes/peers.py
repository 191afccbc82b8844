"""Make slow ranks work as their peers do, or as the GPUs of other pipeline stages would."""

from collections.abc import Collection

import numpy as np

from ...bundle.summary import Straggler
from ...common.arrays import Array
from ...common.text import rank_list
from ..engine import Durations
from ..graph import COPY, NO_SET, Graph, Unpredictable

# A rank that is no slower than this keeps its own times. To copy a peer's would make the two vary
# alike, and so promise a gain from noise.
_BEYOND_NOISE = 1.02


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


def _without_slowdowns(graph: Graph, case: Durations, slowdowns: dict[int, float]) -> Durations:
    """Divide the compute of some ranks by their slowdowns."""
    nodes = graph.nodes
    of_rank = np.array([slowdowns.get(number, 1) for number in graph.ranks.number.tolist()])
    computes = ~nodes.communicates & (nodes.part < COPY)
    return case._replace(work_ns=case.work_ns / np.where(computes, of_rank[nodes.rank], 1))


def as_peers(
    graph: Graph, case: Durations, numbers: Collection[int], stragglers: Collection[Straggler] = ()
) -> Durations:
    """Make the ranks `numbers` compute as their median peer does, and launch as the median host.

    Peers are ranks that do the same work. Stragglers are only copied if there are no others. One
    that was found against other stages has no healthy peer, and loses its slowdown instead.
    """
    ranks, nodes = graph.ranks, graph.nodes
    if absent := sorted(set(numbers) - set(ranks.number.tolist())):
        raise Unpredictable(f"the capture has no {rank_list(absent)}")
    fixed = set(numbers)
    slowdowns = {
        each.rank: each.slowdown for each in stragglers if each.slowdown and each.rank in fixed
    }
    case = _without_slowdowns(graph, case, slowdowns)
    is_fixed = np.isin(ranks.number, list(fixed - slowdowns.keys()))
    is_slow = np.isin(
        ranks.number, [each.rank for each in stragglers if each.rank not in slowdowns]
    )
    computed_ns = np.where(nodes.communicates, 0, case.work_ns)
    counts = graph.steps.counts[nodes.step]
    on_gpu_ns = np.bincount(nodes.rank, computed_ns * counts)
    # A node's host time leads up to the next launch, so that of a step's last is the next step's.
    on_host_ns = np.bincount(nodes.rank, case.host_ns * np.roll(counts, -1))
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
    return case._replace(work_ns=work_ns, host_ns=host_ns, pause_ns=case.pause_ns.clip(max=host_ns))
