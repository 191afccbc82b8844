"""Name a hang: the collective that a capture ends in, who is in it, and who never arrived.

A rank is stuck if its capture ends with a communication kernel that lasts for several steps, as
when a timeout ends it, or with one that was launched and never finished. Ranks that wait for stuck
ranks get stuck too, so at fault are those that are stuck nowhere.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from ...bundle.summary import Finding
from ...common.text import duration, rank_list
from ...common.vocabulary import NS_PER_S, title
from ...label.groups.communicators import BY_STREAM, Communicator
from ...label.job import LabelledJob
from ...label.ranks.rank import Rank
from ...label.work import UNMATCHED
from ...trace.model import NONE, Op

# A hang lasts this long and this many steps; without steps to go by, it lasts longer.
_SHORTEST_NS = NS_PER_S
_FEWEST_STEPS = 3
_SHORTEST_WITHOUT_STEPS_NS = 10 * NS_PER_S

# Where work follows, the job may have gone on after waiting for a profiler to write its file.
_SHORTEST_BEFORE_MORE_WORK_NS = 5 * NS_PER_S

# With no rank to blame, an unrecorded one may have arrived after all, or the network recovered.
_SHORTEST_WITHOUT_A_CULPRIT_NS = 60 * NS_PER_S


class _Stuck(NamedTuple):
    """The communication in which one rank is stuck when its capture ends."""

    rank: Rank
    communicator: Communicator | None
    op: Op
    since_ns: int  # in the rank's own time
    length_ns: int | None  # None if nothing at all is recorded after the launch
    has_ended: bool  # its kernel finished, as when a timeout ends it
    all_arrived: bool = False  # all members came, and the transfer was then quick

    @property
    def call(self) -> tuple[str | None, Op]:
        """A key that is equal for the ranks that are stuck in one collective."""
        return self.communicator.name if self.communicator else None, self.op


class Hang(NamedTuple):
    """The finding about a hang, and what other verdicts need to know of it."""

    finding: Finding
    since_ns: int  # on the timeline
    stuck: frozenset[int]  # ranks


def _usual_step_ns(rank: Rank, before_ns: int) -> int | None:
    lengths = rank.steps.duration[rank.steps.end <= before_ns]
    return int(np.median(lengths)) if len(lengths) else None


def _least_length_ns(rank: Rank, since_ns: int) -> int:
    """Return how long a call that began at `since_ns` must last on this rank to be a hang."""
    step_ns = _usual_step_ns(rank, since_ns)
    return max(_SHORTEST_NS, _FEWEST_STEPS * step_ns) if step_ns else _SHORTEST_WITHOUT_STEPS_NS


class _Search:
    """A search for stuck ranks, by how each rank's capture ends."""

    def __init__(self, labelled: LabelledJob) -> None:
        self._labelled = labelled
        self._communicators: dict[tuple[int, int], Communicator] = {}
        self._by_key: dict[str, Communicator] = {}
        for communicator in labelled.roles.communicators:
            for member in communicator.members:
                self._communicators[member.rank.number, member.endpoint_index] = communicator
                if group := member.endpoint.group:
                    self._by_key.setdefault(group.key, communicator)

    def _in_a_kernel(self, rank: Rank) -> _Stuck | None:
        """Find a very long communication kernel after which the rank did not go on."""
        if rank.traffic.longest_ns < _SHORTEST_NS:
            return None
        kernels = self._labelled.waits.by_rank[rank.number].read().in_trace_order()
        last_ns = rank.recording.last_ns
        long_rows = np.flatnonzero(kernels.duration >= _SHORTEST_NS)
        row = long_rows[kernels.end[long_rows].argmax()]
        since_ns, length_ns = int(kernels.start[row]), int(kernels.duration[row])
        least_ns = _least_length_ns(rank, since_ns)
        if last_ns > kernels.end[row]:
            least_ns = max(least_ns, _SHORTEST_BEFORE_MORE_WORK_NS)
        went_on = (rank.steps.start > kernels.end[row]).sum() > 1
        went_on |= last_ns - kernels.end[row] > (_usual_step_ns(rank, since_ns) or _SHORTEST_NS)
        if length_ns < least_ns or went_on:
            return None
        wait_ns = kernels.wait_ns[row]
        return _Stuck(
            rank=rank,
            communicator=self._communicators[rank.number, int(kernels.endpoint[row])],
            op=Op(kernels.op[row]),
            since_ns=since_ns,
            length_ns=length_ns,
            has_ended=True,
            all_arrived=bool(wait_ns != UNMATCHED and length_ns - wait_ns < least_ns),
        )

    def _in_a_launch(self, rank: Rank) -> _Stuck | None:
        """Find a communication kernel that was launched and never finished.

        A host whose launches go on is not stuck: only their kernels' records are lost.
        """
        recording = rank.recording
        if (pending := recording.pending) is None:
            return None
        until_ns = recording.origin.recorded_until_ns
        quiet_since_ns = max(recording.last_ns, pending.last_launch_ns)
        length_ns: int | None = until_ns - quiet_since_ns
        if until_ns - quiet_since_ns < _least_length_ns(rank, quiet_since_ns):
            if recording.origin.last_call_ns > pending.launch_ns:
                return None  # a capture that is stopped leaves what is in flight unfinished
            length_ns = None
        communicator = self._by_key.get(pending.group or "")
        if pending.endpoint != NONE:
            communicator = self._communicators[rank.number, pending.endpoint]
        return _Stuck(rank, communicator, pending.op, quiet_since_ns, length_ns, has_ended=False)

    def stuck(self) -> list[_Stuck]:
        """List the stuck ranks, the earliest first. What lies after --end does not count."""
        found = []
        for rank in self._labelled.job.ranks:
            own = self._in_a_kernel(rank) or self._in_a_launch(rank)
            window = self._labelled.timeline.windows[rank.number].extent
            if own and min(own.since_ns, rank.recording.last_ns) <= window.high_ns:
                found.append(own)
        return sorted(found, key=lambda each: self._shared(each.rank, each.since_ns))

    def _shared(self, rank: Rank, time_ns: int) -> int:
        return time_ns + self._labelled.clocks.shift_ns(rank)

    def _never_arrived(self, rank: Rank, stuck: _Stuck) -> bool:
        """Say whether a rank failed to arrive at the call in which another is stuck.

        It did if it was recorded until about when the other got stuck, and then communicated no
        more.
        """
        since_ns = self._shared(stuck.rank, stuck.since_ns)
        shortly_before_ns = since_ns - _least_length_ns(stuck.rank, stuck.since_ns)
        well_into_it_ns = since_ns + (stuck.length_ns or _SHORTEST_NS) // 2
        was_recorded = self._shared(rank, rank.recording.last_ns) >= shortly_before_ns
        return was_recorded and self._shared(rank, rank.traffic.last_end_ns) < well_into_it_ns

    def absent(self, stuck: _Stuck, free: dict[int, Rank]) -> list[int]:
        """List the members that never arrived, among `free`: the ranks that are stuck nowhere.

        Where the members are unknown, any rank could be one.
        """
        members = list(free)
        if stuck.communicator and stuck.communicator.found_by != BY_STREAM:
            members = [rank for rank in stuck.communicator.ranks if rank in free]
        return [rank for rank in members if self._never_arrived(free[rank], stuck)]


