"""Check the network: some links that are slower than the rest, or a transport that is slow on all.

The evidence for the first is in analyses/communication/slow_links.py. For the second, it is large
collectives that reach no more bandwidth than sockets do. That is ruled out where ranks may share a
GPU, as NCCL then has no better transport.
"""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from ....bundle.summary import Finding
from ....common.text import significant
from ....common.vocabulary import title
from ....replay.changes.factors import of_roles, of_route, with_work
from ....replay.engine import Durations
from ....replay.predictor import Predictor
from ....replay.ranges import REPLAYED, SUPPOSED
from ..diagnosis import Diagnosis
from ..fix import ANY, Fix, Proposal

FIX = Fix(
    "network",
    "Check NCCL's transport in its log (NET/Socket is TCP).",
    {ANY: "NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,NET"},
    SUPPOSED,
)
_FOR_SOME_LINKS = Fix(
    FIX.name,
    "Test those links with nccl-tests, and check their cables, NICs and placement.",
    error=REPLAYED,
)

_WITHIN_A_NODE = Fix(
    FIX.name,
    "Check how those GPUs are connected, by NVLink or over PCIe.",
    {ANY: "nvidia-smi topo -m"},
    REPLAYED,
)
_ON_A_SHARED_GPU = Fix(FIX.name, "Give each rank a GPU of its own.", error=REPLAYED)

# From this size on, a call's time is its bytes rather than latency.
_LARGE_BYTES = 8e6

# One link of 100 Gb/s carries 12 GB/s, and cards in one node reach half of that over PCIe alone. A
# bus bandwidth below these is slow for any GPU cluster.
_SLOW_BETWEEN_NODES_GB_S = 8
_SLOW_WITHIN_A_NODE_GB_S = 3

# The trace cannot show what the network could do. This is one link of 200 Gb/s.
_SUPPOSED_GB_S = 24

_SMALLEST_COST = 0.05


def with_usual_links(run: Diagnosis, predictor: Predictor, case: Durations) -> Durations:
    """Make the slow routes as quick as the others."""
    for route in run.causes.slow_routes:
        nodes = of_route(predictor.graph, route.role, route.ranks)
        case = with_work(case, nodes, route.usual_ns / route.median_ns)
    return case


def _slow_roles(run: Diagnosis) -> pd.Series:
    """Return the bus bandwidth of each role whose large collectives are slow in all its groups."""
    rows = run.measured.bandwidth.dropna(subset="busbw_gb_s")
    rows = rows[(rows["bytes"] >= _LARGE_BYTES) & (rows["operation"] != "send_recv")]
    members = run.measured.communicators.set_index("name")["ranks"]
    nodes = members.map(run.facts.nodes_of).map(len)
    spans_nodes = rows["communicator"].map(nodes).gt(1).groupby(rows["role"]).all()
    best_gb_s = rows.groupby("role")["busbw_gb_s"].max()
    limit = spans_nodes.map({True: _SLOW_BETWEEN_NODES_GB_S, False: _SLOW_WITHIN_A_NODE_GB_S})
    return best_gb_s[best_gb_s < limit]


def _for_the_transport(run: Diagnosis) -> Iterator[Proposal]:
    gb_s = _slow_roles(run)
    cost_ns = sum(run.mean[f"{role}_exposed_transfer_ns"] for role in gb_s.index)
    if cost_ns < _SMALLEST_COST * run.facts.step_ns:
        return

    def change(predictor: Predictor, case: Durations) -> Durations:
        for role, rate in gb_s.items():
            case = with_work(case, of_roles(predictor.graph, [role]), rate / _SUPPOSED_GB_S)
        return case

    text = (
        f"{' and '.join(map(title, gb_s.index))} transfers are slow on all links, at a bus "
        f"bandwidth of {significant(gb_s.max())} GB/s. They are exposed for "
        f"{run.facts.amount(cost_ns)}."
    )
    finding = Finding(
        "slow-link",
        round(cost_ns),
        round(run.facts.room_ns),
        text,
        scenario=f"those transfers at {_SUPPOSED_GB_S} GB/s",
        evidence={"bus_gb_s": gb_s.max(), "exposed_transfer_ns": round(cost_ns)},
        caveat=f"That supposes {_SUPPOSED_GB_S} GB/s.",
    )
    yield Proposal(finding, FIX, change, covers=tuple(gb_s.index))


def _for_some_links(run: Diagnosis) -> Fix:
    """Choose the advice for slow routes. Only those between nodes have cables."""
    nodes = [run.facts.nodes_of(route.ranks) for route in run.causes.slow_routes]
    if any(len(each) > 1 for each in nodes):
        return _FOR_SOME_LINKS
    if run.facts.may_share_gpus:
        return _ON_A_SHARED_GPU
    return _FOR_SOME_LINKS if {None} in nodes else _WITHIN_A_NODE


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it for slow links, and for a slow transport."""
    for finding in run.faults("slow-link"):
        yield Proposal(
            replace(finding, scenario="those links as fast as the others"),
            _for_some_links(run),
            lambda predictor, case: with_usual_links(run, predictor, case),
        )
    if not run.facts.may_share_gpus:
        yield from _for_the_transport(run)
