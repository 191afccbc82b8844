"""Find how much of the waiting is *inherited*: it is gone once the faults are fixed.

A fault, here, makes other ranks wait: a straggler, a slow stage, a slow link, an imbalance, or
pauses of single hosts.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from ..analyses.host.time_lost import SPORADIC
from ..bundle.summary import Finding
from ..common.arrays import Array
from ..common.text import ms
from ..common.vocabulary import ROLES
from ..replay.changes.balance import with_even_stages, with_even_work
from ..replay.changes.host import without_activities
from ..replay.changes.peers import as_peers
from ..replay.engine import Durations, Times
from ..replay.graph import NO_SET, NODE_PARTS, Graph, Unpredictable
from ..replay.predictor import Predictor
from .fixes.communication.network import with_usual_links
from .fixes.diagnosis import Diagnosis
from .fixes.fix import Proposal

_FAULT_WORDS = {
    "straggler": "the straggler",
    "slow-stage": "the slow stage",
    "slow-link": "the slow link",
    "imbalance": "the imbalance",
}

# Inherited waiting gets a sentence of its own from this share of a cost on.
_WORTH_A_SENTENCE = 0.05


def _waiting_ns(graph: Graph, case: Durations, times: Times) -> pd.DataFrame:
    """Sum the waiting in a replay, as stages x roles. Without a pipeline there is one stage."""
    nodes = graph.nodes
    rows = np.flatnonzero(nodes.communicates & graph.steps.counts[nodes.step])
    wait_ns = times.end[rows] - times.start[rows] - case.work_ns[rows]
    stages, stage_of_rank = np.unique(graph.ranks.stage, return_inverse=True)
    totals: Array = np.zeros((len(stages), len(NODE_PARTS)))
    np.add.at(totals, (stage_of_rank[nodes.rank[rows]], nodes.part[rows]), wait_ns)
    return pd.DataFrame(totals, stages, NODE_PARTS)[list(ROLES)]


class Inherited:
    """The waiting that one run's faults explain."""

    def __init__(self, run: Diagnosis) -> None:
        self._run = run
        self._kinds = {finding.kind for finding in run.causes.findings}
        self._pauses_move = bool(run.time_lost.moving_pause_ns)
        self.faults = [words for kind, words in _FAULT_WORDS.items() if kind in self._kinds]
        self.faults += ["the hosts' pauses"] * self._pauses_move

    def _without_faults(self, predictor: Predictor) -> Durations:
        graph = predictor.graph
        case = with_usual_links(self._run, predictor, predictor.case)
        if stragglers := self._run.causes.stragglers:
            case = as_peers(graph, case, [each.rank for each in stragglers], stragglers)
        if self._pauses_move:
            case = without_activities(graph, case, SPORADIC)
        if "imbalance" in self._kinds:
            case = with_even_work(graph, case)
        if "slow-stage" in self._kinds:
            case = with_even_stages(graph, case)
        return case

    @cached_property
    def _shares(self) -> pd.DataFrame | None:
        """The inherited part of the waiting, as stages x roles, if it is known."""
        predictor = self._run.predictor
        if predictor is None:
            return None
        if not self.faults:
            return pd.DataFrame(0.0, sorted({NO_SET, *self._run.facts.stages.values()}), ROLES)
        try:
            case = self._without_faults(predictor)
        except Unpredictable:
            return None
        before_ns = _waiting_ns(predictor.graph, predictor.case, predictor.times)
        after_ns = _waiting_ns(predictor.graph, case, predictor.engine.replay(case))
        return (1 - after_ns / before_ns.clip(lower=1)).clip(0, 1)

    def by_stage(self, role: str) -> pd.Series | None:
        """Return by stage the inherited part of that role's waiting, if it is known."""
        return None if self._shares is None else self._shares[role]

    def ns(self, role: str) -> int | None:
        """Return how much of a role's exposed waiting in a step is inherited, if that is known."""
        if (shares := self.by_stage(role)) is None:
            return None
        steps = self._run.measured.analysed_steps
        stage = steps["rank"].map(self._run.facts.stages).fillna(NO_SET)
        wait_ns = steps[f"{role}_exposed_wait_ns"].astype(float).fillna(0)
        return round(float((wait_ns * stage.map(shares)).mean()))

    def noted_in(self, finding: Finding) -> Finding:
        """Add the inherited part to a finding about a role's waiting."""
        inherited_ns, text = self.ns(finding.kind), finding.text
        if inherited_ns and inherited_ns > _WORTH_A_SENTENCE * (finding.cost_ns or 0):
            text += f" Of the waiting, {ms(inherited_ns)} is due to {' and '.join(self.faults)}."
        return replace(finding, text=text, inherited_ns=inherited_ns)

    def noted_in_bubbles(self, proposals: list[Proposal]) -> list[Proposal]:
        """Add it to the fixes for the pipeline's bubble. Those of other roles are for transfer."""
        return [
            each._replace(finding=self.noted_in(each.finding))
            if each.finding.kind == "pp"
            else each
            for each in proposals
        ]
