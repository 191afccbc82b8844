"""Predict what no recorded step shows: other micro-batches, or other layers on the stages.

In a model of 1F1B, each stage's passes take their recorded mean. The model only gives the change,
which is added to the replayed step, so what happens once a step stays as it was.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ...common.arrays import Array
from ...common.decisions import above
from ..changes.factors import of_roles
from ..engine import Durations, Times
from ..graph import BLOCKING_CALL, Unpredictable
from .one_f_one_b import Model, Modelled, PassTimes
from .passes import BACKWARD, FORWARD, Layers, Passes, find_layers

# The model must give the recorded pipeline's length to within this.
_MOST_MODEL_ERROR = 0.1

# A layer is only moved if that gains this part of a step.
_LEAST_GAIN_OF_A_MOVE = 0.005


def _update_ns(passes: Passes, case: Durations) -> Array:
    """Sum the work after the last pass (gradients, optimizer) per step, as stages x pipelines."""
    nodes = passes.graph.nodes
    rows = passes.counts & ~np.isin(nodes.phase, (FORWARD, BACKWARD)) & (nodes.part < BLOCKING_CALL)
    rows &= ~passes.is_exchange
    by_rank = np.bincount(nodes.rank, case.work_ns * rows) / passes.graph.steps.counts.sum()
    return np.asarray(by_rank[passes.grid])


def _pass_times(passes: Passes, ns: Array) -> PassTimes:
    """Average the passes' durations `ns`, which are shaped as by `Passes.by_stage`."""
    nodes = passes.graph.nodes
    first, last = ns[..., 0].mean(axis=2), ns[..., -1].mean(axis=2)
    if passes.micro_batches > 1:
        phase = passes.by_stage(nodes.phase[passes.first])[..., 1:-1]
        usual = [ns[..., 1:-1].mean(axis=(2, 3), where=phase == of) for of in (FORWARD, BACKWARD)]
        return PassTimes(usual[0], usual[1], first, last)
    if (of_roles(passes.graph, ["dp"]) & (nodes.phase == FORWARD)).any():
        raise Unpredictable("a single micro-batch does not show what its passes do once a step")
    return PassTimes(first, last, first, last)


