"""Take time off the hosts: that of launching, or that of their other activities."""

from collections.abc import Collection

import numpy as np

from ...common.vocabulary import Activity
from ..engine import Durations
from ..graph import BLOCKING_CALL, NODE_PARTS, PAGEABLE_COPIES, Graph
from .factors import with_kinds


def with_launching(case: Durations, factor: float) -> Durations:
    """Multiply the time that the hosts need to launch work. Their pauses stay as they are."""
    return case._replace(host_ns=case.pause_ns + factor * (case.host_ns - case.pause_ns))


def with_pageable_copies(graph: Graph, case: Durations, factor: float) -> Durations:
    """Multiply the large copies from pageable memory."""
    return with_kinds(graph, case, np.where(graph.kinds.name == PAGEABLE_COPIES, factor, 1))


def with_pauses(graph: Graph, case: Durations, factor: float) -> Durations:
    """Multiply the hosts' pauses, and the copies from pageable memory, whose pace they set."""
    case = with_pageable_copies(graph, case, factor)
    pause_ns = factor * case.pause_ns
    return case._replace(host_ns=case.host_ns - case.pause_ns + pause_ns, pause_ns=pause_ns)


def without_activities(
    graph: Graph, case: Durations, activities: Collection[Activity], longer_than_ns: float = 0
) -> Durations:
    """Remove the pauses of those activities, and the waits for the GPU that they cause."""
    nodes = graph.nodes
    goes = np.isin(nodes.activity, list(activities)) & (case.pause_ns > longer_than_ns)
    removed_ns = case.pause_ns * goes
    never_blocks = np.isin(nodes.blocks_for, list(activities))
    if case.never_blocks is not None:
        never_blocks |= case.never_blocks
    return case._replace(
        host_ns=case.host_ns - removed_ns,
        pause_ns=case.pause_ns - removed_ns,
        never_blocks=never_blocks,
    )


def without_waits_for_exchanges(graph: Graph, case: Durations) -> Durations:
    """Let the hosts go on where they waited for a pipeline's send or receive."""
    part = graph.nodes.part
    waits = (part == BLOCKING_CALL) & (np.roll(part, 1) == NODE_PARTS.index("pp"))
    others = False if case.never_blocks is None else case.never_blocks
    return case._replace(never_blocks=waits | others)
