"""The pairs.

A prediction may be developed on the set "developed". The set "checked" has other models and sizes,
and tests it: look at those reruns only after predicting them. The set "extra" has no reruns, and
shows what further options of nsys record.
"""

from dataclasses import dataclass, replace
from typing import Any

from .job import Job, Text, Vision

# The profilers: PyTorch's with one of its options, or nsys with its options.
SHAPES = "pytorch record_shapes"
STACKS = "pytorch with_stack"
NSYS = "nsys -t cuda,nvtx -s none"
NSYS_SAMPLES = "nsys -t cuda,nvtx,osrt -s none --python-sampling=true"
NSYS_BACKTRACES = (
    "nsys -t cuda,nvtx,osrt -s process-tree --python-sampling=true"
    " --cudabacktrace=all --python-backtrace=cuda"
)
NSYS_MPI = "nsys -t cuda,nvtx,mpi -s none --mpi-impl=mpich"

# What each fix changes in a job.
FIXES: dict[str, dict[str, Any]] = {
    "fused-attention": {"attention": "sdpa"},
    "compile": {"compiled": True},
    "lower-precision": {"precision": "autocast"},
    "launch-less": {"graphed": True},
    "pin-memory": {"data": "pinned"},
    "loader": {"workers": 8},
    "host-code": {"host_code": "none"},
    "cpu-optimizer": {"optimizer": "adamw"},
    "allocator": {"empty_cache": False},
    "overlap-parameters": {"overlap_parameters": True},
    "overlap-gradients": {"overlap_gradients": True},
    "host-pauses": {"collect_garbage": False},
    "reduce-once": {"reduce_once": True},
    "balance-data": {"lengths": "mean"},
    "balance-experts": {"hot_expert": False},
}


@dataclass(frozen=True)
class Pair:
    """A job, the fix that it lacks and the profiler that records it."""

    name: str
    fix: str | None
    profiler: str
    before: Job
    profiled_steps: int = 4

    @property
    def after(self) -> Job:
        """The same job with the fix."""
        return replace(self.before, **FIXES[self.fix]) if self.fix else self.before

    @property
    def description(self) -> str:
        """The job in one line: its model, batch and precision, and what else is not the default."""
        job = self.before
        defaults = vars(Job(job.model, job.batch, precision=job.precision))
        others = [f"{key}={value}" for key, value in vars(job).items() if value != defaults[key]]
        return ", ".join([str(job.model), f"batch {job.batch}", job.precision, *others])


_LOGGING = Job(Text("llama", 4, 1536, 12, 1024), 16, precision="bf16", host_code="histograms")

# fmt: off
_DEVELOPED = [
    Pair("attention-llama", "fused-attention", SHAPES,
         Job(Text("llama", 4, 2048, 16, 4096), 2, precision="bf16", attention="eager")),
    Pair("attention-gpt2", "fused-attention", NSYS,
         Job(Text("gpt2", 4, 1024, 16, 1024), 24, precision="bf16", attention="eager")),
    Pair("attention-bert-fp32", "fused-attention", STACKS,
         Job(Text("bert", 4, 768, 12, 2048), 4, precision="fp32", attention="eager")),
    Pair("compile-llama", "compile", NSYS,
         Job(Text("llama", 3, 2048, 16, 1024, 32000), 16, precision="bf16")),
    Pair("compile-gpt2", "compile", SHAPES,
         Job(Text("gpt2", 4, 1024, 16, 512), 64, precision="bf16")),
    Pair("compile-vit", "compile", STACKS,
         Job(Vision("vit_base_patch16_224", layers=4), 256)),
    Pair("precision-llama", "lower-precision", SHAPES,
         Job(Text("llama", 3, 1536, 12, 1024), 12, precision="fp32")),
    Pair("precision-bert-tf32", "lower-precision", NSYS,
         Job(Text("bert", 4, 1024, 16, 512), 64, precision="tf32")),
    Pair("precision-resnet", "lower-precision", STACKS,
         Job(Vision("resnet50"), 128, precision="fp32", optimizer="sgd")),
    Pair("graph-resnet", "launch-less", NSYS,
         Job(Vision("resnet101", 64), 16, optimizer="sgd")),
    Pair("graph-vit", "launch-less", SHAPES,
         Job(Vision("vit_tiny_patch16_224"), 8)),
    Pair("graph-mobilenet", "launch-less", STACKS,
         Job(Vision("mobilenetv3_large_100", 160), 32, optimizer="fused-adamw")),
    Pair("pin-resnet", "pin-memory", NSYS,
         Job(Vision("resnet18"), 512, optimizer="sgd", data="pageable")),
    Pair("pin-vit", "pin-memory", SHAPES,
         Job(Vision("vit_base_patch32_384", 384, layers=6), 256, data="pageable")),
    Pair("pin-resnet-micro", "pin-memory", STACKS,
         Job(Vision("resnet26", 256), 128, micro_batches=2, optimizer="sgd", data="pageable")),
    Pair("loader-gpt2", "loader", STACKS,
         Job(Text("gpt2", 4, 1024, 16, 1024), 32, data="loader", sorts_per_sample=6)),
    Pair("host-code-llama", "host-code", NSYS_SAMPLES, _LOGGING),
    Pair("cpu-optimizer-bert", "cpu-optimizer", SHAPES,
         Job(Text("bert", 4, 768, 12, 512), 96, optimizer="cpu-adamw")),
    Pair("allocator-llama", "allocator", NSYS,
         Job(Text("llama", 4, 1536, 12, 1024), 16, precision="bf16", empty_cache=True)),
    Pair("overlap-parameters-dp2", "overlap-parameters", NSYS,
         Job(Text("megatron", 6, 1024, 16, 1024), 4, precision="bf16", ranks=2,
             distributed_optimizer=True, overlap_gradients=True)),
    Pair("host-pauses-llama", "host-pauses", STACKS,
         Job(Text("llama", 3, 1024, 8, 1024), 16, precision="bf16", ranks=4, collect_garbage=True),
         profiled_steps=8),
]

