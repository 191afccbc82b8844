"""Gather the findings that name a cause: a hang, stalls, stragglers, a stage or a link."""

from typing import NamedTuple

from ..analyses.communication.hangs import find_hang
from ..analyses.communication.slow_links import Route, slow_link
from ..analyses.facts import RunFacts
from ..analyses.host.time_lost import TimeLost
from ..analyses.pipeline.slow_stages import slow_stage
from ..analyses.quality.limits import matched_share
from ..analyses.stragglers import wording as culprits
from ..analyses.stragglers.comparison import Compared, Evidence, Imbalance, compare_peers
from ..analyses.stragglers.reasons import Work
from ..analyses.tables import Measured
from ..bundle.summary import Finding, Stall, Straggler
from ..label.job import LabelledJob


class Causes(NamedTuple):
    """What is wrong with a run, as opposed to where its time goes."""

    findings: list[Finding]
    stragglers: tuple[Straggler, ...] | None  # None if it is unknown whether there are any
    stalls: tuple[Stall, ...]
    stuck: frozenset[int]  # the ranks in a hang
    slow_routes: list[Route]
    hang_ns: int | None  # when the hang begins, if there is one
    imbalance: Imbalance | None = None


def _compare(
    labelled: LabelledJob, measured: Measured, sets: list[list[int]], facts: RunFacts, work: Work
) -> Compared:
    """Compare the ranks within each set of peers. Those that recorded other steps are no peers."""
    sides = [
        [rank for rank in ranks if (rank in facts.apart) == is_apart]
        for ranks in sets
        for is_apart in (False, True)
    ]
    evidence = Evidence(
        measured=measured,
        timeline=labelled.timeline,
        facts=facts,
        blame_ns=measured.blame_ns,
        scatter_ns=labelled.waits.scatter_ns,
        clock_error_ns=labelled.clocks.residual_ns or 0,
    )
    return compare_peers([ranks for ranks in sides if ranks], evidence, work)


def _known_stragglers(
    compared: Compared, peer_sets: list[list[int]], measured: Measured
) -> tuple[Straggler, ...] | None:
    """Return the stragglers, () if there is none, or None if that is unknown.

    To say that there is none, all peers must have been compared, and some waiting traced.
    """
    if compared.stragglers:
        return compared.stragglers
    all_were_compared = bool(peer_sets) and all(map(compared.ranks.issuperset, peer_sets))
    all_were_compared &= measured.analysed_steps["rank"].nunique() == len(measured.ranks)
    return () if all_were_compared and matched_share(measured.communicators) else None


def _of_stages(
    labelled: LabelledJob, measured: Measured, compared: Compared, facts: RunFacts, work: Work
) -> Finding | None:
    """Look for a slow pipeline stage. Ranks that are named already, or in doubt, do not count."""
    windows = labelled.timeline.windows
    left_out = {each.rank for each in compared.stragglers if each.cause == "gpu"}
    left_out |= {rank for rank, window in windows.items() if window.is_doubtful}
    left_out |= facts.apart
    steps = measured.analysed_steps[~measured.analysed_steps["rank"].isin(left_out)]
    # Without steps, stages are cut at different points of the schedule.
    return None if measured.steps.empty else slow_stage(steps, facts, work)


def find_causes(
    labelled: LabelledJob,
    measured: Measured,
    peer_sets: list[list[int]],
    facts: RunFacts,
    time_lost: TimeLost,
    all_are_recorded: bool,
) -> Causes:
    """Find what is wrong with a run. For reports of different jobs, ranks are not compared.

    Only a hang and each one's stalls are then looked for.
    """
    hang = find_hang(labelled)
    stalls = tuple(
        stall
        for stall in labelled.timeline.stalls
        if not (hang and stall.end_ns - stall.length_ns // 2 > hang.since_ns)
    )
    findings = [hang.finding] if hang else []
    findings += culprits.of_stalls(stalls, facts, measured.steps["step"].nunique())
    stuck = hang.stuck if hang else frozenset()
    hang_ns = hang.since_ns if hang else None
    if not labelled.job.coherent:
        return Causes(findings, None, stalls, stuck, [], hang_ns)

    work = Work(measured)
    compared = _compare(labelled, measured, peer_sets, facts, work)
    if time_lost.moving_pause_ns:  # then any host has its slow steps
        steadily = (each for each in compared.stragglers if each.persistent or each.cause == "gpu")
        compared = compared._replace(stragglers=tuple(steadily))
    stalling = {rank for stall in stalls if stall.recurs for rank in stall.ranks}
    not_yet_named = tuple(
        each for each in compared.stragglers if each.persistent or each.rank not in stalling
    )
    findings += culprits.of_stragglers(not_yet_named, facts, all_are_recorded)
    if imbalance := culprits.worst_imbalance(compared.imbalances, facts):
        findings.append(culprits.of_imbalance(imbalance, facts))
    of_links, slow_routes = slow_link(measured.transfers, facts)
    findings += filter(None, (_of_stages(labelled, measured, compared, facts, work), of_links))
    stragglers = _known_stragglers(compared, peer_sets, measured)
    return Causes(findings, stragglers, stalls, stuck, slow_routes, hang_ns, imbalance)
