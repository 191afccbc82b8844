"""Answer --what-if from a run's tables, whether it was just analysed or is read from a bundle."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

from ..bundle.outcome import RunData
from ..bundle.summary import OverlapEffect, Straggler, WhatIf
from ..common import scenarios
from ..common.decisions import deciding
from ..common.scenarios import Scenario
from ..common.vocabulary import Activity
from .changes import balance, data_parallel
from .changes.factors import scaled
from .changes.host import without_activities
from .changes.peers import as_peers
from .engine import Durations
from .graph import Graph, Unpredictable
from .predictor import Basis, Predictor
from .ranges import Gain, error_of
from .recording import Recording


def slowdown_of(overlap: OverlapEffect | None) -> float:
    """Return how many times as long kernels run beside communication, or 1 if that is unknown."""
    return max(overlap.slowdown, 1) if overlap else 1


def with_fix(fix: str, predictor: Predictor, case: Durations) -> Durations:
    """Make one of the changes that `scenarios.FIXES` names."""
    graph = predictor.graph
    match fix:
        case scenarios.BALANCE_DATA:
            with_one_shape = without_activities(graph, case, [Activity.PLANNING])
            return balance.with_even_work(graph, with_one_shape)
        case scenarios.BALANCE_EXPERTS:
            return balance.with_even_work(graph, balance.with_even_traffic(graph, case))
        case scenarios.REDUCE_ONCE:
            return data_parallel.with_one_reduction(graph, case, predictor.slowdown)
        case scenarios.OVERLAP_GRADIENTS:
            return data_parallel.with_gradients_overlapped(graph, case)
    return data_parallel.with_parameters_overlapped(graph, case)


def _durations(
    predictor: Predictor, scenario: Scenario, stragglers: Collection[Straggler]
) -> Durations:
    """Turn a scenario into a case to replay.

    Stragglers are fixed first, so that factors also apply to what they then do. Fixes come last, as
    how much overlap hides depends on all durations.
    """
    case = predictor.case
    if scenario.fixed_ranks is not None:
        if not (ranks := scenario.fixed_ranks or [each.rank for each in stragglers]):
            raise Unpredictable("no straggler was found; name the ranks, as in no-straggler=5")
        case = as_peers(predictor.graph, case, ranks, stragglers)
    case = scaled(predictor.graph, case, scenario.factors)
    for fix in scenarios.FIXES:
        if fix in scenario.fixes:
            case = with_fix(fix, predictor, case)
    return case


def _entry(predictor: Predictor, scenario: Scenario, gain: Gain, known_ns: float = 0) -> WhatIf:
    """Make a scenario's entry. `known_ns` is a part of the gain that has no error."""
    step_ns = predictor.step_ns - gain.ns
    uncertain = gain._replace(ns=round(gain.ns - known_ns))
    low_ns, high_ns = uncertain.range_ns(error_of(scenario), step_ns + uncertain.ns)
    return WhatIf(
        scenario.text,
        step_ns,
        gain.ns,
        reason=None,
        step_low_ns=step_ns + uncertain.ns - high_ns,
        step_high_ns=step_ns + uncertain.ns - low_ns,
    )


def _rescheduled(predictor: Predictor, scenario: Scenario, case: Durations) -> WhatIf:
    """Predict a scenario that changes the micro-batches, or the layers on the stages."""
    pipeline = predictor.pipeline_in(case)
    layers = pipeline.even_layers() if scenario.balances else None
    if scenario.layers:
        layers = pipeline.checked_layers(scenario.layers)
    micro_batches = scenario.micro_batches or pipeline.micro_batches
    gain = predictor.gain_of(pipeline.step_ns(micro_batches, layers))
    before_ns = predictor.step_ns / pipeline.micro_batches
    after_ns = (predictor.step_ns - gain.ns) / micro_batches
    by_count_ns = before_ns * (pipeline.micro_batches - micro_batches)
    return replace(
        _entry(predictor, scenario, gain, known_ns=by_count_ns),
        micro_batches=micro_batches,
        micro_batch_ns=round(after_ns),
        micro_batch_gain_ns=round(before_ns) - round(after_ns),
        layers=None if layers is None else tuple(layers.tolist()),
    )


class Predictions:
    """The predictions for one run. Its graph is read and replayed when first needed."""

    def __init__(self, run: RunData) -> None:
        self._run = run

    @cached_property
    def _predictor(self) -> Predictor:
        record, recording = self._run.record, Recording(Graph.of(self._run.tables))
        # The gains in a bundle of 0.2 are taken from its replayed step, so new ones are too.
        step_ns = record.step_ns or recording.times.step_ns
        basis = Basis(round(step_ns), record.unprofiled_step_ns, slowdown_of(record.overlap))
        return Predictor(recording, basis)

    def _predict(self, scenario: Scenario) -> WhatIf:
        record = self._run.record
        if record.replay is None:
            raise Unpredictable("the bundle is older than the replay; run the recipe again")
        if record.replay.reason:
            raise Unpredictable(record.replay.reason)
        if scenario.fixes and record.job is None:
            raise Unpredictable("the bundle is older than that change; run the recipe again")
        predictor = self._predictor
        case = _durations(predictor, scenario, record.stragglers or ())
        (gain,) = predictor.gains([case])
        if gain is None:
            raise Unpredictable(
                "much of that step would be time in which launched work waits for nothing that is "
                "recorded"
            )
        if scenario.needs_schedule:
            return _rescheduled(predictor, scenario, case)
        return _entry(predictor, scenario, gain)

    def of(self, scenario: Scenario) -> WhatIf:
        """Predict the step in a scenario. One that cannot be predicted gets a `reason`."""
        with deciding(f"Scenario {scenario.text}"):
            try:
                return self._predict(scenario)
            except Unpredictable as why:
                return WhatIf(scenario.text, step_ns=None, gain_ns=None, reason=str(why))
