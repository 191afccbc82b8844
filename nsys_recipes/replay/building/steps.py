"""Choose the consecutive steps that are replayed, or say why none can be."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...common.arrays import Array
from ...common.decisions import above
from ...common.text import rank_list
from ...label.job import LabelledJob
from ...label.matching.clocks import Clocks
from ...label.ranks.job import Job
from ...label.timeline.steady import is_damaged
from ...label.timeline.timeline import Timeline
from ...label.timeline.window import RankWindow
from ..graph import Unpredictable

# More steps than this change a mean little.
_MOST_STEPS = 9

# The replay's run time grows with the calls of one rank, and the workers' with its kernels. Steps
# are taken up to these totals, but at least two.
_CALLS_OF_A_RANK = 1_000
_KERNELS_OF_A_RANK = 50_000

# The replay's memory grows with the calls of all ranks, at about 1 kB each. Steps are taken up to
# the first total, but at least one. A step beyond the second is not replayed.
_CALLS_OF_THE_JOB = 250_000
_MOST_CALLS_OF_THE_JOB = 4_000_000


class Replayed(NamedTuple):
    """The steps that are replayed, and where they lie on each rank.

    The ranks enter the first step as they were recorded, whatever a scenario changes. So that step
    only leads in and does not count, unless there is no other.
    """

    numbers: Array
    counts: Array  # for each step, whether it counts towards the mean step
    step_bounds: dict[
        int, Array
    ]  # by rank, in its own time: the first step's start, and each one's end
    shift_ns: dict[int, int]  # by rank: from its own time to the graph's clock

    @property
    def measured_step_ns(self) -> float:
        """The recorded mean of the steps that count. A step ends when its last rank ends it."""
        ends = np.max(
            [edges + self.shift_ns[rank] for rank, edges in self.step_bounds.items()], axis=0
        )
        return float(np.diff(ends)[self.counts].mean())


def _require_one_clock(job: Job, clocks: Clocks) -> None:
    if not job.coherent:
        raise Unpredictable("the reports are of different jobs")
    if apart := [rank.number for rank in job.ranks if not clocks.known(rank.number)]:
        raise Unpredictable(f"nothing ties the clock of {rank_list(apart)} to the others")


def _on_all_ranks(numbers: list[Array]) -> Array:
    return np.asarray(reduce(np.intersect1d, numbers))


def _affordable_steps(job: Job, timeline: Timeline) -> int:
    """Work out how many steps can be replayed within the limits on time and memory."""
    calls, kernels = [], []
    for rank in job.ranks:
        window = timeline.windows[rank.number]
        calls.append(window.steps.calls[window.steady].sum() / max(window.steady.sum(), 1))
        kernels.append(rank.recording.kernels / len(rank.steps))
    if above("count of communication kernels in a step", sum(calls), _MOST_CALLS_OF_THE_JOB):
        raise Unpredictable(
            f"a step has {sum(calls):,.0f} communication kernels, and the replay takes "
            f"{_MOST_CALLS_OF_THE_JOB:,} at most"
        )
    quick = min(_CALLS_OF_A_RANK / max(*calls, 1), _KERNELS_OF_A_RANK / max(*kernels, 1))
    fitting = _CALLS_OF_THE_JOB / max(sum(calls), 1)
    return max(int(min(max(quick, 2), fitting, _MOST_STEPS)), 1)


def _best_series(usable: Array, steady: Array, most: int, typical: int) -> Array:
    """Choose up to `most` consecutive usable steps, of which as many as possible count.

    Of equals, a series with the typical step is best, and then one with a step that leads in.
    """
    steady_steps = set(steady.tolist())

    def merit(series: list[int]) -> tuple[int, bool, bool]:
        has_lead_in = len(series) > 1
        counting = len(steady_steps.intersection(series[has_lead_in:]))
        return counting, typical in series, has_lead_in

    candidates = []
    for run in np.split(usable, np.flatnonzero(np.diff(usable) > 1) + 1):
        candidates += sliding_window_view(run, min(most, len(run))).tolist()
    best = max(candidates, key=merit)
    counting, *_ = merit(best)
    return np.array(best) if counting else steady[:1]


def _step_bounds(window: RankWindow, numbers: Array) -> Array:
    """Return the start of the first of those steps, and the end of each."""
    steps = window.steps.take(np.isin(window.step_numbers, numbers))
    return np.append(steps.start[0], steps.end)


def choose_steps(labelled: LabelledJob) -> Replayed:
    """Choose the steps to replay. Raises Unpredictable if the job cannot be replayed."""
    job, clocks, timeline = labelled.job, labelled.clocks, labelled.timeline
    _require_one_clock(job, clocks)
    if timeline.typical_step is None:
        raise Unpredictable("no steps were found; --name says what delimits them")
    windows = [timeline.windows[rank.number] for rank in job.ranks]
    usable = _on_all_ranks(
        [
            own.step_numbers[~is_damaged(own.steps.spans, rank.recording.doubtful.spans)]
            for rank, own in zip(job.ranks, windows)
        ]
    )
    steady = _on_all_ranks([usable, *(own.step_numbers[own.steady] for own in windows)])
    if not len(steady):
        raise Unpredictable("no steady step is recorded whole on all ranks")
    most = _affordable_steps(job, timeline)
    numbers = _best_series(usable, steady, most, timeline.typical_step)
    counts = np.isin(numbers, steady)
    counts[0] = len(numbers) == 1

    edges = {rank.number: _step_bounds(own, numbers) for rank, own in zip(job.ranks, windows)}
    shift_ns = {rank.number: clocks.shift_ns(rank) for rank in job.ranks}
    zero_ns = min(int(edges[rank][0]) + shift for rank, shift in shift_ns.items())
    return Replayed(numbers, counts, edges, {rank: ns - zero_ns for rank, ns in shift_ns.items()})
