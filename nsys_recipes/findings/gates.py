"""Test the conditions of --fail-if."""

from collections.abc import Iterator

from ..bundle.outcome import Outcome
from ..bundle.summary import ComparisonSummary, RunEntry, Summary
from ..common.parsing import Condition


def _failures(run: Summary | RunEntry, conditions: tuple[Condition, ...]) -> Iterator[str]:
    where = f" in {run.run}" if isinstance(run, RunEntry) else ""
    for condition in conditions:
        value = run.metrics[condition.metric]
        if value is None:
            yield f"{condition} cannot be checked{where}: {run.metric_reasons[condition.metric]}"
        elif condition.holds(value):
            yield f"{condition} holds{where}: {condition.metric} is {value:.6g}"


def failed_conditions(outcome: Outcome, conditions: tuple[Condition, ...]) -> list[str]:
    """Return a sentence for each failure. In a comparison, all runs but the baseline are tested.

    A metric that is unknown fails its gate: nothing shows that it would pass.
    """
    record = outcome.record
    if isinstance(record, ComparisonSummary):
        return [failure for run in record.runs[1:] for failure in _failures(run, conditions)]
    return list(_failures(record, conditions))
