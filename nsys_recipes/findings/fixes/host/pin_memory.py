"""Copy to the GPU from pinned memory.

The evidence is time in large copies that the trace says are from pageable memory. The driver stages
those through a buffer while the host waits. Copies within or between GPUs, or from pinned memory,
never count. Pinned copies are taken to run at the rate of the GPU's PCIe link, on the same stream.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from ....common.text import significant, size
from ....common.vocabulary import Activity
from ....replay.changes.host import with_pageable_copies, without_activities
from ....replay.engine import Durations
from ....replay.predictor import Predictor
from ....replay.ranges import SUPPOSED
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal
from . import cpu_optimizer, pauses

FIX = Fix(
    "pin-memory",
    "Pin that memory.",
    {
        "torchtitan": "--training.dataloader.pin_memory",
        "pytorch": "DataLoader(pin_memory=True), .to(device, non_blocking=True)",
    },
    SUPPOSED,
)

# Pinned copies reached the first rate on an H200, with PCIe 5. PCIe 4 has half of it.
_PCIE_5_GB_S = 50
_PCIE_4_GB_S = 25
_HAS_PCIE_5 = re.compile(r"\bG?[HB]\d00|\bH20\b")

_CAUSE = pauses.Cause((Activity.PAGEABLE,), "copies from pageable memory")


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it if copies from pageable memory take a notable part of the step."""
    yield from pauses.for_stragglers(run, FIX, _CAUSE)
    per_step = run.measured.signs[["pageable_ns", "pageable_bytes"]].sum() / len(
        run.measured.analysed_steps
    )
    cost_ns, copied = per_step
    if cost_ns < pauses.SMALLEST_COST * run.facts.step_ns or cpu_optimizer.makes_a_round_trip(run):
        return
    has_pcie_5 = _HAS_PCIE_5.search(str(run.measured.ranks["gpu"].iloc[0]))
    gb_s = copied / cost_ns
    factor = min(gb_s / (_PCIE_5_GB_S if has_pcie_5 else _PCIE_4_GB_S), 1)

    def change(predictor: Predictor, case: Durations) -> Durations:
        graph = predictor.graph
        case = with_pageable_copies(graph, case, factor)
        return without_activities(graph, case, _CAUSE.activities)

    text = (
        f"Copies from pageable memory take {run.facts.amount(cost_ns)}: {size(copied)} at "
        f"{significant(gb_s)} GB/s."
    )
    finding = replace(
        pauses.of_hosts(run, cost_ns, text),
        kind="empty",
        place=run.time_lost.place(_CAUSE.activities),
        evidence={"copy_ns": round(cost_ns), "bytes": round(copied), "gb_s": gb_s},
        scenario="those copies at the rate of pinned ones",
    )
    yield Proposal(finding, FIX, change, covers=("empty",))
