"""Exact clocks: on top of the rough ones, every matched collective between hosts has its say."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, Rows, connected, percentile_of_parts
from ...parallel.executor import Executor
from ...trace.model import SYNCHRONISING, is_among
from ...trace.scratch import Scratch, Stored
from ..alignment.offsets import drift_of
from ..alignment.pairings import FOR_CLOCKS
from ..groups.communicators import Communicator
from .aligned import Aligned
from .clocks import SLACK_NS, Clocks, Hosts
from .members import MemberCalls

# More slack is given for this many times the fit's own error, which is an upper quartile.
_RESIDUALS_OF_SLACK = 3
_RESIDUAL_PERCENTILE = 75

# The ends of a collective can differ systematically by several times their scatter.
_RESIDUALS_OF_A_REAL_OFFSET = 10

# A link that shows no drift may only have too few collectives. It counts where no other link does.
_TRUST_WITHOUT_A_DRIFT = 1e-6


class _Delegate(NamedTuple):
    """The member of a communicator that stands for a host."""

    host: int
    offset_ns: int  # of that host's clock so far
    party: MemberCalls
    places: Stored[Rows]  # of the communicator's collectives


class _Task(NamedTuple):
    """Links from one host to some others."""

    first: _Delegate
    others: list[_Delegate]
    aligned: Aligned


class _Link(NamedTuple):
    """What one communicator's collectives say of two hosts, on top of the clocks so far."""

    first: int
    second: int
    distances: Stored[
        Rows
    ]  # `ns`: for each collective, its end on the first less that on the second
    median_ns: float
    weight: float  # more with more collectives, and less the more their distances scatter
    drift: float  # the second's whole drift less the first's; 0 if none stands out
    # With the second's whole offset less the first's between these, all ran together.
    lowest_ns: int
    highest_ns: int


def _measure_links(scratch: Scratch, task: _Task) -> list[_Link]:
    first = task.first
    calls = np.flatnonzero(task.aligned.found_on_all("delegates"))
    a = first.party.sequence().take(first.places.read()["place"][calls])
    synchronises = is_among(a.op, SYNCHRONISING)
    a, calls = a.take(synchronises), calls[synchronises]
    if not len(calls):
        return []
    elapsed = a.end - a.end[0]
    links = []
    for second in task.others:
        b = second.party.sequence().take(second.places.read()["place"][calls])
        distances = a.end - b.end
        median_ns = float(np.median(distances))
        scatter_ns = max(float(np.abs(distances - median_ns).mean()), FOR_CLOCKS.finest_ns)
        offset_so_far = second.offset_ns - first.offset_ns
        drift_so_far = second.party.clock.drift - first.party.clock.drift
        link = _Link(
            first=first.host,
            second=second.host,
            distances=scratch.put_rows({"ns": distances}),
            median_ns=median_ns,
            weight=float(np.sqrt(len(calls)) * FOR_CLOCKS.finest_ns / scatter_ns),
            drift=float(
                drift_of(elapsed, distances + drift_so_far * elapsed, np.array(len(calls)))
            ),
            lowest_ns=int((a.start - b.end).max()) + offset_so_far,
            highest_ns=int((a.end - b.start).min()) + offset_so_far,
        )
        links.append(link)
    return links


def _tasks(
    communicator: Communicator, aligned: Aligned, hosts: Hosts, clocks: Clocks, executor: Executor
) -> Iterator[_Task]:
    places = aligned.of_members()
    delegates = []
    for host, index in hosts.delegates(communicator).items():
        member = communicator.members[index]
        party = MemberCalls.of(member, clocks.of(member.rank))
        delegates.append(_Delegate(host, clocks.offset_ns[party.rank], party, places[index]))
    first, *others = delegates
    for some in executor.slices(len(others), first.party.size):
        yield _Task(first, others[some], aligned)


