"""Find the members of communicators that have no ID: by the layout, else by timing.

This comes after the roles, since only endpoints of one role and kind can belong together.
"""

from collections import Counter

import numpy as np

from ..intervals import Spans, nearest
from ..model import Op
from .communicators import BY_LAYOUT, BY_STREAM, BY_TIMING, PAIR, Communicator
from .job import Job
from .layout import Layout

# How many of an endpoint's kernels are compared. With fewer than the least, chance could decide.
_MOST_PROBES = 48
_FEWEST_PROBES = 4

# The part of those that must run together: all, but for the few at the edges of a capture.
_TOGETHER_SHARE = 0.95

# How far the timestamps of two GPUs in one host can disagree.
_CLOCK_SLACK_NS = 2_000

# These mostly wait, and then unrelated ranks run together too.
_NOT_BY_TIMING = ("pp", "other")


def _merge(parts: list[Communicator], found_by: str, ranks: tuple[int, ...] = ()) -> Communicator:
    """`ranks` are all its members, if the layout gives them."""
    members = tuple(member for part in parts for member in part.members)
    return parts[0]._replace(
        members=members,
        ranks=ranks or tuple(member.rank.number for member in members),
        size=len(ranks) or None,
        found_by=found_by,
    )


def _times(alone: Communicator) -> Spans:
    """Its kernels by its host's clock."""
    member = alone.members[0]
    kernels = member.rank.traffic.collectives.take(member.rows)
    epoch_ns = member.rank.recording.epoch_ns
    return Spans(kernels.start + epoch_ns, kernels.end + epoch_ns)


def _partners(probes: Spans, others: dict[int, Spans]) -> list[int]:
    """Those of `others` that, all at once, have a kernel running during each probe."""
    partners = []
    common = probes
    for index, times in others.items():
        closest = nearest(times.end, probes.end)
        start = np.maximum(common.start, times.start[closest])
        end = np.minimum(common.end, times.end[closest])
        if (start <= end + _CLOCK_SLACK_NS).mean() >= _TOGETHER_SHARE:
            partners.append(index)
            common = Spans(start, end)
    return partners


def _running_together(candidates: list[Communicator]) -> list[list[Communicator]]:
    """Split endpoints on one clock into sets whose kernels run together, as members' must."""
    left = dict(enumerate(map(_times, candidates)))
    all_recorded_from = max(times.start[0] for times in left.values())
    all_recorded_until = min(times.end[-1] for times in left.values())
    sets = []
    while left:
        seed = next(iter(left))
        times = left.pop(seed)
        rows = np.flatnonzero(
            (times.end >= all_recorded_from) & (times.start <= all_recorded_until)
        )
        rows = rows[:: len(rows) // _MOST_PROBES + 1]
        partners = []
        if len(rows) >= _FEWEST_PROBES:
            partners = _partners(Spans(times.start[rows], times.end[rows]), left)
        for index in partners:
            del left[index]
        sets.append([candidates[index] for index in (seed, *partners)])
    return sets


def _counterparts(alone: list[Communicator]) -> list[list[Communicator]]:
    """Lists of each rank's n-th endpoint of one role and kind. Those of TP come first."""
    counterparts: dict[tuple[str, Op, int], list[Communicator]] = {}
    seen = Counter[tuple[int, str, Op]]()
    for communicator in alone:
        role, op = communicator.role, communicator.op
        seen[communicator.ranks[0], role, op] += 1
        nth = seen[communicator.ranks[0], role, op]
        counterparts.setdefault((role, op, nth), []).append(communicator)
    return sorted(counterparts.values(), key=lambda alike: alike[0].role != "tp")


def _group_by_layout(alone: Communicator, job: Job, layout: Layout | None) -> tuple[int, ...]:
    """Empty if that does not settle it. A job of two needs no layout."""
    if layout and alone.role in layout.axes:
        for group in layout.groups(alone.role, alone.ranks[0]):
            return group
    return (0, 1) if job.world_size == PAIR else ()


def _join_by_timing(
    on_one_clock: list[Communicator], tp_group: dict[int, int]
) -> list[Communicator]:
    """`tp_group` has the first rank of each rank's TP group. Those found here are added to it."""
    joined = []
    for parts in _running_together(on_one_clock):
        role = parts[0].role
        ranks = [part.ranks[0] for part in parts]
        # TP keeps its members in lockstep, so their separate DP groups can pass for one.
        has_tp_partners = len({tp_group.get(rank, rank) for rank in ranks}) < len(ranks)
        if len(parts) == 1 or (role == "dp" and has_tp_partners):
            joined += parts
        else:
            joined.append(_merge(parts, BY_TIMING))
        if role == "tp":
            tp_group.update(dict.fromkeys(ranks, ranks[0]))
    return joined


def join_anonymous(
    job: Job,
    communicators: list[Communicator],
    layout: Layout | None,
) -> list[Communicator]:
    """The communicators, with those that stood alone merged where their members can be found."""
    if not job.coherent:
        return communicators
    joined = [each for each in communicators if each.found_by != BY_STREAM]
    tp_group = {rank: each.ranks[0] for each in joined if each.role == "tp" for rank in each.ranks}
    for alike in _counterparts([each for each in communicators if each.found_by == BY_STREAM]):
        by_group: dict[tuple[int, ...], list[Communicator]] = {}
        by_clock: dict[str, list[Communicator]] = {}
        for alone in alike:
            if group := _group_by_layout(alone, job, layout):
                by_group.setdefault(group, []).append(alone)
            elif alone.role in _NOT_BY_TIMING:
                joined.append(alone)
            else:
                by_clock.setdefault(alone.members[0].rank.recording.clock, []).append(alone)
        joined += [_merge(parts, BY_LAYOUT, group) for group, parts in by_group.items()]
        for on_one_clock in by_clock.values():
            joined += _join_by_timing(on_one_clock, tp_group)
    return joined
