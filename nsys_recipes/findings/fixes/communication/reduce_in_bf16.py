"""Reduce the gradients in BF16, which halves their bytes.

The evidence is exposed DP communication, and reductions whose kernels sum FP32 in a job that
multiplies in BF16. torchtitan 0.2 has no setting for it.
"""

from collections.abc import Iterator

from ....bundle.summary import Finding
from ....replay.changes.data_parallel import reductions
from ....replay.changes.factors import with_work
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal

FIX = Fix(
    "reduce-in-bf16",
    "Reduce them in BF16.",
    {
        "megatron": "--grad-reduce-in-bf16",
        "deepspeed": '"communication_data_type": "bf16"',
        "pytorch": "reduce_dtype=torch.bfloat16 (FSDP), or bf16_compress_hook (DDP)",
    },
)

_SHARE_OF_THE_BYTES = 0.5


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it if the gradients of a BF16 job are reduced in FP32."""
    job = run.job
    if (job.gradient_dtype, job.matmul_dtype) != ("fp32", "bf16") or job.framework == "torchtitan":
        return
    cost_ns = round(run.mean["dp_exposed_ns"] - run.unseen_ns.get("dp", 0))
    finding = Finding(
        "dp",
        cost_ns,
        run.ceiling_ns("dp_exposed_ns"),
        f"Gradients are reduced in FP32, and DP is exposed for {run.part_of('dp', cost_ns)}.",
        scenario="DP's reductions in half the time",
        evidence={"exposed_ns": cost_ns},
        caveat="Check the loss.",
        basis=run.basis("dp"),
    )
    yield Proposal(
        finding,
        FIX,
        lambda predictor, case: with_work(case, reductions(predictor.graph), _SHARE_OF_THE_BYTES),
        covers=("dp",),
    )
