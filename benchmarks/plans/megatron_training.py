"""A step of Megatron-Core's GPT, with its own schedules, gradient buffers and optimizer.

It needs no Transformer Engine. Gradients are reduced after the last backward pass.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from megatron.core import distributed, parallel_state, tensor_parallel
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer import TransformerConfig, torch_norm

from .job import Job, Training


def _norm(_: type, config: Any, hidden_size: int, eps: float = 1e-5, **__: Any) -> Any:
    """A norm that allows sequence parallelism, which Megatron leaves to Transformer Engine."""
    norm = torch.nn.LayerNorm(hidden_size, eps=eps)
    for weight in norm.parameters():
        weight.sequence_parallel = config.sequence_parallel
    return norm


def _config(job: Job) -> Any:
    interleaved = job.chunks > 1
    return TransformerConfig(
        num_layers=job.work.layers,
        hidden_size=job.work.width,
        num_attention_heads=job.work.heads,
        tensor_model_parallel_size=job.tp,
        sequence_parallel=job.work.sequence_parallel and job.tp > 1,
        pipeline_model_parallel_size=job.pp,
        virtual_pipeline_model_parallel_size=job.chunks if interleaved else None,
        num_layers_in_first_pipeline_stage=job.outer_layers,
        num_layers_in_last_pipeline_stage=job.outer_layers,
        overlap_p2p_comm=interleaved,
        batch_p2p_comm=not interleaved,
        recompute_granularity="full" if job.recompute else None,
        recompute_method="uniform" if job.recompute else None,
        recompute_num_layers=1 if job.recompute else None,
        add_bias_linear=False,
        bf16=True,
        params_dtype=torch.bfloat16,
        pipeline_dtype=torch.bfloat16,
        finalize_model_grads_func=distributed.finalize_model_grads,
    )


def _chunk(job: Job, config: Any, number: int | None) -> Any:
    place = {"ignore_virtual": number is None, "vp_stage": number}
    gpt = GPTModel(
        config,
        get_gpt_layer_local_spec(),
        job.work.vocabulary,
        job.work.length,
        pre_process=parallel_state.is_pipeline_first_stage(**place),
        post_process=parallel_state.is_pipeline_last_stage(**place),
        vp_stage=number,
    )
    buffers = distributed.DistributedDataParallelConfig(
        use_distributed_optimizer=job.work.distributed_optimizer
    )
    return distributed.DistributedDataParallel(config, buffers, gpt.cuda().bfloat16())


def _mean_loss(losses: torch.Tensor) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    loss = losses.float().mean()
    return loss, {"loss": loss.detach()}


def set_up(job: Job) -> Training:
    """Set the job up on this rank."""
    work, interleaved = job.work, job.chunks > 1
    torch_norm.WrappedTorchNorm.__new__ = _norm
    parallel_state.initialize_model_parallel(job.tp, job.pp, job.chunks if interleaved else None)
    tensor_parallel.model_parallel_cuda_manual_seed(1)
    config = _config(job)
    chunks = [_chunk(job, config, n if interleaved else None) for n in range(job.chunks)]
    settings = OptimizerConfig(
        lr=1e-5,
        bf16=True,
        params_dtype=torch.bfloat16,
        use_distributed_optimizer=work.distributed_optimizer,
    )
    optimizer = get_megatron_optimizer(settings, chunks)
    positions = torch.arange(work.length, device="cuda").expand(1, -1)
    future = torch.ones(1, 1, work.length, work.length, dtype=torch.bool, device="cuda").triu(1)

    def forward(_: object, gpt: Any) -> tuple[Any, Callable[..., Any]]:
        batch = {"text": torch.randint(work.vocabulary, (1, work.length))}
        tokens = tensor_parallel.broadcast_data(["text"], batch, torch.int64)["text"]
        return gpt(tokens, positions, future, labels=tokens), _mean_loss

    def step() -> None:
        for chunk in chunks:
            chunk.zero_grad_buffer()
        optimizer.zero_grad()
        losses = get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=[itertools.repeat(None) for _ in chunks],
            model=chunks,
            num_microbatches=job.micro_batches,
            seq_length=work.length,
            micro_batch_size=1,
        )
        optimizer.step()
        if losses:
            total = torch.stack([entry["loss"] for entry in losses]).sum()
            torch.distributed.all_reduce(total, group=parallel_state.get_data_parallel_group())

    return Training(step, [len(chunk.module.decoder.layers) for chunk in chunks])
