"""Measure how fast a job's links are, and carry that over to the groups of another layout.

A group either stays within a node or crosses nodes. Ranks are taken to be numbered TP first, then
DP, then PP, as Megatron and torchtitan do unless told otherwise.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...common.vocabulary import ONE_F_ONE_B, title
from ..changes.factors import of_roles
from ..engine import Durations
from ..graph import NO_SET, Unpredictable
from . import supposed
from .job import Job
from .passes import Passes
from .setups import Setup
from .tensor_parallel import ring_share

# A smaller call's time says more of its latency than of the link.
_LEAST_BYTES = 2**20

# No more than this many bytes per ns pass a socket. Its thread copies them, so sending and
# receiving at once takes twice as long. Other links are nearly full duplex.
_MOST_SOCKET_BANDWIDTH = 8
_FURTHER_MESSAGE_ON_A_SOCKET = supposed.supposed(0.9, 0.6, 1)
_FURTHER_MESSAGE = supposed.supposed(0.2, 0, 0.6)


class Messages(NamedTuple):
    """The transfer of a pipeline's kernels, for each supposed case."""

    one_ns: Array
    further_ns: Array  # for each message beyond the first


class Speed(NamedTuple):
    """The bandwidth of a role in some set-up, and what had to be supposed for it."""

    bytes_per_ns: Array
    supposition: str | None = None


def _further_message(bytes_per_ns: float) -> Array:
    """Suppose what a further message adds to a kernel, as a part of the first one's time."""
    return (
        _FURTHER_MESSAGE_ON_A_SOCKET if bytes_per_ns < _MOST_SOCKET_BANDWIDTH else _FURTHER_MESSAGE
    )


def _median(values: Array) -> float | None:
    return float(np.median(values)) if len(values) else None


