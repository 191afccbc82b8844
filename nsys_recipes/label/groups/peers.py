"""Find the ranks that do the same work, and so can be compared with each other."""

from collections import defaultdict

from ...common.arrays import connected, connected_sets
from ...trace.model import Op
from ..ranks.job import Job
from .roles import Roles

# The members of such a group run the same layers.
_WITHIN_A_STAGE = ("tp", "dp", "ep", "cp")


def same_work(job: Job, roles: Roles) -> list[list[int]]:
    """List the sets of two or more ranks that run the same part of the model.

    All ranks do, unless there may be a pipeline.
    """
    may_have_stages = any(
        each.role == "pp" or (each.role == "unknown" and each.op != Op.ALL_REDUCE)
        for each in roles.communicators
    )
    links = [
        each.recorded
        for each in roles.communicators
        if each.role in _WITHIN_A_STAGE or not may_have_stages
    ]
    by_stage: dict[int | None, list[int]] = defaultdict(list)
    for rank in job.ranks:
        if rank.number in roles.stages or (rank.traffic.endpoints and not may_have_stages):
            by_stage[roles.stages.get(rank.number)].append(rank.number)
    sets = connected_sets((rank.number for rank in job.ranks), [*links, *by_stage.values()])
    return [ranks for ranks in sets if len(ranks) > 1]


def same_batch(job: Job, roles: Roles) -> dict[int, int]:
    """Map each rank to the lowest rank of its stage that works on the same sequences."""
    links = [each.recorded for each in roles.communicators if each.role in ("tp", "cp")]
    return connected((rank.number for rank in job.ranks), links)
