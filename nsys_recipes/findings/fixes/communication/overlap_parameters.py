"""Gather the updated parameters under the next forward pass.

The evidence is DP's all-gathers between the optimizer and that pass, as a sharded optimizer makes
them. Gathers during the passes, as in FSDP and ZeRO 3, rule it out. So do DeepSpeed, torchtitan and
JAX, which have no setting for it. Megatron's needs the gradients' overlap too.
"""

from collections.abc import Iterator
from functools import partial

from ....bundle.summary import Finding
from ....common.scenarios import OVERLAP_PARAMETERS
from ....replay.what_if import with_fix
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal
from . import overlap_gradients

FIX = Fix(
    OVERLAP_PARAMETERS,
    "Gather them during the forward pass.",
    {
        "megatron": "--overlap-grad-reduce --overlap-param-gather",
        "pytorch": "async_op=True, and a wait before each layer",
    },
)

# With more of the gathers during the passes, they overlap already.
_MOST_DURING_PASSES = 0.1


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it if all parameters are gathered before the forward pass begins."""
    during_ns, cost_ns = run.measured.signs[["gather_during_ns", "gather_between_ns"]].mean()
    may_have_a_setting = run.job.framework in ("megatron", "pytorch", None)
    if during_ns >= _MOST_DURING_PASSES * cost_ns or not may_have_a_setting:
        return
    finding = Finding(
        "dp",
        round(cost_ns),
        run.ceiling_ns("dp_exposed_ns"),
        f"Parameters are gathered before the forward pass begins, for "
        f"{run.part_of('dp', cost_ns)}.",
        scenario=OVERLAP_PARAMETERS,
        evidence={"transfer_ns": round(cost_ns)},
        basis=run.basis("dp"),
    )
    yield Proposal(
        finding,
        FIX,
        partial(with_fix, OVERLAP_PARAMETERS),
        covers=("dp",),
        needs=None if run.job.gradient_overlap else overlap_gradients.FIX,
    )
