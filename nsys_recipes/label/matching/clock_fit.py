"""Refine the rough clocks by a least-squares fit to every matched collective between nodes."""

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
from .clocks import SLACK_NS, Clocks, Nodes
from .members import MemberCalls

# More slack is given for this many times the fit's own error, which is an upper quartile.
_RESIDUALS_OF_SLACK = 3
_RESIDUAL_PERCENTILE = 75

# The ends of a collective can differ systematically by several times their scatter.
_RESIDUALS_OF_A_REAL_OFFSET = 10

# A link that shows no drift may only have too few collectives. It counts where no other link does.
_TRUST_WITHOUT_A_DRIFT = 1e-6


class _Delegate(NamedTuple):
    """The member of a communicator that stands for a node."""

    node: int
    offset_ns: int  # of that node's clock so far
    member: MemberCalls
    endpoint_rows: Stored[Rows]  # where it has each of the communicator's collectives


class _Task(NamedTuple):
    """The links that a worker measures: from one node to some others, within one communicator."""

    first: _Delegate
    others: list[_Delegate]
    aligned: Aligned


class _Link(NamedTuple):
    """What one communicator's collectives say of two nodes' clocks, on top of the clocks so far."""

    first: int
    second: int
    # The column `ns` has each collective's end on the first node less its end on the second.
    distances: Stored[Rows]
    median_ns: float  # of the distances
    weight: float  # more with more collectives, and less the more their distances scatter
    drift: float  # the second's whole drift less the first's; 0 if none stands out
    # With the second's whole offset less the first's between these, all collectives ran together.
    lowest_ns: int
    highest_ns: int


def _measure_links(scratch: Scratch, task: _Task) -> list[_Link]:
    """Compare the ends of the synchronising collectives on the first node and on each other one."""
    first = task.first
    calls = np.flatnonzero(task.aligned.found_on_all("delegates"))
    a = first.member.sequence().take(first.endpoint_rows.read()["endpoint_row"][calls])
    synchronises = is_among(a.op, SYNCHRONISING)
    a, calls = a.take(synchronises), calls[synchronises]
    if not len(calls):
        return []
    elapsed = a.end - a.end[0]
    links = []
    for second in task.others:
        b = second.member.sequence().take(second.endpoint_rows.read()["endpoint_row"][calls])
        distances = a.end - b.end
        median_ns = float(np.median(distances))
        scatter_ns = max(float(np.abs(distances - median_ns).mean()), FOR_CLOCKS.finest_ns)
        offset_so_far = second.offset_ns - first.offset_ns
        drift_so_far = second.member.clock.drift - first.member.clock.drift
        link = _Link(
            first=first.node,
            second=second.node,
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
    communicator: Communicator, aligned: Aligned, nodes: Nodes, clocks: Clocks, executor: Executor
) -> Iterator[_Task]:
    endpoint_rows = aligned.of_members()
    delegates = []
    for node, index in nodes.delegates(communicator).items():
        member = communicator.members[index]
        calls = MemberCalls.of(member, clocks.of(member.rank))
        delegates.append(_Delegate(node, clocks.offset_ns[calls.rank], calls, endpoint_rows[index]))
    first, *others = delegates
    for some in executor.slices(len(others), first.member.size):
        yield _Task(first, others[some], aligned)


class _Equations(NamedTuple):
    """One equation for each link: the second node's value less the first's equals `wanted`."""

    first: Array
    second: Array
    wanted: Array
    weight: Array
    roots: Array  # for each node, the lowest node of its clock domain


def _solve(equations: _Equations) -> Array:
    """Find a value for each node by weighted least squares. Each domain's root gets 0."""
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
    """Solve the links' equations on a worker, as that takes memory for every pair of nodes."""
    first, second = np.array([(link.first, link.second) for link in links]).T
    weight = trust * np.array([link.weight for link in links])
    return executor.map_batches(_solve, [_Equations(first, second, wanted, weight, roots)])[0]


def _fit_drift(links: list[_Link], roots: Array, executor: Executor) -> Array:
    """Fit each node's whole drift. Unless some link shows a drift, all are 0."""
    wanted = np.array([link.drift for link in links])
    if not wanted.any():
        return np.zeros(len(roots))
    trust = np.where(wanted, 1, _TRUST_WITHOUT_A_DRIFT)
    return _least_squares(links, wanted, trust, roots, executor)


def _residual(links: list[_Link], correction: Array) -> int:
    """Return the fit's error in ns: the upper quartile of the corrected distances between ends."""

    def errors() -> Iterator[Array]:
        for link in links:
            distances = link.distances.read()["ns"]
            yield np.abs(distances - correction[link.second] + correction[link.first])

    return max(int(percentile_of_parts(errors, _RESIDUAL_PERCENTILE)), FOR_CLOCKS.finest_ns)


def _without_noise(offset: Array, is_unnamed: Array, links: list[_Link], residual_ns: int) -> Array:
    """Zero the offsets of unnamed nodes, unless they stand out from the fit's noise.

    Traces that name no node may well share one. Their offsets must stand far out if the clocks, as
    they are, let all matched collectives run together.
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
    nodes: Nodes,
    rough: Clocks,
    matched: list[tuple[Communicator, Aligned]],
    scratch: Scratch,
    executor: Executor,
) -> Clocks:
    """Fit each node's drift and then its offset, starting from the rough clocks.

    `matched` has the communicators between nodes, as the rough clocks align them.
    """

    def links_on(clocks: Clocks) -> list[_Link]:
        tasks = [
            task
            for communicator, aligned in matched
            if aligned.collectives
            for task in _tasks(communicator, aligned, nodes, clocks, executor)
        ]
        found = executor.map_in_batches(
            partial(_measure_links, scratch),
            tasks,
            lambda task: task.first.member.size * len(task.others),
        )
        return [link for of_task in found for link in of_task]

    links = links_on(rough)
    root_of = connected(range(nodes.count), ((link.first, link.second) for link in links))
    roots = np.array(list(root_of.values()))
    if not links:
        return nodes.clocks(np.zeros(nodes.count), np.zeros(nodes.count), roots, SLACK_NS)

    offset = nodes.by_node(rough.offset_ns)
    rough_drift = np.zeros(nodes.count)
    rough_drift[list(nodes.of_rank.values())] = [rough.drift[rank] for rank in nodes.of_rank]
    drift = _fit_drift(links, roots, executor)
    if (drift != rough_drift).any():
        links = links_on(nodes.clocks(offset, drift, roots, rough.slack_ns))

    medians = np.array([link.median_ns for link in links])
    correction = _least_squares(links, medians, 1, roots, executor).round().astype(np.int64)
    residual_ns = _residual(links, correction)
    offset += correction
    offset -= offset[roots]
    offset = _without_noise(offset, nodes.is_unnamed & (drift == 0), links, residual_ns)
    slack_ns = SLACK_NS + _RESIDUALS_OF_SLACK * residual_ns
    return nodes.clocks(offset, drift, roots, slack_ns)._replace(residual_ns=residual_ns)
