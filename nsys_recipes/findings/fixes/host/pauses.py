"""Propose a fix for an activity of the hosts. All fixes for the hosts' pauses share this.

One activity can show in three ways: on a straggler, in stalls, or on all ranks in the steady steps.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from ....bundle.summary import Finding
from ....common.text import shorten
from ....common.vocabulary import BEFORE, Activity
from ....replay.changes.host import without_activities
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal

# An activity is worth a finding if it costs this part of a step.
SMALLEST_COST = 0.01

# It comes in bursts if half of the steps have less than this part of its mean.
_LITTLE_OF_THE_MEAN = 0.25

_LONGEST_PLACE = 60


class Cause(NamedTuple):
    """Some activities of a host, and their name in a sentence: "the GPU waits for ..."."""

    activities: tuple[Activity, ...]
    words: str


def at_place(place: str | None) -> str:
    """Phrase a place as the end of a sentence, such as " in train.py(39): log"."""
    if place is None:
        return ""
    return f" {'' if place.startswith(BEFORE) else 'in '}{shorten(place, _LONGEST_PLACE)}"


def lost_by_step(run: Diagnosis, activities: Collection[Activity]) -> pd.Series:
    """Return for each step the most that a GPU loses to them. Stragglers have their own finding."""
    slow_hosts = [each.rank for each in run.causes.stragglers or () if each.cause == "host"]
    return run.time_lost.by_step(activities).drop(slow_hosts).max().fillna(0)


def replayed_share(run: Diagnosis, lost_ns: pd.Series) -> float:
    """Return how much of a cost, given by step, the replayed steps have against the mean step."""
    if run.predictor is None:
        return 1
    steps = run.predictor.graph.steps
    return float(lost_ns.reindex(steps.number[steps.counts]).mean() / lost_ns.mean())


def of_hosts(run: Diagnosis, cost_ns: float, text: str) -> Finding:
    """Make a finding about time in which GPUs wait for their hosts."""
    kind = "host-bound" if run.host_bound else "empty"
    # The path can move from rank to rank, and so pass the empty time of each.
    ceiling_ns = min(run.by_rank["empty_ns"].sum(), run.facts.room_ns)
    evidence = {"waiting_ns": round(cost_ns), "empty_ns": round(run.mean["empty_ns"])}
    caveat = "In so few steps, it may be a one-off." if run.facts.has_few_steps else None
    return Finding(kind, round(cost_ns), round(ceiling_ns), text, evidence=evidence, caveat=caveat)


def _with_cause(finding: Finding, cause: Cause, place: str | None) -> Finding:
    text = f"{finding.text} The GPU waits for {cause.words}{at_place(place)}."
    return replace(finding, text=text, place=place)


def late_hosts(run: Diagnosis, activities: Collection[Activity]) -> Iterator[Finding]:
    """Yield the findings about stragglers whose hosts lose most time to one of those activities."""
    for finding, worst in run.stragglers():
        is_late = worst.kind == "late launches"
        if is_late and run.time_lost.main_activity(finding.ranks) in activities:
            yield finding


def for_stragglers(run: Diagnosis, fix: Fix, cause: Cause) -> Iterator[Proposal]:
    """Propose the fix for the stragglers whose hosts lose their time to that cause."""
    for finding in late_hosts(run, cause.activities):
        place = run.time_lost.place(cause.activities, finding.ranks)
        yield run.for_stragglers(_with_cause(finding, cause, place), fix)


def for_stalls(run: Diagnosis, fix: Fix, cause: Cause) -> Iterator[Proposal]:
    """Propose the fix for stalls that are spent on that cause. They are no part of the step."""
    for finding in run.faults("stall"):
        worst = run.causes.stalls[0]
        activity = run.time_lost.activity_in_stalls(worst.ranks, worst.length_ns)
        if worst.cause == "host" and activity in cause.activities:
            place = run.time_lost.place(cause.activities, worst.ranks, in_stalls=True)
            yield Proposal(_with_cause(finding, cause, place), fix)


def for_all_ranks(run: Diagnosis, fix: Fix, cause: Cause) -> Iterator[Proposal]:
    """Propose the fix if the GPUs wait for that cause in the steady steps."""
    lost_ns = lost_by_step(run, cause.activities)
    if not lost_ns.mean() >= SMALLEST_COST * run.facts.step_ns:
        return
    place = run.time_lost.place(cause.activities)
    text = f"The GPU waits {run.facts.amount(lost_ns.mean())} for {cause.words}"
    if lost_ns.quantile(0.5, "lower") < _LITTLE_OF_THE_MEAN * lost_ns.mean():
        text += ", in bursts"
    text += f". That is{at_place(place)}." if place else "."
    finding = of_hosts(run, lost_ns.mean(), text)
    yield Proposal(
        replace(finding, place=place, scenario=f"no time for {cause.words}"),
        fix,
        lambda predictor, case: without_activities(predictor.graph, case, cause.activities),
        covers=("empty",),
        replayed_share=replayed_share(run, lost_ns),
    )


def wherever_it_shows(run: Diagnosis, fix: Fix, cause: Cause) -> Iterator[Proposal]:
    """Propose the fix for stragglers, for stalls, and for all ranks."""
    for way in (for_stragglers, for_stalls, for_all_ranks):
        yield from way(run, fix, cause)
