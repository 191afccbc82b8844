"""Each node's clock, as the ends of collectives show it: those finish on all members at once.

Matching needs clocks, and exact clocks need matches. So rough_clocks.py gets near enough for
matching, and clock_fit.py then fits the clocks to every matched collective. A clock has an offset
and a drift: 20 parts in a million, which is usual, make more than a millisecond in a minute.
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
    """The correction of each rank's clock.

    Ranks whose clocks are tied to each other by collectives form a *clock domain*.
    """

    offset_ns: dict[int, int]  # by rank: what to add to its node's clock at the anchor
    drift: dict[int, float]  # by rank: how much more to add for each nanosecond after the anchor
    anchor_ns: dict[int, int]  # by rank: the middle of a capture on its node, by that node's clock
    domain: dict[int, int]  # by rank: its clock domain. That of the lowest rank is 0
    slack_ns: int  # how far off the corrected clocks may still be
    residual_ns: int | None = None  # how well they fit; None where there was nothing to fit

    def known(self, rank: int) -> bool:
        """Say whether a rank's clock is tied to that of the lowest rank."""
        return self.domain[rank] == 0

    def comparable(self, communicator: Communicator) -> bool:
        """Say whether all recorded members of a communicator are in one clock domain."""
        return len({self.domain[rank] for rank in communicator.recorded}) == 1

    def unfitted_drift_ns(self, communicator: Communicator) -> int:
        """Return how far the clocks of a communicator's nodes may drift apart unnoticed.

        Drift goes unnoticed where, for example, only start-up has collectives.
        """
        recordings = [member.rank.recording for member in communicator.members]
        if len({each.origin.host for each in recordings}) == 1:
            return 0
        return int(_USUAL_DRIFT * max(each.last_ns - each.first_ns for each in recordings))

    def shift_ns(self, rank: Rank) -> int:
        """Return what to add to a rank's times to put them on its domain's clock, without drift."""
        return rank.recording.epoch_ns + self.offset_ns[rank.number]

    def of(self, rank: Rank) -> Clock:
        """Return the conversion from a rank's own times to its domain's clock."""
        number = rank.number
        return Clock.of(rank, self.offset_ns[number], self.drift[number], self.anchor_ns[number])


class Nodes:
    """The job's nodes, each with one clock, numbered in the order of their lowest ranks.

    With `by_report`, each report counts as a node that has no name.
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
        self.is_unnamed = self.by_node(is_unnamed) > 0
        recordings = {rank.number: rank.recording for rank in job.ranks}
        self.anchor_ns = self.by_node(
            {
                rank: each.epoch_ns + (each.first_ns + each.last_ns) // 2
                for rank, each in recordings.items()
            }
        )

    def clocks(self, offset: Array, drift: Array, domain: Array, slack_ns: int) -> Clocks:
        """Make the ranks' clocks from arrays that have a value for each node."""
        return Clocks(
            offset_ns=self.by_rank(offset),
            drift={rank: float(drift[node]) for rank, node in self.of_rank.items()},
            anchor_ns=self.by_rank(self.anchor_ns),
            domain=self.by_rank(domain),
            slack_ns=slack_ns,
        )

    def by_rank(self, values: Array) -> dict[int, int]:
        """Turn a value for each node into a value for each rank."""
        return {rank: int(values[node]) for rank, node in self.of_rank.items()}

    def by_node(self, values: dict[int, int]) -> Array:
        """Turn a value for each rank into one for each node. A node's last rank gives it."""
        result = np.zeros(self.count, np.int64)
        result[list(self.of_rank.values())] = [values[rank] for rank in self.of_rank]
        return result

    def delegates(self, communicator: Communicator) -> dict[int, int]:
        """Map each node of a communicator to its *delegate*: the index of its first member."""
        members = list(enumerate(communicator.recorded))
        return {self.of_rank[rank]: index for index, rank in reversed(members)}
