"""Predict the step time that a scenario would give."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..bundle.summary import WhatIf
from ..common.decisions import at_most
from ..common.scenarios import Scenario
from .changes import as_peers, scaled, with_work
from .engine import Durations, Engine
from .graph import Graph, Unpredictable
from .schedules.passes import Passes
from .schedules.pipeline import Pipeline

# If more than this part of the recorded step has no known cause, a prediction is worthless.
MOST_UNEXPLAINED = 0.1


def refused(scenario: Scenario, reason: str) -> WhatIf:
    """Make the entry for a scenario that has no prediction."""
    return WhatIf(scenario.text, step_ns=None, gain_ns=None, reason=reason)


class Predictor:
    """A predictor of step times for one job.

    Raises Unpredictable if the job's graph cannot be replayed at all. *Slack* is recorded delay
    that no dependency explains, and *opaque* work is work that may really be waiting.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.engine = Engine(graph)
        self.recorded = self.engine.recorded()
        no_slack = self.recorded._replace(keeps_slack=False)
        nothing = np.zeros(self.engine.node_count)
        cases = [self.recorded, Durations(nothing, nothing), no_slack]
        if graph.nodes.opaque.any():
            cases.append(with_work(no_slack, graph.nodes.opaque, 0))
        replays = self.engine.replay_all(cases)
        self.unchanged = next(replays)
        step_ns = self.unchanged.step_ns
        only_slack_ns, *shortened_ns = (times.step_ns for times in replays)
        # How much shorter the step is without slack, and without opaque work as well.
        self.slack_ns = step_ns - shortened_ns[0]
        self.unexplained_ns = step_ns - shortened_ns[-1]
        # If no path has much slack, no case needs a second replay to tell how much its own has.
        self._has_much_slack = only_slack_ns > MOST_UNEXPLAINED * step_ns

    def _gains_ns(self, cases: Sequence[Durations]) -> list[int]:
        step_ns = round(self.unchanged.step_ns)
        return [step_ns - round(times.step_ns) for times in self.engine.replay_all(cases)]

    def gains_ns(self, cases: Sequence[Durations]) -> list[int | None]:
        """Return how much shorter the step is in each case, or None where much slack limits it."""
        gains_ns = self._gains_ns(cases)
        if not self._has_much_slack:
            return list(gains_ns)
        at_best_ns = self._gains_ns([case._replace(keeps_slack=False) for case in cases])
        most_ns = MOST_UNEXPLAINED * self.unchanged.step_ns
        return [
            ns if at_most("gain in ns that slack holds back", best - ns, most_ns) else None
            for ns, best in zip(gains_ns, at_best_ns)
        ]

    @cached_property
    def _passes(self) -> Passes:
        return Passes(self.graph)

    @cached_property
    def recorded_pipeline(self) -> Pipeline:
        """The pipeline model of the unchanged replay.

        Raises Unpredictable if the job has no schedule that is modelled.
        """
        return Pipeline(self._passes, self.recorded, self.unchanged)

    def durations(self, scenario: Scenario, stragglers: Collection[int]) -> Durations:
        """Turn a scenario into a case to replay.

        Stragglers are fixed first, so that factors also apply to what they then do.
        """
        case = self.recorded
        if scenario.fixed_ranks is not None:
            if not (ranks := scenario.fixed_ranks or stragglers):
                raise Unpredictable("no straggler was found; name the ranks, as in no-straggler=5")
            case = as_peers(self.graph, case, ranks, stragglers)
        return scaled(self.graph, case, scenario.factors)

    def _entry(self, scenario: Scenario, step_ns: float) -> WhatIf:
        gain_ns = round(self.unchanged.step_ns) - round(step_ns)
        return WhatIf(scenario.text, round(step_ns), gain_ns, reason=None)

    def _rescheduled(self, scenario: Scenario, pipeline: Pipeline) -> WhatIf:
        """Predict a scenario that changes the micro-batches, or the layers on the stages."""
        layers = pipeline.even_layers() if scenario.balances else None
        if scenario.layers:
            layers = pipeline.checked_layers(scenario.layers)
        micro_batches = scenario.micro_batches or pipeline.micro_batches
        step_ns = pipeline.step_ns(micro_batches, layers)
        before_ns = self.unchanged.step_ns / pipeline.micro_batches
        return replace(
            self._entry(scenario, step_ns),
            micro_batches=micro_batches,
            micro_batch_ns=round(step_ns / micro_batches),
            micro_batch_gain_ns=round(before_ns) - round(step_ns / micro_batches),
            layers=None if layers is None else tuple(layers.tolist()),
        )

    def _predict(self, scenario: Scenario, case: Durations) -> WhatIf:
        if self._has_much_slack and self.gains_ns([case]) == [None]:
            raise Unpredictable(
                "much of that step would be time in which launched work waits for nothing that is "
                "recorded"
            )
        if scenario.needs_schedule and case is self.recorded:
            return self._rescheduled(scenario, self.recorded_pipeline)
        times = self.engine.replay(case)
        if scenario.needs_schedule:
            return self._rescheduled(scenario, Pipeline(self._passes, case, times))
        return self._entry(scenario, times.step_ns)

    def what_if(self, scenario: Scenario, stragglers: Collection[int]) -> WhatIf:
        """Predict a scenario. One that does not fit the job gets nulls and the reason."""
        try:
            return self._predict(scenario, self.durations(scenario, stragglers))
        except Unpredictable as why:
            return refused(scenario, str(why))
