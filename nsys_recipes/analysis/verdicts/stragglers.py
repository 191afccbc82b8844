"""Name the ranks that hold up the others.

A straggler needs more time of its own than the ranks that do the same work, by more than this
trace's noise, and the others' waits lead back to it. Its own time is that of its compute kernels
(the cause "gpu"), or that of an empty GPU that waits for launches or copies (the cause "host").
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...classify.job import Job
from ...common.arrays import Array, robust_sigma
from ...common.vocabulary import ROLES
from ...intervals import containing
from ...model import NONE
from ...results.summary import KernelAtFault, Straggler
from ..cross.timeline import Timeline
from ..cross.waits import Waits
from ..tables import Measured

# Of a rank's own time. Healthy GPUs differ by about one percent, and less is not worth attention.
_SMALLEST_EXCESS = 0.02

# Noise exceeds this many deviations once in 30,000 ranks.
_SIGMAS = 4

# A median of n values lies closer to them than the true one does, by about (n - this) / n.
_MEDIAN_BIAS = 0.8

# Successive steps are not independent, so averaging more of them is not trusted to lower the noise.
_MOST_INDEPENDENT_STEPS = 4

# With fewer ranks, the faster half is too small to show how much equal ranks differ.
_FEWEST_RANKS_FOR_A_SPREAD = 6

# With fewer ranks, their median is not a healthy rank's value.
_FEWEST_RANKS_FOR_A_MEDIAN = 3

# Every rank stumbles now and then. It must be slow in this part of the steps; or slow repeatedly,
# at a cost of this part of a step.
_PERSISTENT = 0.75
_REPEATEDLY = 2
_COSTLY = 0.05

# Slack in the schedule absorbs some of a delay, but the others must feel this part of it.
_LEAST_FELT = 0.25

# The kernels that are named as at fault: so many at most, with this part of the worst one's excess.
_MOST_KERNELS = 3
_LEAST_OF_THE_WORST = 0.1


class Evidence(NamedTuple):
    """What is the same for all sets of peers."""

    measured: Measured
    blame_ns: dict[int, float]  # see `blame`
    scatter_ns: int  # of the ends of one collective
    clock_error_ns: int


def blame(job: Job, waits: Waits, timeline: Timeline) -> dict[int, float]:
    """By rank: the most that any one other rank waited because of it, per step."""
    most_ns: dict[int, float] = defaultdict(float)
    for rank in job.ranks:
        scope = timeline.placements[rank.number].scope
        wait_ns, cause, _ = waits.by_rank[rank.number]
        in_scope = containing(scope, rank.traffic.collectives.start) >= 0
        rows = in_scope & (cause != NONE) & (cause != rank.number)
        culprits, which = np.unique(cause[rows], return_inverse=True)
        for culprit, waited_ns in zip(culprits.tolist(), np.bincount(which, wait_ns[rows])):
            most_ns[culprit] = max(most_ns[culprit], waited_ns / len(scope.start))
    return most_ns


def excess_over_others(time: Array) -> Array:
    """Ranks x steps: how far each is above the median of the other ranks in that step.

    Without a rank, the i-th lowest of the others is the next one up if that rank was at i or below.
    """
    ordered = np.sort(time, axis=0)
    position = np.argsort(np.argsort(time, axis=0), axis=0)
    others = len(time) - 1
    lower, upper = (
        np.where(position <= middle, ordered[middle + 1], ordered[middle])
        for middle in ((others - 1) // 2, others // 2)
    )
    return np.asarray(time - (lower + upper) / 2)


def _noise(time: Array, excess: Array) -> float:
    """How much a healthy rank's mean excess varies: from step to step, or from rank to rank."""
    ranks, steps = time.shape
    between_steps = robust_sigma(excess - np.median(excess, axis=1, keepdims=True))
    between_steps = between_steps * steps / (steps - _MEDIAN_BIAS)
    between_ranks = 0.0
    if ranks >= _FEWEST_RANKS_FOR_A_SPREAD:
        means = np.sort(time.mean(axis=1))
        faster_half = means[: ranks // 2]  # which stragglers are not in
        between_ranks = robust_sigma(faster_half - np.median(means))
    return max(between_steps / float(np.sqrt(min(steps, _MOST_INDEPENDENT_STEPS))), between_ranks)


def _own_times(periods: pd.DataFrame) -> pd.DataFrame:
    """With the columns gpu, host and copies. Without launches, all of Empty counts as the host's.

    Work that was launched but does not run waits for something else, such as its turn on the GPU.
    """
    copies = periods["copy_ns"] + periods["peer_copy_ns"]
    return periods.assign(
        gpu=periods["compute_ns"] + periods["overlap_ns"],
        host=(periods["starved_ns"] + copies).fillna(periods["empty_ns"]),
        copies=copies,
    )


class _Peers:
    """Ranks that do the same work, over the steps that all of them have."""

    def __init__(self, periods: pd.DataFrame, evidence: Evidence) -> None:
        self._periods = periods
        self._evidence = evidence
        columns = ["gpu", "host", "copies", "window_ns", "communicate_ns", "graph_ns"]
        times = periods.set_index(["rank", "step"])[columns].astype(float)
        wide = times.unstack().dropna(axis=1)
        self._ranks: list[int] = wide.index.tolist()
        # For each column, ranks x steps.
        self._time = dict(zip(columns, np.hsplit(wide.to_numpy(float), len(columns))))

    @property
    def comparable(self) -> bool:
        """A graph that was traced whole hides whether it computes or waits."""
        if len(self._ranks) <= 1 or not self._time["gpu"].size:
            return False
        return bool(self._time["graph_ns"].sum() <= self._time["gpu"].sum())

    def _floor_ns(self, cause: str) -> float:
        """The least excess that counts, however steady the steps are."""
        evidence = self._evidence
        own_ns = float(np.median(self._time["gpu"] + self._time["host"]))
        by_chance_ns = own_ns * evidence.measured.jitter
        if cause == "gpu":
            # Each collective lets its members go at slightly different times: a random walk.
            calls = self._periods[[f"{role}_kernels" for role in ROLES]].sum(axis=1).mean()
            walk_ns = 2 * evidence.scatter_ns * np.sqrt(calls)
            by_chance_ns = float(np.median(self._time["gpu"])) * evidence.measured.jitter + walk_ns
        unresolved_ns = max(evidence.clock_error_ns, evidence.scatter_ns)
        return max(own_ns * _SMALLEST_EXCESS, unresolved_ns, by_chance_ns)

    def _blame_beyond_peers(self) -> Array:
        blame_ns = np.array([self._evidence.blame_ns.get(rank, 0) for rank in self._ranks], float)
        has_median = len(self._ranks) >= _FEWEST_RANKS_FOR_A_MEDIAN
        return np.asarray(blame_ns - (np.median(blame_ns) if has_median else blame_ns.min()))

    def _kernels_at_fault(self, rank: int) -> tuple[str, tuple[KernelAtFault, ...]]:
        """Whether the rank runs more kernels or slower ones, and which."""
        work = self._evidence.measured.work
        totals = work[work["rank"].isin(self._ranks)].pivot_table(
            values=["compute_count", "compute_ns"],
            index="rank",
            columns="name",
            aggfunc="sum",
            fill_value=0,
        )
        step_counts = self._periods.groupby("rank").size()[self._ranks]
        per_step = totals.reindex(self._ranks, fill_value=0).div(step_counts, axis=0)
        own, usual = per_step.loc[rank], per_step.drop(index=rank).median()
        extra_ns = (own["compute_ns"] - usual["compute_ns"]).nlargest(_MOST_KERNELS)
        least_ns = min(extra_ns.iloc[0], _LEAST_OF_THE_WORST * extra_ns.iloc[0])
        kernels = tuple(
            KernelAtFault(name, round(ns), own["compute_count"][name], usual["compute_count"][name])
            for name, ns in extra_ns[extra_ns >= least_ns].items()
        )
        worst = kernels[0]
        each_ns = own["compute_ns"][worst.name] / (worst.count or 1)
        count_explains_most = (worst.count - worst.peer_count) * each_ns >= worst.extra_ns / 2
        return "more kernels" if count_explains_most else "slower kernels", kernels

    def _host_fault(self, row: int, cost_ns: float) -> str:
        copies_ns = excess_over_others(self._time["copies"])[row].mean()
        return "copies" if copies_ns > cost_ns / 2 else "late launches"

    def stragglers(self, cause: str) -> Iterator[Straggler]:
        """Those that are slow for that cause."""
        time = self._time[cause]
        steps = time.shape[1]
        excess = excess_over_others(time)
        threshold_ns = max(self._floor_ns(cause), _SIGMAS * _noise(time, excess))
        blame_ns = self._blame_beyond_peers()
        # In a pipeline every stage is blamed for some bubble, which can drown a small delay. Then,
        # and where calls are not matched, the delay shows as this rank waiting less than its peers.
        waits_less_ns = -excess_over_others(self._time["communicate_ns"]).mean(axis=1)
        felt_ns = np.maximum(blame_ns, waits_less_ns / 2)

        for row in np.flatnonzero(excess.mean(axis=1) > threshold_ns).tolist():
            cost_ns = float(excess[row].mean())
            step_ns = self._time["window_ns"][row].mean()
            slow_steps = int((excess[row] > threshold_ns).sum())
            persistent = slow_steps >= _PERSISTENT * steps
            recurs_at_a_cost = slow_steps >= _REPEATEDLY and cost_ns >= _COSTLY * step_ns
            if not (persistent or recurs_at_a_cost) or felt_ns[row] < _LEAST_FELT * cost_ns:
                continue
            kernels = None
            if cause == "gpu":
                kind, kernels = self._kernels_at_fault(self._ranks[row])
            else:
                kind = self._host_fault(row, cost_ns)
            yield Straggler(
                rank=self._ranks[row],
                cause=cause,
                cost_ns=round(cost_ns),
                threshold_ns=round(threshold_ns),
                ceiling_ns=round(min(max(cost_ns, blame_ns[row]), step_ns)),
                peers=len(self._ranks) - 1,
                slow_steps=slow_steps,
                steps=steps,
                persistent=persistent,
                kind=kind,
                kernels=kernels,
            )


def find_stragglers(peer_sets: list[list[int]], evidence: Evidence) -> tuple[Straggler, ...] | None:
    """Costliest first, and each rank with its costlier cause. None if no two could be compared."""
    periods = _own_times(evidence.measured.periods)
    sets = [_Peers(periods[periods["rank"].isin(ranks)], evidence) for ranks in peer_sets]
    sets = [peers for peers in sets if peers.comparable]
    if not sets:
        return None
    # Without steps, start-up would pass for a slow host.
    causes = ("gpu",) if evidence.measured.steps.empty else ("gpu", "host")
    found = [each for peers in sets for cause in causes for each in peers.stragglers(cause)]
    costliest_by_rank = {each.rank: each for each in sorted(found, key=lambda each: each.cost_ns)}
    return tuple(sorted(costliest_by_rank.values(), key=lambda each: -each.cost_ns))
