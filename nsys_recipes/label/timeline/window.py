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

    def at(self, moments: Array) -> Array:
        """Return the number of the step that holds each moment, or NONE."""
        return at(self.numbers, containing(self.spans, moments))


class RankWindow(NamedTuple):
    """Times are in the rank's own report; adding `shift_ns` puts them on the timeline."""

    shift_ns: int
    extent: Extent
    steps: Steps  # the whole ones
    step_numbers: Array  # for each of those
    steady: Array  # for each of those
    analysed: Spans  # the steady steps, or if no rank has steps, the window
    clean: Spans  # as `analysed`, but with the steps of all kinds
    is_doubtful: bool  # its analysed steps have damaged records

    @property
    def numbered_steps(self) -> StepNumbers:
        """What is needed to tell the step of a moment."""
        return StepNumbers(self.steps.spans, self.step_numbers)
