"""The settings that describe a training job. A fix changes one of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Step = Callable[[int], None]  # trains for one step, given the step's number


@dataclass(frozen=True)
class Text:
    """A language model: a model type of transformers, or "megatron" for Megatron-Core's GPT."""

    family: str
    layers: int
    width: int
    heads: int
    length: int
    vocabulary: int = 8192

    def __str__(self) -> str:
        return f"{self.family}, {self.layers} layers of width {self.width}, {self.length} tokens"


@dataclass(frozen=True)
class Vision:
    """An image classifier of timm."""

    family: str
    pixels: int = 224
    layers: int | None = None  # to cut a vision transformer short

    def __str__(self) -> str:
        layers = f", {self.layers} layers" if self.layers else ""
        return f"{self.family}{layers}, {self.pixels} pixels"


@dataclass(frozen=True)
class Job:
    """A model and how it is trained. The defaults describe a job without a fault."""

    model: Text | Vision
    batch: int
    micro_batches: int = 1
    precision: Literal["fp32", "tf32", "autocast", "bf16"] = "autocast"
    attention: Literal["eager", "sdpa"] = "sdpa"
    optimizer: Literal["adamw", "fused-adamw", "cpu-adamw", "sgd"] = "adamw"
    compiled: bool = False
    graphed: bool = False
    data: Literal["device", "pageable", "pinned", "loader"] = "device"
    workers: int = 0
    sorts_per_sample: int = 0  # how slow the loader's data set is
    host_code: Literal["none", "histograms", "spectra"] = "none"
    empty_cache: bool = False

    ranks: int = 1
    mpi: bool = False  # the ranks average their gradients with mpi4py, and not with DDP
    collect_garbage: bool = False
    reduce_once: bool = True
    lengths: Literal["fixed", "random", "mean"] = "fixed"

    # These apply to Megatron-Core only.
    distributed_optimizer: bool = False
    overlap_gradients: bool = False
    overlap_parameters: bool = False
    experts: int = 0  # spread over all ranks
    hot_expert: bool = False

    @property
    def uses_megatron(self) -> bool:
        """Whether Megatron-Core runs the job, and not a plain PyTorch loop."""
        return self.model.family == "megatron"

    @property
    def warm_up_steps(self) -> int:
        """The steps before a steady state. A loader's workers start with batches in hand."""
        return 12 if self.workers else 4
