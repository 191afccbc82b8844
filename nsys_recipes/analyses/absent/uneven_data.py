"""Tell from one replica that the replicas get uneven data.

Its compute then varies from step to step, and it waits the longer for the others the less it has.
If all replicas' steps merely varied alike, it would not.
"""

import numpy as np

from ...common.decisions import at_least, at_most, deciding
from ..stragglers.comparison import Imbalance
from ..tables import Measured

# With equal work, a rank's longest step computes less than so many times its mean.
_LEAST_FACTOR = 1.2

# Its waiting must make up for this part of each change in its compute.
_LEAST_MADE_UP = 0.5


def uneven_data(measured: Measured) -> Imbalance | None:
    """Find that imbalance on the first rank. Its busiest step stands for the busiest rank."""
    steps = measured.analysed_steps
    steps = steps[steps["rank"] == steps["rank"].min()]
    if len(steps) <= 1 or not steps["dp_kernels"].any() or steps["ep_kernels"].any():
        return None
    compute_ns = (steps["compute_ns"] + steps["overlap_ns"]).to_numpy(float)
    busiest_ns, mean_ns = compute_ns.max(), compute_ns.mean()
    with deciding("Whether one replica shows uneven data"):
        if not at_least(
            "its most compute over its mean", busiest_ns / max(mean_ns, 1), _LEAST_FACTOR
        ):
            return None
        slope, _ = np.polyfit(compute_ns, steps["communicate_ns"].to_numpy(float), 1)
        if not at_most("the slope of its waiting over its compute", slope, -_LEAST_MADE_UP):
            return None
    reason = "one rank's compute varies from step to step, and it waits more when it has less"
    return Imbalance(busiest_ns, mean_ns, None, reason, is_of_experts=False)
