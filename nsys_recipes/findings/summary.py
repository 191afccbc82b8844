"""Draw all verdicts on one run, and gather them in its summary."""

from dataclasses import fields, replace

import pandas as pd

from ..analyses.compute.efficiency import arithmetic
from ..analyses.facts import RunFacts
from ..analyses.host.wording import with_hosts
from ..analyses.memory.risks import of_memory
from ..analyses.overlap.slowdown import bubbles, outliers, overlap_effect
from ..analyses.quality.coverage import check_coverage
from ..analyses.quality.limits import check_health, matched_share
from ..analyses.quality.unrecorded import not_recorded
from ..analyses.tables import Measured
from ..bundle.summary import Inputs, Memory, RankEntry, RoleTimes, Subrange, Summary
from ..common.arrays import groups
from ..common.errors import Notice
from ..common.version import BUNDLE_FORMAT, VERSION
from ..common.vocabulary import ROLES
from ..label.groups.peers import same_work
from ..label.job import LabelledJob
from ..options import Options
from ..replay.building.validation import JobReplay
from .causes import find_causes
from .moments import with_moments
from .ranking import Ranking, with_true_ceilings
from .symptoms import list_symptoms

_RANK_KEYS = [field.name for field in fields(RankEntry) if field.name not in ("roles", "memory")]
_ROLE_KEYS = [field.name for field in fields(RoleTimes)]


def _rank_entries(figures: pd.DataFrame) -> tuple[RankEntry, ...]:
    names = list(figures)
    entries = []
    for values in figures.to_numpy(object):
        row = dict(zip(names, values))
        roles = {
            role: RoleTimes(*(row[f"{role}_{key}"] for key in _ROLE_KEYS))
            for role in ROLES
            if row[f"{role}_kernels"]
        }
        entries.append(RankEntry(**{key: row[key] for key in _RANK_KEYS}, roles=roles))
    return tuple(entries)


def _with_memory(entries: tuple[RankEntry, ...], peaks: pd.DataFrame) -> tuple[RankEntry, ...]:
    rows = peaks[["rank", *(field.name for field in fields(Memory))]].to_numpy(object)
    memory = {rank: Memory(*values) for rank, *values in rows}
    return tuple(replace(entry, memory=memory.get(entry.rank)) for entry in entries)


def _subranges(measured: Measured, options: Options) -> tuple[Subrange, ...]:
    if not options.subtimerange:
        return ()
    identity_columns = measured.ranks.columns.difference(measured.subranges.columns)
    rows = measured.subranges.merge(measured.ranks[["rank", *identity_columns]], on="rank")
    entries, rows_of = _rank_entries(rows), groups(rows["subrange"].to_numpy())
    return tuple(
        Subrange(start_ns, end_ns, tuple(entries[row] for row in rows_of[number]))
        for number, (start_ns, end_ns) in enumerate(options.subtimerange, 1)
    )


def summarise(
    decided: LabelledJob,
    measured: Measured,
    replay: JobReplay,
    options: Options,
    notices: list[Notice],
) -> Summary:
    """All but the metrics, which are functions of the result that this goes into."""
    job, roles, clocks, timeline, *_ = decided
    periods = measured.analysed_steps
    peer_sets = same_work(job, roles)
    facts = RunFacts.of(decided, measured)
    overlap = overlap_effect(measured.work, periods)
    partly_recorded = {
        each.role
        for each in roles.communicators
        if not each.complete and (job.missing or each.size)
    }
    causes = find_causes(decided, measured, peer_sets, facts, all_are_recorded=not partly_recorded)
    kept = [*with_hosts(causes, measured, facts), *of_memory(measured, facts)]
    ranking = Ranking(measured, facts, causes, replay.predictor)
    findings = ranking.of(kept, list_symptoms(measured, facts, overlap, partly_recorded))
    findings = with_moments(findings, measured, causes, timeline)
    health = check_coverage(decided, causes.stuck, facts.apart)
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
        outliers=outliers(periods, peer_sets),
        bubble=bubbles(periods, roles.stages, ranking.inherited("pp")),
        overlap=overlap,
        matched_share=matched_share(measured.communicators),
        warnings=(*notices, *roles.notices, *health),
        inputs=Inputs(options.tokens_per_step, options.flops_per_step, options.peak_tflops),
        ranks=_with_memory(_rank_entries(measured.ranks), measured.memory_peaks),
        subranges=_subranges(measured, options),
        metrics={},
        metric_units={},
        metric_reasons={},
        step_unit=timeline.step_unit,
        step_kinds=timeline.step_kinds,
        stalls=causes.stalls,
        arithmetic=arithmetic(measured),
        not_recorded=not_recorded(job, measured),
        replay=replay.record,
        what_if=replay.what_if(options.what_if, [each.rank for each in causes.stragglers or ()]),
    )
