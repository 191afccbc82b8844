"""Estimate the clocks well enough for matching, by tying the nodes together in a spanning tree.

The tree is made of the longest sequences first. A link is judged by the clocks as the links before
it have left them, so only links that do not bear on each other go to the workers together.
"""

from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...common.decisions import deciding
from ...parallel.executor import Executor
from ...trace.intervals import Spans, containing
from ...trace.model import NONE, SYNCHRONISING, is_among
from ..alignment.offsets import Offset, Side, blind_offset
from ..groups.communicators import Communicator, Member
from .clocks import SLACK_NS, Clocks, Nodes
from .members import Clock, MemberCalls

# More slack is given for this many times an estimate's own error, a mean over a few probes.
_SCATTERS_OF_SLACK = 5

# The search costs about as much for a collective as other passes do for this many.
_EFFORT = 20


class _Link(NamedTuple):
    """Two nodes, and a member of one communicator on each."""

    first: int
    second: int
    members: tuple[Member, Member]


class _End(NamedTuple):
    """The member at one end of a link, as a worker gets it."""

    member: MemberCalls
    steps: Spans
    counter: Array  # for each step, the counter in its name, or NONE

    def side(self) -> Side:
        """Read the member's synchronising collectives, with the step counter of each.

        Only those show the clock, as a send can be buffered.
        """
        calls = self.member.sequence()
        calls = calls.take(is_among(calls.op, SYNCHRONISING))
        own_start = self.member.collectives.columns("start")["start"][calls.row]
        return Side(calls, np.append(self.counter, NONE)[containing(self.steps, own_start)])


def _offset(ends: tuple[_End, _End]) -> Offset | None:
    first, second = ends
    with deciding(f"Clocks of ranks {first.member.rank} and {second.member.rank}"):
        return blind_offset(first.side(), second.side())


class _ClockDomains:
    """The clock domains while they are being merged: each node's offset, drift and domain."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self.offset = np.zeros(nodes.count, np.int64)
        self.drift = np.zeros(nodes.count)
        self.domain = np.arange(nodes.count)

    def ready(self, links: list[_Link]) -> tuple[list[_Link], list[_Link]]:
        """Split links into those to try now, and those whose domains an earlier one may yet move.

        Links within one domain are dropped.
        """
        domain = self.domain.tolist()
        now, later = [], []
        unsettled: set[int] = set()
        for link in links:
            first, second = domain[link.first], domain[link.second]
            if first == second:
                continue
            if unsettled.isdisjoint((first, second)):
                now.append(link)
                unsettled.add(second)
            else:
                later.append(link)
                unsettled.update((first, second))
        return now, later

    def end(self, member: Member) -> _End:
        """Make a link's end from a member, with its node's clock as estimated so far."""
        rank = member.rank
        node = self._nodes.of_rank[rank.number]
        anchor_ns = int(self._nodes.anchor_ns[node])
        clock = Clock.of(rank, int(self.offset[node]), float(self.drift[node]), anchor_ns)
        return _End(MemberCalls.of(member, clock), rank.steps.spans, rank.steps.counter)

    def join(self, link: _Link, found: Offset) -> None:
        """Move the second node's whole domain onto the first node's clock."""
        joining = self.domain == self.domain[link.second]
        self.offset[joining] += found.at((self._nodes.anchor_ns + self.offset)[joining])
        self.drift[joining] += found.drift
        self.domain[joining] = self.domain[link.first]


def _links(nodes: Nodes, between_nodes: list[Communicator]) -> list[_Link]:
    """Link each communicator's first node to its others, those with most collectives first."""
    links = []
    for communicator in sorted(between_nodes, key=lambda each: -each.members[0].collective_count):
        members = communicator.members
        (first, reference), *others = nodes.delegates(communicator).items()
        if members[reference].collective_count:
            links += [
                _Link(first, node, (members[reference], members[own])) for node, own in others
            ]
    return links


def rough_clocks(nodes: Nodes, between_nodes: list[Communicator], executor: Executor) -> Clocks:
    """Estimate each node's clock from the communicators that span nodes.

    Nodes that no communicator ties together stay in clock domains of their own.
    """
    domains = _ClockDomains(nodes)
    scatter_ns = 0.0
    later = _links(nodes, between_nodes)
    while later:
        now, later = domains.ready(later)
        ends = [(domains.end(link.members[0]), domains.end(link.members[1])) for link in now]
        offsets = executor.map_in_batches(_offset, ends, lambda pair: _EFFORT * pair[0].member.size)
        for link, found in zip(now, offsets):
            if found:
                domains.join(link, found)
                scatter_ns = max(scatter_ns, found.scatter_ns)
    slack_ns = SLACK_NS + int(_SCATTERS_OF_SLACK * scatter_ns)
    return nodes.clocks(domains.offset, domains.drift, domains.domain, slack_ns)