_CHECKED = [
    Pair("attention-qwen2", "fused-attention", NSYS,
         Job(Text("qwen2", 3, 1536, 12, 3072), 4, precision="bf16", attention="eager")),
    Pair("attention-neox", "fused-attention", STACKS,
         Job(Text("gpt_neox", 4, 2048, 32, 2048), 4, precision="bf16", attention="eager")),
    Pair("attention-opt", "fused-attention", SHAPES,
         Job(Text("opt", 5, 1280, 20, 1536), 12, precision="bf16", attention="eager")),
    Pair("compile-gemma", "compile", SHAPES,
         Job(Text("gemma", 3, 1536, 12, 768, 16384), 32, precision="bf16")),
    Pair("compile-neox", "compile", NSYS,
         Job(Text("gpt_neox", 3, 2560, 20, 512), 32, precision="bf16")),
    Pair("compile-mixer", "compile", STACKS,
         Job(Vision("mixer_s16_224"), 384)),
    Pair("precision-opt", "lower-precision", NSYS,
         Job(Text("opt", 3, 2048, 32, 512), 20, precision="fp32")),
    Pair("precision-qwen2-tf32", "lower-precision", STACKS,
         Job(Text("qwen2", 4, 1792, 14, 2048), 8, precision="tf32")),
    Pair("precision-vgg", "lower-precision", SHAPES,
         Job(Vision("vgg16_bn"), 96, precision="fp32", optimizer="sgd")),
    Pair("graph-convnext", "launch-less", NSYS,
         Job(Vision("convnext_tiny", 128), 8)),
    Pair("graph-regnet", "launch-less", SHAPES,
         Job(Vision("regnety_016", 128), 16, optimizer="sgd")),
    Pair("graph-swin", "launch-less", STACKS,
         Job(Vision("swin_tiny_patch4_window7_224"), 8, optimizer="fused-adamw")),
    Pair("pin-mixer", "pin-memory", STACKS,
         Job(Vision("mixer_b32_224"), 640, data="pageable")),
    Pair("pin-convnext", "pin-memory", NSYS,
         Job(Vision("convnext_atto", 320), 256, data="pageable")),
    Pair("pin-vgg-micro", "pin-memory", SHAPES,
         Job(Vision("vgg11", 192), 160, micro_batches=3, optimizer="sgd", data="pageable")),
    Pair("loader-opt-bursty", "loader", SHAPES,
         Job(Text("opt", 4, 1536, 12, 1024), 24, data="loader", workers=2, sorts_per_sample=20)),
    Pair("host-code-neox", "host-code", STACKS,
         Job(Text("gpt_neox", 3, 2048, 16, 1024), 16, precision="bf16", host_code="spectra")),
    Pair("cpu-optimizer-qwen2", "cpu-optimizer", NSYS,
         Job(Text("qwen2", 3, 896, 14, 2048), 16, optimizer="cpu-adamw")),
    Pair("allocator-convnext", "allocator", SHAPES,
         Job(Vision("convnext_tiny"), 192, empty_cache=True)),
    Pair("overlap-gradients-dp2", "overlap-gradients", NSYS,
         Job(Text("megatron", 5, 1280, 10, 1024), 6, micro_batches=2, precision="bf16", ranks=2)),
    Pair("reduce-once-qwen2", "reduce-once", SHAPES,
         Job(Text("qwen2", 3, 896, 14, 1024), 4, micro_batches=3, precision="bf16", ranks=4,
             reduce_once=False)),
    Pair("balance-data-neox", "balance-data", NSYS,
         Job(Text("gpt_neox", 3, 1024, 8, 2048), 12, precision="bf16", ranks=4, lengths="random")),
    Pair("overlap-parameters-dp4", "overlap-parameters", SHAPES,
         Job(Text("megatron", 8, 768, 12, 512), 8, micro_batches=2, precision="bf16", ranks=4,
             distributed_optimizer=True, overlap_gradients=True)),
    Pair("balance-experts-ep4", "balance-experts", NSYS,
         Job(Text("megatron", 2, 1024, 8, 512), 12, precision="bf16", ranks=4, experts=8,
             hot_expert=True)),
]

_EXTRA = [
    Pair("host-code-llama-backtraces", None, NSYS_BACKTRACES, _LOGGING),
    Pair("mpi-gpt2", None, NSYS_MPI, Job(Text("gpt2", 2, 768, 12, 1024), 32, ranks=2, mpi=True)),
]
# fmt: on

SETS = {"developed": _DEVELOPED, "checked": _CHECKED, "extra": _EXTRA}
PAIRS = {pair.name: pair for pairs in SETS.values() for pair in pairs}
SET_OF = {pair.name: name for name, pairs in SETS.items() for pair in pairs}