class _Equations(NamedTuple):
    """The second host's value less the first's should be what each link wants."""

    first: Array
    second: Array
    wanted: Array
    weight: Array
    roots: Array  # for each host, that of its domain


def _solve(equations: _Equations) -> Array:
    """A value for each host, by weighted least squares. Each domain's root gets 0."""
    first, second, wanted, weight, roots = equations
    laplacian = np.zeros((len(roots), len(roots)))
    pull = np.zeros(len(roots))
    for own, other, sign in ((first, second, -1), (second, first, 1)):
        np.add.at(laplacian, (own, own), weight)
        np.add.at(laplacian, (own, other), -weight)
        np.add.at(pull, own, sign * weight * wanted)
    laplacian[roots] = 0
    laplacian[roots, roots] = 1
    pull[roots] = 0
    return np.asarray(np.linalg.solve(laplacian, pull))


def _least_squares(
    links: list[_Link], wanted: Array, trust: Array | int, roots: Array, executor: Executor
) -> Array:
    """On a worker, as it takes memory for every pair of hosts."""
    first, second = np.array([(link.first, link.second) for link in links]).T
    weight = trust * np.array([link.weight for link in links])
    return executor.map_batches(_solve, [_Equations(first, second, wanted, weight, roots)])[0]


def _fit_drift(links: list[_Link], roots: Array, executor: Executor) -> Array:
    """Each host's whole drift. Unless some link shows one, there is none."""
    wanted = np.array([link.drift for link in links])
    if not wanted.any():
        return np.zeros(len(roots))
    trust = np.where(wanted, 1, _TRUST_WITHOUT_A_DRIFT)
    return _least_squares(links, wanted, trust, roots, executor)


def _residual(links: list[_Link], correction: Array) -> int:
    def errors() -> Iterator[Array]:
        for link in links:
            distances = link.distances.read()["ns"]
            yield np.abs(distances - correction[link.second] + correction[link.first])

    return max(int(percentile_of_parts(errors, _RESIDUAL_PERCENTILE)), FOR_CLOCKS.finest_ns)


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


def fit_clocks(
    hosts: Hosts,
    rough: Clocks,
    matched: list[tuple[Communicator, Aligned]],
    scratch: Scratch,
    executor: Executor,
) -> Clocks:
    """`matched` has the communicators between hosts, as the rough clocks align them."""

    def links_on(clocks: Clocks) -> list[_Link]:
        tasks = [
            task
            for communicator, aligned in matched
            if aligned.collectives
            for task in _tasks(communicator, aligned, hosts, clocks, executor)
        ]
        found = executor.map_in_batches(
            partial(_measure_links, scratch),
            tasks,
            lambda task: task.first.party.size * len(task.others),
        )
        return [link for of_task in found for link in of_task]

    links = links_on(rough)
    root_of = connected(range(hosts.count), ((link.first, link.second) for link in links))
    roots = np.array(list(root_of.values()))
    if not links:
        return hosts.clocks(np.zeros(hosts.count), np.zeros(hosts.count), roots, SLACK_NS)

    offset = hosts.by_host(rough.offset_ns)
    rough_drift = np.zeros(hosts.count)
    rough_drift[list(hosts.of_rank.values())] = [rough.drift[rank] for rank in hosts.of_rank]
    drift = _fit_drift(links, roots, executor)
    if (drift != rough_drift).any():
        links = links_on(hosts.clocks(offset, drift, roots, rough.slack_ns))

    medians = np.array([link.median_ns for link in links])
    correction = _least_squares(links, medians, 1, roots, executor).round().astype(np.int64)
    residual_ns = _residual(links, correction)
    offset += correction
    offset -= offset[roots]
    offset = _without_noise(offset, hosts.is_unnamed & (drift == 0), links, residual_ns)
    slack_ns = SLACK_NS + _RESIDUALS_OF_SLACK * residual_ns
    return hosts.clocks(offset, drift, roots, slack_ns)._replace(residual_ns=residual_ns)
