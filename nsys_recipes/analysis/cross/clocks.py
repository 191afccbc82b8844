"""Estimate each host's clock from the ends of collectives, which finish on all members at once.

Matching needs clocks, and exact clocks need matches. So `rough_clocks` gets near enough for
matching, and `fit_clocks` then gives every matched collective its say. A clock has an
offset and a drift: 20 parts in a million, which is usual, make more than a millisecond in a minute.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...classify.communicators import Communicator, Member
from ...classify.job import Job
from ...classify.rank import Rank
from ...common.arrays import Array, connected
from ...intervals import containing
from ...model import NONE, SYNCHRONISING, is_among
from .matching import on_all_members
from .offsets import FINEST_NS, Offset, Side, blind_offset, drift_of, drifted
from .sequences import OnSharedClock, collective_rows, sequence_of

# How far timestamps on one clock may disagree: those of GPUs are converted to it, and drift.
SLACK_NS = 200_000

# More slack is given for this many times an estimate's own error. The rough one is a mean over a
# few probes, and the fitted one already an upper quartile.
_SCATTERS_OF_SLACK = 5
_RESIDUALS_OF_SLACK = 3
_RESIDUAL_PERCENTILE = 75

# The ends of a collective can differ systematically by several times their scatter.
_RESIDUALS_OF_A_REAL_OFFSET = 10

# Two clocks that nothing keeps together hardly differ in rate by more.
_USUAL_DRIFT = 100e-6

# A link that shows no drift may only have too few collectives. It counts where no other link does.
_TRUST_WITHOUT_A_DRIFT = 1e-6


def _corrected(rank: Rank, offset_ns: int, drift: float, anchor_ns: int) -> OnSharedClock:
    """The three numbers are as in `Clocks`."""
    epoch_ns = rank.recording.epoch_ns

    def on_shared_clock(times: Array) -> Array:
        shifted = times + (epoch_ns + offset_ns)
        if drift:
            shifted += drifted(drift, times + (epoch_ns - anchor_ns))
        return np.asarray(shifted)

    return on_shared_clock


class Clocks(NamedTuple):
    """Ranks whose clocks are tied to each other by collectives form an island."""

    offset_ns: dict[int, int]  # by rank: what to add to its host's clock at the anchor
    drift: dict[int, float]  # by rank: how much more to add for each nanosecond after the anchor
    anchor_ns: dict[int, int]  # by rank: the middle of a capture on its host, by that host's clock
    island: dict[int, int]  # by rank; that of the lowest rank is 0
    slack_ns: int  # how far off the corrected clocks may still be
    residual_ns: int | None = None  # how well they fit; None where there was nothing to fit

    def known(self, rank: int) -> bool:
        """Whether its clock is tied to that of the lowest rank."""
        return self.island[rank] == 0

    def comparable(self, communicator: Communicator) -> bool:
        """Whether all its members are on one island."""
        return len({self.island[rank] for rank in communicator.recorded}) == 1

    def unfitted_drift_ns(self, communicator: Communicator) -> int:
        """How far its hosts may drift apart unseen, as where only start-up has collectives."""
        recordings = [member.rank.recording for member in communicator.members]
        if len({each.origin.host for each in recordings}) == 1:
            return 0
        return int(_USUAL_DRIFT * max(each.last_ns - each.first_ns for each in recordings))

    def shift_ns(self, rank: Rank) -> int:
        """What to add to a rank's own times to put them on its island's clock, but for drift."""
        return rank.recording.epoch_ns + self.offset_ns[rank.number]

    def of(self, rank: Rank) -> OnSharedClock:
        """What puts a rank's own times on its island's clock."""
        number = rank.number
        return _corrected(rank, self.offset_ns[number], self.drift[number], self.anchor_ns[number])


class _Link(NamedTuple):
    """What one communicator's collectives say of two hosts, on top of the rough clocks."""

    first: int
    second: int
    moments: Array  # for each collective, its end on the first
    distances: Array  # for each collective, its end on the first less that on the second
    # With the second's whole offset less the first's between these, all ran together.
    lowest_ns: int
    highest_ns: int


