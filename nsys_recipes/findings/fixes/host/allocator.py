"""Stop the allocator from giving memory back to the driver and asking for it again.

The evidence is a GPU that is empty during cudaFree, cudaMalloc and their like. PyTorch frees its
cache when memory runs short, and when the program calls empty_cache().
"""

from collections.abc import Iterator

from ....common.vocabulary import Activity
from ....replay.ranges import REPLAYED
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal
from .pauses import Cause, wherever_it_shows

FIX = Fix(
    "allocator",
    "Use less memory, and call no empty_cache().",
    {
        "pytorch": "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
    },
    REPLAYED,
)


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it wherever a GPU waits for the allocator."""
    return wherever_it_shows(
        run, FIX, Cause((Activity.ALLOCATOR,), "the allocator to free or get memory")
    )
