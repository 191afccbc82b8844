"""A job's set-up as a value, and how its layers are spread over the virtual stages."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...common.pass_orders import Schedule
from ..graph import Unpredictable

Layers = tuple[int, ...]  # on each virtual stage


class Setup(NamedTuple):
    """One way to run the job's model, with micro-batches of the recorded size."""

    schedule: Schedule
    tp: int
    dp: int  # the replicas, which share out the global batch
    recomputed: float  # the part of the layers' forward pass that the backward pass repeats
    layers: Layers | None = None  # None for the recorded ones, which may not be countable

    @property
    def global_batch(self) -> int:
        """The micro-batches of all replicas in a step."""
        return self.schedule.micro_batches * self.dp


def by_stage(schedule: Schedule, values: Sequence[float] | Array) -> Array:
    """Sum a value of each virtual stage for each stage. Further axes stay."""
    values = np.asarray(values)
    totals = np.zeros((schedule.stages, *values.shape[1:]), values.dtype)
    np.add.at(totals, stages_of(schedule), values)
    return totals


def stages_of(schedule: Schedule) -> Array:
    """Return the stage of each virtual stage."""
    return np.array([schedule.stage_of(each) for each in range(schedule.virtual_stages)])


def spread(total: int, virtual_stages: int, fewer_first: int = 0, fewer_last: int = 0) -> Layers:
    """Spread layers evenly, with the embedding and the head each counting as so many layers.

    The first virtual stages get the remainder. That is torchtitan's rule, and Megatron's too where
    there is no remainder.
    """
    each, rest = divmod(total + fewer_first + fewer_last, virtual_stages)
    layers = [each + (index < rest) for index in range(virtual_stages)]
    layers[0] -= fewer_first
    layers[-1] -= fewer_last
    return tuple(layers)


def rule_of(layers: Layers, most_fewer: int = 1) -> tuple[int, int] | None:
    """Find the `fewer_first` and `fewer_last` with which `spread` gives these layers, or None."""
    fewer = range(most_fewer + 1)
    rules = sorted(product(fewer, fewer), key=lambda rule: (np.ptp(rule), rule))
    return next((rule for rule in rules if spread(sum(layers), len(layers), *rule) == layers), None)


def in_chunks(schedule: Schedule, layers_of_stages: Sequence[int] | Array) -> Layers:
    """Share each stage's layers evenly among its chunks."""
    layers = [0] * schedule.virtual_stages
    for stage, total in enumerate(layers_of_stages):
        for chunk, own in enumerate(spread(int(total), schedule.chunks)):
            layers[schedule.virtual_stage(stage, chunk)] = own
    return tuple(layers)


def carried_over(layers: Layers, recorded: Schedule, schedule: Schedule) -> Layers:
    """Spread the recorded layers over other virtual stages, as the job's settings would.

    If they follow a rule of `spread`, that holds. Otherwise each stage keeps its layers. If the
    stages change in number, or a chunk would be left empty, the layers are spread evenly.
    """
    rule = rule_of(layers)
    carried = spread(sum(layers), schedule.virtual_stages, *(rule or (0, 0)))
    if rule is None and schedule.stages == recorded.stages:
        carried = in_chunks(schedule, by_stage(recorded, layers))
    return carried if min(carried) > 0 else spread(sum(layers), schedule.virtual_stages)


def typed_layers(wanted: Layers, total: int, schedule: Schedule) -> Layers:
    """Read the counts of `layers=`, which are for each stage or else for each virtual stage."""
    if sum(wanted) != total or len(wanted) not in (schedule.stages, schedule.virtual_stages):
        raise Unpredictable(f"the job has {total} layers on {schedule.stages} stages")
    return in_chunks(schedule, wanted) if len(wanted) == schedule.stages else wanted
