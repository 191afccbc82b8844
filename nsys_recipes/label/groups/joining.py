"""Find the members of communicators that have no ID: by the layout, else by timing.

The busiest are joined first, as their timing says most. A rank's position in its TP group then
tells which DP group it can be in, and its positions in both tell its pipeline.
"""

import math
import statistics
from collections import Counter
from collections.abc import Hashable
from functools import reduce
from typing import NamedTuple

import numpy as np

from ...common.decisions import above, deciding
from ...parallel.executor import Executor
from ...trace.model import Op
from ..endpoints.endpoints import LONGEST_LATENCY_NS
from ..ranks.job import Job
from .communicators import BY_LAYOUT, BY_STREAM, BY_TIMING, PAIR, UNSETTLED, Communicator
from .grid import own_case
from .layout import Layout, Ranks
from .timing import Candidate, sets_by_timing

# The roles in the order of joining, each with those in whose groups its members share a position.
_CROSSES = {"tp": (), "ep": (), "cp": ("tp",), "dp": ("tp",), None: (), "pp": ("tp", "dp")}
# The roles whose kernels spend most of their time waiting.
_WAIT_MOSTLY = ("pp", "other")

# Comparing an endpoint with others costs about as much as other passes do for this many kernels.
_SIZE_OF_A_CANDIDATE = 5_000


def _merge(parts: list[Communicator], found_by: str, ranks: Ranks = ()) -> Communicator:
    """Merge single endpoints into one communicator. `ranks` are all its members, if known."""
    members = sorted((each for part in parts for each in part.members), key=lambda m: m.rank.number)
    stated = {part.verdict for part in parts}
    return parts[0]._replace(
        members=tuple(members),
        ranks=ranks or tuple(member.rank.number for member in members),
        size=len(ranks) or parts[0].size,
        found_by=found_by,
        verdict=parts[0].verdict if len({each.role for each in stated}) == 1 else UNSETTLED,
    )


def _candidate(alone: Communicator) -> Candidate:
    member = alone.members[0]
    recording = member.rank.recording
    return Candidate(
        alone.name,
        member.rank.number,
        recording.clock,
        recording.report,
        member.kernels,
        recording.epoch_ns,
    )


class _Search(NamedTuple):
    """The arguments of `sets_by_timing`."""

    candidates: list[Candidate]
    waits_mostly: bool
    has_stages: bool

    @property
    def size(self) -> int:
        return sum(len(each.kernels) + _SIZE_OF_A_CANDIDATE for each in self.candidates)


def _search(search: _Search) -> list[list[int]]:
    return sets_by_timing(*search)


def _all_wait(parts: list[Communicator]) -> bool:
    """Say whether tiny calls are slow on all these ranks, so that the last to arrive is missing.

    Ranks with different numbers of calls count as such too.
    """
    if len({len(part.members[0].kernels) for part in parts}) > 1:
        return True
    shortest_ns = reduce(np.minimum, (_candidate(part).calls().duration for part in parts))
    with deciding(f"Whether {parts[0].name} has members that were not found"):
        return above("its shortest kernel in ns", np.median(shortest_ns), LONGEST_LATENCY_NS)


def _stream_of(parts: list[Communicator]) -> str:
    return parts[0].members[0].endpoint.name


def _usual_sizes(groups: list[list[Communicator]]) -> dict[str, int]:
    """Return the commonest size of the groups on each stream.

    A grid's groups are equal, so one of another size has too many or too few members.
    """
    sizes: dict[str, list[int]] = {}
    for parts in groups:
        if len(parts) > 1:
            sizes.setdefault(_stream_of(parts), []).append(len(parts))
    return {stream: statistics.mode(sorted(found)) for stream, found in sizes.items()}


def _likely_role(alone: Communicator) -> str | None:
    """Return the role to join an endpoint as. Gradients that may be tied embeddings count as DP."""
    case = own_case(alone)
    return case.role or ("dp" if case.roles == {"dp", "pp"} else None)


def _known_group(alone: Communicator, role: str | None, job: Job, layout: Layout | None) -> Ranks:
    """Return the ranks of an endpoint's group, if the layout gives them or it spans the job.

    Otherwise the result is empty.
    """
    rank = alone.ranks[0]
    if layout and role in layout.dense.axes:
        for group in layout.groups(role, rank):
            return group
    if layout and list(layout.group_sizes.values()) == [layout.world_size]:
        return tuple(range(layout.world_size))
    spans_the_job = job.world_size == PAIR or alone.size == job.least_size
    return tuple(range(job.least_size)) if spans_the_job else ()


