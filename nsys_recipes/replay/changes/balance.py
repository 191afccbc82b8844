"""Share work out evenly: among the ranks that do the same work, or among pipeline stages."""

import numpy as np
import pandas as pd

from ...common.arrays import Array, combinations, renumber, starts_run
from ..engine import Durations
from ..graph import BLOCKING_CALL, NO_SET, Graph, Unpredictable
from .factors import of_roles, with_hosts, with_work

# In an even exchange, no member sends more than this many times the mean.
_EVEN_TRAFFIC = 1.05


def _stretches(graph: Graph) -> Array:
    """Number each node's *stretch* within its rank's step, alike on all peers.

    A stretch ends with a call to communicate, as peers make the same calls. Where they do not, each
    step is one stretch.
    """
    nodes = graph.nodes
    rank_step = graph.rank_steps()
    before = np.cumsum(nodes.communicates) - nodes.communicates
    stretch = before - np.maximum.accumulate(before * starts_run(rank_step))
    shape = len(graph.ranks.number), len(graph.steps.number)
    calls = np.bincount(rank_step, nodes.communicates, np.prod(shape)).reshape(shape)
    peer_set, example = combinations(graph.ranks.peers)
    differs = np.bincount(peer_set, (calls != calls[example[peer_set]]).any(axis=1)) > 0
    return np.where(differs[peer_set][nodes.rank], 0, stretch)


def with_even_work(graph: Graph, case: Durations) -> Durations:
    """Give each rank, from each call to the next, the mean compute of its peers.

    A rank that computes nothing there makes its next call later by that mean. TP and CP carry
    the data too, so their calls take what the peers' usually do.
    """
    nodes, peers = graph.nodes, graph.ranks.peers
    has_peers = (peers != NO_SET)[nodes.rank]
    if not has_peers.any():
        raise Unpredictable("no two ranks do the same work")
    rank_step, stretch = graph.rank_steps(), _stretches(graph)
    own = np.cumsum(starts_run(rank_step) | starts_run(stretch)) - 1
    first = np.flatnonzero(starts_run(own))
    step = rank_step[first] % len(graph.steps.number)
    alike, _ = combinations(peers[nodes.rank[first]], step, stretch[first])

    computes = has_peers & ~nodes.communicates & (nodes.part < BLOCKING_CALL)
    own_ns = np.bincount(own, case.work_ns * computes)
    mean_ns = (np.bincount(alike, own_ns) / np.bincount(alike))[alike]
    factor = np.where(computes, (mean_ns / own_ns.clip(1))[own], 1)
    is_idle = has_peers & nodes.communicates & (own_ns == 0)[own]
    work_ns = factor * case.work_ns
    calls = np.flatnonzero(has_peers & of_roles(graph, ["tp", "cp"]))
    work_ns[calls] = pd.Series(work_ns[calls]).groupby(alike[own[calls]]).transform("median")
    return case._replace(work_ns=work_ns, delay_ns=is_idle * mean_ns[own])


def _exchanges(graph: Graph) -> tuple[Array, Array, Array]:
    """List the members of the experts' exchanges whose sizes are known.

    Returns each one's node, and the mean and the most that a member of its call sends.
    """
    members, sent = graph.meetings, graph.nodes.sent_bytes
    rows = (of_roles(graph, ["ep"]) & (sent >= 0))[members.node]
    node, (call, calls) = members.node[rows], renumber(members.meeting[rows])
    most = np.zeros(len(calls))
    np.maximum.at(most, call, sent[node])
    mean = np.bincount(call, sent[node]) / np.bincount(call).clip(1)
    return node, mean[call], most[call]


def traffic_unevenness(graph: Graph) -> float:
    """Estimate the load of a layer's busiest rank over the mean, from the bytes that ranks send.

    A rank with a hot expert sends more only on the way back. That is every other call, so the mean
    excess is doubled.
    """
    _, mean, most = _exchanges(graph)
    if not mean.any():
        return 1
    return float(2 * most.sum() / mean.sum() - 1)


def with_even_traffic(graph: Graph, case: Durations) -> Durations:
    """Let each member of the experts' exchanges send the mean.

    An exchange lasts as long as its busiest sender needs. But it gets no quicker for each byte than
    the exchanges that are even already.
    """
    if not of_roles(graph, ["ep"]).any():
        raise Unpredictable("the replayed steps have no EP communication")
    node, mean, most = _exchanges(graph)
    transfer_ns = case.work_ns[node]
    is_even = most <= _EVEN_TRAFFIC * mean
    ns_per_byte = transfer_ns[is_even].sum() / max(mean[is_even].sum(), 1)
    by_sender_ns = transfer_ns * mean / most.clip(1)
    evened_ns = np.minimum(np.maximum(by_sender_ns, ns_per_byte * mean), transfer_ns)
    work_ns = case.work_ns.copy()
    work_ns[node[~is_even]] = evened_ns[~is_even]
    return case._replace(work_ns=work_ns)


def with_even_stages(graph: Graph, case: Durations) -> Durations:
    """Scale all pipeline stages' passes to their mean length, as if layers could be cut."""
    nodes = graph.nodes
    _, stage = np.unique(graph.ranks.stage, return_inverse=True)
    in_a_pass = ~of_roles(graph, ["pp", "dp", "other"])
    by_rank = np.bincount(nodes.rank, case.work_ns * in_a_pass)
    by_stage = np.bincount(stage, by_rank) / np.bincount(stage)
    factor = (by_stage.mean() / by_stage.clip(1))[stage[nodes.rank]]
    return with_hosts(with_work(case, in_a_pass, factor), factor)