class Hosts:
    """Numbers the job's clocks, in the order of their lowest ranks.

    With `by_report`, each report counts as a host that has no name.
    """

    def __init__(self, job: Job, by_report: bool = False) -> None:
        number_of: dict[str, int] = {}
        self.of_rank = {}
        is_unnamed = {}
        for rank in job.ranks:
            clock = rank.recording.report if by_report else rank.recording.clock
            self.of_rank[rank.number] = number_of.setdefault(clock, len(number_of))
            is_unnamed[rank.number] = int(by_report or rank.recording.origin.host is None)
        self.count = len(number_of)
        self.is_unnamed = self.by_host(is_unnamed) > 0
        recordings = {rank.number: rank.recording for rank in job.ranks}
        self.anchor_ns = self.by_host(
            {
                rank: each.epoch_ns + (each.first_ns + each.last_ns) // 2
                for rank, each in recordings.items()
            }
        )

    def clocks(self, offset: Array, drift: Array, island: Array, slack_ns: int) -> Clocks:
        """From a value for each host."""
        return Clocks(
            offset_ns=self.by_rank(offset),
            drift={rank: float(drift[host]) for rank, host in self.of_rank.items()},
            anchor_ns=self.by_rank(self.anchor_ns),
            island=self.by_rank(island),
            slack_ns=slack_ns,
        )

    def by_rank(self, values: Array) -> dict[int, int]:
        """Each host's value for each of its ranks."""
        return {rank: int(values[host]) for rank, host in self.of_rank.items()}

    def by_host(self, values: dict[int, int]) -> Array:
        """The reverse."""
        result = np.zeros(self.count, np.int64)
        result[list(self.of_rank.values())] = [values[rank] for rank in self.of_rank]
        return result

    def delegates(self, communicator: Communicator) -> dict[int, int]:
        """For each of its hosts, the index of the first member there."""
        members = list(enumerate(communicator.recorded))
        return {self.of_rank[rank]: index for index, rank in reversed(members)}


class _Islands:
    """Hosts whose clocks are being tied to each other, one link at a time."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self.offset = np.zeros(hosts.count, np.int64)
        self.drift = np.zeros(hosts.count)
        self.island = np.arange(hosts.count)

    def side(self, member: Member) -> Side:
        """Only collectives that synchronise show the clock. A send can be buffered."""
        rank = member.rank
        host = self._hosts.of_rank[rank.number]
        rows = collective_rows(member)
        rows = rows[is_among(rank.traffic.collectives.op[rows], SYNCHRONISING)]
        step = containing(rank.steps.spans, rank.traffic.collectives.start[rows])
        counter = np.append(rank.steps.counter, NONE)[step]
        anchor_ns = int(self._hosts.anchor_ns[host])
        so_far = _corrected(rank, int(self.offset[host]), float(self.drift[host]), anchor_ns)
        return Side(sequence_of(member, rows, so_far), counter)

    def join(self, first: int, second: int, found: Offset) -> None:
        """Move the second host's whole island onto the first's clock."""
        joining = self.island == self.island[second]
        self.offset[joining] += found.at((self._hosts.anchor_ns + self.offset)[joining])
        self.drift[joining] += found.drift
        self.island[joining] = self.island[first]


def rough_clocks(hosts: Hosts, between_hosts: list[Communicator]) -> Clocks:
    """Join hosts into islands along a spanning tree, by the longest sequences first."""
    islands = _Islands(hosts)
    scatters = [0.0]
    by_length = sorted(between_hosts, key=lambda each: -len(collective_rows(each.members[0])))
    for communicator in by_length:
        (first, first_member), *others = hosts.delegates(communicator).items()
        reference = None
        for host, member in others:
            if islands.island[host] == islands.island[first]:
                continue
            reference = reference or islands.side(communicator.members[first_member])
            if found := blind_offset(reference, islands.side(communicator.members[member])):
                islands.join(first, host, found)
                scatters.append(found.scatter_ns)
    slack_ns = SLACK_NS + int(_SCATTERS_OF_SLACK * max(scatters))
    return hosts.clocks(islands.offset, islands.drift, islands.island, slack_ns)


def _links(communicator: Communicator, rows: Array, hosts: Hosts, rough: Clocks) -> Iterator[_Link]:
    """From one host to each other one. `rows` are the communicator's matched collectives."""
    delegates = hosts.delegates(communicator)
    members = [communicator.members[index] for index in delegates.values()]
    rows = on_all_members(rows[list(delegates.values())])
    rows = rows[:, is_among(members[0].rank.traffic.collectives.op[rows[0]], SYNCHRONISING)]
    if not rows.size:
        return
    (first, a), *others = (
        (member.rank.number, sequence_of(member, own_rows, rough.of(member.rank)))
        for member, own_rows in zip(members, rows)
    )
    for second, b in others:
        rough_offset = rough.offset_ns[second] - rough.offset_ns[first]
        yield _Link(
            first=hosts.of_rank[first],
            second=hosts.of_rank[second],
            moments=a.end,
            distances=a.end - b.end,
            lowest_ns=(a.start - b.end).max() + rough_offset,
            highest_ns=(a.end - b.start).min() + rough_offset,
        )


