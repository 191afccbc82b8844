"""Propose a fix that makes some kinds of kernel quicker. All fixes for compute share this."""

from collections.abc import Callable

import pandas as pd

from ....bundle.step_means import per_rank
from ....bundle.summary import Finding
from ....common.arrays import Array
from ....replay.changes.factors import with_kinds
from ....replay.engine import Durations
from ....replay.predictor import Predictor
from ..diagnosis import Diagnosis
from ..fix import Change

# Takes a table with the columns of `replay.graph.Kinds`, but for the name. Gives for each row the
# part of its time that is left with the fix.
SharesLeft = Callable[[pd.DataFrame], Array]


def time_ns(run: Diagnosis, rows: Array | pd.Series) -> float:
    """Return the mean time per step of those rows of `work_kinds`."""
    return float(run.measured.work_kinds["step_ns"][rows].sum() / len(run.measured.analysed_steps))


def of_kernels(run: Diagnosis, cost_ns: float, text: str, shares_left: SharesLeft) -> Finding:
    """Make a finding about compute. Its ceiling is the time of all kernels that the fix changes."""
    kinds = run.measured.work_kinds
    changed = per_rank(run.measured, kinds[shares_left(kinds) < 1], "kernel_class").sum(axis=1)
    ceiling_ns = min(run.facts.on_any_path(changed), run.facts.step_ns)
    return Finding("compute", round(cost_ns), round(ceiling_ns), text)


def change_by(shares_left: SharesLeft) -> Change:
    """Make the change that leaves each kind of kernel its share."""

    def change(predictor: Predictor, case: Durations) -> Durations:
        graph = predictor.graph
        return with_kinds(graph, case, shares_left(pd.DataFrame(vars(graph.kinds))))

    return change
