"""A model of the 1F1B schedule, for what no recorded step shows: other micro-batches or layers.

Each stage's passes take their recorded mean. The model only gives the change, which is added to the
replayed step, so what lies outside the pipeline stays as it was.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from .engine import Durations, Times
from .graph import BLOCK, Unpredictable
from .network import Network
from .passes import BACKWARD, FORWARD, Layers, Passes, filling, find_layers

# The model must give the recorded pipeline's length to within this.
_MOST_MODEL_ERROR = 0.1

# A layer is only moved for this part of a step.
_LEAST_GAIN_OF_A_MOVE = 0.005


class _Exchange(NamedTuple):
    """With a neighbouring stage. One kernel can both send and receive."""

    peer: int
    receives: bool


def _program(stage: int, stages: int, micro_batches: int) -> Iterator[int | _Exchange]:
    """As Megatron and PyTorch run it: fill the pipeline, alternate, and drain it."""
    before, after = stage - 1, stage + 1
    ahead = filling(stage, stages, micro_batches)
    for _ in range(ahead):
        yield from (_Exchange(before, True), FORWARD, _Exchange(after, False))
    if ahead < micro_batches:
        yield _Exchange(before, True)
    for batch in range(ahead, micro_batches):
        is_last = batch == micro_batches - 1
        yield from (FORWARD, _Exchange(after, True), BACKWARD, _Exchange(before, not is_last))
    for _ in range(ahead):
        yield from (_Exchange(after, True), BACKWARD, _Exchange(before, False))


class _Model:
    """One step of one pipeline. Without `sends_block`, a stage goes on while it sends."""

    def __init__(self, stages: int, micro_batches: int, sends_block: bool) -> None:
        # An arrow's kind is a row of the table in `ends`.
        transfer, nothing = 2 * stages, 2 * stages + 1
        arrows = []
        exchanges: dict[tuple[int, int], list[tuple[int, bool]]] = defaultdict(list)
        self._last = []
        moment = 0
        for stage in range(stages):
            for action in _program(stage, stages, micro_batches):
                if not isinstance(action, _Exchange):
                    kind = stage + stages * (action == BACKWARD)
                elif 0 <= action.peer < stages:
                    exchanges[stage, action.peer].append((moment, action.receives))
                    kind = transfer if sends_block else nothing
                else:
                    continue
                arrows.append((moment, moment + 1, kind))
                moment += 1
            self._last.append(moment)
            moment += 1
        for (stage, peer), own in exchanges.items():
            for (begins, receives), (peer_begins, _) in zip(own, exchanges[peer, stage]):
                if receives or sends_block:
                    arrows.append((peer_begins, begins + 1, transfer))
        source, target, self._kind = np.array(arrows).T
        self._network = Network(moment, source, target)

    def ends(self, forward_ns: Array, backward_ns: Array, transfer_ns: float) -> Array:
        """When each stage is done. All three arrays are stages x cases."""
        cases = forward_ns.shape[1]
        lengths = np.vstack([forward_ns, backward_ns, np.full(cases, transfer_ns), np.zeros(cases)])
        return np.asarray(self._network.times(lengths[self._kind])[self._last])


def _update_ns(passes: Passes, case: Durations) -> Array:
    """Stages x pipelines: the work after the last pass, which is the gradients' and optimizer's."""
    nodes = passes.graph.nodes
    rows = passes.counts & ~np.isin(nodes.phase, (FORWARD, BACKWARD)) & (nodes.part < BLOCK)
    rows &= ~passes.is_exchange
    by_rank = np.bincount(nodes.rank, case.work_ns * rows) / passes.graph.steps.counts.sum()
    return np.asarray(by_rank[passes.grid])


class Pipeline:
    """The model, fitted to one replay. Raises Unpredictable if it does not fit."""

    def __init__(self, passes: Passes, case: Durations, times: Times) -> None:
        self._passes = passes
        self._step_ns = times.step_ns
        start, end = passes.timed(case, times)
        phase = passes.by_stage(passes.graph.nodes.phase[passes.first])
        self._forward_ns, self._backward_ns = (
            (end - start).mean(axis=(2, 3), where=phase == each) for each in (FORWARD, BACKWARD)
        )
        self._update_ns = _update_ns(passes, case)
        self._transfer_ns = float(np.median(case.work_ns[passes.is_exchange & passes.counts]))

        replayed_ns = (end[0, :, :, -1] - start[0, :, :, 0]).mean(axis=1).max()
        self._models: dict[tuple[int, bool], _Model] = {}
        errors = {}
        for sends_block in (True, False):
            model = self._model(passes.micro_batches, sends_block)
            ends = model.ends(self._forward_ns, self._backward_ns, self._transfer_ns)
            errors[sends_block] = ends[0].max() / replayed_ns - 1
        self._sends_block = min(errors, key=lambda each: abs(errors[each]))
        self._error = errors[self._sends_block]
        if abs(self._error) > _MOST_MODEL_ERROR:
            raise Unpredictable(
                f"a model of 1F1B is {abs(self._error):.0%} off the recorded pipeline, so "
                "something else sets its pace"
            )

    def _model(self, micro_batches: int, sends_block: bool) -> _Model:
        key = micro_batches, sends_block
        if key not in self._models:
            self._models[key] = _Model(len(self._forward_ns), *key)
        return self._models[key]

    @property
    def micro_batches(self) -> int:
        """As recorded."""
        return self._passes.micro_batches

    @cached_property
    def layers(self) -> Layers:
        """Raises Unpredictable if they cannot be counted."""
        return find_layers(self._passes, self._forward_ns, self._backward_ns)

    def _update_of_a_layer_ns(self) -> float:
        """By how stages with more layers take longer. If all have as many, the whole of it."""
        count, update_ns = self.layers.number, self._update_ns.mean(axis=1)
        most_ns = (update_ns / count).min()
        slope = np.polyfit(count, update_ns, 1)[0] if np.ptp(count) else most_ns
        return float(np.clip(slope, 0, most_ns))

    def _modelled_ns(self, micro_batches: int, layers: Array | None) -> float:
        forward_ns, backward_ns, update_ns = self._forward_ns, self._backward_ns, self._update_ns
        if layers is not None:
            more = layers - self.layers.number
            forward_ns = forward_ns * (1 + more * self.layers.forward_share)[:, None]
            backward_ns = backward_ns * (1 + more * self.layers.backward_share)[:, None]
            update_ns = update_ns + (more * self._update_of_a_layer_ns())[:, None]
        model = self._model(micro_batches, self._sends_block)
        ends = model.ends(forward_ns, backward_ns, self._transfer_ns) / (1 + self._error)
        return float((ends + update_ns).max())

    def step_ns(self, micro_batches: int | None = None, layers: Array | None = None) -> float:
        """With so many micro-batches of the same size, and so many layers on each stage."""
        changed_ns = self._modelled_ns(micro_batches or self.micro_batches, layers)
        return self._step_ns + changed_ns - self._recorded_ns

    @cached_property
    def _recorded_ns(self) -> float:
        return self._modelled_ns(self.micro_batches, None)

    def _load_ns(self, layers: Array) -> Array:
        """What one micro-batch takes on each stage."""
        more = layers - self.layers.number
        forward_ns = self._forward_ns.max(axis=1) * (1 + more * self.layers.forward_share)
        backward_ns = self._backward_ns.max(axis=1) * (1 + more * self.layers.backward_share)
        return np.asarray(forward_ns + backward_ns)

    def even_layers(self) -> Array:
        """What does not divide goes to the stages that have least to do."""
        count = self.layers.number
        each, rest = divmod(count.sum(), len(count))
        layers = np.full(len(count), each)
        layers[np.argsort(self._load_ns(layers + 1), kind="stable")[:rest]] += 1
        return layers

    def best_layers(self) -> Array:
        """Move layers from the busiest stage to the idlest, and keep the best of what is passed.

        An even split is not always best: with few micro-batches, the first stage has time to spare.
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
