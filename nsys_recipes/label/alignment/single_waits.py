"""Pair single calls of two ranks that make too few for a sequence to fit.

A kernel that has waited ends when its peer's does. If two kernels start far apart, and yet end
together by the clocks as they are, that is no chance:

    rank 0    [ . . . . waiting . . . . transfer]
    rank 1                            [ transfer]
"""

import numpy as np

from ...common.decisions import above
from ...trace.model import waits_for_all
from .pairings import USUAL_CLOCK_ERROR_NS, Pairings, shifts_by_clocks
from .sequences import Sequence

# Among more calls, some would end together by chance.
_MOST_CALLS = 8

# Their starts must be so many times as far apart as their ends.
_WAIT_OVER_DISTANCE = 10


def single_waits(a: Sequence, b: Sequence) -> Pairings | None:
    """Find the pairs of calls that show a wait, or return None if there is none."""
    if not (0 < len(a) <= _MOST_CALLS and 0 < len(b) <= _MOST_CALLS):
        return None
    in_a = np.arange(len(a))
    pairs = Pairings(a, b, in_a, in_a + shifts_by_clocks(a, in_a, np.maximum.accumulate(b.end)))
    distance_ns, wait_ns = np.abs(pairs.end_distance_ns), np.abs(pairs.start_distance_ns)
    end_together = distance_ns < np.minimum(USUAL_CLOCK_ERROR_NS, wait_ns / _WAIT_OVER_DISTANCE)
    shown = end_together & pairs.same_call & pairs.run_together(0) & waits_for_all(a.op)
    return pairs.take(shown) if above("count of single waits", shown.sum(), 0) else None
