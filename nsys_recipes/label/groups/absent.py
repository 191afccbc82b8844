"""Complete the communicators of a job with unrecorded ranks, by what its layout tells."""

from collections import Counter
from itertools import compress

from ...trace.model import NONE, Op
from ..ranks.job import Job
from .communicators import BY_ID, Communicator, Verdict
from .grid import open_roles
from .layout import Layout, Ranks


def _in_a_pipeline(communicator: Communicator, pipeline: Ranks, recorded: set[int]) -> Ranks:
    """Return the ranks of a PP communicator, or none if they are unknown.

    It may link just two stages. If a member has two peers in it, it spans the whole pipeline.
    """
    if NONE in pipeline or not set(pipeline).issuperset(communicator.ranks):
        return ()
    if recorded.issuperset(pipeline):
        return communicator.ranks
    has_two_peers = any(each.endpoint.behaviour.peers > 1 for each in communicator.members)
    return pipeline if communicator.op == Op.SEND_RECV and has_two_peers else ()


def _in_a_stage(communicator: Communicator, layout: Layout, recorded: set[int]) -> Ranks:
    """Return the likeliest group of the layout whose recorded ranks are just its members."""
    groups = layout.groups(communicator.role, communicator.ranks[0])
    fitting = [each for each in groups if recorded.intersection(each) == set(communicator.ranks)]
    return fitting[0] if len(fitting) == 1 else ()


def with_the_only_dp(communicators: list[Communicator], dp: int) -> list[Communicator]:
    """Give the role DP to a rank's only communicator that can have it, if the job has DP.

    One rank alone cannot tell a single reduction of gradients from that of tied embeddings.
    """
    candidates = [
        each.role == "dp" or (each.may_hide_an_axis and "dp" in open_roles(each))
        for each in communicators
    ]
    count = Counter(rank for each in compress(communicators, candidates) for rank in each.recorded)
    verdict = Verdict("dp", "low", f"the job has DP {dp}, and nothing else here can serve it")
    return [
        each.judged(verdict)
        if is_candidate and dp > 1 and each.role != "dp" and count[each.recorded[0]] == 1
        else each
        for each, is_candidate in zip(communicators, candidates)
    ]


def with_absent_members(
    job: Job, communicators: list[Communicator], layout: Layout | None, pipelines: dict[int, Ranks]
) -> list[Communicator]:
    """Complete the ranks and the size of the communicators that have an ID but no size.

    A rank's several communicators of one role may be parts of that role's group, as under HSDP.
    Those stay as they are.
    """
    recorded = {rank.number for rank in job.ranks}
    keys = {
        (rank, each.role, each.name.partition("/")[0])
        for each in communicators
        for rank in each.recorded
    }
    of_its_role = Counter((rank, role) for rank, role, _ in keys)

    def ranks_of(communicator: Communicator) -> Ranks:
        first, role = communicator.ranks[0], communicator.role
        if communicator.size or communicator.found_by != BY_ID:
            return ()
        if role == "pp":
            return _in_a_pipeline(communicator, pipelines.get(first, ()), recorded)
        if layout is None or role not in layout.group_sizes or of_its_role[first, role] > 1:
            return ()
        return _in_a_stage(communicator, layout, recorded)

    completed = zip(communicators, map(ranks_of, communicators))
    return [
        each._replace(ranks=ranks, size=len(ranks)) if len(ranks) > 1 else each
        for each, ranks in completed
    ]
