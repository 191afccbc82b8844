"""Choose the ranks and steps whose kernels go into the page. A job that fits has all of them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...bundle.longest_waits import find_longest_waits
from ...bundle.outcome import RunData
from ...bundle.step_means import step_extents
from ...label.ranks.job import Job
from ...trace.intervals import Spans, spans

# The most kernels, copies and graphs of all ranks together. Each takes about 8 bytes of the page.
_MOST_EVENTS = 500_000
_LEAST_EVENTS_OF_A_RANK = 5_000

# Within these limits, the page gets as many ranks as can have all the steps that matter.
_FEWEST_RANKS = 4
_MOST_RANKS = 64

# Of a list of stalls, waits, ranks at fault or members, only the first few matter.
_FEW = 4


class Wanted(NamedTuple):
    """The stretches of time for which the page should get one rank's kernels.

    They are taken in their order, for as long as they hold no more than `most_events` in all.
    """

    stretches: Spans  # on the common timeline, the most important first
    most_events: int


def _longest_waits(run: RunData) -> pd.DataFrame:
    return find_longest_waits(run.tables).calls.head(_FEW)


def _stretches_that_matter(
    run: RunData, steps: dict[int, tuple[int, int]]
) -> Iterator[tuple[int, int]]:
    """Yield the times of findings, the typical step, the critical path, stalls and long waits."""
    record = run.record
    for moment in filter(None, (finding.moment for finding in record.findings)):
        yield (moment.start_ns, moment.end_ns) if moment.step is None else steps[moment.step]
    numbers = [record.timeline_step, record.replay and record.replay.path_step]
    numbers += [stall.step for stall in record.stalls[:_FEW]]
    numbers += _longest_waits(run)["step"].dropna().tolist()
    yield from (steps[number] for number in numbers if isinstance(number, int))


def _partners(run: RunData, rank: int) -> Iterator[int]:
    """Yield a few nearby members of each of a rank's communicators, the smallest group first."""
    groups = [ranks for ranks in run.communicators["ranks"] if rank in ranks]
    for ranks in sorted(groups, key=len):
        yield from sorted(ranks, key=lambda member: abs(member - rank))[: 2 * _FEW]


def _ranks_by_importance(run: RunData) -> Iterator[int]:
    """Yield all ranks, with repeats, those whose kernels the page needs most first.

    First come the findings' ranks and their partners, then those of long waits, those on the
    critical path, and one of each stage.
    """
    findings = run.record.findings
    shown = [finding.moment.rank for finding in findings if finding.moment]
    yield from shown
    for rank in shown[:1]:
        yield from _partners(run, rank)
    for finding in findings:
        yield from finding.ranks[:_FEW]
    yield from _longest_waits(run)[["waiting_rank", "last_rank"]].to_numpy().ravel().tolist()
    path = run.critical_path
    yield from (path["end_ns"] - path["start_ns"]).groupby(path["rank"]).sum().nlargest(_FEW).index
    yield from run.ranks.groupby("stage")["rank"].first()
    for rank in shown[1:]:
        yield from _partners(run, rank)
    yield from run.ranks["rank"]


def choose(job: Job, run: RunData, window: tuple[int, int]) -> dict[int, Wanted]:
    """Choose the ranks whose kernels go into the page, and for each the stretches of time.

    After the steps that matter come those nearest to the typical one.
    """
    steps = step_extents(run)
    mattering = dict.fromkeys(_stretches_that_matter(run, steps))
    typical = run.record.timeline_step or 0
    others = [steps[number] for number in sorted(steps, key=lambda step: abs(step - typical))]
    stretches = spans(list(mattering | dict.fromkeys(others or [window])))

    kernels = {rank.number: max(rank.recording.kernels, 1) for rank in job.ranks}
    per_step = np.mean([kernels[rank.number] / max(len(rank.steps), 1) for rank in job.ranks])
    count = int(
        np.clip(_MOST_EVENTS // (per_step * max(len(mattering), 1)), _FEWEST_RANKS, _MOST_RANKS)
    )
    ranks = [rank for rank in dict.fromkeys(_ranks_by_importance(run)) if rank in kernels][:count]
    # Shared out by their kernels, the ranks get about the same steps.
    share = _MOST_EVENTS / sum(kernels[rank] for rank in ranks)
    return {
        int(rank): Wanted(stretches, max(int(share * kernels[rank]), _LEAST_EVENTS_OF_A_RANK))
        for rank in ranks
    }
