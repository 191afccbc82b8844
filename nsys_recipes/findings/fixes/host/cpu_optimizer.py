"""Update the weights on the GPU, rather than on the CPU.

The evidence is a GPU that is empty during an optimizer's update which is named after the CPU, or
which launches no kernel. An update that is merely slow to launch its kernels is not this.
"""

from collections.abc import Iterator

from ....common.vocabulary import Activity
from ....replay.ranges import REPLAYED
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal
from .pauses import Cause, wherever_it_shows

FIX = Fix(
    "cpu-optimizer",
    "Keep the optimizer on the GPU if it fits, or give it more cores.",
    {
        "megatron": "drop --optimizer-cpu-offload",
        "torchtitan": "drop --training.enable_cpu_offload",
        "deepspeed": '"offload_optimizer": {"device": "none"}',
        "pytorch": "AdamW(fused=True)",
    },
    REPLAYED,
)


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it wherever a GPU waits for the optimizer on the CPU."""
    return wherever_it_shows(run, FIX, Cause((Activity.OPTIMIZER,), "the optimizer on the CPU"))
