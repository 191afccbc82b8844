"""Predict the memory of a set-up's fullest rank, from the recorded peaks.

A stage's peak is its parameters' state, the activations of the passes that are under way, and a
rest that stays. Earlier stages have more passes under way, so the stages' differences give a
layer's activations. Without such differences, they are what the state leaves of the peak.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...common.pass_orders import FORWARD, INPUT, WEIGHT, Schedule, running_order
from ..schedules.actions import Runtime, input_of
from .model import Model
from .setups import Setup

# Until its weight pass, a split backward pass also keeps gradients: this part of its activations.
_KEPT_FOR_A_WEIGHT_PASS = 0.6

# What a process holds beside its tensors, at least: NCCL's buffers and the libraries' workspaces.
_LEAST_REST_BYTES = 250e6

# The stages' differences tell only if the layers under way differ by this part.
_LEAST_DIFFERENCE = 0.25

# While a layer is recomputed, its activations and their gradients are held. Otherwise it keeps only
# its input, which is about this part of its activations.
_LAYERS_HELD_TO_RECOMPUTE = 2
_INPUT_SHARE = 0.03

# Without sequence parallelism, TP splits about this part of the activations.
_SPLIT_SHARE = 0.8

# For its parameters, the head keeps at most so many times the activations that a layer does.
_MOST_OF_A_HEAD = 4

_HALF, _SINGLE = 2, 4  # the bytes of a number
_ADAMS_MOMENTS = 2


class Footprint(NamedTuple):
    """The bytes on a rank at its peak. Each is an array by stage, or one stage's number."""

    weights: Array
    gradients: Array
    optimizer: Array
    activations: Array
    other: Array

    @property
    def total(self) -> Array:
        """All parts together."""
        return np.asarray(sum(self))


class _Fitted(NamedTuple):
    """What the recorded peaks tell."""

    layer_bytes: float  # the activations of one layer for one micro-batch
    head_bytes: float  # likewise
    rest_with_head: float  # what else the stage with the head has more
    rest: Array  # by stage


def _most_held(schedule: Schedule, held: Array) -> Array:
    """Find each stage's peak, if a micro-batch under way holds `held` on each virtual stage."""
    change = {FORWARD: 1, INPUT: _KEPT_FOR_A_WEIGHT_PASS, WEIGHT: -1 - _KEPT_FOR_A_WEIGHT_PASS}
    peaks = []
    for stage in range(schedule.stages):
        own = [held[schedule.virtual_stage(stage, chunk)] for chunk in range(schedule.chunks)]
        changes = [
            change.get(each.kind, -1) * own[each.chunk] for each in running_order(schedule, stage)
        ]
        peaks.append(np.cumsum(changes).max())
    return np.array(peaks, float)


