"""Change when data parallelism communicates: under a pass, or only once a step.

Overlap is modelled by taking the hidden time off the transfer. No more can hide than the one pass
lasts that it runs under: gradients are only complete in a step's last backward pass, and the
parameters are all needed by the end of its first forward pass.
"""

import numpy as np

from ...common.arrays import Array, starts_run
from ...common.vocabulary import PHASES
from ..engine import Durations
from ..graph import (
    BACKWARD_PHASE,
    COPY,
    FORWARD_PHASE,
    OPTIMIZER_PHASE,
    Graph,
    NothingToChange,
    Unpredictable,
)
from .factors import of_roles, with_work, without_calls

# The first bucket is ready only after some layers, the last only at the end, and kernels run a
# little slower beside NCCL's. So only about this part of the shorter of the two is saved.
SHARE_THAT_HIDES = 0.85

# With less than this part of the longest pass in its step, work between two exchanges is no pass.
_LEAST_SHARE_OF_A_PASS = 0.1


def _pass_ns(graph: Graph, case: Durations, phase: int, is_last: bool) -> Array:
    """Measure each rank's first or last pass of one phase, as a mean over the steps."""
    nodes, rank_step = graph.nodes, graph.rank_steps()
    in_a_pass = (nodes.part < COPY) & ~of_roles(graph, ["pp", "dp", "other"])
    rows = np.flatnonzero(in_a_pass & np.isin(nodes.phase, (FORWARD_PHASE, BACKWARD_PHASE)))
    keys = (rank_step, nodes.phase, np.cumsum(of_roles(graph, ["pp"])))
    opens = np.any([starts_run(key[rows]) for key in keys], axis=0)
    first = rows[opens]
    pass_ns = np.bincount(np.cumsum(opens) - 1, case.work_ns[rows]) * (nodes.phase[first] == phase)

    longest_ns = np.zeros(rank_step[-1] + 1)
    np.maximum.at(longest_ns, rank_step[first], pass_ns)
    passes = np.flatnonzero(pass_ns > _LEAST_SHARE_OF_A_PASS * longest_ns[rank_step[first]])
    if not len(passes):
        raise Unpredictable(f"the replayed steps have no {PHASES[phase]} pass")
    passes = passes[::-1] if is_last else passes
    chosen = passes[starts_run(rank_step[first[passes]])]
    rank, ranks = nodes.rank[first[chosen]], len(graph.ranks.number)
    steps = np.bincount(rank, minlength=ranks).clip(1)
    return np.asarray(np.bincount(rank, pass_ns[chosen], ranks) / steps)


def _hidden_under(graph: Graph, case: Durations, calls: Array, pass_ns: Array) -> Durations:
    """Shorten the transfer of `calls` in each step by what hides under the rank's `pass_ns`."""
    rank_step = graph.rank_steps()
    transfer_ns = np.bincount(rank_step, case.work_ns * calls)[rank_step].clip(1)
    hidden_ns = SHARE_THAT_HIDES * np.minimum(transfer_ns, pass_ns[graph.nodes.rank])
    return with_work(case, calls, 1 - hidden_ns / transfer_ns)


def reductions(graph: Graph) -> Array:
    """Return a mask of the nodes that are DP's calls, other than those that gather parameters."""
    return np.asarray(of_roles(graph, ["dp"]) & ~graph.nodes.gathers)


def _mostly_between_passes(graph: Graph, calls: Array, what: str, otherwise: str) -> Array:
    """Narrow `calls` down to those made between steps' passes. Refuses unless most are."""
    between = calls & (graph.nodes.phase == OPTIMIZER_PHASE)
    if not calls.any():
        raise Unpredictable(f"the replayed steps have no DP calls that {what}")
    if 2 * graph.nodes.work_ns[between].sum() < graph.nodes.work_ns[calls].sum():
        raise NothingToChange(otherwise)
    return np.asarray(between)


def with_gradients_overlapped(graph: Graph, case: Durations) -> Durations:
    """Reduce the gradients under the last backward pass, rather than after it."""
    already = "the gradients are already reduced during the backward pass"
    calls = _mostly_between_passes(graph, reductions(graph), "reduce gradients", already)
    return _hidden_under(graph, case, calls, _pass_ns(graph, case, BACKWARD_PHASE, is_last=True))


def with_parameters_overlapped(graph: Graph, case: Durations) -> Durations:
    """Gather the parameters under the first forward pass, rather than before it."""
    already = "the parameters are already gathered during the passes"
    gathers = of_roles(graph, ["dp"]) & graph.nodes.gathers
    calls = _mostly_between_passes(graph, gathers, "gather parameters", already)
    return _hidden_under(graph, case, calls, _pass_ns(graph, case, FORWARD_PHASE, is_last=False))


def _before_the_last_micro_batch(graph: Graph) -> Array:
    """Return a mask of the backward passes' nodes that a forward pass of their step follows."""
    nodes, rank_step = graph.nodes, graph.rank_steps()
    forward = np.flatnonzero(
        ~nodes.communicates & (nodes.part < COPY) & (nodes.phase == FORWARD_PHASE)
    )
    last_forward = np.zeros(rank_step[-1] + 1, np.int64)
    np.maximum.at(last_forward, rank_step[forward], forward)
    is_early = np.arange(len(rank_step)) < last_forward[rank_step]
    return np.asarray(is_early & (nodes.phase == BACKWARD_PHASE))


def early_reductions(graph: Graph) -> Array:
    """Return a mask of the reductions of all micro-batches but a step's last."""
    return np.asarray(_before_the_last_micro_batch(graph) & reductions(graph))


def with_one_reduction(graph: Graph, case: Durations, slowdown: float) -> Durations:
    """Drop the reductions of all micro-batches but a step's last.

    Kernels run `slowdown` times as long beside communication, so the passes get quicker too.
    """
    nodes, rank_step = graph.nodes, graph.rank_steps()
    computes = ~nodes.communicates & (nodes.part < COPY)
    is_early = _before_the_last_micro_batch(graph)
    dropped = is_early & reductions(graph)
    if not dropped.any():
        raise NothingToChange("the gradients are not reduced more than once a step")

    slowed = is_early & computes
    transfer_ns, slowed_ns = (np.bincount(rank_step, case.work_ns * of) for of in (dropped, slowed))
    share_beside = (transfer_ns / slowed_ns.clip(1)).clip(max=1)[rank_step]
    case = with_work(case, slowed, 1 - share_beside * (1 - 1 / slowdown))
    return without_calls(case, dropped)
