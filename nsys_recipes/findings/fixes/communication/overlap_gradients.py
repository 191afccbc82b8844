"""Reduce the gradients under the last backward pass.

The evidence is reductions that are launched only once that pass is over. It is ruled out if they
are launched during it, however little they then overlap; and under torchtitan and JAX, which have
no setting for it.
"""

from collections.abc import Iterator
from functools import partial

from ....bundle.summary import Finding
from ....common.scenarios import OVERLAP_GRADIENTS
from ....replay.what_if import with_fix
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal

FIX = Fix(
    OVERLAP_GRADIENTS,
    "Reduce them during the backward pass.",
    {
        "megatron": "--overlap-grad-reduce",
        "deepspeed": '"zero_optimization": {"overlap_comm": true}',
        "pytorch": "DistributedDataParallel or FSDP, which do so by default",
    },
)


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it if the gradients are reduced after the backward pass."""
    if run.job.gradient_overlap is not False or run.job.framework in ("torchtitan", "jax"):
        return
    if run.pipeline and run.pipeline.update.shards_weights:  # PyTorch's pipelines offer no way
        return
    cost_ns = round(run.measured.signs["reduce_between_ns"].mean())
    finding = Finding(
        "dp",
        cost_ns,
        run.ceiling_ns("dp_exposed_ns"),
        f"Gradients are reduced only after the backward pass, for {run.part_of('dp', cost_ns)}.",
        scenario=OVERLAP_GRADIENTS,
        evidence={"transfer_ns": cost_ns},
        caveat="No more can hide than the last backward pass takes.",
        basis=run.basis("dp"),
    )
    yield Proposal(
        finding,
        FIX,
        partial(with_fix, OVERLAP_GRADIENTS),
        covers=("dp",),
    )