class Memory:
    """The memory of one job, fitted to its recorded peaks, of which it must have all."""

    def __init__(self, model: Model) -> None:
        self._model, self._recorded = model, model.recorded
        ranks = model.graph.ranks
        peaks = model.job.peak_bytes[ranks.number]
        self._peaks = peaks.groupby(ranks.stage.clip(0)).max().to_numpy()
        self._parameters = model.update.parameters_of_a_layer(model.costs)

    def _bytes_per_parameter(self, setup: Setup) -> tuple[float, float, float]:
        """Return the bytes of weights, gradients and optimizer state, for Adam.

        Megatron keeps 16-bit weights and an FP32 copy, and copies 16-bit gradients to FP32. Under a
        pipeline, FSDP also keeps the gathered weights and the unreduced gradients.
        """
        model, job = self._model, self._model.job.setup
        size, shards = (
            int(model.graph.ranks.parameter_bytes.max()) or _SINGLE,
            model.update.shards(setup),
        )
        moments = _ADAMS_MOMENTS * size / shards
        if model.job.assumed_framework == "megatron" and job.matmul_dtype not in ("fp32", "tf32"):
            if job.gradient_dtype == "fp32":
                return _HALF, _SINGLE, moments + size / shards
            return _HALF, _HALF, moments + 2 * size / shards
        if not model.update.shards_weights or shards == 1:
            return size, size, moments
        keeps = setup.schedule.stages > 1
        return size / shards + keeps * _HALF, size / shards + keeps * _SINGLE, moments

    def _state(self, setup: Setup) -> Array:
        """Return the bytes of weights, gradients and optimizer state, as 3 x stages."""
        parameters = (self._parameters or 0) / setup.tp * self._model.costs.weights(setup)
        return np.outer(self._bytes_per_parameter(setup), parameters)

    def _buffers(self, setup: Setup) -> Array:
        """Return each stage's buffers to receive into. PyTorch has one for every message."""
        schedule = setup.schedule
        if schedule.stages == 1 or self._model.runtime_for(schedule) != Runtime.PYTORCH:
            return np.zeros(schedule.stages)
        messages = [
            sum(len(input_of(schedule, stage, each)) for each in running_order(schedule, stage))
            for stage in range(schedule.stages)
        ]
        return np.asarray(np.multiply(messages, self._model.message_bytes(setup) or 0.0))

    def _layer_bytes(self, left: Array, under_way: Array, with_head: int) -> float | None:
        """Estimate a layer's activations from what the state has `left` of each stage's peak.

        That is the slope of `left = rest + layer_bytes * under_way`, over the stages without the
        head. If those are too alike, two estimates are averaged: the slope with the head's stage,
        which the head makes too low, and the least `left / under_way`, which is too high.
        """
        others = np.arange(len(left)) != with_head if len(left) > 1 else np.ones(1, bool)
        if np.ptp(under_way[others]) >= _LEAST_DIFFERENCE * under_way.max():
            return float(np.polyfit(under_way[others], left[others], 1)[0])
        by_difference = None
        if np.ptp(under_way) >= _LEAST_DIFFERENCE * under_way.max():
            by_difference = float(np.polyfit(under_way, left, 1)[0])
        if not self._parameters:
            return by_difference
        most = float(((left - _LEAST_REST_BYTES) / under_way).min())
        return (
            (most + by_difference) / 2
            if by_difference and most / 2 < by_difference < most
            else most
        )

    @cached_property
    def _fit(self) -> _Fitted | None:
        recorded = self._recorded
        schedule = recorded.schedule
        under_way = _most_held(schedule, np.array(self._model.costs.layers))
        left = self._peaks - self._state(recorded).sum(axis=0) - self._buffers(recorded)
        with_head = schedule.stage_of(schedule.virtual_stages - 1)
        layer_bytes = self._layer_bytes(left, under_way, with_head)
        if layer_bytes is None or (layer_bytes <= 0 and not recorded.recomputed):
            return None
        layer_bytes = max(layer_bytes, 0)
        rest = left - layer_bytes * under_way
        if schedule.stages == 1:  # no other stage shows what is the head's
            share = self._model.costs.heads_share_of_activations
            return _Fitted((1 - share) * layer_bytes, share * layer_bytes * under_way[0], 0, rest)
        excess = max(rest[with_head] - np.delete(rest, with_head).max(), 0)
        rest[with_head] -= excess
        heads = _most_held(schedule, np.eye(schedule.virtual_stages)[-1])[with_head]
        head_bytes = min(
            excess / heads, _MOST_OF_A_HEAD * self._model.costs.head_size * layer_bytes
        )
        return _Fitted(layer_bytes, head_bytes, excess - heads * head_bytes, rest)

    def _activations(self, fit: _Fitted, setup: Setup) -> Array | None:
        """Return each stage's activations, or None if the capture recomputes what would be kept."""
        recorded = self._recorded
        layer_bytes, working_bytes = fit.layer_bytes, 0.0
        if setup.recomputed != recorded.recomputed:
            if recorded.recomputed == 1:
                return None
            layer_bytes /= 1 - recorded.recomputed
            if setup.recomputed:
                held_layers = min(_LAYERS_HELD_TO_RECOMPUTE, max(self._model.layers_of(setup)))
                working_bytes = held_layers * (1 - _INPUT_SHARE) * layer_bytes
                layer_bytes *= _INPUT_SHARE
        held = layer_bytes * np.array(self._model.layers_of(setup))
        held[-1] += fit.head_bytes
        split_share = 1 if self._model.has_sequence_parallelism else _SPLIT_SHARE
        growth = 1 + (recorded.tp / setup.tp - 1) * split_share
        return growth * (_most_held(setup.schedule, held) + working_bytes)

    def fullest(self, setup: Setup) -> Footprint | None:
        """Predict the fullest rank of a set-up, or return None if the capture does not tell."""
        fit, recorded, weights = self._fit, self._recorded, self._model.costs.weights
        keeps_state = (setup.tp, setup.dp) == (recorded.tp, recorded.dp)
        keeps_state = keeps_state and np.array_equal(weights(setup), weights(recorded))
        if fit is None or not (self._parameters or keeps_state):
            return None
        activations = self._activations(fit, setup)
        if activations is None:
            return None
        stages = setup.schedule.stages
        rest = fit.rest if stages == len(fit.rest) else np.full(stages, fit.rest.max())
        with_head = setup.schedule.stage_of(setup.schedule.virtual_stages - 1)
        rest = rest + fit.rest_with_head * (np.arange(stages) == with_head)
        of_weights, of_gradients, of_optimizer = self._state(setup)
        other = rest + self._buffers(setup)
        by_stage = Footprint(of_weights, of_gradients, of_optimizer, activations, other)
        return Footprint(*(each[by_stage.total.argmax()] for each in by_stage))
