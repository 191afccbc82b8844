"""Find out where the ranks of a hang are. A trace shows who never arrived, but not why."""

from collections.abc import Iterator

from .diagnosis import Diagnosis
from .fix import ANY, Fix, Proposal

FIX = Fix(
    "take-stacks",
    "Take the stacks of those ranks, or PyTorch's flight record.",
    {ANY: "py-spy dump --pid PID"},
)


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it for a hang."""
    return (Proposal(finding, FIX) for finding in run.faults("hang"))
