"""Take messages between hosts out of the step.

The evidence is a GPU that is empty during a call to MPI or Gloo. Such a call may also be waiting
for a late host, which the trace cannot tell from a slow message.
"""

from collections.abc import Iterator

from ....common.vocabulary import Activity
from ....replay.ranges import REPLAYED
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal
from .pauses import Cause, wherever_it_shows

FIX = Fix(
    "host-messages",
    "Send those tensors through NCCL, or only every so many steps.",
    {"pytorch": 'new_group(backend="nccl")'},
    REPLAYED,
)


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it wherever a GPU waits for MPI or Gloo."""
    return wherever_it_shows(run, FIX, Cause((Activity.MESSAGES,), "MPI or Gloo"))
