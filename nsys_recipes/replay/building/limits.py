"""The short times by which a trace's delays are told apart, in nanoseconds.

They follow the trace's own pace, so that a gain does not depend on the unit of time.
"""

from typing import NamedTuple

import numpy as np

from .tasks import Tasks

# On today's GPUs, the quickest twentieth of launches start this soon, and the quickest quarter of
# kernels follow this closely.
_QUICK_LAUNCH_NS, _PERCENT_OF_LAUNCHES = 5_000, 5
_QUICK_GAP_NS, _PERCENT_OF_GAPS = 1_500, 25


class Limits(NamedTuple):
    """The limits for one rank. The defaults are those for today's GPUs."""

    # What an edge that did not bind would have taken: from a launch, and from another task's end.
    usual_launch: int = 10_000
    usual_gap: int = 2_000

    # The longest delay that counts as latency: from a task's launch, or from the end of what it
    # depends on, to its start.
    most_latency: int = 100_000

    # How much later than the start of a task the end of what it waited for can seem. A call returns
    # by the host's clock, which a PyTorch trace ties less exactly to the GPU's.
    gpu_tolerance: int = 2_000
    host_tolerance: int = 50_000

    # A task that starts so much later than it could have has waited for something else.
    late_after_a_task: int = 10_000
    late_after_a_launch: int = 50_000

    # A shorter pause of the host is never taken for a wait.
    shortest_silent_wait: int = 1_000_000


def limits_for(tasks: Tasks) -> Limits:
    """Scale the limits, if both the quickest launches and the shortest gaps are unusually long."""
    leads_ns = tasks.start[1:] - tasks.launch[1:]
    gaps_ns = np.sort(tasks.start)[1:] - np.sort(tasks.end)[:-1]
    if not (gaps_ns > 0).any():
        return Limits()
    by_launches = np.percentile(leads_ns, _PERCENT_OF_LAUNCHES) / _QUICK_LAUNCH_NS
    by_gaps = np.percentile(gaps_ns[gaps_ns > 0], _PERCENT_OF_GAPS) / _QUICK_GAP_NS
    slowness = max(int(min(by_launches, by_gaps)), 1)
    return Limits(*(slowness * ns for ns in Limits()))
