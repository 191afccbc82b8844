"""Stand in for the ranks that were not recorded.

The graph has only the recorded ranks, and their calls take just their transfer. So the graph alone
is a job whose other ranks are never late. What it lacks of the recorded step is added to each
prediction, in two parts:

    the bubble    waiting for other stages. They are like the recorded ones, so it changes as the
                  passes of those do
    the rest      waiting for a late replica. Its cause is unknown, so it stays as it is
"""

from functools import cached_property
from typing import NamedTuple

from ..common.arrays import Array
from .changes.factors import of_roles, with_work
from .engine import Durations, Engine, Times
from .graph import OPTIMIZER_PHASE


class Waiting(NamedTuple):
    """How much longer a step is for the ranks that were not recorded."""

    bubble_ns: float = 0
    late_ns: float = 0

    @property
    def ns(self) -> float:
        """Both parts together."""
        return self.bubble_ns + self.late_ns


class StandIns:
    """The waiting for one graph's unrecorded ranks. A whole job has none."""

    def __init__(self, engine: Engine, recorded_step_ns: float) -> None:
        graph, self._engine = engine.graph, engine
        self._unseen_ns = graph.nodes.unseen_ns.astype(float)
        # A stage that finishes early waits for the others in the gradients' norm.
        self._in_bubble = of_roles(graph, ["pp", "other"]) & of_roles(graph, ["pp"]).any()
        self.recorded = Waiting()
        if self._unseen_ns.any():
            cases = [self._with_waits(engine.recorded(), each) for each in (self._in_bubble, True)]
            with_bubble_ns, whole_ns = (times.step_ns for times in engine.replay_all(cases))
            self.recorded = Waiting(with_bubble_ns - recorded_step_ns, whole_ns - with_bubble_ns)

    def _with_waits(self, case: Durations, nodes: Array | bool) -> Durations:
        return case._replace(work_ns=case.work_ns + self._unseen_ns * nodes)

    def replay_with_bubble(self, case: Durations) -> Times:
        """Replay a case in which the stages wait for unrecorded ones as long as they did."""
        return self._engine.replay(self._with_waits(case, self._in_bubble))

    def _passes_ns(self, case: Durations) -> float:
        """Replay a step without what it does only once."""
        graph = self._engine.graph
        once = of_roles(graph, ["dp", "other"]) | (graph.nodes.phase == OPTIMIZER_PHASE)
        once &= ~of_roles(graph, ["pp"])
        return self._engine.replay(with_work(case, once, 0)).step_ns

    @cached_property
    def _recorded_passes_ns(self) -> float:
        return max(self._passes_ns(self._engine.recorded()), 1)

    def waiting_in(self, case: Durations) -> Waiting:
        """Return the waiting in another case."""
        if not self.recorded.bubble_ns:
            return self.recorded
        pace = self._passes_ns(case) / self._recorded_passes_ns
        return self.recorded._replace(bubble_ns=pace * self.recorded.bubble_ns)
