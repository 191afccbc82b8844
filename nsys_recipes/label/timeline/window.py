"""One rank's window on the timeline, and its steps within that."""

from typing import NamedTuple

from ...common.arrays import Array
from ...trace.intervals import Extent, Spans, containing
from ...trace.model import at
from ..steps import Steps


class StepNumbers(NamedTuple):
    """A rank's whole steps in its own time, and the number of each."""

    spans: Spans
    numbers: Array

    def at(self, times: Array) -> Array:
        """Return the number of the step that holds each time, or NONE."""
        return at(self.numbers, containing(self.spans, times))


class RankWindow(NamedTuple):
    """The part of one rank's capture that is analysed, and the steps within it.

    Times are those of the rank's own report; adding `shift_ns` puts them on the timeline.
    """

    shift_ns: int
    extent: Extent
    steps: Steps  # those after the warm-up that lie wholly in the window
    step_numbers: Array  # for each of `steps`, its number on all ranks
    steady: Array  # for each of `steps`, whether it is steady
    analysed: Spans  # the steady steps, or if no rank has steps, the window
    clean: Spans  # as `analysed`, but with the clean steps of all kinds
    is_doubtful: bool  # its analysed steps have damaged records

    @property
    def numbered_steps(self) -> StepNumbers:
        """The steps' spans and numbers, which tell in which step a time lies."""
        return StepNumbers(self.steps.spans, self.step_numbers)
