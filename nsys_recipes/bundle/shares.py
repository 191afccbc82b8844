"""Turn how long each set of labels was active into the states, the roles' times and the pie.

A label is what a kernel counts as: a role, compute or graph. `present` is a boolean table with a
row for each set and a column for each of LABELS. `duration` has a row for each span of time, such
as a step, and a column for each set.
"""

import numpy as np
import pandas as pd

from ..common.arrays import Array, Rows
from ..common.vocabulary import COMPUTE, GRAPH, PARTS, ROLES, STATES

_COLUMN_OF_SLICE = {part: f"{part}_exposed_ns" if part in ROLES else f"{part}_ns" for part in PARTS}

# The columns that `pie` reads. Compute's slice also has Overlap.
PIE_COLUMNS = [*_COLUMN_OF_SLICE.values(), "overlap_ns"]


def state_of(present: Array) -> Array:
    """Return the state of each set, as its position in STATES."""
    computes = present[:, COMPUTE]
    communicates = present[:, : len(ROLES)].any(axis=1)
    first_that_holds = {
        "overlap": computes & communicates,
        "compute": computes,
        "communicate": communicates,
        "graph": present[:, GRAPH],
    }
    positions = [STATES.index(state) for state in first_that_holds]
    return np.select(list(first_that_holds.values()), positions, STATES.index("empty"))


def exposure(present: Array) -> Array:
    """Return each role's share of exposed time, as sets x roles.

    Where k roles run and no compute does, each gets 1/k.
    """
    exposed = present[:, : len(ROLES)] & ~present[:, [COMPUTE]]
    return np.asarray(exposed / np.maximum(exposed.sum(axis=1, keepdims=True), 1))


def state_times(duration: Array, present: Array) -> Rows:
    """Sum the time in each state for each span, as the columns STATE_ns."""
    state = state_of(present)
    return {
        f"{name}_ns": duration[:, state == position].sum(axis=1)
        for position, name in enumerate(STATES)
    }


def divide(duration: Array, present: Array) -> Rows:
    """Sum for each span its length, its states, and each role's total and exposed time."""
    figures = {"window_ns": duration.sum(axis=1)} | state_times(duration, present)
    # Rounding the running sum keeps the roles' exposed times adding up to Communicate exactly.
    running = np.cumsum(duration @ exposure(present), axis=1)
    exposed = np.diff(np.floor(running + 0.5).astype(np.int64), axis=1, prepend=0)
    for position, role in enumerate(ROLES):
        figures[f"{role}_total_ns"] = duration[:, present[:, position]].sum(axis=1)
        figures[f"{role}_exposed_ns"] = exposed[:, position]
    return figures


def pie(figures: pd.DataFrame) -> pd.DataFrame:
    """Return a column of nanoseconds for each slice of the pie. Each row adds up to its window."""
    slices = {part: figures[column] for part, column in _COLUMN_OF_SLICE.items()}
    slices["compute"] = figures["compute_ns"] + figures["overlap_ns"]
    return pd.DataFrame(slices)
