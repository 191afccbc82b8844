"""Sum up how long a rank waits for ranks that were not recorded, as its own calls show."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ...common.arrays import Rows, combinations, sums
from ...label.rank import LabelledRank
from ...label.work import UNMATCHED
from ...trace.intervals import containing
from ...trace.model import NONE
from ..registry import rank_analysis
from ..settings import Settings
from ..tables import Measured


@rank_analysis
def unseen_waits(rank: LabelledRank, settings: Settings) -> Iterator[tuple[str, Rows]]:
    """Give a row for each analysed step and each communicator whose waits are estimated.

    `wait_ns` is their sum. The other columns describe the call with the longest wait.
    """
    step = containing(rank.window.analysed, rank.calls.start)
    rows = np.flatnonzero((rank.unseen_wait_ns != UNMATCHED) & (step != NONE))
    if not len(rows):
        return
    rows = rows[np.argsort(-rank.unseen_wait_ns[rows], kind="stable")]
    calls, wait_ns = rank.calls.take(rows), rank.unseen_wait_ns[rows]
    code, longest = combinations(calls.endpoint, step[rows])
    longest_ns = (calls.duration - calls.wait_ns.clip(0))[longest]
    yield (
        "unseen_waits",
        {
            "communicator": np.array(rank.communicators, object)[calls.endpoint[longest]],
            "step": step[rows][longest],
            "wait_ns": sums(code, wait_ns, len(longest)),
            "op": calls.op[longest],
            "bytes": calls.size[longest],
            "longest_ns": longest_ns,
            "needed_ns": longest_ns - wait_ns[longest],
        },
    )


def unseen_ns(measured: Measured) -> pd.DataFrame:
    """Sum that waiting in a step, as ranks x roles. It is NaN where there is no estimate."""
    if (waits := measured.unseen_waits) is None:
        return pd.DataFrame()
    role = waits["communicator"].map(measured.communicators.set_index("name")["role"])
    totals = waits.groupby(["rank", role])["wait_ns"].sum().unstack()
    return totals.div(measured.analysed_steps.groupby("rank").size(), axis=0)


def exposed_unseen_ns(measured: Measured) -> pd.DataFrame:
    """Estimate how much of each role's exposed time in a step is such waiting, as ranks x roles.

    A wait that compute hides mostly delays a later call as much. So all of it counts, as far as
    there is exposed time that is no measured wait.
    """
    per_step_ns, steps = unseen_ns(measured), measured.analysed_steps.groupby("rank")
    for role in per_step_ns:
        means = steps[[f"{role}_exposed_ns", f"{role}_exposed_wait_ns"]].mean().astype(float)
        exposed_ns, measured_wait_ns = (means[name].fillna(0) for name in means)
        per_step_ns[role] = per_step_ns[role].clip(upper=exposed_ns - measured_wait_ns)
    return per_step_ns
