"""The words with which warnings say how to record, for each profiler."""

from typing import NamedTuple

from ...label.ranks.job import Job


class Advice(NamedTuple):
    """One profiler's options, as parts of sentences."""

    for_ids: str  # what records the communicators
    for_steps: str  # what records chosen steps
    for_graphs: str  # a clause on what shows the kernels in CUDA graphs, if it takes an option
    against_loss: str  # a sentence


_OF_NSYS = Advice(
    "-t cuda,nvtx",
    "--capture-range=cudaProfilerApi",
    "inside CUDA graphs it needs --cuda-graph-trace=node, and ",
    "Record fewer steps with --capture-range=cudaProfilerApi, or add --cuda-flush-interval=1000.",
)
_OF_PYTORCH = Advice(
    "ProfilerActivity.CPU in a recent PyTorch",
    "torch.profiler.schedule",
    "",
    "Record fewer steps with torch.profiler.schedule.",
)


def advice_for(job: Job) -> Advice:
    """Return the options of the profiler that recorded a job."""
    return _OF_NSYS if job.ranks[0].recording.origin.needs_nvtx else _OF_PYTORCH
