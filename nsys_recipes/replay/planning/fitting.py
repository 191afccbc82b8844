"""Say whether a set-up fits into its GPUs' memory."""

from contextlib import suppress
from typing import NamedTuple

from ..graph import Unpredictable
from .memory import Footprint, Memory
from .model import Model
from .setups import Setup

# A predicted peak is within this part of the real one, four times in five.
_ERROR_OF_A_PEAK = 0.15


class MemoryFit(NamedTuple):
    """The memory of a set-up's fullest rank. Each field is None if that is unknown."""

    peak_bytes: int | None = None
    parts: dict[str, int] | None = None
    fits: bool | None = None  # also None if it is too close to tell


def fit_of(peak_bytes: float, recorded_bytes: float, capacity_bytes: int | None) -> MemoryFit:
    """Judge a predicted peak. No more than the recorded one fits for sure."""
    fits = None
    if peak_bytes <= recorded_bytes:
        fits = True
    elif capacity_bytes and peak_bytes > capacity_bytes:
        fits = False
    elif capacity_bytes and (1 + _ERROR_OF_A_PEAK) * peak_bytes <= capacity_bytes:
        fits = True
    return MemoryFit(round(peak_bytes), fits=fits)


class Fitting:
    """A judge of set-ups' memory, for one model."""

    def __init__(self, model: Model) -> None:
        self.model = model
        has_all_peaks = len(model.job.peak_bytes) == len(model.graph.ranks.number)
        self.is_recorded = has_all_peaks and model.passes.has_all_stages
        self._memory = None
        with suppress(Unpredictable):  # the layers cannot be counted
            self._memory = Memory(model) if self.is_recorded else None

    def of(self, setup: Setup) -> MemoryFit:
        """Predict a set-up's memory, as far as the capture tells."""
        job = self.model.job
        footprint = self._memory.fullest(setup) if self._memory else None
        if footprint is None:
            return MemoryFit()
        parts = {
            name: round(float(size)) for name, size in zip(Footprint._fields, footprint) if size
        }
        fit = fit_of(round(float(footprint.total)), job.peak_bytes.max(), job.capacity_bytes)
        return fit._replace(parts=parts if min(parts.values()) > 0 else None)

    def may_fit(self, setup: Setup) -> bool:
        """Say whether a set-up is worth planning with.

        If its memory is unknown, it must split the model no less, and recompute no less, than now.
        """
        fit, recorded = self.of(setup), self.model.recorded
        if fit.peak_bytes is not None:
            return fit.fits is not False
        shares = [each.tp * each.schedule.stages for each in (setup, recorded)]
        return shares[0] >= shares[1] and setup.recomputed >= recorded.recomputed
