"""The ticks of a logarithmic axis. Plotly's own label 20, 200 and 2,000 alike, as "2"."""

import math
from collections.abc import Iterable

from .style import Part

# The ticks within a power of ten, from the finest choice to the coarsest.
_MULTIPLES = ((1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9), (1, 2, 5), (1,))
_MOST_TICKS = 14


def _ticks(low: float, high: float, multiples: tuple[float, ...]) -> list[float]:
    """List round values from the last one at or below `low` to the first at or above `high`."""
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    values = [float(f"{multiple}e{power}") for power in powers for multiple in multiples]
    first = max(value for value in values if value <= low)
    last = min(value for value in values if value >= high)
    return [value for value in values if first <= value <= last]


def log_ticks(values: Iterable[float]) -> Part:
    """Give the settings of a logarithmic axis for these values, with each label written in full."""
    positive = [value for value in values if 0 < value < math.inf] or [1]
    choices = [_ticks(min(positive), max(positive), multiples) for multiples in _MULTIPLES]
    ticks = next((each for each in choices if len(each) <= _MOST_TICKS), choices[-1])
    labels = [f"{tick:,.12g}" for tick in ticks]
    return {"type": "log", "tickmode": "array", "tickvals": ticks, "ticktext": labels}
