"""Spell what a set-up changes in the settings of the job's framework."""

import math
from collections.abc import Iterator

from ...common import vocabulary as names
from ...common.text import plural
from ..schedules.actions import Runtime
from .model import Model
from .setups import Layers, Setup, rule_of, spread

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
_USUAL_RULES = ((1, 1), (0, 0), (0, 1), (1, 0))  # the first is its default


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
    elif schedule.chunks > 1 and setup.layers:
        yield f"--num-virtual-stages-per-pipeline-rank {schedule.chunks}"
    if setup.recomputed > recorded.recomputed:
        yield "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1"
    if recorded.recomputed and not setup.recomputed:
        yield "(without --recompute-granularity)"
    if setup.layers and (recorded.schedule.chunks > 1 or len(set(model.costs.layers)) > 1):
        yield "(drop any earlier flag for virtual stages or the layers' split)"
    if (growth := model.batch_growth(setup)) != 1:
        yield f"--global-batch-size ({growth:.3g} times the present one)"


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


def _needs_torchtitans_split(model: Model, setup: Setup) -> bool:
    """Say whether the job's present flags could give other layers than the set-up's."""
    if setup.layers is None:
        return False
    recorded, layers = model.recorded.schedule, model.costs.layers
    if recorded.stages == 1 or max(setup.schedule.chunks, recorded.chunks) > _TITANS_USUAL_CHUNKS:
        return True
    rules = [rule for rule in _USUAL_RULES if spread(sum(layers), len(layers), *rule) == layers]
    return {spread(sum(layers), len(setup.layers), *rule) for rule in rules} != {setup.layers}


def _torchtitan_batch(recorded: Setup, setup: Setup) -> Iterator[str]:
    """Spell the batch. Only a pipeline cuts the local batch into micro-batches."""
    before, after = recorded.schedule, setup.schedule
    if after.stages == 1:
        if before.stages > 1 or setup.global_batch != recorded.global_batch:
            yield "--training.local_batch_size (one micro-batch)"
            yield f"--training.global_batch_size ({plural(setup.global_batch, 'micro-batch')})"
        return
    if before.stages == 1:
        yield f"{_TITAN}_microbatch_size (the present local batch)"
    if before.stages == 1 or before.micro_batches != after.micro_batches:
        yield f"--training.local_batch_size ({plural(after.micro_batches, 'micro-batch')})"


def _torchtitan(model: Model, setup: Setup) -> Iterator[str]:
    recorded, schedule = model.recorded, setup.schedule
    if setup.tp != recorded.tp:
        yield f"--parallelism.tensor_parallel_degree {setup.tp}"
    if schedule.stages != recorded.schedule.stages:
        yield f"{_TITAN}_degree {schedule.stages}"
    if setup.dp != recorded.dp:
        yield "--parallelism.data_parallel_shard_degree -1"  # all that the others leave
    if schedule.stages > 1 and schedule.name != recorded.schedule.name:
        yield f"{_TITAN}_schedule {_PYTORCH_SCHEDULES[schedule.name]}"
    if schedule.stages > 1 and _needs_torchtitans_split(model, setup):
        yield from _torchtitan_split(model.layers_of(setup), schedule.chunks)
    if setup.recomputed != recorded.recomputed:
        yield f"--activation_checkpoint.mode {'full' if setup.recomputed else 'none'}"
    yield from _torchtitan_batch(recorded, setup)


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
