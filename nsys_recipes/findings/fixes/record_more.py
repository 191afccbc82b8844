"""Record what the capture lacks.

The evidence is time inside CUDA graphs that were traced whole, or waiting for an unrecorded rank.
"""

from collections.abc import Iterator
from dataclasses import replace

from ...bundle.summary import Finding
from .diagnosis import Diagnosis
from .fix import ANY, Fix, Proposal

FIX = Fix("record-more", "Record the graphs' kernels too.", {ANY: "--cuda-graph-trace=node"})


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it for a job with whole graphs, and for a late peer."""
    if (late := run.causes.late_peer) and run.next_capture:
        setting = run.next_capture.setting
        finding = replace(late.finding, remedy="Record more ranks.", setting=setting)
        yield Proposal(finding, FIX, covers=(late.role, "other"))
    if graph_ns := round(run.mean["graph_ns"]):
        text = (
            f"CUDA graphs that were traced whole hide what runs for {run.facts.amount(graph_ns)}."
        )
        yield Proposal(Finding("graph", graph_ns, None, text, evidence={"graph_ns": graph_ns}), FIX)
