"""Name the ranks that hold up the others.

A straggler needs more time of its own than the ranks that do the same work, by more than this
trace's noise, and the others wait for it. Its own time is that of its compute kernels (the cause
"gpu"), or that of an empty GPU that waits for launches or copies (the cause "host").

A rank that computes longer because it was given more data is no straggler. That is imbalance.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...bundle.summary import Straggler
from ...common.arrays import Array
from ...common.vocabulary import ROLES
from ...label.timeline.timeline import Timeline
from ..facts import RunFacts
from ..tables import Measured
from .excess import CorrelatedRanks, Excess, find_excess, mean_over_steps, over_healthy
from .reasons import LARGER, Reason, Work

# Every rank stumbles now and then. A straggler is slow in this part of the steps, by this part of
# its threshold; or far too slow this many times, at a cost of this part of a step.
PERSISTENT = 0.75
_SLOW_IN_A_STEP = 0.5
_REPEATEDLY = 2
_COSTLY = 0.05

# Slack in the schedule absorbs some of a delay, but the others must feel this part of it.
_LEAST_FELT = 0.25

# With equal work, a rank's compute varies by less than this from step to step.
_LEAST_UNEVENNESS = 0.04

# In few steps, a rank is only cleared if it exceeds its peers by less than this part of a step.
_LEAST_DOUBT = 0.05

# Without steps, ranks have done the same if their counts of kernels differ by less than this part.
# So have those whose counts of calls to communicate do, if those are so many.
_SAME_COUNT = 0.05
_FEWEST_CALLS = 20

# Attention follows the data, and not the router. It is even if it differs by less than this part of
# what all compute does.
_EVEN_ATTENTION = 0.5

# A slow GPU's excess is the same part of each step, to about this.
_STEADY_EXCESS = 0.005


class Evidence(NamedTuple):
    """The measurements of the whole job, which all sets of peers are judged by."""

    measured: Measured
    step_rows: pd.DataFrame  # see `own_times`
    facts: RunFacts
    blame_ns: dict[int, float]  # by rank: see blame.py
    scatter_ns: int  # of the ends of one collective
    clock_error_ns: int


class Imbalance(NamedTuple):
    """Work that is shared out unevenly. `rank` is None if none is the busiest beyond chance."""

    busiest_ns: float  # the compute of each step's busiest rank
    mean_ns: float  # and of the average rank
    rank: int | None
    reason: str
    is_of_experts: bool  # they get unequal numbers of tokens, while the ranks' data is equal

    @property
    def cost_ns(self) -> float:
        """How much longer each step's busiest rank computes than the average one."""
        return self.busiest_ns - self.mean_ns


class Compared(NamedTuple):
    """The result of comparing ranks with their peers. Both lists have the costliest first."""

    stragglers: tuple[Straggler, ...]
    imbalances: tuple[Imbalance, ...]
    ranks: frozenset[int]  # those that could be compared, and are not left in doubt


def own_times(measured: Measured, timeline: Timeline) -> pd.DataFrame:
    """Select the steps to compare, and add each one's time in the columns gpu, host and copies.

    They are the steady steps, and the stalls that some rank causes again and again. Without
    launches, all of Empty counts as the host's. Work that was launched but does not run waits for
    something else, such as its turn on the GPU.
    """
    windows = timeline.windows
    step_rows = measured.analysed_steps.assign(unseen_ns=0)
    if not measured.steps.empty:
        unseen_ns = np.concatenate([windows[rank].steps.unseen_ns for rank in sorted(windows)])
        steps = measured.steps.assign(unseen_ns=unseen_ns)
        recurring = [stall.step for stall in timeline.stalls if stall.recurs and stall.ranks]
        step_rows = steps[steps["steady"] | steps["step"].isin(recurring)]
    step_rows = step_rows[step_rows["window_ns"] > 0]
    step_rows = step_rows[
        ~step_rows["rank"].map(lambda rank: windows[rank].is_doubtful).astype(bool)
    ]
    copies = step_rows["copy_ns"] + step_rows["peer_copy_ns"]
    attention_ns = step_rows[["rank", "step"]].merge(measured.attention_steps, how="left")
    return step_rows.assign(
        attention=attention_ns["attention_ns"].fillna(0).to_numpy(),
        gpu=step_rows["compute_ns"] + step_rows["overlap_ns"],
        host=(step_rows["starved_ns"] + copies).fillna(step_rows["empty_ns"])
        + step_rows["unseen_ns"],
        copies=copies,
    )


