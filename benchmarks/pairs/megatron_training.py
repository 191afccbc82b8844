"""A step of Megatron-Core's GPT, with its own gradient buckets and optimizer.

It uses data and expert parallelism, and needs no Transformer Engine.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from megatron.core import distributed, parallel_state, tensor_parallel
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.moe import moe_utils

from .job import Job, Step, Text

_BUCKET_PARAMETERS = 12_000_000
_HOT_EXPERT = 2
_HOT_BONUS = 2.0  # on a logit whose standard deviation is 1


def _route_at_random(router: Any, job: Job) -> None:
    """Replace an untrained router's choices by even ones, or by ones that favour one expert."""
    learned = router.gating
    bonus = torch.zeros(job.experts, device="cuda")
    bonus[_HOT_EXPERT] = _HOT_BONUS if job.hot_expert else 0

    def gating(hidden: torch.Tensor) -> torch.Tensor:
        logits = learned(hidden)  # It stays in the graph, as every parameter needs a gradient.
        return logits * 0 + torch.randn_like(logits) + bonus.to(logits.dtype)

    router.gating = gating


def _model(job: Job, text: Text) -> Any:
    config = TransformerConfig(
        num_layers=text.layers,
        hidden_size=text.width,
        num_attention_heads=text.heads,
        num_moe_experts=job.experts or None,
        expert_model_parallel_size=job.ranks if job.experts else 1,
        moe_token_dispatcher_type="alltoall",
        add_bias_linear=False,
        bf16=True,
        params_dtype=torch.bfloat16,
        finalize_model_grads_func=distributed.finalize_model_grads,
    )
    layer_spec = get_gpt_layer_local_spec(job.experts or None)
    gpt = GPTModel(config, layer_spec, text.vocabulary, text.length).cuda().bfloat16()
    if job.experts:
        moe_utils.te_general_gemm = None  # 0.16 leaves it undefined without Transformer Engine.
        for layer in gpt.decoder.layers:
            _route_at_random(layer.mlp.router, job)
    buckets = distributed.DistributedDataParallelConfig(
        use_distributed_optimizer=job.distributed_optimizer,
        overlap_grad_reduce=job.overlap_gradients,
        overlap_param_gather=job.overlap_parameters,
        bucket_size=_BUCKET_PARAMETERS if job.overlap_gradients else None,
    )
    model = distributed.DistributedDataParallel(config, buckets, gpt)
    if job.overlap_gradients:
        config.no_sync_func = model.no_sync
    return model


def _mean_loss(losses: torch.Tensor) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    return losses.float().mean(), {}


def make_step(job: Job) -> Step:
    """Set the job up on this rank."""
    text = job.model
    assert isinstance(text, Text)
    expert_ranks = job.ranks if job.experts else 1
    parallel_state.initialize_model_parallel(expert_model_parallel_size=expert_ranks)
    tensor_parallel.model_parallel_cuda_manual_seed(0)
    model = _model(job, text)
    settings = OptimizerConfig(
        lr=1e-5,
        bf16=True,
        params_dtype=torch.bfloat16,
        use_distributed_optimizer=job.distributed_optimizer,
        overlap_param_gather=job.overlap_parameters,
    )
    optimizer = get_megatron_optimizer(settings, [model])
    with torch.device("cuda"):
        data = itertools.repeat(torch.randint(text.vocabulary, (job.batch, text.length)))
        positions = torch.arange(text.length).repeat(job.batch, 1)
        future = ~torch.ones(1, 1, text.length, text.length, dtype=torch.bool).tril()

    def forward(batches: Iterator[torch.Tensor], gpt: Any) -> tuple[Any, Callable[..., Any]]:
        tokens = next(batches)
        return gpt(tokens, positions, future, labels=tokens), _mean_loss

    def step(_: int) -> None:
        model.zero_grad_buffer()
        optimizer.zero_grad()
        get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=data,
            model=[model],
            num_microbatches=job.micro_batches,
            seq_length=text.length,
            micro_batch_size=job.batch,
        )
        optimizer.step()

    return step
