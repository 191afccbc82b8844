"""Which kernel met which, for the whole job. The clocks and the waits both rest on this."""

from typing import NamedTuple

import numpy as np

from ...classify.communicators import BY_ID, PAIR, Communicator
from ...classify.job import Job
from ...classify.timing import USUAL_CLOCK_ERROR_NS
from ...common.arrays import Array
from ...model import NONE, SYNCHRONISING, is_among
from .clocks import Clocks, Hosts, fit_clocks, rough_clocks
from .matching import MessagePairs, match_collectives, match_messages, on_all_members
from .sequences import collective_rows, correspondent_of, sequence_of

# Each report ties its times to the host's clock by itself, and can be off by a millisecond or so.
# That is suspected if more than this part of the collectives seem not to have met.
_MOST_MISSED_SHARE = 0.02


class Matches(NamedTuple):
    """Of one communicator. Kernels are given by their rows in their own rank's `Collectives`."""

    communicator: Communicator
    collectives: Array  # members x collectives, for those that were found on all members
    messages: list[MessagePairs]


class MatchedJob(NamedTuple):
    """The clocks, and the matches of each communicator whose members can be compared."""

    clocks: Clocks
    matches: list[Matches]


def _collectives(communicator: Communicator, clocks: Clocks) -> Array:
    sequences = [
        sequence_of(member, collective_rows(member), clocks.of(member.rank))
        for member in communicator.members
    ]
    return match_collectives(sequences, clocks.slack_ns)


def _messages(communicator: Communicator, clocks: Clocks) -> list[MessagePairs]:
    if not any(len(member.messages) for member in communicator.members):
        return []
    correspondents = [
        correspondent_of(communicator, member, clocks.of(member.rank))
        for member in communicator.members
    ]
    return match_messages(correspondents, clocks.slack_ns + clocks.unfitted_drift_ns(communicator))


def _matches(communicator: Communicator, clocks: Clocks, on_rough_clocks: Array | None) -> Matches:
    """What the rough clocks matched completely stands. Otherwise the better clocks try again."""
    is_anonymous_pipeline = communicator.role == "pp" and communicator.found_by != BY_ID
    if is_anonymous_pipeline and (communicator.size or len(communicator.ranks)) != PAIR:
        # Its exchanges are with either neighbour, and nothing says which.
        rows = np.zeros((len(communicator.members), 0), np.int32)
    elif on_rough_clocks is not None and (on_rough_clocks != NONE).all():
        rows = on_rough_clocks
    else:
        rows = on_all_members(_collectives(communicator, clocks))
    return Matches(communicator, rows, _messages(communicator, clocks))


def _match_with(hosts: Hosts, shared: list[Communicator]) -> MatchedJob:
    """Match the communicators between hosts, fit the clocks to those, and then match the rest."""
    between_hosts = {
        index: each for index, each in enumerate(shared) if len(hosts.delegates(each)) > 1
    }
    rough = rough_clocks(hosts, list(between_hosts.values()))
    early = {
        index: _collectives(each, rough)
        for index, each in between_hosts.items()
        if rough.comparable(each)
    }
    clocks = fit_clocks(hosts, rough, [(shared[index], rows) for index, rows in early.items()])
    matches = [
        _matches(each, clocks, early.pop(index, None))
        for index, each in enumerate(shared)
        if clocks.comparable(each)
    ]
    return MatchedJob(clocks, matches)


def _matched_collectives(matched: MatchedJob) -> int:
    return sum(matches.collectives.size for matches in matched.matches)


def _missed_collectives(matched: MatchedJob) -> int:
    """Those whose members must meet, between matched ones or on a communicator without any."""
    missed = 0
    for communicator, found, _ in matched.matches:
        member = communicator.members[0]
        rows = collective_rows(member)
        if found.size:
            rows = np.setdiff1d(rows[(rows > found[0].min()) & (rows < found[0].max())], found[0])
        ops = member.rank.traffic.collectives.op[rows]
        missed += int(is_among(ops, SYNCHRONISING).sum()) * len(communicator.members)
    return missed


def _is_whole(matched: MatchedJob) -> bool:
    return _missed_collectives(matched) <= _MOST_MISSED_SHARE * _matched_collectives(matched)


def _hosts_stay_together(hosts: Hosts, clocks: Clocks) -> bool:
    offsets: dict[int, list[int]] = {}
    for rank, host in hosts.of_rank.items():
        offsets.setdefault(host, []).append(clocks.offset_ns[rank])
    return all(max(own) - min(own) <= USUAL_CLOCK_ERROR_NS for own in offsets.values())


def match_job(job: Job, communicators: list[Communicator]) -> MatchedJob:
    """The ranks of a host share a clock, unless it takes one for each report to match them."""
    shared = [each for each in communicators if job.coherent and len(each.members) > 1]
    hosts, reports = Hosts(job), Hosts(job, by_report=True)
    matched = _match_with(hosts, shared)
    if reports.count == hosts.count or _is_whole(matched):
        return matched
    by_report = _match_with(reports, shared)
    matches_more = _matched_collectives(by_report) > _matched_collectives(matched)
    is_better = matches_more and _is_whole(by_report)
    return by_report if is_better and _hosts_stay_together(hosts, by_report.clocks) else matched
