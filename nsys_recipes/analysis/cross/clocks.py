"""Estimate each host's clock from the ends of collectives, which finish on all members at about one moment."""

from dataclasses import dataclass

import numpy as np

from ...classify.communicators import Communicator
from ...classify.job import Job, components
from ...intervals import Array
from ...model import SYNCHRONISING
from .matching import Sequence, collective_rows, match_collectives, same_call

SLACK_NS = 200_000  # how far timestamps on one clock may disagree
_FINEST_NS = 1_000
_PROBES, _MOST_SHIFTS = 48, 20_000


@dataclass(frozen=True)
class Clocks:
    offset_ns: dict[int, int]  # by rank, relative to the lowest rank that it is linked to
    island: dict[int, int]  # by rank; clocks are comparable within an island
    residual_ns: int | None  # None where there was nothing to estimate
    hosts: int

    def known(self, rank: int) -> bool:
        return self.island[rank] == 0

    @property
    def slack_ns(self) -> int:
        return SLACK_NS + 3 * (self.residual_ns or 0)


def blind_offset(a: Sequence, b: Sequence) -> tuple[int, float] | None:
    """What to add to b's clock, and how much the ends then scatter, however far apart the clocks are.

    At the right shift the ends differ by a constant, so a shift scores by how many ends it pairs, times how
    much tighter they are than chance would make them. A steady job scores about as well a whole step off.
    So first, as far as any shift meets them, these narrow the choice: some offset lets all pairs run together;
    the clocks do so as they are; the steps' counters agree; both sequences are paired whole.
    """
    if min(len(a), len(b)) < 2:
        return None
    shifts = np.arange(max(2 - len(a), -_MOST_SHIFTS), min(len(b) - 1, _MOST_SHIFTS))
    first, stop = np.maximum(-shifts, 0), np.minimum(len(a), len(b) - shifts)
    i = first[:, None] + (np.linspace(0, 1, _PROBES) * (stop - first - 1)[:, None]).round().astype(int)
    j = i + shifts[:, None]
    apart = a.end[i] - b.end[j]
    offset = np.sort(apart, axis=1)[:, _PROBES // 2]
    apart = np.sort(np.abs(apart - offset[:, None]), axis=1)
    scatter = np.maximum(apart[:, : _PROBES * 9 // 10].mean(axis=1), _FINEST_NS)
    chance = (a.end.max() - a.end.min() + 1) / (len(a) - 1)
    score = (stop - first - 1) * np.log(chance / scatter)
    left = (same_call(a, i, b, j).mean(axis=1) >= 0.9) & (3 * (stop - first) >= min(len(a), len(b)))
    least = (a.start[i] - b.end[j]).max(axis=1) - SLACK_NS // 8
    most = (a.end[i] - b.start[j]).min(axis=1) + SLACK_NS // 8
    if not (left := left & ((least <= most) | (score > 0))).any():
        return None
    counted = (a.step[i] >= 0) & (b.step[j] >= 0)
    for preferred in (
        least <= most,
        (least <= 0) & (most >= 0) & (stop - first >= min(len(a), len(b), 4)),
        (counted & (a.step[i] == b.step[j])).sum(axis=1) > 0.8 * counted.sum(axis=1),
        stop - first == max(len(a), len(b)),
    ):
        left = left & preferred if (left & preferred).any() else left
    best = np.flatnonzero(left)[score[left].argmax()]
    return int(offset[best]), float(scatter[best])


def _solve(count: int, edges: list[tuple[int, int, float, float]]) -> Array:
    """Weighted least squares over the graph of hosts. The lowest host of each island stays put."""
    laplacian, right = np.zeros((count, count)), np.zeros(count)
    for a, b, difference, weight in edges:
        laplacian[[a, b, a, b], [a, b, b, a]] += (weight, weight, -weight, -weight)
        right[[a, b]] += (-weight * difference, weight * difference)
    roots = sorted(set(components(count, (edge[:2] for edge in edges))))
    laplacian[roots], right[roots] = 0, 0
    laplacian[roots, roots] = 1
    return np.asarray(np.linalg.solve(laplacian, right).round(), np.int64)


def estimate_clocks(job: Job, communicators: list[Communicator]) -> Clocks:
    index = {host: i for i, host in enumerate(dict.fromkeys(rank.host for rank in job.ranks))}
    count = len(index)
    offset = np.zeros(count, np.int64)

    def anchors(c: Communicator) -> dict[int, Sequence]:
        """One member for each host. Sends can be buffered, so they are no anchors."""
        found = {}
        for host, member in {index[m.rank.host]: m for m in reversed(c.members)}.items():
            rows = collective_rows(member)
            rows = rows[np.isin(member.rank.collectives.op[rows], SYNCHRONISING)]
            found[host] = Sequence.of(member, rows, member.rank.epoch_ns + int(offset[host]))
        return found

    crossing = [c for c in communicators if job.coherent and len({m.rank.host for m in c.members}) > 1]
    # First a spanning tree, from the longest sequences, to get near enough for matching.
    island, scatters = np.arange(count), []
    for c in sorted(crossing, key=lambda c: -len(collective_rows(c.members[0]))):
        if len({island[index[m.rank.host]] for m in c.members}) == 1:
            continue
        before = offset.copy()
        (first, a), *others = anchors(c).items()
        for host, b in others:
            if island[host] != island[first] and (found := blind_offset(a, b)):
                moved = island == island[host]
                offset[moved] += found[0] + (offset - before)[first] - (offset - before)[host]
                island[moved] = island[first]
                scatters.append(found[1])
    # Then every matched collective has its say.
    slack = SLACK_NS + int(5 * max(scatters, default=0))
    edges, differences, bounds = [], [], []
    for c in crossing:
        sequences = anchors(c)
        if len({island[host] for host in sequences}) == 1:
            (first, a), *others = zip(sequences, match_collectives(list(sequences.values()), slack))
            for host, b in others if len(a) else ():
                differences.append(apart := a.end - b.end)
                moved = offset[host] - offset[first]
                bounds.append((first, host, (a.start - b.end).max() + moved, (a.end - b.start).min() + moved))
                middle = float(np.median(apart))
                scatter = max(float(np.abs(apart - middle).mean()), _FINEST_NS)
                edges.append((first, host, middle, np.sqrt(len(apart)) * _FINEST_NS / scatter))
    roots = components(count, (edge[:2] for edge in edges))
    residual = None
    if edges:
        correction = _solve(count, edges)
        left = [np.abs(d - correction[b] + correction[a]) for (a, b, *_), d in zip(edges, differences)]
        residual = max(int(np.percentile(np.concatenate(left), 75)), _FINEST_NS)
        offset += correction
    offset -= offset[roots]
    # Traces that name no host may well share one. An offset must then stand out from the noise to count:
    # far out, if the clocks as they are let all matched collectives run together.
    unnamed = np.isin(np.arange(count), [index[rank.host] for rank in job.ranks if rank.origin.host is None])
    trial = np.where(unnamed & (np.abs(offset) <= 10 * (residual or 0)), 0, offset)
    if all(least - SLACK_NS <= trial[b] - trial[a] <= most + SLACK_NS for a, b, least, most in bounds):
        offset = trial
    offset[unnamed & (np.abs(offset) <= (residual or 0))] = 0
    offsets = {rank.number: int(offset[index[rank.host]]) for rank in job.ranks}
    return Clocks(offsets, {rank.number: roots[index[rank.host]] for rank in job.ranks}, residual, count)
