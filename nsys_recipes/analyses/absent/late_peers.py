"""Name the group in which the recorded ranks keep waiting for one that was not recorded."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...bundle.summary import Finding
from ...common.decisions import at_least, deciding
from ...common.text import ms, rank_list, size
from ...common.vocabulary import ESTIMATED, title
from ...label.groups.communicators import Communicator
from ...label.job import LabelledJob
from ...trace.model import Op
from ..facts import RunFacts
from ..tables import Measured

# Healthy ranks wait for each other too, but a little at many calls, or long in single steps. So one
# call must wait for the first part of a step, or all calls together for the second.
_LONG_WAIT = 0.1
_MUCH_WAITING = 0.35

# It may fail to in this part of the steps. If there is just one step, a long wait is this part.
_STEPS_WITHOUT = 0.25
_LONG_WAIT_IN_ONE_STEP = 0.15

# In a pipeline, waiting in these is the bubble: see lone_stages.py.
_BETWEEN_STAGES = ("pp", "other", "unknown")


class LatePeer(NamedTuple):
    """A finding that a recorded rank waits, with the group in which it does."""

    finding: Finding
    rank: int
    role: str
    group: tuple[int, ...]  # with the rank itself; empty if its members are unknown


def late_peer_in(
    labelled: LabelledJob, rank: int, role: str, group: tuple[int, ...], cost_ns: float, sign: str
) -> LatePeer:
    """Make the finding for a rank that waits in a group. `sign` is the evidence, in a sentence."""
    recorded = labelled.timeline.windows
    suspects = tuple(each for each in group if each not in recorded)
    name = {"pp": "pipeline", "other": "group", "unknown": "group"}.get(
        role, f"{title(role)} group"
    )
    who = f"{'one of ' * (len(suspects) > 1)}{rank_list(suspects)}" if suspects else "a rank"
    text = (
        f"Rank {rank} waits about {ms(cost_ns)} per step for {who} in its {name}, which was not "
        f"recorded. {sign}"
    )
    finding = Finding("late-peer", round(cost_ns), round(cost_ns), text, suspects, basis=ESTIMATED)
    return LatePeer(finding, rank, role, group)


def _sign(example: pd.Series) -> str:
    operation = Op(example["op"]).name.lower().replace("_", "-")
    amount = f" of {size(example['bytes'])}" if example["bytes"] > 0 else ""
    return (
        f"One {operation}{amount} takes {ms(example['longest_ns'])}, but by the quick calls "
        f"needs {ms(example['needed_ns'])}."
    )


def _members(communicator: Communicator) -> tuple[int, ...]:
    return communicator.ranks if communicator.size == len(communicator.ranks) else ()


def late_peer(
    labelled: LabelledJob, measured: Measured, exposed_ns: pd.DataFrame, facts: RunFacts
) -> LatePeer | None:
    """Find the costliest waiting for an unrecorded member of a collective, if it is notable.

    `exposed_ns` is the result of `exposed_unseen_ns`.
    """
    if measured.unseen_waits is None or measured.steps.empty:
        return None
    by_name = {each.name: each for each in labelled.roles.communicators}
    waits = measured.unseen_waits
    waits = waits.assign(role=[by_name[name].role for name in waits["communicator"]])
    if any(each.role == "pp" for each in by_name.values()):
        waits = waits[~waits["role"].isin(_BETWEEN_STAGES)]
    if waits.empty:
        return None
    long_share = _LONG_WAIT if waits["step"].nunique() > 1 else _LONG_WAIT_IN_ONE_STEP
    longest_ns = waits["longest_ns"] - waits["needed_ns"]
    lateness = np.maximum(longest_ns / long_share, waits["wait_ns"] / _MUCH_WAITING) / facts.step_ns
    by_member = waits.assign(lateness=lateness).groupby(["communicator", "role", "rank"])
    members = by_member["lateness"].quantile(_STEPS_WITHOUT, "lower").reset_index()
    members["wait_ns"] = by_member["wait_ns"].mean().to_numpy()
    name, role, rank, usual, wait_ns = members.loc[members["lateness"].idxmax()]
    cost_ns = min(wait_ns, exposed_ns[role][rank])
    with deciding(f"Whether rank {rank} waits for a late peer in {name}"):
        is_late = at_least("its usual waiting over the least that counts", usual, 1)
        if not (is_late and at_least("its share of a step", cost_ns / facts.step_ns, _LONG_WAIT)):
            return None
    own = waits[(waits["communicator"] == name) & (waits["rank"] == rank)]
    example = own.sort_values("longest_ns").iloc[len(own) // 2]
    late = late_peer_in(labelled, int(rank), role, _members(by_name[name]), cost_ns, _sign(example))
    evidence = {name: int(example[name]) for name in ("longest_ns", "needed_ns")}
    return late._replace(finding=replace(late.finding, evidence=evidence))
