"""Propose a fix that makes some kinds of kernel quicker. All fixes for compute share this.

They change the model's passes, and leave the optimizer as it is.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ....bundle.step_means import per_rank
from ....bundle.summary import Finding
from ....common.arrays import Array
from ....replay.changes.factors import with_kinds
from ....replay.engine import Durations
from ....replay.graph import OPTIMIZER_PHASE
from ....replay.predictor import Predictor
from ..diagnosis import Diagnosis
from ..fix import Change

# Takes a table with the columns of `replay.graph.Kinds`, but for the name. Gives for each row the
# part of its time that is left with the fix.
SharesLeft = Callable[[pd.DataFrame], Array]


def time_ns(run: Diagnosis, rows: Array | pd.Series) -> float:
    """Return the mean time per step of those rows of `work_kinds`, without the optimizer's."""
    kinds = run.measured.work_kinds
    total_ns = kinds["step_ns"][rows & (kinds["phase"] != "optimizer")].sum()
    return float(total_ns / len(run.measured.analysed_steps))


def of_kernels(run: Diagnosis, cost_ns: float, text: str, shares_left: SharesLeft) -> Finding:
    """Make a finding about compute. Its ceiling is the time of all kernels that the fix changes."""
    kinds = run.measured.work_kinds
    changed = per_rank(run.measured, kinds[shares_left(kinds) < 1], "kernel_class").sum(axis=1)
    ceiling_ns = min(run.facts.on_any_path(changed), run.facts.step_ns)
    return Finding("compute", round(cost_ns), round(ceiling_ns), text)


def change_by(shares_left: SharesLeft) -> Change:
    """Make the change that leaves each kind of kernel its share, outside the optimizer."""

    def change(predictor: Predictor, case: Durations) -> Durations:
        graph = predictor.graph
        quicker = with_kinds(graph, case, shares_left(pd.DataFrame(vars(graph.kinds))))
        updates = graph.nodes.phase == OPTIMIZER_PHASE
        return case._replace(work_ns=np.where(updates, case.work_ns, quicker.work_ns))

    return change
