"""Choose the fewest ranks to record next, and give them as the launcher's own setting."""

from ...bundle.summary import NextCapture
from ...common.vocabulary import title
from ...label.groups.peers import same_work
from ...label.job import LabelledJob
from .late_peers import LatePeer

# In these groups every layer waits, and waiting that all calls have alike cannot be seen.
_WITHIN_A_LAYER = ("tp", "cp", "ep")

# Their launchers write a report for every rank.
_RECORD_EVERY_RANK = ("torchtitan", "vllm", "sglang")

_Wanted = tuple[tuple[int, ...], str]  # some ranks and why; none stands for all of the job's


def _wanted(labelled: LabelledJob, late: LatePeer | None) -> _Wanted | None:
    """Return the ranks that would settle what is most in doubt, or None if little is."""
    roles, recorded = labelled.roles, set(labelled.timeline.windows)
    if late:
        return late.group, "to find the late one"
    groups = {
        each.role: each.ranks if each.size == len(each.ranks) else ()
        for each in reversed(roles.communicators)
    }
    if "pp" in groups and len(set(roles.stages.values())) < roles.layout.get(
        "pp", len(recorded) + 1
    ):
        pipeline = next(iter(roles.pipelines.values()), ())
        return pipeline if len(set(pipeline)) == len(pipeline) else (), "for one of each stage"
    for role in filter(groups.__contains__, _WITHIN_A_LAYER):
        if not any(each.complete for each in roles.communicators if each.role == role):
            return groups[role], f"to tell {title(role)}'s waiting from its transfer"
    if any(each.may_hide_an_axis for each in roles.communicators):
        return (), "to settle the roles"
    if not same_work(labelled.job, roles):
        peers = [each for each in groups.get("dp", ()) if each not in recorded]
        return (min(recorded), peers[0]) if peers else (), "to compare a rank with its peer"
    return None


def _setting(ranks: tuple[int, ...], framework: str | None, is_of_nsys: bool) -> str:
    """Say how to record those ranks, or all, with the job's launcher and its profiler."""
    listed = ",".join(map(str, ranks))
    if framework in _RECORD_EVERY_RANK:
        return "add their reports to --input, as this launcher writes one for every rank"
    if framework == "megatron" and ranks:
        flag = f"--profile-ranks {listed.replace(',', ' ')}"
        return f"{flag} (Megatron-Bridge: profiling.profile_ranks=[{listed}])"
    if framework == "megatron":
        return "list them all in --profile-ranks (Megatron-Bridge: profiling.profile_ranks)"
    if is_of_nsys:
        return "start each of them under nsys profile -o rank%q{RANK}"
    test = f" if torch.distributed.get_rank() in ({listed})" if ranks else " on every rank"
    return f"use torch.profiler.profile{test}"


def next_capture(
    labelled: LabelledJob, late: LatePeer | None, framework: str | None
) -> NextCapture | None:
    """Say what to record next, if ranks are missing and recording some would tell more."""
    wanted = _wanted(labelled, late) if labelled.job.lacks_ranks else None
    if wanted is None:
        return None
    ranks, reason = tuple(sorted(wanted[0])), wanted[1]
    is_of_nsys = labelled.job.ranks[0].recording.origin.needs_nvtx
    return NextCapture(ranks or None, reason, _setting(ranks, framework, is_of_nsys))
