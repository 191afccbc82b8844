"""Answer --what-if from a run's tables, whether it was just analysed or is read from a bundle."""

from functools import cached_property

from ..bundle.outcome import RunData
from ..bundle.summary import WhatIf
from ..common.decisions import deciding
from ..common.scenarios import Scenario
from .graph import Graph
from .predictor import Predictor, refused


class Predictions:
    """The predictions for one run. Its graph is read and replayed when first needed."""

    def __init__(self, run: RunData) -> None:
        self._run = run

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(Graph.of(self._run.tables))

    def of(self, scenario: Scenario) -> WhatIf:
        """Predict the step in a scenario. One that cannot be predicted gets a `reason`."""
        record = self._run.record
        if record.replay is None:
            return refused(scenario, "the bundle is older than the replay; run the recipe again")
        if record.replay.reason:
            return refused(scenario, record.replay.reason)
        stragglers = [each.rank for each in record.stragglers or ()]
        with deciding(f"Scenario {scenario.text}"):
            return self._predictor.what_if(scenario, stragglers)
