"""Find one rank's steps: by --name, else by step ranges, else by the pattern of its kernels."""

from ...model import Trace
from ..kernels import Kinds
from .by_name import agree_on_name, steps_by_name
from .by_pattern import steps_by_pattern
from .by_ranges import RangeSteps
from .found import FoundSteps, Steps

__all__ = ["FoundSteps", "Steps", "agree_on_name", "find_steps"]


def find_steps(trace: Trace, kinds: Kinds, name: str | None) -> tuple[FoundSteps, Steps]:
    """The steps to report, and those by which to judge roles.

    The two differ only with --name, which may cut the run into layers or micro-batches.
    """
    ranges = RangeSteps(trace)
    unaided = ranges.likeliest() or steps_by_pattern(trace, kinds) or FoundSteps(Steps.empty())
    if name is None:
        return unaided, unaided.steps
    named = steps_by_name(trace, kinds, ranges, name)
    return named, unaided.steps if len(unaided.steps) else named.steps
