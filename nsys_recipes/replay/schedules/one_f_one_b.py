"""Model one step of a pipeline under the 1F1B schedule, from the times of its passes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ..longest_paths import Dag
from .passes import BACKWARD, FORWARD, filling


class PassTimes(NamedTuple):
    """The durations of a forward and a backward pass. Each array is stages x pipelines.

    A step's first and last pass also do what is done once, such as gathering parameters and
    reducing gradients.
    """

    forward: Array
    backward: Array
    first_forward: Array
    last_backward: Array

    def scaled(self, forward: Array, backward: Array) -> "PassTimes":
        """Multiply the forward and the backward times, each by a factor for each stage."""
        factors = (forward, backward, forward, backward)
        return PassTimes(*(ns * factor[:, None] for ns, factor in zip(self, factors)))


class Modelled(NamedTuple):
    """The outcome of the model, in time from the start of the step."""

    ends: Array  # stages x pipelines: when each is done
    repeating_ns: Array  # by pipeline: on its last stage, between the first pass and the last


class _Exchange(NamedTuple):
    """A send to or a receive from a neighbouring stage. One kernel can do both."""

    peer: int
    receives: bool


def _program(stage: int, stages: int, micro_batches: int) -> Iterator[int | _Exchange]:
    """Yield a stage's passes and exchanges in one step, in order.

    As in Megatron and PyTorch, it fills the pipeline, alternates, and drains it.
    """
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


def _field(phase: int, earlier: int, micro_batches: int) -> int:
    """Return the position in `PassTimes` of the time of a pass that follows `earlier` others."""
    name = "forward" if phase == FORWARD else "backward"
    once = {0: "first_forward", 2 * micro_batches - 1: "last_backward"}
    return PassTimes._fields.index(once.get(earlier, name))


class Model:
    """The graph of one step under 1F1B. Without `sends_block`, a stage goes on while it sends."""

    def __init__(self, stages: int, micro_batches: int, sends_block: bool) -> None:
        # An edge's kind is a row of the lengths in `run`.
        transfer = len(PassTimes._fields) * stages
        nothing = transfer + 1
        edges = []
        exchanges: dict[tuple[int, int], list[tuple[int, bool]]] = defaultdict(list)
        self._last = []
        vertex = 0
        for stage in range(stages):
            pass_starts: list[int] = []
            for action in _program(stage, stages, micro_batches):
                if not isinstance(action, _Exchange):
                    kind = _field(action, len(pass_starts), micro_batches) * stages + stage
                    pass_starts.append(vertex)
                elif 0 <= action.peer < stages:
                    exchanges[stage, action.peer].append((vertex, action.receives))
                    kind = transfer if sends_block else nothing
                else:
                    continue
                edges.append((vertex, vertex + 1, kind))
                vertex += 1
            self._last.append(vertex)
            vertex += 1
        self._repeating = pass_starts[0] + 1, pass_starts[-1]
        for (stage, peer), own in exchanges.items():
            for (begins, receives), (peer_begins, _) in zip(own, exchanges[peer, stage]):
                if receives or sends_block:
                    edges.append((peer_begins, begins + 1, transfer))
        source, target, self._kind = np.array(edges).T
        self._dag = Dag(vertex, source, target)

    def run(self, passes: PassTimes, transfer_ns: float) -> Modelled:
        """Model the step with these times, for all pipelines at once."""
        pipelines = passes.forward.shape[1]
        lengths = np.vstack([*passes, np.full(pipelines, transfer_ns), np.zeros(pipelines)])
        times = self._dag.times(lengths[self._kind])
        begins, ends = self._repeating
        return Modelled(times[self._last], times[ends] - times[begins])
