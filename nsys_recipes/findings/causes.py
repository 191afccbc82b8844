"""Gather the findings that name a cause: a hang, stalls, stragglers, a stage or a link."""

from typing import NamedTuple

import pandas as pd

from ..analyses.communication.hangs import find_hang
from ..analyses.communication.slow_links import Route, slow_link
from ..analyses.facts import RunFacts
from ..analyses.host.time_lost import TimeLost
from ..analyses.overlap.slowdown import overlap_effect
from ..analyses.pipeline.slow_stages import slow_stage
from ..analyses.quality.limits import matched_share
from ..analyses.stragglers import wording as culprits
from ..analyses.stragglers.across_stages import AcrossStages, compare_stages
from ..analyses.stragglers.comparison import Compared, Evidence, Imbalance, compare_peers, own_times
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
    labelled: LabelledJob,
    measured: Measured,
    step_rows: pd.DataFrame,
    sets: list[list[int]],
    facts: RunFacts,
    work: Work,
) -> Compared:
    """Compare the ranks within each set of peers. Those that recorded other steps are no peers."""
    sides = [
        [rank for rank in ranks if (rank in facts.apart) == is_apart]
        for ranks in sets
        for is_apart in (False, True)
    ]
    evidence = Evidence(
        measured=measured,
        step_rows=step_rows,
        facts=facts,
        blame_ns=measured.blame_ns,
        scatter_ns=labelled.waits.scatter_ns,
        clock_error_ns=labelled.clocks.residual_ns or 0,
    )
    return compare_peers([ranks for ranks in sides if ranks], evidence, work)


def _with_those_of_stages(compared: Compared, across: AcrossStages) -> Compared:
    """Add the stragglers that other stages show. Each rank is listed once, where it costs most."""
    stragglers: dict[int, Straggler] = {}
    for each in sorted((*compared.stragglers, *across.stragglers), key=lambda each: -each.cost_ns):
        stragglers.setdefault(each.rank, each)
    return compared._replace(stragglers=tuple(stragglers.values()))


def _known_stragglers(
    compared: Compared, across: AcrossStages, peer_sets: list[list[int]], measured: Measured
) -> tuple[Straggler, ...] | None:
    """Return the stragglers, () if there is none, or None if that is unknown.

    To say that there is none, all peers must have been compared, and some waiting traced. Without
    any peers, the other stages must show each rank to be healthy.
    """
    if compared.stragglers:
        return compared.stragglers
    if peer_sets:
        all_were_compared = all(map(compared.ranks.issuperset, peer_sets))
    else:
        all_were_compared = (across.usual_gpus & across.usual_hosts).issuperset(
            measured.ranks["rank"]
        )
    all_were_compared &= measured.analysed_steps["rank"].nunique() == len(measured.ranks)
    return () if all_were_compared and matched_share(measured.communicators) else None


def _of_stages(
    labelled: LabelledJob,
    measured: Measured,
    compared: Compared,
    across: AcrossStages,
    facts: RunFacts,
    work: Work,
) -> Finding | None:
    """Look for a slow pipeline stage. Ranks that their peers show up, or in doubt, do not count."""
    windows = labelled.timeline.windows
    slow_gpus = (each for each in compared.stragglers if each.cause == "gpu")
    left_out = {each.rank for each in slow_gpus if each.slowdown is None}
    left_out |= {rank for rank, window in windows.items() if window.is_doubtful}
    left_out |= facts.apart
    steps = measured.analysed_steps[~measured.analysed_steps["rank"].isin(left_out)]
    # Without steps, stages are cut at different points of the schedule.
    if measured.steps.empty:
        return None
    overlap = overlap_effect(measured.work, measured.analysed_steps)
    return slow_stage(steps, across, overlap, facts, work)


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
    step_rows = own_times(measured, labelled.timeline)
    across = compare_stages(measured, step_rows[~step_rows["rank"].isin(facts.apart)], peer_sets)
    compared = _compare(labelled, measured, step_rows, peer_sets, facts, work)
    compared = _with_those_of_stages(compared, across)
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
    of_stages = _of_stages(labelled, measured, compared, across, facts, work)
    findings += filter(None, (of_stages, of_links))
    stragglers = _known_stragglers(compared, across, peer_sets, measured)
    return Causes(findings, stragglers, stalls, stuck, slow_routes, hang_ns, imbalance)
