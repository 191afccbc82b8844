"""A step of torchtitan's own trainer and Llama 3, in BF16. Its data parallelism is FSDP."""

import dataclasses
import sys
from collections.abc import Iterator
from typing import Any
from unittest.mock import MagicMock

import torch

from .job import Job, Training

_SCHEDULES = {
    "1f1b": "1F1B",
    "gpipe": "GPipe",
    "interleaved": "Interleaved1F1B",
    "interleaved-zero-bubble": "InterleavedZeroBubble",
    "zbv": "ZBVZeroBubble",
    "dualpipev": "DualPipeV",
}


def _options(job: Job) -> list[str]:
    options = {
        "model.name": "plans",
        "model.flavor": "plans",
        "model.hf_assets_path": ".",
        "metrics.log_freq": 1,
        "training.dtype": "bfloat16",  # Without FSDP it would compute in FP32.
        "training.seq_len": job.work.length,
        "training.local_batch_size": job.micro_batches,
        "activation_checkpoint.mode": "full" if job.recompute else "none",
        "parallelism.tensor_parallel_degree": job.tp,
        "parallelism.data_parallel_shard_degree": job.dp,
        "parallelism.pipeline_parallel_degree": job.pp,
        "parallelism.pipeline_parallel_schedule": _SCHEDULES[job.schedule],
        "parallelism.pipeline_parallel_first_stage_less_layers": 0,
        "parallelism.pipeline_parallel_last_stage_less_layers": 0,
    }
    return [word for name, value in options.items() for word in (f"--{name}", str(value))]


def _trainer(job: Job) -> Any:
    for unused in ("datasets", "datasets.distributed"):  # torchtitan imports them in any case.
        sys.modules[unused] = MagicMock()
    from torchtitan.config import ConfigManager
    from torchtitan.protocols import train_spec
    from torchtitan.train import Trainer

    def batches(**_: Any) -> Iterator[tuple[dict[str, torch.Tensor], torch.Tensor]]:
        while True:
            tokens = torch.randint(job.work.vocabulary, (job.micro_batches, job.work.length))
            yield {"input": tokens}, tokens.clone()

    llama = train_spec.get_train_spec("llama3")
    model = dataclasses.replace(
        llama.model_args["debugmodel"],
        dim=job.work.width,
        n_layers=job.work.layers,
        n_heads=job.work.heads,
        vocab_size=job.work.vocabulary,
    )
    spec = dataclasses.replace(
        llama, model_args={"plans": model}, build_tokenizer_fn=None, build_dataloader_fn=batches
    )
    train_spec.register_train_spec("plans", spec)
    return Trainer(ConfigManager().parse_args(_options(job)))


def set_up(job: Job) -> Training:
    """Set the job up on this rank."""
    trainer = _trainer(job)
    # It would reset the allocator's peaks whenever it logs.
    trainer.metrics_processor.device_memory_monitor.reset_peak_stats = lambda: None
    batches = trainer.batch_generator(trainer.dataloader)

    def step() -> None:
        trainer.step += 1
        trainer.train_step(batches)

    return Training(step, [len(part.layers) for part in trainer.model_parts])
