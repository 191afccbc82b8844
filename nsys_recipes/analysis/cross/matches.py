"""Which kernel met which, for the whole job. The clocks and the waits both rest on this."""

from typing import NamedTuple

import numpy as np

from ...classify.communicators import BY_ID, PAIR, Communicator
from ...classify.job import Job
from ...common.arrays import Array
from ...model import NONE
from .clocks import Clocks, fit_clocks, rough_clocks
from .matching import MessagePairs, match_collectives, match_messages, on_all_members
from .sequences import collective_rows, correspondent_of, sequence_of

# Too much slack would give a receive the next send, so messages get only this part of it.
_SLACK_DIVISOR_FOR_MESSAGES = 3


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
        sequence_of(member, collective_rows(member), clocks.shift_ns(member.rank))
        for member in communicator.members
    ]
    return match_collectives(sequences, clocks.slack_ns)


def _messages(communicator: Communicator, clocks: Clocks) -> list[MessagePairs]:
    if not any(len(member.messages) for member in communicator.members):
        return []
    correspondents = [
        correspondent_of(communicator, member, clocks.shift_ns(member.rank))
        for member in communicator.members
    ]
    return match_messages(correspondents, clocks.slack_ns // _SLACK_DIVISOR_FOR_MESSAGES)


def _matches(communicator: Communicator, clocks: Clocks, on_rough_clocks: Array | None) -> Matches:
    """What the rough clocks matched completely stands. Otherwise the better clocks try again."""
    is_anonymous_pipeline = communicator.role == "pp" and communicator.found_by != BY_ID
    if is_anonymous_pipeline and communicator.size != PAIR:
        # Its exchanges are with either neighbour, and nothing says which.
        rows = np.zeros((len(communicator.members), 0), np.int32)
    elif on_rough_clocks is not None and (on_rough_clocks != NONE).all():
        rows = on_rough_clocks
    else:
        rows = on_all_members(_collectives(communicator, clocks))
    return Matches(communicator, rows, _messages(communicator, clocks))


def _is_between_hosts(communicator: Communicator) -> bool:
    return len({member.rank.recording.clock for member in communicator.members}) > 1


def match_job(job: Job, communicators: list[Communicator]) -> MatchedJob:
    """Match the communicators between hosts, fit the clocks to those, and then match the rest."""
    shared = [each for each in communicators if job.coherent and len(each.members) > 1]
    between_hosts = {index: each for index, each in enumerate(shared) if _is_between_hosts(each)}
    rough = rough_clocks(job, list(between_hosts.values()))
    early = {
        index: _collectives(each, rough)
        for index, each in between_hosts.items()
        if rough.comparable(each)
    }
    clocks = fit_clocks(job, rough, [(shared[index], rows) for index, rows in early.items()])
    matches = [
        _matches(each, clocks, early.pop(index, None))
        for index, each in enumerate(shared)
        if clocks.comparable(each)
    ]
    return MatchedJob(clocks, matches)
