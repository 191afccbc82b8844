"""Rough clocks, which are near enough for matching: hosts are tied together along a spanning tree.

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
from .clocks import SLACK_NS, Clocks, Hosts
from .members import Clock, MemberCalls

# More slack is given for this many times an estimate's own error, a mean over a few probes.
_SCATTERS_OF_SLACK = 5

# The search costs about as much for a collective as other passes do for this many.
_EFFORT = 20


class _Link(NamedTuple):
    """Two hosts, and a member of one communicator on each."""

    first: int
    second: int
    members: tuple[Member, Member]


class _End(NamedTuple):
    """One of those members, for a worker."""

    party: MemberCalls
    steps: Spans
    counter: Array  # for each step

    def side(self) -> Side:
        """Only collectives that synchronise show the clock. A send can be buffered."""
        calls = self.party.sequence()
        calls = calls.take(is_among(calls.op, SYNCHRONISING))
        own_start = self.party.collectives.columns("start")["start"][calls.row]
        return Side(calls, np.append(self.counter, NONE)[containing(self.steps, own_start)])


def _offset(ends: tuple[_End, _End]) -> Offset | None:
    first, second = ends
    with deciding(f"Clocks of ranks {first.party.rank} and {second.party.rank}"):
        return blind_offset(first.side(), second.side())


class _ClockDomains:
    """Hosts whose clocks are being tied to each other."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self.offset = np.zeros(hosts.count, np.int64)
        self.drift = np.zeros(hosts.count)
        self.domain = np.arange(hosts.count)

    def ready(self, links: list[_Link]) -> tuple[list[_Link], list[_Link]]:
        """Those that can be tried now, and those whose domains an earlier link may yet move."""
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
        """By its host's clock so far."""
        rank = member.rank
        host = self._hosts.of_rank[rank.number]
        anchor_ns = int(self._hosts.anchor_ns[host])
        clock = Clock.of(rank, int(self.offset[host]), float(self.drift[host]), anchor_ns)
        return _End(MemberCalls.of(member, clock), rank.steps.spans, rank.steps.counter)

    def join(self, link: _Link, found: Offset) -> None:
        """Move the second host's whole domain onto the first's clock."""
        joining = self.domain == self.domain[link.second]
        self.offset[joining] += found.at((self._hosts.anchor_ns + self.offset)[joining])
        self.drift[joining] += found.drift
        self.domain[joining] = self.domain[link.first]


def _links(hosts: Hosts, between_hosts: list[Communicator]) -> list[_Link]:
    links = []
    for communicator in sorted(between_hosts, key=lambda each: -each.members[0].collective_count):
        members = communicator.members
        (first, reference), *others = hosts.delegates(communicator).items()
        if members[reference].collective_count:
            links += [
                _Link(first, host, (members[reference], members[own])) for host, own in others
            ]
    return links


def rough_clocks(hosts: Hosts, between_hosts: list[Communicator], executor: Executor) -> Clocks:
    """Hosts that no communicator ties together stay on domains of their own."""
    domains = _ClockDomains(hosts)
    scatter_ns = 0.0
    later = _links(hosts, between_hosts)
    while later:
        now, later = domains.ready(later)
        ends = [(domains.end(link.members[0]), domains.end(link.members[1])) for link in now]
        offsets = executor.map_in_batches(_offset, ends, lambda pair: _EFFORT * pair[0].party.size)
        for link, found in zip(now, offsets):
            if found:
                domains.join(link, found)
                scatter_ns = max(scatter_ns, found.scatter_ns)
    slack_ns = SLACK_NS + int(_SCATTERS_OF_SLACK * scatter_ns)
    return hosts.clocks(domains.offset, domains.drift, domains.domain, slack_ns)
