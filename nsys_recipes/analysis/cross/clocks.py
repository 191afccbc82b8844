"""Estimate each host's clock from the ends of collectives, which finish on all members at once.

Matching needs clocks, and exact clocks need matches. So `rough_clocks` gets near enough for
matching, and `fit_clocks` then gives every matched collective its say.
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
from .offsets import FINEST_NS, Side, blind_offset
from .sequences import collective_rows, sequence_of

# How far timestamps on one clock may disagree: those of GPUs are converted to it, and drift.
SLACK_NS = 200_000

# More slack is given for this many times an estimate's own error. The rough one is a mean over a
# few probes, and the fitted one already an upper quartile.
_SCATTERS_OF_SLACK = 5
_RESIDUALS_OF_SLACK = 3
_RESIDUAL_PERCENTILE = 75

# The ends of a collective can differ systematically by several times their scatter.
_RESIDUALS_OF_A_REAL_OFFSET = 10


class Clocks(NamedTuple):
    """Ranks whose clocks are tied to each other by collectives form an island."""

    offset_ns: dict[int, int]  # by rank: what to add to its host's clock
    island: dict[int, int]  # by rank; that of the lowest rank is 0
    slack_ns: int  # how far off the corrected clocks may still be
    residual_ns: int | None = None  # how well they fit; None where there was nothing to fit

    def known(self, rank: int) -> bool:
        """Whether its clock is tied to that of the lowest rank."""
        return self.island[rank] == 0

    def comparable(self, communicator: Communicator) -> bool:
        """Whether all its members are on one island."""
        return len({self.island[rank] for rank in communicator.recorded}) == 1

    def shift_ns(self, rank: Rank) -> int:
        """What to add to a rank's own times to put them on its island's clock."""
        return rank.recording.epoch_ns + self.offset_ns[rank.number]


class _Link(NamedTuple):
    """What one communicator's collectives say of two hosts, on top of the rough clocks."""

    first: int
    second: int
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
            clock = str(rank.recording.path) if by_report else rank.recording.clock
            self.of_rank[rank.number] = number_of.setdefault(clock, len(number_of))
            is_unnamed[rank.number] = int(by_report or rank.recording.origin.host is None)
        self.count = len(number_of)
        self.is_unnamed = self.by_host(is_unnamed) > 0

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


def _side(member: Member, offset_ns: int) -> Side:
    """Only collectives that synchronise show the clock. A send can be buffered."""
    rank = member.rank
    rows = collective_rows(member)
    rows = rows[is_among(rank.traffic.collectives.op[rows], SYNCHRONISING)]
    step = containing(rank.steps.spans, rank.traffic.collectives.start[rows])
    counter = np.append(rank.steps.counter, NONE)[step]
    return Side(sequence_of(member, rows, rank.recording.epoch_ns + offset_ns), counter)


def rough_clocks(hosts: Hosts, between_hosts: list[Communicator]) -> Clocks:
    """Join hosts into islands along a spanning tree, by the longest sequences first."""
    offset = np.zeros(hosts.count, np.int64)
    island = np.arange(hosts.count)
    scatters = [0.0]
    by_length = sorted(between_hosts, key=lambda each: -len(collective_rows(each.members[0])))
    for communicator in by_length:
        (first, first_member), *others = hosts.delegates(communicator).items()
        reference = None
        for host, member in others:
            if island[host] == island[first]:
                continue
            reference = reference or _side(communicator.members[first_member], int(offset[first]))
            found = blind_offset(reference, _side(communicator.members[member], int(offset[host])))
            if found:
                joining = island == island[host]
                offset[joining] += found.offset_ns
                island[joining] = island[first]
                scatters.append(found.scatter_ns)
    slack_ns = SLACK_NS + int(_SCATTERS_OF_SLACK * max(scatters))
    return Clocks(hosts.by_rank(offset), hosts.by_rank(island), slack_ns)


def _links(communicator: Communicator, rows: Array, hosts: Hosts, rough: Clocks) -> Iterator[_Link]:
    """From one host to each other one. `rows` are the communicator's matched collectives."""
    delegates = hosts.delegates(communicator)
    members = [communicator.members[index] for index in delegates.values()]
    rows = on_all_members(rows[list(delegates.values())])
    rows = rows[:, is_among(members[0].rank.traffic.collectives.op[rows[0]], SYNCHRONISING)]
    if not rows.size:
        return
    (first, a), *others = (
        (member.rank.number, sequence_of(member, own_rows, rough.shift_ns(member.rank)))
        for member, own_rows in zip(members, rows)
    )
    for second, b in others:
        rough_offset = rough.offset_ns[second] - rough.offset_ns[first]
        yield _Link(
            first=hosts.of_rank[first],
            second=hosts.of_rank[second],
            distances=a.end - b.end,
            lowest_ns=(a.start - b.end).max() + rough_offset,
            highest_ns=(a.end - b.start).min() + rough_offset,
        )


def _least_squares(links: list[_Link], roots: Array) -> Array:
    """The corrections that best meet each link's median distance. Each island's root stays put.

    A link weighs more the more collectives it has, and the less their distances scatter.
    """
    laplacian = np.zeros((len(roots), len(roots)))
    pull = np.zeros(len(roots))
    for link in links:
        median = float(np.median(link.distances))
        scatter = max(float(np.abs(link.distances - median).mean()), FINEST_NS)
        weight = np.sqrt(len(link.distances)) * FINEST_NS / scatter
        a, b = link.first, link.second
        laplacian[[a, b, a, b], [a, b, b, a]] += (weight, weight, -weight, -weight)
        pull[[a, b]] += (-weight * median, weight * median)
    laplacian[roots] = 0
    laplacian[roots, roots] = 1
    pull[roots] = 0
    return np.asarray(np.linalg.solve(laplacian, pull).round(), np.int64)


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
    links = [link for each, rows in matched for link in _links(each, rows, hosts, rough)]
    root_of = connected(range(hosts.count), ((link.first, link.second) for link in links))
    roots = np.array(list(root_of.values()))
    if not links:
        return Clocks(dict.fromkeys(hosts.of_rank, 0), hosts.by_rank(roots), SLACK_NS)

    correction = _least_squares(links, roots)
    residual_ns = _residual(links, correction)
    offset = hosts.by_host(rough.offset_ns) + correction
    offset -= offset[roots]
    offset = _without_noise(offset, hosts.is_unnamed, links, residual_ns)
    slack_ns = SLACK_NS + _RESIDUALS_OF_SLACK * residual_ns
    return Clocks(hosts.by_rank(offset), hosts.by_rank(roots), slack_ns, residual_ns)
