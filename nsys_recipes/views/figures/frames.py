"""Reshape a run's tables for drawing."""

import math

import pandas as pd

from ...bundle.outcome import RunData
from ...common.vocabulary import STATES
from ..elements import Note

# The most values in one view of a figure. More would make the page slow, and show no more.
MOST_CELLS = 30_000

NO_STEPS = Note("No steps were found. Put an NVTX range around each step, or give --name.")


def as_percent(table: pd.DataFrame) -> pd.DataFrame:
    """Convert each row to percentages of its sum, or to null where that is 0."""
    total = table.sum(axis=1)
    return 100 * table.div(total.where(total > 0), axis=0)


def state_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Select the columns STATE_ns, renamed to the states' names."""
    return table[[f"{state}_ns" for state in STATES]].set_axis(list(STATES), axis=1)


def step_groups(run: RunData, most: int) -> pd.Series:
    """Return the step number under which each row of `steps` is drawn.

    With more than `most` steps, neighbours are grouped under the first one's number.
    """
    step = run.steps["step"]
    together = math.ceil(step.nunique() / most)
    return step - (step - step.min()) % together


def each_step(run: RunData, groups: int) -> str:
    """Word the caption of a figure that shows all steps in `groups` groups (see `step_groups`)."""
    steps = run.steps["step"].nunique()
    together = "" if groups == steps else f", with neighbours averaged into {groups:,}"
    return f"Every step, steady or not{together}"
