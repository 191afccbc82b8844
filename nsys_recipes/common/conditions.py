"""The language of --fail-if: a test of a metric or of a kind of finding. None is run as code."""

import operator
import re
from typing import NamedTuple

from .errors import RecipeError
from .parsing import NUMBER, PLAIN_DASHES
from .vocabulary import FINDING_KINDS

_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_UNIT = r"%|[^\W\d_]+(?:/[^\W\d_]+)?"
_ON_A_METRIC = re.compile(rf"([^\W\d]\w*)\s*({'|'.join(_COMPARISONS)})\s*({NUMBER})\s*({_UNIT})?")
_ON_A_FINDING = re.compile(r"(new[-_])?finding\s*==?\s*(.*)", re.IGNORECASE)


class MetricCondition(NamedTuple):
    """A test such as regression>3."""

    metric: str
    comparison: str
    limit: float
    unit: str = ""  # as typed after the number, if at all

    def check_unit(self, metrics_unit: str) -> None:
        """Raise RecipeError if a unit was typed that is not the metric's own."""
        if not self.unit or self.unit.lower() == metrics_unit.lower():
            return
        own = f"is in {metrics_unit}, not {self.unit}" if metrics_unit else "has no unit"
        remedy = f"Give the limit in {metrics_unit}." if metrics_unit else "Give a bare number."
        if self.unit == "%":
            remedy += " For a step that is slower than its baselines, write 'regression>3%'."
        raise RecipeError(f"--fail-if: {self.metric} {own}. {remedy}")

    def holds(self, value: float) -> bool:
        """Say whether the metric's value meets the condition, which makes the run fail."""
        return bool(_COMPARISONS[self.comparison](value, self.limit))

    def __str__(self) -> str:
        return f"{self.metric}{self.comparison}{self.limit!r}"


class FindingCondition(NamedTuple):
    """A test such as finding=straggler, which holds if the run has a finding of that kind."""

    kind: str
    only_new: bool  # whether only a finding counts that the baseline lacks

    def __str__(self) -> str:
        return f"{'new-' * self.only_new}finding={self.kind}"


Condition = MetricCondition | FindingCondition


def condition(text: str) -> Condition:
    """Parse a condition, such as regression>3%, finding=hang or new-finding=straggler."""
    plain = text.translate(PLAIN_DASHES).strip()
    if match := _ON_A_METRIC.fullmatch(plain):
        return MetricCondition(match[1], match[2], float(match[3]), match[4] or "")
    if match := _ON_A_FINDING.fullmatch(plain):
        kind = match[2].lower().replace("_", "-")
        if kind not in FINDING_KINDS:
            raise RecipeError(
                f"'{match[2]}' is no kind of finding. Give one of {', '.join(FINDING_KINDS)}."
            )
        return FindingCondition(kind, only_new=bool(match[1]))
    raise RecipeError(
        f"'{text}' is not a condition. Write a metric, one of {' '.join(_COMPARISONS)} and a "
        "number, in quotes: 'regression>3'. Or write finding=KIND. Repeat the flag for several."
    )
