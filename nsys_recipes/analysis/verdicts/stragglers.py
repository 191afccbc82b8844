"""Name the ranks that hold up the others.

A straggler needs more time of its own (kernels, or an empty GPU that waits for launches or copies) than the ranks that
do the same work, by more than this trace's noise, and the others' waits lead back to it.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...classify.job import Job, components
from ...classify.roles import Roles
from ...common.vocabulary import ROLES
from ...intervals import Array, containing, groups
from ...model import Op
from ..cross.timeline import Timeline
from ..cross.waits import Waits

_FLOOR = 0.02  # of a rank's own time; below it a difference is not worth anyone's attention
_COSTLY = 0.05  # of a step
_SIGMAS = 4
_MAD_TO_SIGMA = 1.4826
Entry = dict[str, Any]  # as under `stragglers` in summary.json


@dataclass(frozen=True)
class Evidence:
    periods: pd.DataFrame  # a row per rank and step; without steps, per rank
    work: pd.DataFrame  # by rank and kernel name
    jitter: float  # of single kernels, relative to their length
    waits: Waits
    finest_ns: int  # what the clocks cannot resolve


def same_work(job: Job, roles: Roles) -> list[list[int]]:
    """Sets of ranks that run the same part of the model: all of them, unless there may be a pipeline."""
    numbers = [rank.number for rank in job.ranks]
    place = {number: i for i, number in enumerate(numbers)}
    staged = any(c.role == "pp" or (c.role == "unknown" and c.op != Op.ALL_REDUCE) for c in roles.communicators)
    links = [c.recorded for c in roles.communicators if not staged or c.role in ("tp", "dp", "ep", "cp")]
    alike: dict[Any, list[int]] = defaultdict(list)
    for rank in job.ranks:
        if rank.number in roles.stages or (rank.channels and not staged):
            alike[roles.stages.get(rank.number)].append(rank.number)
    roots = components(len(numbers), ([place[rank] for rank in link] for link in [*links, *alike.values()]))
    return [[numbers[i] for i in rows] for rows in groups(np.array(roots)).values() if len(rows) > 1]


def _blame(job: Job, waits: Waits, timeline: Timeline) -> dict[int, float]:
    """By rank: the most that any other rank waited because of it, per step."""
    blame: dict[int, float] = defaultdict(float)
    for rank in job.ranks:
        scope, cause = timeline.placements[rank.number].scope, waits.cause[rank.number]
        rows = (containing(scope, rank.collectives.start) >= 0) & (cause >= 0) & (cause != rank.number)
        culprits, which = np.unique(cause[rows], return_inverse=True)
        for culprit, waited in zip(culprits.tolist(), np.bincount(which, waits.wait_ns[rank.number][rows])):
            blame[culprit] = max(blame[culprit], waited / len(scope.start))
    return blame


def _excess(time: Array) -> Array:
    """Ranks x steps: how far each is above the median of the other ranks in that step."""
    count, ordered = len(time), np.sort(time, axis=0)
    position = np.argsort(np.argsort(time, axis=0), axis=0)
    middle = [np.where(position <= i, ordered[i + 1], ordered[i]) for i in ((count - 2) // 2, (count - 1) // 2)]
    return np.asarray(time - (middle[0] + middle[1]) / 2)


def robust_sigma(deviations: Array) -> float:
    """A standard deviation that a few far values do not inflate."""
    return _MAD_TO_SIGMA * float(np.median(np.abs(deviations))) if deviations.size else 0


def _thresholds(time: Array, floor: float) -> tuple[Array, float]:
    """The excess of each rank in each step, and how large a mean excess must be to count."""
    excess = _excess(time)
    steps = time.shape[1]
    # A median of few values lies closer to them than the true one does.
    between_steps = robust_sigma(excess - np.median(excess, axis=1, keepdims=True)) * steps / (steps - 0.8)
    # Equal ranks differ by some amount; a rank is compared with that among the faster half, which
    # stragglers are not in.
    mean = np.sort(time.mean(axis=1))
    between_ranks = robust_sigma(mean[: len(mean) // 2] - np.median(mean)) if len(mean) >= 6 else 0
    noise = max(between_steps / np.sqrt(min(steps, 4)), between_ranks)
    return excess, max(floor, _SIGMAS * noise)


def _kernels_at_fault(work: pd.DataFrame, rank: int, peers: list[int], periods: pd.Series) -> dict[str, Any]:
    rows = work[work["rank"].isin(peers)].rename(columns={"compute_count": "count", "compute_ns": "duration_ns"})
    table = rows.pivot_table(["count", "duration_ns"], "rank", "name", "sum", fill_value=0).reindex(peers, fill_value=0)
    table = table.div(periods[peers], axis=0)
    mine, usual = table.loc[rank], table.drop(index=rank).median()
    extra = (mine["duration_ns"] - usual["duration_ns"]).nlargest(3)
    kernels = [
        {"name": name, "extra_ns": round(ns), "count": mine["count"][name], "peer_count": usual["count"][name]}
        for name, ns in extra.items()
        if ns >= min(extra.iloc[0], 0.1 * extra.iloc[0])
    ]
    top = kernels[0]
    by_count = (top["count"] - top["peer_count"]) * mine["duration_ns"][top["name"]] / (top["count"] or 1)
    return {"kind": "more kernels" if by_count >= top["extra_ns"] / 2 else "slower kernels", "kernels": kernels}


def _among_peers(rows: pd.DataFrame, evidence: Evidence, blame: dict[int, float], stepped: bool) -> list[Entry] | None:
    """`rows` are the periods of ranks that do the same work. None if they cannot be compared."""
    values = ["gpu", "host", "copies", "window_ns", "communicate_ns", "graph_ns"]
    wide = rows.pivot(index="rank", columns="step", values=values).dropna(axis=1).astype(float)  # steps that all have
    # A whole graph hides whether it computes or waits.
    if len(wide) < 2 or wide.empty or wide["graph_ns"].to_numpy().sum() > wide["gpu"].to_numpy().sum():
        return None
    peers, scatter = wide.index.tolist(), evidence.waits.scatter_ns
    own = float(np.median(wide["gpu"] + wide["host"]))
    # Every collective lets its members go at slightly different times, and that adds up like a random walk.
    drift = 2 * scatter * np.sqrt(rows[[f"{role}_kernels" for role in ROLES]].sum(axis=1).mean())
    chance = {"gpu": float(np.median(wide["gpu"])) * evidence.jitter + drift, "host": own * evidence.jitter}
    traced = np.array([blame[rank] for rank in peers])
    traced -= np.median(traced) if len(peers) > 2 else traced.min()
    # In a pipeline every stage is blamed for some bubble, which can drown a small delay. Then, and where
    # calls are not matched, the delay shows as this rank waiting less than its peers.
    held_up = np.maximum(traced, -_excess(wide["communicate_ns"].to_numpy()).mean(axis=1) / 2)
    found = []
    for cause in ("gpu", "host") if stepped else ("gpu",):  # without steps, start-up would pass for a slow host
        floor = max(own * _FLOOR, evidence.finest_ns, scatter, chance[cause])
        excess, threshold = _thresholds(wide[cause].to_numpy(), floor)
        for i in np.flatnonzero(excess.mean(axis=1) > threshold):
            cost, slow, steps = float(excess[i].mean()), int((excess[i] > threshold).sum()), excess.shape[1]
            length, persistent = wide["window_ns"].iloc[i].mean(), slow >= 0.75 * steps
            # Every rank stumbles now and then; that counts only if it recurs and is costly.
            if not (persistent or (slow >= 2 and cost >= _COSTLY * length)) or held_up[i] < cost / 4:
                continue
            entry = {"rank": peers[i], "cause": cause, "cost_ns": round(cost), "threshold_ns": round(threshold)}
            entry |= {"ceiling_ns": round(min(max(cost, traced[i]), length)), "peers": len(peers) - 1}
            entry |= {"slow_steps": slow, "steps": steps, "persistent": persistent}
            if cause == "gpu":
                found.append(entry | _kernels_at_fault(evidence.work, peers[i], peers, rows.groupby("rank").size()))
            else:
                copying = _excess(wide["copies"].to_numpy())[i].mean() > cost / 2
                found.append(entry | {"kind": "copies" if copying else "late launches"})
    return found


def find_stragglers(job: Job, peer_sets: list[list[int]], timeline: Timeline, evidence: Evidence) -> list[Entry] | None:
    """Costliest first, given the sets of `same_work`. None if no two ranks could be compared."""
    periods = evidence.periods.assign(
        gpu=lambda t: t["compute_ns"] + t["overlap_ns"],
        copies=lambda t: t["copy_ns"] + t["peer_copy_ns"],
        # Work that was launched but is not running waits for something else, such as another process's turn.
        host=lambda t: (t["starved_ns"] + t["copies"]).fillna(t["empty_ns"]),
    )
    blame, stepped = _blame(job, evidence.waits, timeline), bool(timeline.step_source)
    sets = peer_sets if job.coherent else []
    verdicts = [_among_peers(periods[periods["rank"].isin(ranks)], evidence, blame, stepped) for ranks in sets]
    if all(verdict is None for verdict in verdicts):
        return None
    found = sorted((entry for verdict in verdicts for entry in verdict or []), key=lambda entry: entry["cost_ns"])
    return sorted({entry["rank"]: entry for entry in found}.values(), key=lambda entry: -entry["cost_ns"])
