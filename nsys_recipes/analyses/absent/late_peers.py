"""Name the group in which the recorded ranks keep waiting for one that was not recorded."""

from typing import NamedTuple

import pandas as pd

from ...bundle.summary import Finding
from ...common.decisions import at_least, deciding
from ...common.text import ms, rank_list, size
from ...common.vocabulary import ESTIMATED, title
from ...label.job import LabelledJob
from ...trace.model import Op
from ..facts import RunFacts
from ..tables import Measured

# Healthy ranks wait for each other too, but a little at many calls, or long in single steps. So a
# step only counts if one call waits for the first part of it, or all calls together for the second.
_LONG_WAIT = 0.1
_MUCH_WAITING = 0.35

# If there is just one step, a long wait must be this part of it.
_LONG_WAIT_IN_ONE_STEP = 0.15

# This part of the steps must count, and the waiting that no compute hides be that part of a step.
_PERSISTENT = 0.75
_SMALLEST_COST = 0.1

# In a pipeline, waiting in these roles is the bubble (lone_stages.py). Stages also meet in the
# gradients' norm, whose role is other, and in tied embeddings, whose role one rank may not show.
_BETWEEN_STAGES = ("pp", "other", "unknown")

_GROUP_NAMES = {"pp": "pipeline", "other": "group", "unknown": "group"}


class LatePeer(NamedTuple):
    """A finding that a recorded rank waits, with the group in which it does."""

    finding: Finding
    rank: int
    role: str
    group: tuple[int, ...]  # with the rank itself; empty if its members are unknown


def late_peer_in(
    labelled: LabelledJob,
    rank: int,
    role: str,
    group: tuple[int, ...],
    cost_ns: float,
    sign: str,
    evidence: dict[str, float],
) -> LatePeer:
    """Make the finding for a rank that waits in a group. `sign` words its `evidence`."""
    recorded = labelled.timeline.windows
    suspects = tuple(each for each in group if each not in recorded)
    who = "a rank that was not recorded"
    if suspects:
        who = f"{'one of ' * (len(suspects) > 1)}the unrecorded {rank_list(suspects)}"
    name = _GROUP_NAMES.get(role, f"{title(role)} group")
    finding = Finding(
        "late-peer",
        round(cost_ns),
        round(cost_ns),
        f"Rank {rank} waits about {ms(cost_ns)} per step in its {name}, for {who}. {sign}",
        suspects,
        evidence=evidence,
        caveat="The late rank may itself be waiting for another.",
        basis=ESTIMATED,
    )
    return LatePeer(finding, rank, role, group)


def _sign(example: pd.Series) -> str:
    operation = Op(example["op"]).name.lower().replace("_", "-")
    amount = f" of {size(example['bytes'])}" if example["bytes"] > 0 else ""
    return (
        f"One {operation}{amount} takes {ms(example['longest_ns'])}, but by the quick calls "
        f"needs {ms(example['needed_ns'])}."
    )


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
    counts = waits["longest_ns"] - waits["needed_ns"] >= long_share * facts.step_ns
    counts |= waits["wait_ns"] >= _MUCH_WAITING * facts.step_ns
    keys = ["communicator", "role", "rank"]
    members = waits.assign(share=counts).groupby(keys)[["share", "wait_ns"]].mean().reset_index()
    most_ns = [exposed_ns[role][rank] for role, rank in zip(members["role"], members["rank"])]
    members["wait_ns"] = members["wait_ns"].clip(upper=most_ns) * (members["share"] >= _PERSISTENT)
    name, role, rank, _, cost_ns = members.loc[members["wait_ns"].idxmax()]
    with deciding("Whether a rank keeps waiting for an unrecorded one"):
        if not at_least("that share of a step", cost_ns / facts.step_ns, _SMALLEST_COST):
            return None
    own = waits[(waits["communicator"] == name) & (waits["rank"] == rank)]
    example = own.sort_values("longest_ns").iloc[len(own) // 2]
    evidence: dict[str, float] = {key: int(example[key]) for key in ("longest_ns", "needed_ns")}
    group = by_name[name].all_ranks
    return late_peer_in(labelled, int(rank), role, group, cost_ns, _sign(example), evidence)
