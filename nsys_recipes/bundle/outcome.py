"""What an analysis or a comparison gives: a summary and tables, frozen once they are made."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import pandas as pd

from ..common import scenarios
from ..common.records import from_json, to_json
from ..replay.graph import Graph
from ..replay.predictor import Predictor, refused
from .summary import ComparisonSummary, Summary
from .tables import ComparisonTables, RunTables

SomeOutcome = TypeVar("SomeOutcome", bound="Outcome")


@dataclass(frozen=True, repr=False, eq=False)
class Outcome:
    """`summary` is for users, exactly as its file has it. Our own code reads the typed `record`."""

    summary: dict[str, Any]
    tables: Mapping[str, pd.DataFrame]
    path: Path | None = None  # its bundle, if it has one

    TABLES: ClassVar[tuple[str, ...]]
    SUMMARY_FILE: ClassVar[str]

    @cached_property
    def record(self) -> Summary | ComparisonSummary:
        """The summary as typed records."""
        raise NotImplementedError

    @property
    def warnings(self) -> list[dict[str, str]]:
        """Each has a `code` and a `message`."""
        return list(self.summary["warnings"])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with the tables {', '.join(self.TABLES)}>"


@dataclass(frozen=True, repr=False, eq=False)
class RunData(RunTables, Outcome):
    """One run. Times are integer nanoseconds; docs/bundle.md describes every column."""

    baseline: "RunData | None" = None

    SUMMARY_FILE = "summary.json"

    @cached_property
    def record(self) -> Summary:
        """The summary as typed records."""
        return from_json(Summary, self.summary)

    @property
    def layout(self) -> dict[str, int]:
        """The group size of each role that is established."""
        return dict(self.summary["layout"])

    @property
    def findings(self) -> list[dict[str, Any]]:
        """The few things most worth fixing: causes first, and then by gain."""
        return list(self.summary["findings"])

    @property
    def stragglers(self) -> list[dict[str, Any]] | None:
        """Costliest first. None if no two ranks could be compared."""
        found = self.summary["stragglers"]
        return None if found is None else list(found)

    @property
    def metrics(self) -> dict[str, float | None]:
        """By name. None for one that is unknown."""
        return dict(self.summary["metrics"])

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(Graph.of(self.tables))

    def what_if(self, scenario: str) -> dict[str, Any]:
        """Predict the step, as --what-if does. Gives an entry like those of `summary["what_if"]`.

        A mistyped scenario raises RecipeError. One that cannot be predicted has a `reason`.
        """
        read = scenarios.scenario(str(scenario))
        replay = self.record.replay
        if replay is None:
            entry = refused(read, "the bundle is older than the replay; run the recipe again")
        elif replay.reason:
            entry = refused(read, replay.reason)
        else:
            stragglers = [each.rank for each in self.record.stragglers or ()]
            entry = self._predictor.what_if(read, stragglers)
        return dict(to_json(entry))


@dataclass(frozen=True, repr=False, eq=False)
class ComparisonData(ComparisonTables, Outcome):
    """Several runs; the first is the baseline. Times are mean milliseconds per step."""

    SUMMARY_FILE = "performance.json"

    @cached_property
    def record(self) -> ComparisonSummary:
        """The summary as typed records."""
        return from_json(ComparisonSummary, self.summary)


def amended(outcome: SomeOutcome, **keys: object) -> SomeOutcome:
    """A copy in whose summary those keys have other values, which may be records."""
    return replace(outcome, summary=outcome.summary | to_json(keys))
