"""Spell what a set-up changes in the settings of the job's framework."""

import math
from collections.abc import Iterator

from ...common import vocabulary as names
from ..schedules.actions import Runtime
from .model import Model
from .setups import Layers, Setup, rule_of

# The names of the schedules in torchtitan. PyTorch's classes put "Schedule" before them.
_PYTORCH_SCHEDULES = {
    names.ONE_F_ONE_B: "1F1B",
    names.GPIPE: "GPipe",
    names.INTERLEAVED: "Interleaved1F1B",
    names.INTERLEAVED_ZERO_BUBBLE: "InterleavedZeroBubble",
    names.ZBV: "ZBVZeroBubble",
    names.DUALPIPEV: "DualPipeV",
}
_TITAN = "--parallelism.pipeline_parallel"
_TITANS_USUAL_CHUNKS = 2

# torchtitan's first and last stage are tried with up to so many layers fewer.
_MOST_FEWER = 4


def megatron_split(layers: Layers, chunks: int = 1) -> str:
    """Spell a split for Megatron. Its simpler flags serve where the middle stages are equal."""
    first, *middle, last = layers
    if len(set(middle)) > 1 or chunks > 1:
        stages = "|".join(f"t*{count}" for count in layers)
        return f'--pipeline-model-parallel-layout "E{stages},L"'
    first_flag = f"--decoder-first-pipeline-num-layers {first}"
    if set(middle) <= {last}:
        return first_flag
    return f"{first_flag} --decoder-last-pipeline-num-layers {last}"


def _megatron(model: Model, setup: Setup) -> Iterator[str]:
    recorded, schedule = model.recorded, setup.schedule
    if setup.tp != recorded.tp:
        yield f"--tensor-model-parallel-size {setup.tp}"
    if schedule.stages != recorded.schedule.stages:
        yield f"--pipeline-model-parallel-size {schedule.stages}"
    if setup.dp > 1 and not model.update.has_dp:
        yield "--use-distributed-optimizer"
    keeps_stages = schedule.virtual_stages == recorded.schedule.virtual_stages
    layers = setup.layers or ()
    is_spelt_out = len(set(layers)) > 1 or (keeps_stages and layers not in ((), model.costs.layers))
    if is_spelt_out:
        yield megatron_split(layers, schedule.chunks)
    elif schedule.chunks not in (1, recorded.schedule.chunks):
        yield f"--num-virtual-stages-per-pipeline-rank {schedule.chunks}"
    if setup.recomputed > recorded.recomputed:
        yield "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1"
    if recorded.recomputed and not setup.recomputed:
        yield "(without --recompute-granularity)"
    if recorded.schedule.chunks > 1 and (schedule.chunks == 1 or is_spelt_out):
        yield "(without the flag for virtual stages)"


def _torchtitan_split(layers: Layers, chunks: int) -> Iterator[str]:
    rule = rule_of(layers, _MOST_FEWER)
    counted = sum(layers) + sum(rule or ())
    per_stage = math.ceil(counted / len(layers))
    is_reachable = chunks <= _TITANS_USUAL_CHUNKS or math.ceil(counted / per_stage) == len(layers)
    if rule is None or not is_reachable or max(rule) > counted // len(layers):
        counts = ", ".join(map(str, layers))
        yield f"--parallelism.module_fqns_per_model_part (with {counts} layers)"
        return
    if chunks > _TITANS_USUAL_CHUNKS:
        yield f"{_TITAN}_layers_per_stage {per_stage}"
    yield f"{_TITAN}_first_stage_less_layers {rule[0]} {_TITAN}_last_stage_less_layers {rule[1]}"


def _torchtitan(model: Model, setup: Setup) -> Iterator[str]:
    recorded, schedule = model.recorded, setup.schedule
    if setup.tp != recorded.tp:
        yield f"--parallelism.tensor_parallel_degree {setup.tp}"
    if schedule.stages != recorded.schedule.stages:
        yield f"{_TITAN}_degree {schedule.stages}"
    if setup.dp != recorded.dp:
        yield f"--parallelism.data_parallel_shard_degree {setup.dp}"
    if schedule.stages > 1 and schedule.name != recorded.schedule.name:
        yield f"{_TITAN}_schedule {_PYTORCH_SCHEDULES[schedule.name]}"
    if setup.layers and schedule.stages > 1:
        rule = rule_of(setup.layers, _MOST_FEWER)
        is_as_now = rule and recorded.schedule.stages > 1 and rule == rule_of(model.costs.layers)
        if not is_as_now or max(schedule.chunks, recorded.schedule.chunks) > _TITANS_USUAL_CHUNKS:
            yield from _torchtitan_split(setup.layers, schedule.chunks)
    if schedule.stages == 1 < recorded.schedule.stages:
        yield "(with --training.local_batch_size for one micro-batch)"
    elif recorded.schedule.stages == 1 < schedule.stages:
        yield f"(with the present local batch as {_TITAN}_microbatch_size)"
    if setup.recomputed != recorded.recomputed:
        yield f"--activation_checkpoint.mode {'full' if setup.recomputed else 'none'}"
    if (schedule.micro_batches, schedule.stages == 1) != (
        recorded.schedule.micro_batches,
        recorded.schedule.stages == 1,
    ):
        flag = "local" if schedule.stages > 1 else "global"
        count = schedule.micro_batches * (1 if schedule.stages > 1 else setup.dp)
        yield f"(and --training.{flag}_batch_size for {count} micro-batches)"


def setting_of(model: Model, setup: Setup) -> str | None:
    """Return what to type for a set-up, or None if nothing changes or the framework has no way."""
    framework, schedule = model.job.setup.framework, setup.schedule
    if framework == "megatron":
        words = _megatron(model, setup) if Runtime.MEGATRON.offers(schedule.name) else iter(())
    elif framework == "torchtitan":
        words = _torchtitan(model, setup)
    elif model.runtime == Runtime.PYTORCH and schedule.name != model.recorded.schedule.name:
        words = iter([f"torch.distributed.pipelining.Schedule{_PYTORCH_SCHEDULES[schedule.name]}"])
    else:
        return None
    return " ".join(words) or None
