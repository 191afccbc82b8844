"""Each host's clock, as the ends of collectives show it: those finish on all members at once.

Matching needs clocks, and exact clocks need matches. So domains.py gets near enough for matching,
and clock_fit.py then gives every matched collective its say. A clock has an offset and a drift:
20 parts in a million, which is usual, make more than a millisecond in a minute.
"""

from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ..groups.communicators import Communicator
from ..ranks.job import Job
from ..ranks.rank import Rank
from .members import Clock

# How far timestamps on one clock may disagree: those of GPUs are converted to it, and drift.
SLACK_NS = 200_000

# Two clocks that nothing keeps together hardly differ in rate by more.
_USUAL_DRIFT = 100e-6


class Clocks(NamedTuple):
    """Ranks whose clocks are tied to each other by collectives form an domain."""

    offset_ns: dict[int, int]  # by rank: what to add to its host's clock at the anchor
    drift: dict[int, float]  # by rank: how much more to add for each nanosecond after the anchor
    anchor_ns: dict[int, int]  # by rank: the middle of a capture on its host, by that host's clock
    domain: dict[int, int]  # by rank; that of the lowest rank is 0
    slack_ns: int  # how far off the corrected clocks may still be
    residual_ns: int | None = None  # how well they fit; None where there was nothing to fit

    def known(self, rank: int) -> bool:
        """Whether its clock is tied to that of the lowest rank."""
        return self.domain[rank] == 0

    def comparable(self, communicator: Communicator) -> bool:
        """Whether all its members are on one domain."""
        return len({self.domain[rank] for rank in communicator.recorded}) == 1

    def unfitted_drift_ns(self, communicator: Communicator) -> int:
        """How far its hosts may drift apart unseen, as where only start-up has collectives."""
        recordings = [member.rank.recording for member in communicator.members]
        if len({each.origin.host for each in recordings}) == 1:
            return 0
        return int(_USUAL_DRIFT * max(each.last_ns - each.first_ns for each in recordings))

    def shift_ns(self, rank: Rank) -> int:
        """What to add to a rank's own times to put them on its domain's clock, but for drift."""
        return rank.recording.epoch_ns + self.offset_ns[rank.number]

    def of(self, rank: Rank) -> Clock:
        """What puts a rank's own times on its domain's clock."""
        number = rank.number
        return Clock.of(rank, self.offset_ns[number], self.drift[number], self.anchor_ns[number])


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

    def clocks(self, offset: Array, drift: Array, domain: Array, slack_ns: int) -> Clocks:
        """From a value for each host."""
        return Clocks(
            offset_ns=self.by_rank(offset),
            drift={rank: float(drift[host]) for rank, host in self.of_rank.items()},
            anchor_ns=self.by_rank(self.anchor_ns),
            domain=self.by_rank(domain),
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
