"""The settings that describe a pipeline-parallel job, and the names of changes to them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

Schedule = Literal["1f1b", "gpipe", "interleaved", "interleaved-zero-bubble", "zbv", "dualpipev"]

_USUAL_CHUNKS = 2  # of a schedule that needs several


@dataclass(frozen=True)
class Work:
    """A model and its batch, which all jobs of a family share. A micro-batch is one sequence."""

    framework: Literal["megatron", "torchtitan"]
    layers: int
    width: int
    heads: int
    length: int
    sequences: int  # in the global batch
    vocabulary: int = 4096

    # These apply to Megatron-Core only. torchtitan always shards both.
    distributed_optimizer: bool = False
    sequence_parallel: bool = False


@dataclass(frozen=True)
class Job:
    """One way to spread the work over ranks."""

    work: Work
    tp: int = 1
    pp: int = 1
    dp: int = 1
    schedule: Schedule = "1f1b"
    chunks: int = 1
    recompute: bool = False
    outer_layers: int | None = None  # in Megatron's first and last stage, if these differ
    slow_rank: int | None = None  # It has a third less of the GPU.
    profiler: Literal["none", "nsys", "pytorch"] = "nsys"

    @property
    def ranks(self) -> int:
        """How many processes run it."""
        return self.tp * self.pp * self.dp

    @property
    def micro_batches(self) -> int:
        """How many go through each pipeline in a step."""
        return self.work.sequences // self.dp

    @property
    def layout(self) -> dict[str, int]:
        """The sizes other than 1."""
        sizes = {"tp": self.tp, "pp": self.pp, "dp": self.dp}
        return {axis: size for axis, size in sizes.items() if size > 1}

    def scenario(self, rerun: "Job") -> str:
        """How a user asks for the rerun from this job. Empty if they follow the same plan."""
        changes = []
        if rerun.layout != self.layout:
            changes.append("layout=" + "-".join(f"{k}{size}" for k, size in rerun.layout.items()))
        if rerun.schedule != self.schedule:
            changes.append(f"schedule={rerun.schedule}")
        if rerun.chunks not in (1, max(self.chunks, _USUAL_CHUNKS)):
            changes.append(f"chunks={rerun.chunks}")
        if rerun.recompute != self.recompute:
            changes.append(f"recompute={'full' if rerun.recompute else 'none'}")
        return ",".join(changes)


class Training(NamedTuple):
    """A job that is set up on one rank."""

    step: Callable[[], None]
    layers: list[int]  # in each of the rank's chunks
