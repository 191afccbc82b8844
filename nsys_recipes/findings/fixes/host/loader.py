"""Load batches ahead of time, in other processes.

The evidence is a GPU that is empty while the host is in a DataLoader, or in a range that is named
after loading. Too few workers show in bursts: all hand over a batch, and then all are busy.
"""

from collections.abc import Iterator

from ....common.vocabulary import Activity
from ....replay.ranges import REPLAYED
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal
from .pauses import Cause, wherever_it_shows

FIX = Fix(
    "loader",
    "Give the data loader more workers, for example.",
    {
        "megatron": "--num-workers 8",
        "torchtitan": "--training.dataloader.num_workers 8",
        "deepspeed": "deepspeed_io(dataset, num_local_io_workers=8)",
        "pytorch": "DataLoader(num_workers=8, persistent_workers=True)",
    },
    REPLAYED,
)


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it wherever a GPU waits for the data loader."""
    return wherever_it_shows(run, FIX, Cause((Activity.LOADER,), "the data loader"))