class _Joiner:
    """The state of joining endpoints into communicators, which goes one role after another."""

    def __init__(
        self, job: Job, layout: Layout | None, communicators: list[Communicator], executor: Executor
    ) -> None:
        self._job = job
        self._executor = executor
        self._layout = layout
        self._has_stages = any(
            each.op == Op.SEND_RECV and "pp" in own_case(each).roles for each in communicators
        )
        self.joined = [each for each in communicators if each.found_by != BY_STREAM]
        self._positions: dict[tuple[str | None, int], int] = {}  # in its group, by role and rank
        self._groups: set[Ranks] = set()
        for each in self.joined:
            self._note(each, own_case(each).role)

    def _note(self, communicator: Communicator, role: str | None) -> None:
        """Remember a communicator's set of ranks, and the position of each within it."""
        if len(communicator.ranks) > 1:
            self._groups.add(communicator.ranks)
            for position, rank in enumerate(communicator.ranks):
                self._positions.setdefault((role, rank), position)

    def _add(self, parts: list[Communicator], role: str | None, by: str, ranks: Ranks = ()) -> None:
        is_joined = len(parts) > 1 or ranks
        self.joined.append(_merge(parts, by, ranks) if is_joined else parts[0])
        self._note(self.joined[-1], role)

    def _can_be_whole(self, parts: list[Communicator]) -> bool:
        """Say whether the endpoints that timing put together can be a whole communicator.

        Small calls are all waiting, and their ends say little of who belongs to them.
        """
        seen = parts[0].behaviour
        if seen.may_be_larger:
            return tuple(part.ranks[0] for part in parts) in self._groups
        return not (seen.tiny and _all_wait(parts))

    def _sets_by_timing(
        self, all_alike: list[list[Communicator]], role: str | None
    ) -> list[list[list[int]]]:
        """Split each list of alike endpoints into the sets that belong together, as indices.

        A stage between two others exchanges with either, so only pipelines of two can be joined.
        """
        searches = {
            key: _Search(list(map(_candidate, alike)), role in _WAIT_MOSTLY, self._has_stages)
            for key, alike in enumerate(all_alike)
            if role != "pp" or alike[0].op == Op.ALL_REDUCE or len(alike) == PAIR
        }
        sets = [[[index] for index in range(len(alike))] for alike in all_alike]
        found = self._executor.map_in_batches(
            _search, searches.values(), lambda search: search.size
        )
        for key, own in zip(searches, found):
            sets[key] = own
        return sets

    def _add_timed(
        self, alike: list[Communicator], sets: list[list[int]], role: str | None
    ) -> None:
        """Join each set that has the usual size and can be whole. Other endpoints stay alone."""
        groups = [[alike[index] for index in members] for members in sets]
        usual_size = _usual_sizes(groups)
        for parts in groups:
            is_usual = self._job.missing or len(parts) == usual_size.get(_stream_of(parts))
            if is_usual and self._can_be_whole(parts):
                self._add(parts, role, BY_TIMING)
            else:
                self.joined += parts

    def join(self, alone: list[Communicator], role: str | None) -> None:
        """Join the endpoints of one role: by their known group, or else by timing.

        Members have the same operations. Within a known group, each rank's n-th endpoint with those
        operations belongs to the same communicator.
        """
        by_group: dict[Hashable, tuple[Ranks, list[Communicator]]] = {}
        by_position: dict[Hashable, list[Communicator]] = {}
        seen = Counter[Hashable]()
        for each in alone:
            rank = each.ranks[0]
            ops = each.behaviour.ops
            traffic = each.op, ops - {Op.BROADCAST} or ops  # start-up has broadcasts too
            seen[rank, traffic] += 1
            if group := _known_group(each, role, self._job, self._layout):
                key = (group, traffic, seen[rank, traffic])
                by_group.setdefault(key, (group, []))[1].append(each)
            else:
                positions = tuple(
                    self._positions.get((axis, rank)) for axis in _CROSSES.get(role, ())
                )
                # A rank's tiny endpoints all look alike, so their streams must tell them apart.
                name = _stream_of([each]) if role == "other" else ""
                by_position.setdefault((traffic, positions, name), []).append(each)
        for group, parts in by_group.values():
            self._add(parts, role, BY_LAYOUT, group)
        all_alike = list(by_position.values())
        for alike, sets in zip(all_alike, self._sets_by_timing(all_alike, role)):
            self._add_timed(alike, sets, role)


def join_anonymous(
    job: Job,
    communicators: list[Communicator],
    layout: Layout | None,
    executor: Executor,
) -> list[Communicator]:
    """Return the communicators, with single endpoints merged where their members can be found."""
    alone = [each for each in communicators if each.found_by == BY_STREAM]
    if not job.coherent or not alone:
        return communicators
    joiner = _Joiner(job, layout, communicators, executor)
    roles = list(map(_likely_role, alone))
    for role in (*_CROSSES, "other"):
        joiner.join([each for each, own in zip(alone, roles) if own == role], role)
    return joiner.joined


def with_timed_sizes(job: Job, communicators: list[Communicator]) -> list[Communicator]:
    """Give the communicators that were found by timing a size, if their members are surely right.

    Timing can miss members. It has not if the groups of TP, PP and DP multiply to the world. It can
    also take too many: CP and EP keep the TP groups that they link in step.
    """
    if any(each.role in ("cp", "ep") or each.may_hide_an_axis for each in communicators):
        return communicators
    sizes: dict[str, set[int]] = {}
    for each in communicators:
        if each.role in ("tp", "pp", "dp") and (each.role != "pp" or each.op != Op.ALL_REDUCE):
            sizes.setdefault(each.role, set()).add(len(each.ranks))
    are_alike = all(len(found) == 1 and found != {1} for found in sizes.values())
    product = math.prod(map(max, sizes.values()))
    if job.missing or not are_alike or product != job.world_size:
        return communicators
    return [
        each._replace(size=len(each.ranks))
        if each.found_by == BY_TIMING and each.role in sizes
        else each
        for each in communicators
    ]
