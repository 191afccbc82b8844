"""The range around a predicted gain. docs/validation.md has the reruns that it rests on."""

import math
from typing import NamedTuple

from ..common import scenarios

# Two runs of one job differ by about this part of a step.
_NOISE_OF_A_RERUN = 0.02

# However much is gained, the step that is left is no shorter than this part of its prediction.
_LEAST_SHARE_LEFT = 0.6


class Error(NamedTuple):
    """The real gain over the predicted one, at least and at most, in four reruns of five."""

    low: float
    high: float


# For a change that the replay makes just as it would really happen.
REPLAYED = Error(0.7, 1.2)

# For one that is modelled, and for one whose effect on durations is itself supposed.
MODELLED = Error(0.5, 1.4)
SUPPOSED = Error(0.4, 1.5)

# For another schedule, layout or recomputation. What the model supposes comes on top of it.
PLANNED = Error(0.9, 1.1)


def error_of(scenario: scenarios.Scenario) -> Error:
    """Return the error to expect of a scenario's gain."""
    if scenario.changes_the_setup and not scenario.fixes:
        return PLANNED
    return MODELLED if scenario.fixes or scenario.needs_model else REPLAYED


class Gain(NamedTuple):
    """How much shorter the step becomes. It is negative if the step grows."""

    ns: int
    spread_ns: float = 0  # the standard error of that mean, from its spread between steps
    less_ns: float = 0  # how much less it is if all that a model supposes is at its worst
    more_ns: float = 0  # and how much more at its best

    def range_ns(self, error: Error, step_ns: float) -> tuple[int, int]:
        """Return the least and the most that a rerun of a step of `step_ns` is expected to gain."""
        noise_ns = math.hypot(self.spread_ns, _NOISE_OF_A_RERUN * step_ns)
        low_ns, high_ns = sorted(self.ns * factor for factor in error)
        low_ns = self.ns - math.hypot(self.ns - low_ns, self.less_ns)
        high_ns = self.ns + math.hypot(high_ns - self.ns, self.more_ns)
        most_ns = step_ns - _LEAST_SHARE_LEFT * (step_ns - self.ns)
        return round(low_ns - noise_ns), round(min(high_ns + noise_ns, most_ns))
