"""What fixing each finding would gain in a replay, and which waiting the faults explain.

A *fault* makes other ranks wait: a straggler, a slow stage, a slow link or an imbalance.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from ..bundle.summary import Finding, Straggler
from ..common import scenarios
from ..common.arrays import Array
from ..common.vocabulary import ROLES
from ..replay import changes
from ..replay.engine import Durations, Times
from ..replay.graph import COPY, NODE_PARTS, Unpredictable
from ..replay.ideal_fixes import EVEN_WORK, NO_BUBBLE, NO_COPIES, USUAL_LINKS
from ..replay.predictor import Predictor
from .causes import Causes


class Gains:
    """The gains of fixing the findings of one job that can be replayed."""

    def __init__(self, predictor: Predictor, causes: Causes) -> None:
        self.predictor = predictor
        self._graph = predictor.graph
        self._causes = causes
        self._stragglers = [each.rank for each in causes.stragglers or ()]

    def _with_usual_links(self, case: Durations) -> Durations:
        for route in self._causes.slow_routes:
            nodes = changes.of_route(self._graph, route.role, route.ranks)
            case = changes.with_work(case, nodes, route.usual_ns / route.median_ns)
        return case

    def _case(self, scenario: str) -> Durations:
        """Turn a finding's scenario into durations to replay."""
        graph, case = self._graph, self.predictor.recorded
        if scenario == NO_COPIES:
            return changes.with_work(case, graph.nodes.part == COPY, 0)
        if scenario == NO_BUBBLE:
            exchanges = changes.of_roles(graph, ["pp"])
            return changes.with_work(case, exchanges, 0)._replace(never_waits=exchanges)
        if scenario == EVEN_WORK:
            return changes.evened(graph, case)
        if scenario == USUAL_LINKS:
            return self._with_usual_links(case)
        return self.predictor.durations(scenarios.scenario(scenario), self._stragglers)

    def _is_replayed(self, straggler: Straggler) -> bool:
        """Say whether the replayed steps can be trusted to show a straggler.

        One that is slow only now and then may be so in other steps than the replayed ones.
        """
        return straggler.persistent or straggler.steps <= len(self._graph.steps.number)

    def _of_layers(self, finding: Finding) -> Finding:
        """Give a slow stage's finding the best split of the layers, and the gain of that."""
        pipeline = self.predictor.recorded_pipeline
        layers = pipeline.best_layers()
        gain_ns = round(self.predictor.unchanged.step_ns) - round(pipeline.step_ns(layers=layers))
        return replace(finding, gain_ns=gain_ns, scenario=scenarios.of_layers(layers.tolist()))

    def of(self, findings: Sequence[Finding]) -> list[Finding]:
        """Return the findings, each with its gain if it has a scenario that can be replayed.

        Cases are made a batch at a time, as each is as large as the graph.
        """
        elsewhere = {
            each.rank for each in self._causes.stragglers or () if not self._is_replayed(each)
        }
        done = list(findings)
        batch: dict[int, Durations] = {}
        for index, finding in enumerate(findings):
            try:
                if finding.kind == "slow-stage":
                    done[index] = self._of_layers(finding)
                elif finding.scenario and elsewhere.isdisjoint(finding.ranks):
                    batch[index] = self._case(finding.scenario)
            except Unpredictable:
                pass  # its gain stays unknown
            if len(batch) == self.predictor.engine.cases_at_once or index == len(findings) - 1:
                gains_ns = self.predictor.gains_ns(list(batch.values()))
                for each, gain_ns in zip(batch, gains_ns):
                    done[each] = replace(findings[each], gain_ns=gain_ns and max(gain_ns, 0))
                batch.clear()
        return done

    def _without_faults(self) -> Durations:
        graph = self._graph
        kinds = {finding.kind for finding in self._causes.findings}
        case = self._with_usual_links(self.predictor.recorded)
        if self._stragglers:
            case = changes.as_peers(graph, case, self._stragglers, self._stragglers)
        if "imbalance" in kinds:
            case = changes.evened(graph, case)
        if "slow-stage" in kinds:
            case = changes.with_even_stages(graph, case)
        return case

    def _waiting_ns(self, case: Durations, times: Times) -> pd.DataFrame:
        """Sum the waiting in a replay, as stages x roles. Without a pipeline there is one stage."""
        graph = self._graph
        nodes = graph.nodes
        rows = np.flatnonzero(nodes.communicates & graph.steps.counts[nodes.step])
        wait_ns = times.end[rows] - times.start[rows] - case.work_ns[rows]
        stages, stage_of_rank = np.unique(graph.ranks.stage, return_inverse=True)
        totals: Array = np.zeros((len(stages), len(NODE_PARTS)))
        np.add.at(totals, (stage_of_rank[nodes.rank[rows]], nodes.part[rows]), wait_ns)
        return pd.DataFrame(totals, stages, NODE_PARTS)[list(ROLES)]

    @cached_property
    def inherited(self) -> pd.DataFrame | None:
        """The part of the waiting that is gone once all faults are fixed, as stages x roles."""
        try:
            case = self._without_faults()
        except Unpredictable:
            return None
        before_ns = self._waiting_ns(self.predictor.recorded, self.predictor.unchanged)
        after_ns = self._waiting_ns(case, self.predictor.engine.replay(case))
        return (1 - after_ns / before_ns.clip(lower=1)).clip(0, 1)
