"""Derive the job's shape from its communicators: each role's size, and the pipelines' stages."""

import math
from typing import NamedTuple

from ...common.arrays import connected_sets
from ...common.vocabulary import PARALLELISMS
from ...trace.model import Op
from ..kernels.framework_names import is_embedding_group, is_expert_group
from ..ranks.job import Job
from .communicators import Communicator
from .layout import Layout, Ranks


class Shape(NamedTuple):
    """The established sizes of the job's parallelisms, and each rank's pipeline."""

    sizes: dict[str, int]  # of each role's groups
    pipelines: dict[int, Ranks]  # by recorded rank: its pipeline's ranks, from the first stage on


def _description(communicator: Communicator) -> str:
    group = communicator.members[0].endpoint.group
    return group.description if group else ""


def links_stages(communicator: Communicator) -> bool:
    """Say whether a communicator shows which ranks form a pipeline.

    Tied embeddings join just the first and the last stage, and so say nothing of the others.
    """
    description = _description(communicator)
    is_named = communicator.verdict.confidence == "high" and not is_embedding_group(description)
    return communicator.role == "pp" and (communicator.op != Op.ALL_REDUCE or is_named)


def pipelines_of(job: Job, communicators: list[Communicator]) -> dict[int, list[int]]:
    """Map each rank to the ranks of its pipeline, where the communicators show them."""
    links = [each.ranks for each in communicators if links_stages(each) and len(each.ranks) > 1]
    # The world's communicator carries many pipelines, so it counts only if there is no other.
    links = [ranks for ranks in links if len(ranks) < len(job.ranks)] or links
    chains = connected_sets({rank for ranks in links for rank in ranks}, links)
    return {rank: chain for chain in chains for rank in chain}


def _shows_whole_pipeline(job: Job, link: Communicator) -> bool:
    """Say whether a PP communicator can be trusted to show the length of its pipeline.

    With ranks missing it may be one link of a longer pipeline, unless it is named as one.
    """
    all_are_known = link.size == len(link.ranks)
    return all_are_known and (not job.missing or link.verdict.confidence == "high")


def dense(communicators: list[Communicator], role: str) -> list[Communicator]:
    """List the communicators of a role, without those of the experts, which have their own grid."""
    return [
        each
        for each in communicators
        if each.role == role
        and not is_expert_group(_description(each))
        and not (role == "tp" and each.behaviour.only_around_experts)
    ]


def _replicas_times_shards(own: list[Communicator]) -> int | None:
    """Work out the DP size from one rank's DP groups.

    The sizes of those that lie within no other multiply, as under HSDP. Returns None if their
    members are not known well enough to tell.
    """
    if len({each.name.partition("/")[0] for each in own}) == 1:
        return own[0].size
    if any(each.size != len(each.ranks) for each in own):
        return None
    groups = {frozenset(each.ranks) for each in own}
    widest = [group for group in groups if not any(group < other for other in groups)]
    share_one_rank = sum(map(len, widest)) - len(widest) + 1 == len(frozenset.union(*widest))
    return math.prod(map(len, widest)) if share_one_rank else None


def _dp_size(communicators: list[Communicator], room: int | None) -> int | None:
    """Return the DP size, if the communicators establish it.

    `room` is what TP and PP leave of the world, if that is known.
    """
    groups = dense(communicators, "dp")
    if not groups:
        return None
    rank = groups[0].recorded[0]
    own = [each for each in communicators if rank in each.ranks]
    tp_partners = {other for each in dense(own, "tp") for other in each.ranks} - {rank}
    # Experts can be replicated across a TP group too.
    groups = [each for each in dense(own, "dp") if tp_partners.isdisjoint(each.ranks)]
    if room and room in {each.size for each in groups}:
        return room
    size = _replicas_times_shards(groups) if groups else None
    may_lack_a_part = any(each.may_hide_an_axis and each.op == Op.ALL_REDUCE for each in own)
    return size if size == room or (room is None and not may_lack_a_part) else None


def _seen_pipelines(job: Job, communicators: list[Communicator], ranks_per_stage: int) -> Shape:
    """Return the PP size and the pipelines, if those are whole, equal and fit the job."""
    pipelines = pipelines_of(job, communicators)
    lengths = {len(chain) for chain in pipelines.values()}
    links = [each for each in communicators if links_stages(each)]
    if (
        len(lengths) == 1
        and all(_shows_whole_pipeline(job, link) for link in links)
        and min(lengths) * ranks_per_stage <= job.least_size
    ):
        return Shape({"pp": min(lengths)}, {rank: tuple(each) for rank, each in pipelines.items()})
    return Shape({}, {})


def _largest(communicators: list[Communicator]) -> int | None:
    return max((each.size for each in communicators if each.size), default=None)


def _room_for_dp(job: Job, communicators: list[Communicator], sizes: dict[str, int]) -> int | None:
    """Divide the world's size by TP and PP. Returns None unless each is known, or surely absent."""
    world_size = job.world_size or (None if job.missing else len(job.ranks))
    roles = {each.role for each in communicators}
    is_in_doubt = any(each.may_hide_an_axis for each in communicators)
    may_be_present = {"tp", "pp"} if is_in_doubt else roles & {"tp", "pp"}
    if world_size is None or not may_be_present <= sizes.keys():
        return None
    room, rest = divmod(world_size, sizes.get("tp", 1) * sizes.get("pp", 1))
    return None if rest else room


def pipelines_in(job: Job, layout: Layout) -> dict[int, Ranks]:
    """Map each recorded rank to its pipeline in a layout."""
    return {rank.number: own for rank in job.ranks for own in layout.groups("pp", rank.number)}


def job_shape(job: Job, communicators: list[Communicator], layout: Layout | None) -> Shape:
    """Work out the job's shape. What the communicators show outranks what was declared."""
    if not job.coherent:
        return Shape({}, {})
    sizes = dict(layout.group_sizes) if layout else {}
    for role in ("tp", "cp"):
        if size := _largest(dense(communicators, role)):
            sizes[role] = size
    if size := _largest([each for each in communicators if each.role == "ep"]):
        sizes["ep"] = size

    least_dp = _largest(dense(communicators, "dp")) if "ep" not in sizes else None
    ranks_per_stage = sizes.get("tp", 1) * (least_dp or sizes.get("dp", 1))
    pp_size, pipelines = _seen_pipelines(job, communicators, ranks_per_stage)
    sizes |= pp_size
    if not pipelines and layout and "pp" in sizes:
        pipelines = pipelines_in(job, layout)
    room = _room_for_dp(job, communicators, sizes)
    if (size := _dp_size(communicators, room)) and (room or "dp" not in sizes):
        sizes["dp"] = size
    return Shape({role: sizes[role] for role in PARALLELISMS if role in sizes}, pipelines)
