"""The fixes for memory. They gain no time, and analyses/memory/risks.py has their evidence."""

from collections.abc import Iterator
from dataclasses import replace

from ...analyses.memory.risks import of_memory
from .diagnosis import Diagnosis
from .fix import Fix, Proposal
from .host import allocator

RECOMPUTE = Fix(
    "recompute",
    "Recompute activations, or shard the optimizer.",
    {
        "megatron": "--recompute-granularity selective",
        "torchtitan": "--activation_checkpoint.mode full",
        "pytorch": "torch.utils.checkpoint.checkpoint",
    },
)
FIND_LEAK = Fix(
    "find-leak", "Look for tensors that outlive their step, such as losses kept without detach()."
)
_UNUSED_POOL = replace(allocator.FIX, remedy="Let the pool's blocks grow and shrink.")

_BY_NAME = {fix.name: fix for fix in (RECOMPUTE, FIND_LEAK, _UNUSED_POOL)}


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose each memory finding's fix. To recompute is ruled out if it is on, or in inference."""
    for finding in of_memory(run.measured, run.facts):
        fix = _BY_NAME[finding.fix or ""]
        is_ruled_out = fix is RECOMPUTE and (run.job.recompute or not run.trains)
        yield Proposal(finding, None if is_ruled_out else fix)
