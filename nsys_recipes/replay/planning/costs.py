"""Measure what one micro-batch costs on each virtual stage, and scale that to another set-up."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...common.arrays import Array
from ...common.pass_orders import BACKWARD, FORWARD, INPUT, WEIGHT, Kind
from ...common.text import plural
from ..engine import Durations
from ..graph import Unpredictable
from . import supposed
from .job import Job
from .layers import Kernels, count_layers, head_size, heads_share_of_small_kernels, layers_share
from .passes import Passes, PassTimes
from .setups import Layers, Setup, by_stage, stages_of

# A measured loss weighs by the sum of squares of the passes' x about their mean (see below). So 1
# is the weight of four passes, two wholly beside an exchange and two alone. Its spread follows.
_WEIGHT_OF_THE_SUPPOSED_LOSS = 1
_SPREAD_OF_A_MEASURED_LOSS = supposed.supposed(1, 0.8, 1.2)
_MOST_LOSS = 0.6
_LEAST_COMPUTE = 0.01

# A backward pass has twice the products of a forward pass, and those that it repeats. Of these it
# repeats at least this part if it repeats any, and above the second part it is taken to repeat all.
_BACKWARD_PRODUCTS = 2
_LEAST_RECOMPUTED, _NEARLY_ALL = 0.1, 0.8

# A stage whose layers take so many times as long as the usual stage's has a slow GPU.
_SLOW_GPU = 1.2

# If the layers are counted rightly, they are at least this part of some stage's forward pass.
_LEAST_SHARE_IN_LAYERS = 0.3

_KEYS = ["virtual_stage", "kind"]


def usual_passes(passes: Passes) -> pd.Series:
    """Mark the passes that do nothing that is done once a step, such as to wait for parameters."""
    table, micro_batches = passes.table, passes.schedule.micro_batches
    unusual = np.where(table["kind"] == FORWARD, 0, micro_batches - 1)
    is_usual = (table["micro_batch"] != unusual) & ~table["is_joined"]
    return is_usual | ~is_usual.groupby([table[key] for key in _KEYS]).transform("any")


def compute_share(passes: Passes, case: Durations, pass_ns: Array) -> float:
    """Return the part of the passes' time in which they compute. Only that is slowed by others."""
    computing = passes.nodes[~passes.graph.nodes.communicates[passes.nodes]]
    return float(np.clip(case.work_ns[computing].sum() / max(pass_ns.sum(), 1), _LEAST_COMPUTE, 1))


def loss_beside_exchanges(passes: Passes, times: PassTimes, computing: float) -> Array:
    """Estimate the part of its time beside a send or a receive that compute loses.

    A pass that runs beside one for the part x of its time is 1 - loss * x times as fast as alone.
    That line is fitted to passes that differ only in x. `computing` is their `compute_share`.
    """
    ns = (times.end - times.start).clip(1)
    table = passes.table.assign(speed=1 / ns, beside=times.beside_ns / ns)[usual_passes(passes)]
    means = table.groupby(_KEYS)[["speed", "beside"]].transform("mean")
    x, y = table["beside"] - means["beside"], table["speed"] / means["speed"] - 1
    evidence = (x * x).sum()
    slope = min((x * y).sum() / evidence, 0) if evidence else 0
    measured = min(-slope / (1 - slope * table["beside"].mean()) / computing, _MOST_LOSS)
    share = float(np.median(passes.graph.ranks.exchange_share[passes.ranks].astype(float)))
    losses = [measured * _SPREAD_OF_A_MEASURED_LOSS, supposed.loss_beside_an_exchange(share)]
    return np.asarray(np.average(losses, axis=0, weights=[evidence, _WEIGHT_OF_THE_SUPPOSED_LOSS]))


def recomputed_share(passes: Passes, case: Durations) -> float:
    """Estimate the part of the forward pass that a job with recomputation repeats."""
    forward, backward = (Kernels.of(passes, case, is_forward) for is_forward in (True, False))
    ratio = backward.weight_products_ns.sum() / max(forward.weight_products_ns.sum(), 1)
    share = float(ratio - _BACKWARD_PRODUCTS)
    return 1 if share > _NEARLY_ALL else max(share, _LEAST_RECOMPUTED)


