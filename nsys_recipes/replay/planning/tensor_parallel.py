"""Change a replay's durations to those of a smaller TP group."""

import numpy as np

from ...common.vocabulary import ARITHMETIC_CLASSES
from ..changes.factors import of_roles, with_kinds, with_work, without_calls
from ..engine import Durations
from ..graph import COPY, OPTIMIZER_PHASE, Graph

# Without sequence parallelism, each rank of a TP group runs the norms, the dropout and the residual
# additions whole. Of the other small kernels, about this part works on what TP has split.
_SPLIT_SHARE_OF_SMALL_KERNELS = 0.6

# With sequence parallelism, about half of TP's time is in gathers; without, next to none.
_LEAST_SHARE_OF_GATHERS = 0.25


def ring_share(members: int) -> float:
    """Return the part of a collective's data that each member sends, in a ring."""
    return (members - 1) / members


def has_sequence_parallelism(graph: Graph) -> bool:
    """Say whether TP gathers and scatters the activations, rather than summing them whole."""
    calls, nodes = of_roles(graph, ["tp"]), graph.nodes
    gathers_ns = nodes.work_ns[calls & nodes.gathers].sum()
    return bool(gathers_ns > _LEAST_SHARE_OF_GATHERS * nodes.work_ns[calls].sum())


def with_lower_tp(graph: Graph, case: Durations, recorded_tp: int, tp: int) -> Durations:
    """Give each rank its larger share of the layers' work, and of their parameters.

    TP's calls carry the same activations through a smaller ring. The hosts launch as before.
    """
    growth, kinds, nodes = recorded_tp / tp, graph.kinds, graph.nodes
    is_whole = np.isin(kinds.kernel_class, ("", "communication"))
    split_share = np.where(is_whole, 0.0, 1)
    if has_sequence_parallelism(graph):
        case = with_work(case, of_roles(graph, ["pp"]), growth)
    else:
        is_large = np.isin(kinds.kernel_class, ARITHMETIC_CLASSES) | kinds.in_unfused_attention
        split_share[~is_large & ~is_whole] = _SPLIT_SHARE_OF_SMALL_KERNELS
        split_share[kinds.kernel_class == "norm"] = 0
    updates = (nodes.phase == OPTIMIZER_PHASE) & (nodes.part <= COPY) & ~nodes.communicates
    larger = with_kinds(graph, case, 1 + (growth - 1) * split_share)
    of_parameters = updates | of_roles(graph, ["dp"])
    case = case._replace(work_ns=np.where(of_parameters, growth * case.work_ns, larger.work_ns))

    calls = of_roles(graph, ["tp"])
    if tp > 1:
        return with_work(case, calls, ring_share(tp) / ring_share(recorded_tp))
    case = without_calls(case, calls)
    return case._replace(host_ns=np.where(calls, case.pause_ns, case.host_ns))
