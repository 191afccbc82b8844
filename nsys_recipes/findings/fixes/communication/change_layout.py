"""Keep each TP group within one node.

The evidence is exposed TP transfer in groups that span nodes. The trace has no TP call within a
node, so the gain is unknown.
"""

from collections.abc import Iterator

from ....bundle.summary import Finding
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal

FIX = Fix(
    "change-layout",
    "Keep each TP group within one node, by placing the ranks so or lowering TP.",
    {
        "megatron": "--tensor-model-parallel-size",
        "torchtitan": "--parallelism.tensor_parallel_degree",
        "vllm": "--tensor-parallel-size",
        "sglang": "--tp-size",
    },
)

_SMALLEST_COST = 0.05


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it if TP's transfer is exposed, and its groups span nodes."""
    groups = run.measured.communicators.query("role == 'tp'")["ranks"]
    nodes = max((len(run.facts.nodes_of(ranks)) for ranks in groups), default=1)
    cost_ns = round(run.mean["tp_exposed_transfer_ns"])
    if nodes > 1 and cost_ns >= _SMALLEST_COST * run.facts.step_ns:
        exposed = run.facts.amount(cost_ns)
        text = f"TP groups span {nodes} nodes, and their transfer is exposed for {exposed}."
        evidence = {"nodes": nodes, "exposed_transfer_ns": cost_ns}
        finding = Finding("tp", cost_ns, run.ceiling_ns("tp_exposed_ns"), text, evidence=evidence)
        yield Proposal(finding, FIX, covers=("tp",))