class _Peers:
    """Ranks that do the same work, in the steps that two or more of them have."""

    def __init__(self, step_rows: pd.DataFrame, evidence: Evidence, work: Work) -> None:
        self._step_rows = step_rows = step_rows[step_rows.duplicated("step", keep=False)]
        self._evidence = evidence
        self._work = work
        ranks, row = np.unique(step_rows["rank"], return_inverse=True)
        steps, column = np.unique(step_rows["step"], return_inverse=True)
        self.ranks: list[int] = ranks.tolist()
        self._time: dict[str, Array] = {}  # ranks x steps
        for name in ("gpu", "host", "attention", "copies", "window_ns", "communicate_ns"):
            self._time[name] = np.full((len(ranks), len(steps)), np.nan)
            self._time[name][row, column] = step_rows[name].to_numpy(float)

    @property
    def comparable(self) -> bool:
        """Whether there are steps to compare, and most of their GPU time is seen as kernels.

        A graph that was traced whole hides whether it computes or waits.
        """
        step_rows = self._step_rows
        if step_rows.empty or step_rows["graph_ns"].sum() > step_rows["gpu"].sum():
            return False
        return not self._evidence.measured.steps.empty or self._cover_the_same()

    def _cover_the_same(self) -> bool:
        """Say whether the ranks' windows hold the same part of the program, though no step.

        A window can cut them at different points. Their times then say nothing of their work.
        """
        by_class = self._evidence.measured.work_by_class
        kernels = by_class.groupby("rank")["count"].sum().reindex(self.ranks, fill_value=0)
        calls = self._step_rows[[f"{role}_kernels" for role in ROLES]].sum(axis=1)

        def agree(counts: pd.Series) -> bool:
            return bool(counts.min() >= (1 - _SAME_COUNT) * counts.max())

        return agree(kernels) or (agree(calls) and calls.min() >= _FEWEST_CALLS)

    @property
    def in_doubt(self) -> list[int]:
        """The ranks that need notably more time than the quickest, if steps are few."""
        facts, own_ns = self._evidence.facts, self._time["gpu"] + self._time["host"]
        excess_ns = mean_over_steps(own_ns - np.nanmin(own_ns, axis=0))
        is_notable = facts.has_few_steps & (excess_ns > _LEAST_DOUBT * facts.step_ns)
        return [rank for rank, notable in zip(self.ranks, is_notable) if notable]

    def _excess(self, cause: str) -> Excess:
        """Measure each rank's excess time for the cause "gpu" or "host".

        Compute counts in proportion. A host's delay does not grow with the step, so it has a fixed
        scale.
        """
        evidence = self._evidence
        scale_ns = max(float(np.nanmedian(self._time["gpu"] + self._time["host"])), 1)
        floor = evidence.measured.jitter
        if cause == "gpu":
            scale_ns = max(float(np.nanmedian(self._time["gpu"])), 1)
            # Each collective lets its members go at slightly different times: a random walk.
            calls = self._step_rows[[f"{role}_kernels" for role in ROLES]].sum(axis=1).mean()
            floor += 2 * evidence.scatter_ns * np.sqrt(calls) / scale_ns
        floor = max(floor, evidence.clock_error_ns / scale_ns, evidence.scatter_ns / scale_ns)
        facts = evidence.facts
        correlated = CorrelatedRanks(
            node=pd.factorize(np.array([facts.hostnames[rank] for rank in self.ranks], object))[0],
            batch=np.array([facts.batches[rank] for rank in self.ranks]),
        )
        return find_excess(
            self._time[cause], correlated, None if cause == "gpu" else scale_ns, floor
        )

    def _felt_ns(self, healthy: Array) -> Array:
        """Return how much of each rank's delay others feel: its blame beyond the healthy ranks'.

        In a pipeline every stage is blamed for some bubble, which can drown a small delay. Slow
        ranks share their blame. Then, and where calls are not matched, the delay shows as a rank
        waiting less than its peers.
        """
        blame_ns = np.array([self._evidence.blame_ns.get(rank, 0) for rank in self.ranks], float)
        blame_ns -= np.median(blame_ns[healthy])
        waits_less_ns = -mean_over_steps(over_healthy(self._time["communicate_ns"], healthy))
        return np.asarray(np.maximum(blame_ns, waits_less_ns / 2))

    def _slow_ranks(self, cause: str, excess: Excess) -> Iterator[Straggler]:
        """Yield the unhealthy ranks that are slow often enough, and whose delay others feel."""
        felt_ns = self._felt_ns(excess.healthy)
        peers = np.array(self.ranks)[excess.healthy].tolist()
        copies_ns = mean_over_steps(over_healthy(self._time["copies"], excess.healthy))
        over_the_least_ns = sum(
            self._time[each] - np.nanmin(self._time[each], axis=0) for each in ("gpu", "host")
        )
        ceiling_ns = mean_over_steps(np.asarray(over_the_least_ns))
        for row in np.flatnonzero(~excess.healthy).tolist():
            has_step = np.isfinite(excess.ns[row])
            relative, threshold = excess.relative[row, has_step], excess.threshold[row]
            cost_ns = float(excess.ns[row, has_step].mean())
            step_ns = self._time["window_ns"][row, has_step].mean()
            slow_steps = int((relative > _SLOW_IN_A_STEP * threshold).sum())
            persistent = slow_steps >= PERSISTENT * len(relative)
            if not persistent:
                slow_steps = int((relative > max(threshold, excess.step_threshold[row])).sum())
            recurs_at_a_cost = slow_steps >= _REPEATEDLY and cost_ns >= _COSTLY * step_ns
            if not (persistent or recurs_at_a_cost) or felt_ns[row] < _LEAST_FELT * cost_ns:
                continue
            rank, kernels = self.ranks[row], None
            if cause == "gpu":
                reason = self._work.reason([rank], peers, bool(relative.std() > _STEADY_EXCESS))
                kernels = self._work.kernels_at_fault(rank, peers)
            else:
                kind = "copies" if copies_ns[row] > cost_ns / 2 else "late launches"
                reason = Reason(kind, kind)
            yield Straggler(
                rank=rank,
                cause=cause,
                cost_ns=round(cost_ns),
                threshold_ns=round(excess.threshold_ns[row]),
                ceiling_ns=round(ceiling_ns[row]),
                peers=len(self.ranks) - 1,
                slow_steps=slow_steps,
                steps=len(relative),
                persistent=persistent,
                kind=reason.kind,
                kernels=kernels,
                reason=reason.text,
            )

    def _is_of_experts(self, rows: Array) -> bool:
        """Say whether the job has experts, and attention is even on the ranks under that mask."""

        def unevenness(name: str) -> float:
            time = self._time[name][rows]
            return float(np.nansum(np.fmax.reduce(time)) * len(time) / max(np.nansum(time), 1) - 1)

        has_experts = bool(self._step_rows["ep_kernels"].any())
        return has_experts and unevenness("attention") < _EVEN_ATTENTION * unevenness("gpu")

    def _imbalance(self, excess: Excess, slow: list[Straggler]) -> Imbalance | None:
        """Find an imbalance among the ranks that are no stragglers.

        Its sign is a rank that is given more work, or whole steps that differ more than single
        kernels do. Ranks with ever more work, as in a causal ring, all pass for healthy.
        """
        given_more = [each for each in slow if each.kind == LARGER]
        rows = ~np.isin(self.ranks, [each.rank for each in slow if each.kind != LARGER])
        ranks, time = np.array(self.ranks)[rows], self._time["gpu"][rows]
        time = time[:, np.isfinite(time).sum(axis=0) > 1]
        if not time.size:
            return None
        busiest_ns, mean_ns = np.nanmax(time, axis=0).mean(), np.nanmean(time, axis=0).mean()
        found = partial(Imbalance, busiest_ns, mean_ns, is_of_experts=self._is_of_experts(rows))
        if given_more:
            worst = max(given_more, key=lambda each: each.cost_ns)
            return found(worst.rank, worst.reason or "")

        busiest = np.unique(ranks[np.nanargmax(time, axis=0)]).tolist()
        if excess.step_noise > max(_LEAST_UNEVENNESS, self._evidence.measured.jitter):
            reason = f"a rank's compute varies by {excess.step_noise:.0%} from step to step"
            if len(busiest) == 1:
                reason += f"; that it is always rank {busiest[0]} could be chance"
            return found(None, reason)
        if len(busiest) == 1 and busiest_ns > (1 + _LEAST_UNEVENNESS) * mean_ns:
            by_class = self._work.reason(busiest, ranks[ranks != busiest[0]].tolist())
            return found(busiest[0], by_class.text) if by_class.kind == LARGER else None
        return None

    def faults(self, cause: str) -> Iterator[Straggler | Imbalance]:
        """Yield the stragglers and the imbalance of the cause "gpu" or "host"."""
        excess = self._excess(cause)
        slow = list(self._slow_ranks(cause, excess))
        yield from (each for each in slow if each.kind != LARGER)
        if cause == "gpu" and (imbalance := self._imbalance(excess, slow)):
            yield imbalance


def compare_peers(peer_sets: list[list[int]], evidence: Evidence, work: Work) -> Compared:
    """Find the stragglers and imbalances within each set of ranks that do the same work.

    Each straggler is listed once, with its costlier cause.
    """
    step_rows = evidence.step_rows
    sets = [_Peers(step_rows[step_rows["rank"].isin(ranks)], evidence, work) for ranks in peer_sets]
    sets = [peers for peers in sets if peers.comparable]
    # Without steps, start-up would pass for a slow host.
    causes = ("gpu",) if evidence.measured.steps.empty else ("gpu", "host")
    found = [each for peers in sets for cause in causes for each in peers.faults(cause)]
    found.sort(key=lambda each: -each.cost_ns)
    stragglers: dict[int, Straggler] = {}
    for each in found:
        if isinstance(each, Straggler):
            stragglers.setdefault(each.rank, each)
    return Compared(
        stragglers=tuple(stragglers.values()),
        imbalances=tuple(each for each in found if isinstance(each, Imbalance)),
        ranks=frozenset(rank for peers in sets for rank in {*peers.ranks} - {*peers.in_doubt}),
    )
