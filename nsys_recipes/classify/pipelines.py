"""Which ranks form a pipeline, and what follows from that: stages, sizes and tied embeddings."""

from typing import NamedTuple

from ..common.arrays import connected_sets
from ..common.vocabulary import PARALLELISMS
from ..model import Op
from .communicators import PAIR, Communicator, Verdict
from .job import Job
from .layout import Layout

# The word and the position embeddings are each reduced once a step.
_MOST_EMBEDDING_REDUCTIONS = 2


class Shape(NamedTuple):
    """What is established of the job's parallelism."""

    sizes: dict[str, int]  # of each role's groups
    stages: dict[int, int]  # by rank


def _pipelines(job: Job, communicators: list[Communicator]) -> dict[int, list[int]]:
    """The ranks of each rank's pipeline, where its communicators show them."""
    links = [each.ranks for each in communicators if each.role == "pp" and len(each.ranks) > 1]
    # The world's communicator carries many pipelines, so it counts only if there is no other.
    links = [ranks for ranks in links if len(ranks) < len(job.ranks)] or links
    chains = connected_sets({rank for ranks in links for rank in ranks}, links)
    return {rank: chain for chain in chains for rank in chain}


def without_tied_embeddings(job: Job, communicators: list[Communicator]) -> list[Communicator]:
    """Correct the communicators that only behave like DP.

    Tied embeddings are reduced once a step, like gradients, but between the ends of a pipeline.
    """
    pipelines = _pipelines(job, communicators)
    on_a_stage = {rank for each in communicators if each.role == "pp" for rank in each.recorded}

    def correction(communicator: Communicator) -> Verdict | None:
        role, confidence, _ = communicator.verdict
        seen = communicator.members[0].endpoint.behaviour
        if role != "dp" or confidence not in ("medium", "low") or seen.gathers:
            return None
        first, *others = communicator.ranks
        if others:
            in_one_pipeline = set(communicator.ranks) <= set(pipelines.get(first, []))
            if in_one_pipeline and (seen.per_step or 0) <= _MOST_EMBEDDING_REDUCTIONS:
                why = "reduces between the stages of one pipeline, as for tied embeddings"
                return Verdict("pp", confidence, why)
        elif first in on_a_stage and seen.per_step == 1 and communicator.size in (None, PAIR):
            why = "one all-reduce a step on a pipeline stage: gradients or tied embeddings"
            return Verdict("unknown", "none", why)
        return None

    return [communicator.judged(correction(communicator)) for communicator in communicators]


def _shows_whole_pipeline(job: Job, exchange: Communicator) -> bool:
    """With ranks missing it may be one link of a longer pipeline, unless it is named as one."""
    all_are_known = exchange.size == len(exchange.ranks)
    return all_are_known and (not job.missing or exchange.verdict.confidence == "high")


def job_shape(job: Job, communicators: list[Communicator], layout: Layout | None) -> Shape:
    """What the communicators show goes before what was declared."""
    if not job.coherent:
        return Shape({}, {})
    sizes = {role: size for role, size in layout.sizes.items() if size > 1} if layout else {}
    for role in PARALLELISMS:
        seen = [each.size for each in communicators if each.role == role and each.size]
        if seen and role != "pp":  # a pipeline's communicators may be pairs of stages
            sizes[role] = max(seen)

    pipelines = _pipelines(job, communicators)
    lengths = {len(chain) for chain in pipelines.values()}
    exchanges = [each for each in communicators if each.role == "pp" and each.op != Op.ALL_REDUCE]
    world_size = job.world_size or len(job.ranks) + len(job.missing)
    ranks_per_stage = sizes.get("tp", 1) * sizes.get("dp", 1)
    stages = {}
    if (
        len(lengths) == 1
        and all(_shows_whole_pipeline(job, exchange) for exchange in exchanges)
        and min(lengths) * ranks_per_stage <= world_size
    ):
        sizes["pp"] = min(lengths)
        stages = {rank: chain.index(rank) for rank, chain in pipelines.items()}
    elif layout and "pp" in sizes:
        for rank in job.ranks:
            for group in layout.groups("pp", rank.number):
                stages[rank.number] = group.index(rank.number)
    return Shape({role: sizes[role] for role in PARALLELISMS if role in sizes}, stages)