class Pipeline:
    """The model of 1F1B, fitted to one replay. Raises Unpredictable if it does not fit."""

    def __init__(self, passes: Passes, case: Durations, times: Times) -> None:
        self._passes = passes
        self._step_ns = times.step_ns
        start, end = passes.timed(case, times)
        self._times = _pass_times(passes, end - start)
        self._update_ns = _update_ns(passes, case)
        self._transfer_ns = float(np.median(case.work_ns[passes.is_exchange & passes.counts]))
        self._models: dict[tuple[int, bool], Model] = {}
        errors = {each: self._misfit(each, start, end) for each in (True, False)}
        self._sends_block = min(errors, key=lambda each: abs(errors[each]))
        self._error = errors[self._sends_block]
        if above("error of the model of 1F1B", abs(self._error), _MOST_MODEL_ERROR):
            raise Unpredictable(
                f"a model of 1F1B is {abs(self._error):.0%} off the recorded pipeline, so "
                "something else sets its pace"
            )

    def _run(self, micro_batches: int, sends_block: bool, times: PassTimes) -> Modelled:
        key = micro_batches, sends_block
        if key not in self._models:
            self._models[key] = Model(len(times.forward), *key)
        return self._models[key].run(times, self._transfer_ns)

    def _misfit(self, sends_block: bool, start: Array, end: Array) -> float:
        """Return the model's relative error against the replay.

        It is taken on the part that grows with the micro-batches; with only one, on the whole.
        """
        modelled = self._run(self.micro_batches, sends_block, self._times)
        if self.micro_batches == 1:
            modelled_ns, replayed_ns = modelled.ends[0], end[0, :, :, -1] - start[0, :, :, 0]
        else:
            modelled_ns = modelled.repeating_ns
            replayed_ns = start[-1, :, :, -1] - end[-1, :, :, 0]
        return float(modelled_ns.max() / replayed_ns.mean(axis=1).max() - 1)

    @property
    def micro_batches(self) -> int:
        """The number of micro-batches in a recorded step."""
        return self._passes.micro_batches

    @cached_property
    def layers(self) -> Layers:
        """The recorded layers of each stage. Raises Unpredictable if they cannot be counted."""
        return find_layers(self._passes, self._times.forward, self._times.backward)

    def _update_of_a_layer_ns(self) -> float:
        """Estimate what one layer adds to the work after the last pass.

        That shows in how much longer the stages with more layers take. If all have as many, the
        whole of that work is put down to the layers.
        """
        count, update_ns = self.layers.number, self._update_ns.mean(axis=1)
        most_ns = (update_ns / count).min()
        slope = np.polyfit(count, update_ns, 1)[0] if np.ptp(count) else most_ns
        return float(np.clip(slope, 0, most_ns))

    def _with_layers(self, layers: Array) -> PassTimes:
        recorded, forward_share, backward_share = self.layers
        more = layers - recorded
        return self._times.scaled(1 + more * forward_share, 1 + more * backward_share)

    def _modelled_ns(self, micro_batches: int, layers: Array | None) -> float:
        times, update_ns = self._times, self._update_ns
        if layers is not None:
            times = self._with_layers(layers)
            more = layers - self.layers.number
            update_ns = update_ns + (more * self._update_of_a_layer_ns())[:, None]
        ends = self._run(micro_batches, self._sends_block, times).ends / (1 + self._error)
        return float((ends + update_ns).max())

    def step_ns(self, micro_batches: int | None = None, layers: Array | None = None) -> float:
        """Predict the step with so many micro-batches of the same size, and layers per stage."""
        changed_ns = self._modelled_ns(micro_batches or self.micro_batches, layers)
        return self._step_ns + changed_ns - self._recorded_ns

    def interleaved_step_ns(self, chunks: int) -> float:
        """Predict the step with so many chunks of layers on each rank, and overlapped sends.

        The pipeline then fills and drains as 1F1B would with so many times the micro-batches, each
        as small as a chunk's pass. There are as many times the sends. They run beside compute, and
        are taken to hold it up as long as the present ones do.
        """
        share = np.full(len(self._times.forward), 1 / chunks)
        times = self._times.scaled(share, share)
        model = Model(len(share), chunks * self.micro_batches, sends_block=False)
        ends = model.run(times, self._transfer_ns / chunks).ends / (1 + self._error)
        return self._step_ns + float((ends + self._update_ns).max()) - self._recorded_ns

    @cached_property
    def _recorded_ns(self) -> float:
        return self._modelled_ns(self.micro_batches, None)

    def _load_ns(self, layers: Array) -> Array:
        """Return what one micro-batch takes on each stage, given those layers."""
        times = self._with_layers(layers)
        return np.asarray((times.forward + times.backward).max(axis=1))

    def checked_layers(self, wanted: Sequence[int]) -> Array:
        """Return the wanted layers per stage as an array.

        Raises Unpredictable unless there are as many layers and stages as were recorded.
        """
        recorded = self.layers.number
        if len(wanted) != len(recorded) or sum(wanted) != recorded.sum():
            raise Unpredictable(f"the job has {recorded.sum()} layers on {len(recorded)} stages")
        return np.array(wanted)

    def even_layers(self) -> Array:
        """Spread the layers evenly. The remainder goes to the stages that have least to do."""
        count = self.layers.number
        each, rest = divmod(count.sum(), len(count))
        layers = np.full(len(count), each)
        layers[np.argsort(self._load_ns(layers + 1), kind="stable")[:rest]] += 1
        return layers

    def best_layers(self) -> Array:
        """Search for the layers per stage that give the shortest step.

        One layer at a time moves from the busiest stage to the idlest, and the best split on the
        way is kept. An even split is not always best: with few micro-batches, the first stage has
        time to spare.
        """
        best = layers = self.layers.number
        best_ns = self._step_ns
        one = np.eye(len(layers), dtype=np.int64)
        seen = set()
        while tuple(layers) not in seen:
            seen.add(tuple(layers))
            busiest = self._load_ns(layers).argmax()
            if layers[busiest] == 1:
                break
            takers = [stage for stage in range(len(layers)) if stage != busiest]
            idlest = min(takers, key=lambda stage: self._load_ns(layers + one[stage])[stage])
            layers = layers - one[busiest] + one[idlest]
            step_ns = self.step_ns(layers=layers)
            if step_ns < (1 - _LEAST_GAIN_OF_A_MOVE) * best_ns:
                best, best_ns = layers, step_ns
        return best
