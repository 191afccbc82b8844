"""Draw all verdicts on one run, and gather them in its summary."""

from ..analyses.compute.efficiency import arithmetic
from ..analyses.facts import RunFacts
from ..analyses.host.wording import with_hosts
from ..analyses.memory.risks import of_memory
from ..analyses.overlap.slowdown import bubbles, outliers, overlap_effect
from ..analyses.quality.coverage import check_coverage
from ..analyses.quality.limits import check_health, matched_share
from ..analyses.quality.unrecorded import not_recorded
from ..analyses.tables import Measured
from ..bundle.summary import Inputs, Summary
from ..common.version import BUNDLE_FORMAT, VERSION
from ..label.groups.peers import same_work
from ..label.job import LabelledJob
from ..options import Options
from ..replay.building.validation import JobReplay
from .causes import find_causes
from .moments import with_moments
from .rank_entries import window_entries
from .ranking import Ranking, with_true_ceilings
from .symptoms import list_symptoms


def summarise(
    labelled: LabelledJob,
    measured: Measured,
    replay: JobReplay,
    options: Options,
) -> Summary:
    """Make a run's summary, except what is added afterwards: sub-ranges, scenarios and metrics."""
    job, roles, clocks, timeline = labelled.job, labelled.roles, labelled.clocks, labelled.timeline
    steps = measured.analysed_steps
    peer_sets = same_work(job, roles)
    facts = RunFacts.of(labelled, measured)
    overlap = overlap_effect(measured.work, steps)
    partly_recorded = {
        each.role
        for each in roles.communicators
        if not each.complete and (job.missing or each.size)
    }
    causes = find_causes(labelled, measured, peer_sets, facts, all_are_recorded=not partly_recorded)
    kept = [
        *with_hosts(causes.findings, causes.stragglers or (), measured, facts),
        *of_memory(measured, facts),
    ]
    ranking = Ranking(measured, facts, causes, replay.predictor)
    findings = ranking.of(kept, list_symptoms(measured, facts, overlap, partly_recorded))
    findings = with_moments(findings, measured, causes, timeline)
    health = check_coverage(labelled, causes.stuck, facts.apart)
    health += check_health(job, measured, clocks, options)
    world_size = job.world_size
    if world_size is None and not job.missing:
        world_size = len(job.ranks)
    return Summary(
        format=BUNDLE_FORMAT,
        version=VERSION,
        layout=roles.layout,
        world_size=world_size,
        step_source=timeline.step_source,
        timeline_step=timeline.typical_step,
        clock_residual_ns=clocks.residual_ns,
        stragglers=causes.stragglers and with_true_ceilings(causes.stragglers, findings),
        findings=findings,
        outliers=outliers(steps, peer_sets),
        bubble=bubbles(steps, roles.stages, ranking.inherited("pp")),
        overlap=overlap,
        matched_share=matched_share(measured.communicators),
        warnings=(*labelled.notices, *roles.notices, *health),
        inputs=Inputs(None, None, options.peak_tflops),
        ranks=window_entries(measured),
        subranges=(),
        metrics={},
        metric_units={},
        metric_reasons={},
        step_unit=timeline.step_unit,
        step_kinds=timeline.step_kinds,
        stalls=causes.stalls,
        arithmetic=arithmetic(measured),
        not_recorded=not_recorded(job, measured),
        replay=replay.record,
    )