def _situation(first: _Stuck, all_stuck: list[_Stuck]) -> str:
    """Describe which ranks are in which collective, and for how long."""
    communicator = first.communicator
    name = "a collective" if first.op == Op.UNKNOWN else first.op.name.lower()
    inside = all_stuck
    if communicator and communicator.found_by != BY_STREAM:
        inside = [each for each in all_stuck if each.call == first.call]
        role = "" if communicator.role == "unknown" else f"{title(communicator.role)} "
        name += f" on the {role}communicator {communicator.name}"
    hangs, how_long = "seems to hang", "when the records break off"
    if first.length_ns is not None:
        hangs, how_long = "hangs", f"for {duration(first.length_ns)}"
        how_long += "" if first.has_ended else " and until the capture ends"
    ranks = [each.rank.number for each in inside]
    verb = "is" if len(ranks) == 1 else "are"
    text = f"The job {hangs} in {name}: {rank_list(ranks)} {verb} in it {how_long}."
    if elsewhere := sorted({each.rank.number for each in all_stuck} - set(ranks)):
        text += f" Stuck in other calls: {rank_list(elsewhere)}."
    return text


def _who_is_missing(absent: list[int], first: _Stuck, labelled: LabelledJob) -> str:
    if absent:
        subject = rank_list(absent).capitalize()
        return f"{subject} never arrived, or stopped recording just before."
    if labelled.job.missing or not (first.communicator and first.communicator.complete):
        return "Who never arrived is unknown, as not all members were recorded."
    return "No rank is idle: look for calls in different orders, or a broken link."


def _is_evident(
    first: _Stuck, absent: set[int], stuck: frozenset[int], labelled: LabelledJob
) -> bool:
    """Say whether the evidence is enough to report a hang.

    Without a known length, more ranks must be stuck than absent. Without an absent rank to blame,
    every member must be stuck.
    """
    if first.length_ns is None:
        return 0 < len(absent) < len(stuck)
    if absent:
        return True
    if first.communicator and not stuck.issuperset(first.communicator.recorded):
        return False
    are_all_stuck = len(stuck) == labelled.job.least_size > 1
    nothing_follows = first.rank.recording.last_ns <= first.since_ns + first.length_ns
    if not first.has_ended or (are_all_stuck and nothing_follows):
        return True
    return first.length_ns >= _SHORTEST_WITHOUT_A_CULPRIT_NS


def find_hang(labelled: LabelledJob) -> Hang | None:
    """Find the hang that the capture ends in, if there is one.

    It is described by the collective that holds most ranks, preferring those that lack a member.
    """
    search = _Search(labelled)
    all_stuck = search.stuck()
    unresolved = [each for each in all_stuck if not each.all_arrived]
    if not unresolved or not labelled.job.coherent:
        return None
    stuck_ranks = frozenset(each.rank.number for each in all_stuck)
    free = {rank.number: rank for rank in labelled.job.ranks if rank.number not in stuck_ranks}
    rank_counts = Counter(each.call for each in unresolved)
    unresolved.sort(key=lambda each: -rank_counts[each.call])
    earliest_by_call = {each.call: each for each in reversed(unresolved)}
    lacking = {call: search.absent(each, free) for call, each in earliest_by_call.items()}
    first = next((each for each in unresolved if lacking[each.call]), unresolved[0])
    absent = set().union(*lacking.values())
    if not _is_evident(first, absent, stuck_ranks, labelled):
        return None
    at_fault = sorted(absent)
    text = f"{_situation(first, all_stuck)} {_who_is_missing(at_fault, first, labelled)}"
    finding = Finding("hang", first.length_ns, None, text, tuple(at_fault))
    shift_ns = labelled.timeline.windows[first.rank.number].shift_ns
    return Hang(finding, first.since_ns + shift_ns, stuck_ranks)