class Links:
    """The links of one job in one case. `recorded` is its set-up."""

    def __init__(self, job: Job, passes: Passes, case: Durations, recorded: Setup) -> None:
        self._job, self._passes, self._case, self._recorded = job, passes, case, recorded
        self._graph = passes.graph

    @cached_property
    def _messages_in(self) -> Array:
        """How many messages each of the pipeline's kernels carries; 0 if that is unknown.

        A send that found the buffer full, and the receive that freed it, count one more.
        """
        members, exchanges = self._graph.meetings, self._passes.exchanges
        matched = np.bincount(members.node, minlength=exchanges.max(initial=0) + 1)[exchanges]
        return np.asarray(np.maximum(matched, self._graph.nodes.messages[exchanges]))

    @cached_property
    def sends_are_buffered(self) -> bool:
        """Whether some recorded send ended before its receive began."""
        members = self._graph.meetings
        return bool(np.isin(members.node[~members.waits], self._passes.exchanges).any())

    @cached_property
    def message_bytes(self) -> float | None:
        """The size of what a stage sends for one micro-batch, if the job has PP and shows it."""
        sizes = self._graph.nodes.sent_bytes[self._passes.exchanges[self._messages_in == 1]]
        return _median(sizes[sizes > 0])

    @cached_property
    def recorded_messages(self) -> Messages:
        """The transfer of the recorded kernels, or no time if the job has no pipeline."""
        ns, count = self._case.work_ns[self._passes.exchanges], self._messages_in
        one_ns = _median(ns[count == 1]) or _median(ns) or 0
        if self._recorded.schedule.name == ONE_F_ONE_B and (count > 1).any():
            further_ns = max(float(np.median(ns[count > 1])) - one_ns, 0)
            return Messages(one_ns * supposed.SURE, further_ns * supposed.SURE)
        bandwidth = self.message_bytes / one_ns if self.message_bytes and one_ns else np.inf
        return Messages(one_ns * supposed.SURE, one_ns * _further_message(bandwidth))

    def large_calls(self, role: str) -> Array:
        """Return the nodes of the pipeline's calls of a role that are bound by bandwidth."""
        is_large = self._graph.nodes.sent_bytes >= _LEAST_BYTES
        return np.flatnonzero(
            of_roles(self._graph, [role]) & (self._passes.stage != NO_SET) & is_large
        )

    def _measured(self, role: str) -> float | None:
        """Measure the bytes per ns that a rank sends while it receives as many, or return None."""
        if role == "pp":
            both_ns = float(np.add(*self.recorded_messages)[supposed.LIKELY])
            return self.message_bytes / both_ns if self.message_bytes and both_ns else None
        calls, nodes, members = self.large_calls(role), self._graph.nodes, self._job.size(role)
        transfer_ns = self._case.work_ns[calls].sum()
        if not transfer_ns or members == 1:
            return None
        # A gather's or a scatter's size is that of one rank's part; an all-reduce goes round twice.
        trips = members - 1 if nodes.gathers[calls].any() else 2 * ring_share(members)
        return float(trips * nodes.sent_bytes[calls].sum(dtype=float) / transfer_ns)

    def _crosses_nodes(self, role: str, setup: Setup) -> bool:
        in_a_stage = setup.tp * self._job.size("cp") * setup.dp
        reach = {"tp": setup.tp, "dp": in_a_stage, "pp": in_a_stage * setup.schedule.stages}
        return reach[role] > self._job.ranks_per_node

    @cached_property
    def _speeds(self) -> dict[str, float]:
        measured = {role: self._measured(role) for role in ("dp", "pp", "tp")}
        return {role: speed for role, speed in measured.items() if speed}

    def speed(self, role: str, setup: Setup) -> Speed:
        """Estimate a role's bandwidth from a recorded role whose links are of the same kind.

        Without one, links within a node are at least as fast as the network, and the network is at
        most as fast as they are.
        """
        crosses = self._crosses_nodes(role, setup)
        alike = [
            each for each in self._speeds if self._crosses_nodes(each, self._recorded) == crosses
        ]
        if role in alike:
            return Speed(self._speeds[role] * supposed.SURE)
        if not self._speeds:
            raise Unpredictable(
                f"{title(role)} would communicate anew, and the capture has no call of known size "
                "that shows how fast its links are"
            )
        source = next(iter(alike or self._speeds))
        estimate = self._speeds[source] / supposed.OTHER_ROLE
        if crosses and not alike:
            words = (
                f"{title(role)} would cross nodes, which nothing does now. It is supposed as fast "
                f"as {title(source)} is, but at most 400 Gb/s for each GPU."
            )
            return Speed(np.minimum(estimate, supposed.NETWORK_BANDWIDTH), words)
        return Speed(estimate, f"{title(role)}'s transfer is estimated from {title(source)}'s.")

    def slowdown(self, role: str, setup: Setup) -> tuple[Array, str | None]:
        """Say how many times as long a recorded role takes for a byte, and what that supposes."""
        if self._crosses_nodes(role, setup) == self._crosses_nodes(role, self._recorded):
            return supposed.SURE, None
        speed = self.speed(role, setup)
        if role not in self._speeds:
            raise Unpredictable(f"the capture does not show the size of {title(role)}'s calls")
        return self._speeds[role] / speed.bytes_per_ns, speed.supposition

    def messages(self, setup: Setup, size: float | None) -> tuple[Messages, str | None]:
        """Estimate the transfer of a set-up's pipeline. `size` is for a job that has none now."""
        if setup.schedule.stages == 1:
            return Messages(0 * supposed.SURE, 0 * supposed.SURE), None
        if size is None:
            slowdown, supposition = self.slowdown("pp", setup)
            return Messages(*(slowdown * ns for ns in self.recorded_messages)), supposition
        speed = self.speed("pp", setup)
        further = _further_message(2 * speed.bytes_per_ns[supposed.LIKELY])
        one_ns = size / speed.bytes_per_ns / (1 + further[supposed.LIKELY])
        return Messages(one_ns, further * one_ns), speed.supposition
