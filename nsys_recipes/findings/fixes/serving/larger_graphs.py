"""Capture CUDA graphs for the batch sizes that a server really decodes.

The evidence is decode steps that run eagerly and wait for their launches, and whose batches are
larger than all that replay a graph. A server without any graphs is host/launch_less.py's.
"""

from collections.abc import Iterator

from ....bundle.summary import Finding
from ....common.arrays import as_floats
from ....replay.ranges import Error, Gain
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal

FIX = Fix(
    "larger-graphs",
    "Capture CUDA graphs for up to {} tokens.",
    {"vllm": "--max-cudagraph-capture-size {}", "sglang": "--cuda-graph-max-bs-decode {}"},
    Error(0.2, 1.1),  # a profiler slows every launch
)

_SMALLEST_COST = 0.02


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it if only the larger decode steps run without a graph."""
    steps = run.served[run.served["kind"] == "decode"]
    has_graph = steps["replays_a_graph"].to_numpy(bool)
    if has_graph.all() or not has_graph.any():
        return
    numbers = as_floats(steps.merge(run.measured.steps[["rank", "step", "empty_ns"]]))
    tokens = numbers["batch_tokens"]
    empty_ns = numbers["empty_ns"]
    cost_ns = round((empty_ns[~has_graph] - empty_ns[has_graph].mean()).sum() / len(steps))
    cost_ns -= run.profiler_ns or 0
    are_larger = tokens[~has_graph].min() > tokens[has_graph].max()
    if not are_larger or cost_ns < _SMALLEST_COST * run.facts.step_ns:
        return
    largest, setting = round(tokens.max()), FIX.setting_in(run.job.framework)
    text = (
        f"Decode steps of over {tokens[has_graph].max():,.0f} tokens run without a CUDA graph, "
        f"which costs {run.facts.amount(cost_ns)}. They are {1 - has_graph.mean():.0%} of all."
    )
    finding = Finding(
        "empty",
        cost_ns,
        cost_ns,
        text,
        scenario="those steps as little empty as the others",
        remedy=FIX.remedy.format(f"{largest:,}"),
        setting=setting and setting.format(largest),
        evidence={"eager_share": float(1 - has_graph.mean()), "largest_tokens": largest},
    )
    yield Proposal(finding, FIX, gain=Gain(cost_ns), covers=("empty",))
