"""Reduce the gradients once a step, rather than once for each micro-batch.

The evidence is the same reductions in each of a step's several backward passes. With sharded
gradients, reducing once means to keep them whole until then, which takes memory.
"""

from collections.abc import Iterator
from functools import partial

from ....bundle.summary import Finding
from ....common.scenarios import REDUCE_ONCE
from ....replay.what_if import with_fix
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal

FIX = Fix(
    REDUCE_ONCE,
    "Reduce only in the last micro-batch.",
    {
        "deepspeed": '"zero_optimization": {"stage": 1}',
        "pytorch": "with model.no_sync():",
    },
)
_WITH_FSDP = "set_requires_gradient_sync(False) (FSDP2), or no_sync() (FSDP1)"


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it if each backward pass reduces the gradients."""
    signs = run.measured.signs
    rounds = int(signs["reduction_rounds"].min())
    if rounds == 1:
        return
    cost_ns = round(signs["reduce_during_ns"].mean() * (rounds - 1) / rounds)
    is_deepspeed = run.job.framework == "deepspeed"
    is_sharded = is_deepspeed or signs["gather_during_ns"].any()
    text = (
        f"Gradients are reduced in each of {rounds} micro-batches. All but the last are needless, "
        f"and take {run.part_of('dp', cost_ns)}, hidden or not."
    )
    finding = Finding(
        "dp",
        cost_ns,
        round(run.facts.on_any_path(run.by_rank["dp_total_ns"])),
        text,
        scenario=REDUCE_ONCE,
        setting=_WITH_FSDP if is_sharded and not is_deepspeed else None,
        evidence={"reductions": rounds, "needless_transfer_ns": cost_ns},
        caveat="Whole gradients then need memory." if is_sharded else None,
        basis=run.basis("dp"),
    )
    yield Proposal(finding, FIX, partial(with_fix, REDUCE_ONCE), covers=("dp",))
