"""Check a GPU that runs the same kernels, or the same copies, more slowly than its peers.

It is ruled out if the rank has more or larger kernels, or if only some classes of them are slower.
That is its work, and not its GPU: see analyses/stragglers/reasons.py. A rank without healthy peers
is held against the other pipeline stages: see analyses/stragglers/across_stages.py.
"""

from collections.abc import Iterator
from dataclasses import replace

from ....analyses.stragglers.reasons import SLOWER
from ....common.text import rank_list
from ..diagnosis import Diagnosis
from ..fix import ANY, Fix, Proposal

FIX = Fix(
    "check-gpu",
    "Check the GPU for throttling and other processes, or swap it.",
    {ANY: "nvidia-smi -q -d PERFORMANCE,CLOCK,POWER"},
)


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it for each straggler with slower kernels or copies."""
    for finding, worst in run.stragglers():
        who = rank_list(finding.ranks)
        if worst.kind == SLOWER:
            remedy = f"Check the GPU of {who} for throttling, or swap it."
            yield run.for_stragglers(replace(finding, remedy=remedy), FIX)
        elif worst.kind == "copies":
            remedy = f"Check what {who} copies beyond its peers, and its PCIe link."
            yield run.for_stragglers(replace(finding, remedy=remedy, setting="nvidia-smi -q"), FIX)
