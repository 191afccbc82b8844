"""What is known of the steps once a notebook's lists have given streams other labels.

The table `activity` gives new sums over all steady steps. It has no single steps and no waiting.
"""

from typing import NamedTuple

import pandas as pd

from ...bundle.outcome import RunData
from ...bundle.relabel import STEADY_STEPS, changed_columns

_WINDOW = 0

WHY_UNKNOWN = (
    "The lists above changed the roles. A new spread, waiting or transfer needs the reports."
)


class Relabelled(NamedTuple):
    """The analysed steps, in which each column of `changed` holds only its new mean, or null."""

    steps: pd.DataFrame
    changed: frozenset[str]

    def keeps_slice(self, part: str) -> bool:
        """Say whether a slice of the pie is still known for each step."""
        return self.changed.isdisjoint((f"{part}_ns", f"{part}_exposed_ns"))

    def keeps_kernels(self, role: str) -> bool:
        """Say whether a role has the kernels that it had, and so their waiting and transfer."""
        return f"{role}_total_ns" not in self.changed


def relabelled(run: RunData, split: pd.DataFrame | None) -> Relabelled:
    """Apply what `relabel` gives, if anything, to the analysed steps."""
    steps = run.analysed_steps
    if split is None:
        return Relabelled(steps, frozenset())
    sums = split[split["subrange"] == (_WINDOW if run.steps.empty else STEADY_STEPS)]
    # A bundle of 0.1 has no sums over its steady steps, so its new means are unknown.
    changed = changed_columns(run.activity, sums if len(sums) else split)
    means = sums[changed].sum(min_count=1).astype(float) / len(steps)
    return Relabelled(steps.assign(**means.to_dict()), frozenset(changed))