def _least_squares(links: list[_Link], wanted: Array, trust: Array, roots: Array) -> Array:
    """A value for each host, so that the second's less the first's best meets what each link wants.

    Each island's root gets 0. A link weighs more the more it is trusted, the more collectives it
    has, and the less their distances scatter.
    """
    laplacian = np.zeros((len(roots), len(roots)))
    pull = np.zeros(len(roots))
    for link, difference, factor in zip(links, wanted, trust):
        scatter = max(float(np.abs(link.distances - np.median(link.distances)).mean()), FINEST_NS)
        weight = factor * np.sqrt(len(link.distances)) * FINEST_NS / scatter
        a, b = link.first, link.second
        laplacian[[a, b, a, b], [a, b, b, a]] += (weight, weight, -weight, -weight)
        pull[[a, b]] += (-weight * difference, weight * difference)
    laplacian[roots] = 0
    laplacian[roots, roots] = 1
    pull[roots] = 0
    return np.asarray(np.linalg.solve(laplacian, pull))


def _fit_drift(links: list[_Link], rough_drift: Array, roots: Array) -> Array:
    """Each host's whole drift. Unless some link shows one, there is none."""
    wanted = []
    for link in links:
        already = rough_drift[link.second] - rough_drift[link.first]
        elapsed = link.moments - link.moments[0]
        distances = link.distances + already * elapsed
        wanted.append(float(drift_of(elapsed, distances, np.array(len(distances)))))
    if not any(wanted):
        return np.zeros(len(roots))
    trust = np.where(wanted, 1, _TRUST_WITHOUT_A_DRIFT)
    return _least_squares(links, np.array(wanted), trust, roots)


def _residual(links: list[_Link], correction: Array) -> int:
    errors = [link.distances - correction[link.second] + correction[link.first] for link in links]
    return max(int(np.percentile(np.abs(np.concatenate(errors)), _RESIDUAL_PERCENTILE)), FINEST_NS)


def _without_noise(offset: Array, is_unnamed: Array, links: list[_Link], residual_ns: int) -> Array:
    """Traces that name no host may well share one. Their offsets must stand out from the noise.

    They must stand far out if the clocks, as they are, let all matched collectives run together.
    """
    is_small = np.abs(offset) <= _RESIDUALS_OF_A_REAL_OFFSET * residual_ns
    trial = np.where(is_unnamed & is_small, 0, offset)
    if all(
        link.lowest_ns - SLACK_NS
        <= trial[link.second] - trial[link.first]
        <= link.highest_ns + SLACK_NS
        for link in links
    ):
        return trial
    return np.where(is_unnamed & (np.abs(offset) <= residual_ns), 0, offset)


def fit_clocks(hosts: Hosts, rough: Clocks, matched: list[tuple[Communicator, Array]]) -> Clocks:
    """`matched` has what `match_collectives` gave for communicators between hosts."""

    def links_on(clocks: Clocks) -> list[_Link]:
        return [link for each, rows in matched for link in _links(each, rows, hosts, clocks)]

    links = links_on(rough)
    root_of = connected(range(hosts.count), ((link.first, link.second) for link in links))
    roots = np.array(list(root_of.values()))
    if not links:
        return hosts.clocks(np.zeros(hosts.count), np.zeros(hosts.count), roots, SLACK_NS)

    offset = hosts.by_host(rough.offset_ns)
    rough_drift = np.zeros(hosts.count)
    rough_drift[list(hosts.of_rank.values())] = [rough.drift[rank] for rank in hosts.of_rank]
    drift = _fit_drift(links, rough_drift, roots)
    if (drift != rough_drift).any():
        links = links_on(hosts.clocks(offset, drift, roots, rough.slack_ns))

    medians = np.array([np.median(link.distances) for link in links])
    correction = _least_squares(links, medians, np.ones(len(links)), roots).round().astype(np.int64)
    residual_ns = _residual(links, correction)
    offset += correction
    offset -= offset[roots]
    offset = _without_noise(offset, hosts.is_unnamed & (drift == 0), links, residual_ns)
    slack_ns = SLACK_NS + _RESIDUALS_OF_SLACK * residual_ns
    return hosts.clocks(offset, drift, roots, slack_ns)._replace(residual_ns=residual_ns)