def _on_other_stages(layer_ns: Array, stages: int) -> Array:
    """Give other stages the recorded ones' mean time for a layer. A slow GPU stays in one."""
    likely_ns = layer_ns[:, supposed.LIKELY]
    is_slow = likely_ns > _SLOW_GPU * np.percentile(likely_ns, 50, method="lower")
    on_stages = np.tile(layer_ns[~is_slow].mean(axis=0), (stages, 1))
    if is_slow.any():
        slowest = int(likely_ns.argmax())
        on_stages[slowest * stages // len(layer_ns)] = layer_ns[slowest]
    return on_stages


class Work(NamedTuple):
    """One micro-batch's time alone on a GPU. Arrays are virtual stages x the supposed cases."""

    forward: Array
    backward: Array  # of both gradients together
    weight: Array  # of that, the weights' gradients


class Costs:
    """The costs of the recorded passes in one case, without what running beside exchanges adds.

    `pass_ns` has the length of each of `passes`, with a column for each supposed case.
    """

    def __init__(
        self, job: Job, passes: Passes, case: Durations, recorded: Setup, pass_ns: Array
    ) -> None:
        self._job, self._passes, self._case = job, passes, case
        self._schedule, self._recomputed = recorded.schedule, recorded.recomputed
        table, is_usual = passes.table, usual_passes(passes).to_numpy()
        keys = [table[key].to_numpy() for key in _KEYS]
        count, usual_count = np.zeros((2, self._schedule.virtual_stages, len(Kind), 1))
        total_ns = np.zeros((self._schedule.virtual_stages, len(Kind), len(supposed.SURE)))
        np.add.at(count, tuple(keys), 1)
        np.add.at(usual_count, tuple(keys), is_usual[:, None])
        np.add.at(total_ns, tuple(keys), pass_ns * is_usual[:, None])
        like = passes.like
        self.recorded_ns = (total_ns / usual_count.clip(1))[like]  # virtual stages x kinds x cases
        self._per_micro_batch = count[like] / count[like][:, [FORWARD]]

    @cached_property
    def _forward(self) -> Kernels:
        return Kernels.of(self._passes, self._case, is_forward=True)

    @cached_property
    def _backward(self) -> Kernels:
        return Kernels.of(self._passes, self._case, is_forward=False)

    @cached_property
    def layers(self) -> Layers:
        """The recorded layers. Raises Unpredictable if they cannot be counted."""
        return tuple(count_layers(self._forward, self._job.given.model_layers).tolist())

    @cached_property
    def head_size(self) -> float:
        """The parameters of the head, and so of the embedding, in units of a layer's."""
        return head_size(self._forward, np.array(self.layers))

    @property
    def heads_share_of_activations(self) -> float:
        """Of the last virtual stage's, by the time of the small kernels that write them."""
        return heads_share_of_small_kernels(self._forward, np.array(self.layers))

    @property
    def is_split(self) -> bool:
        """Whether the recorded schedule has weight passes."""
        return bool(self._per_micro_batch[:, WEIGHT].any())

    @cached_property
    def _recorded_work(self) -> Work:
        ns = self.recorded_ns * self._per_micro_batch
        backward_ns = ns[:, BACKWARD] + ns[:, INPUT] + ns[:, WEIGHT]
        if self.is_split:
            share = ns[:, WEIGHT].sum(axis=0) / ns[:, [INPUT, WEIGHT]].sum(axis=(0, 1))
            return Work(ns[:, FORWARD], backward_ns, share * backward_ns)
        own_products = _BACKWARD_PRODUCTS / (_BACKWARD_PRODUCTS + self._recomputed)
        products_ns = own_products * self._backward.weight_products_ns[:, None]
        weight_ns = np.minimum(products_ns * supposed.WEIGHT_PASS_OF_PRODUCTS, backward_ns)
        return Work(ns[:, FORWARD], backward_ns, weight_ns)

    @cached_property
    def _layers_shares(self) -> Work:
        """The share of each of `_recorded_work` that is the layers'."""
        layers, work = np.array(self.layers), self._recorded_work
        forward = layers_share(self._forward, layers, work.forward[:, supposed.LIKELY])
        backward = layers_share(self._backward, layers, work.backward[:, supposed.LIKELY])
        if forward.max() < _LEAST_SHARE_IN_LAYERS:
            raise Unpredictable(
                f"its kernels do not repeat as {plural(layers.sum(), 'layer')} would; check "
                "--model-layers"
            )
        return Work(forward[:, None], backward[:, None], backward[:, None])

    def _of_a_layer(self, in_layers_ns: Array, setup: Setup) -> Array:
        """Return a layer's time on each new virtual stage. A stage that is slow stays so."""
        recorded, schedule = self._schedule, setup.schedule
        layers = np.array(self.layers)[:, None]
        if np.array_equal(stages_of(schedule), stages_of(recorded)):
            return np.asarray(in_layers_ns / layers)
        on_stages = by_stage(recorded, in_layers_ns) / by_stage(recorded, layers)
        if schedule.stages != recorded.stages:
            on_stages = _on_other_stages(on_stages, schedule.stages)
        return np.asarray(on_stages[stages_of(schedule)])

    def _moved(self, recorded_ns: Array, share: Array, setup: Setup) -> tuple[Array, Array]:
        """Return the new virtual stages' time in layers, and in the embedding and the head."""
        layer_ns = self._of_a_layer(share * recorded_ns, setup)
        rest_ns = (1 - share) * recorded_ns
        ends_ns = np.zeros_like(layer_ns)
        ends_ns[-1] = rest_ns[-1]
        if len(rest_ns) > 1:
            ends_ns[0] += rest_ns[0]
        elif len(ends_ns) > 1:
            ends_ns[-1] += supposed.HIDDEN_HEAD_LAYERS * layer_ns[-1]
        return layer_ns * np.array(setup.layers or self.layers)[:, None], ends_ns

    def work(self, setup: Setup) -> Work:
        """Scale the recorded work to a set-up's layers and recomputation."""
        recorded = self._recorded_work
        more_recomputed = setup.recomputed - self._recomputed
        if setup.layers is None and not more_recomputed:
            return recorded
        moved = [self._moved(*each, setup) for each in zip(recorded, self._layers_shares)]
        forward_ns, backward_ns, weight_ns = (in_layers + ends for in_layers, ends in moved)
        layers_forward_ns, _ = moved[0]
        repeated_ns = more_recomputed * supposed.RECOMPUTED_FORWARD * layers_forward_ns
        return Work(forward_ns, np.maximum(backward_ns + repeated_ns, weight_ns), weight_ns)

    def pass_ns(self, setup: Setup) -> Array:
        """Return the passes' times in a set-up, as virtual stages x kinds x supposed cases."""
        work = self.work(setup)
        to_whole, to_split = supposed.SURE, supposed.SURE
        if setup.schedule.splits_backward and not self.is_split:
            to_split = supposed.SPLIT_BACKWARD
        elif self.is_split and not setup.schedule.splits_backward:
            to_whole = supposed.JOINED_BACKWARD
        input_ns = work.backward - work.weight
        kinds = work.forward, to_whole * work.backward, to_split * input_ns, to_split * work.weight
        return np.stack(kinds, axis=1)

    def chunk_weights(self, setup: Setup) -> Array:
        """Return each virtual stage's parameters in a set-up, in units of a layer's."""
        weights = np.array(setup.layers or self.layers, float)
        np.add.at(weights, [0, -1], self.head_size)
        return weights

    def weights(self, setup: Setup) -> Array:
        """Return each stage's parameters likewise."""
        return by_stage(setup.schedule, self.chunk_weights(setup))
