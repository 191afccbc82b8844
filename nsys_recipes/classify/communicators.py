"""Join the ranks' channels into communicators."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ..intervals import Array, nearest
from ..model import Op
from .channels import KIND_NAMES, Channel
from .job import Job, Rank
from .layout import Layout

_PROBES = 48
_CLOCK_SLACK_NS = 2_000


@dataclass(frozen=True)
class Member:
    rank: Rank
    index: int  # of its channel

    @property
    def channel(self) -> Channel:
        return self.rank.channels[self.index]

    @property
    def rows(self) -> Array:
        """Its kernels among the rank's collectives."""
        return np.flatnonzero(self.rank.collectives.channel == self.index)


@dataclass
class Communicator:
    name: str
    members: list[Member]  # the recorded ones, by rank
    size: int | None = None
    ranks: list[int] = field(default_factory=list)  # all that are known to be in it, recorded or not
    found_by: str = "ID"  # or "stream", "layout", "timing"
    role: str = "unknown"
    confidence: str = "none"
    why: str = ""

    @property
    def op(self) -> Op:
        return self.members[0].channel.behaviour.op

    @property
    def complete(self) -> bool:
        return self.size == len(self.members)

    @property
    def recorded(self) -> list[int]:
        return [member.rank.number for member in self.members]


def by_identity(job: Job) -> list[Communicator]:
    """Channels with one ID are one communicator. Each channel without an ID stands alone."""
    members: dict[tuple[str, Op], list[Member]] = {}
    users: dict[str, set[int]] = {}
    alone = []
    for rank in job.ranks:
        for index, channel in enumerate(rank.channels):
            if channel.group:
                members.setdefault((channel.name, channel.behaviour.op), []).append(Member(rank, index))
                users.setdefault(channel.name, set()).add(rank.number)
            else:
                name = f"rank{rank.number}/{channel.name}"
                alone.append(Communicator(name, [Member(rank, index)], None, [rank.number], "stream"))
    kinds = Counter(key for key, _ in members)
    # A group with a single recorded member shows that others are missing.
    whole = not job.missing and job.coherent and (job.world_size or all(len(u) > 1 for u in users.values()))
    found = []
    for (key, op), group in members.items():
        stated = [member.channel.group for member in group if member.channel.group]
        ranks = next((g.members for g in stated if g.members), sorted(users[key]))
        size = next((g.size for g in stated if g.size), len(ranks) if whole and len(ranks) > 1 else None)
        found.append(Communicator(key if kinds[key] == 1 else f"{key}/{KIND_NAMES[op]}", group, size, ranks))
    return found + alone


def _merge(parts: list[Communicator], found_by: str, ranks: list[int] | None = None) -> Communicator:
    first, members = parts[0], [member for part in parts for member in part.members]
    known = ranks or [member.rank.number for member in members]
    size = len(ranks) if ranks else None
    return Communicator(first.name, members, size, known, found_by, first.role, first.confidence, first.why)


def _run_together(candidates: list[Communicator]) -> list[list[Communicator]]:
    """Sets of channels on one clock whose kernels always all run at the same moment, as members' must."""
    times = [
        (m.rank.collectives.start[rows] + m.rank.epoch_ns, m.rank.collectives.end[rows] + m.rank.epoch_ns)
        for m in (candidate.members[0] for candidate in candidates)
        for rows in [m.rows]
    ]
    low, high = max(start[0] for start, _ in times), min(end[-1] for _, end in times)
    sets, left = [], list(range(len(candidates)))
    while left:
        seed = left.pop(0)
        inside = np.flatnonzero((times[seed][1] >= low) & (times[seed][0] <= high))
        probes = inside[:: len(inside) // _PROBES + 1]
        latest, earliest = times[seed][0][probes], times[seed][1][probes]
        together = [seed]
        for other in left if len(probes) >= 4 else ():
            start, end = times[other]
            at = nearest(end, times[seed][1][probes])
            joint = np.maximum(latest, start[at]), np.minimum(earliest, end[at])
            if (joint[0] <= joint[1] + _CLOCK_SLACK_NS).mean() >= 0.95:
                together.append(other)
                latest, earliest = joint
        left = [other for other in left if other not in together]
        sets.append([candidates[i] for i in together])
    return sets


def join_anonymous(job: Job, communicators: list[Communicator], layout: Layout | None) -> list[Communicator]:
    """Find the members of channels without an ID, once their roles are known: by the layout, else by timing."""
    result = [c for c in communicators if c.found_by != "stream" or not job.coherent]
    alike: dict[tuple[str, Op, int], list[Communicator]] = {}
    seen = Counter[tuple[int, str, Op]]()
    for c in (c for c in communicators if c.found_by == "stream" and job.coherent):
        seen[key := (c.ranks[0], c.role, c.op)] += 1
        alike.setdefault((c.role, c.op, seen[key]), []).append(c)
    tp_group: dict[int, int] = {rank: c.ranks[0] for c in result if c.role == "tp" for rank in c.ranks}
    for (role, _, _), channels in sorted(alike.items(), key=lambda item: item[0][0] != "tp"):
        placed: dict[tuple[int, ...], list[Communicator]] = {}
        hosts: dict[str, list[Communicator]] = {}
        for c in channels:
            groups = layout.groups(role, c.ranks[0]) if layout and role in layout.axes else []
            if groups or job.world_size == 2:
                placed.setdefault(tuple(groups[0] if groups else (0, 1)), []).append(c)
            elif role in ("pp", "other"):  # these mostly wait, and then unrelated ranks run together too
                result.append(c)
            else:
                hosts.setdefault(c.members[0].rank.host, []).append(c)
        result += [_merge(parts, "layout", list(ranks)) for ranks, parts in placed.items()]
        for parts in (parts for on_host in hosts.values() for parts in _run_together(on_host)):
            ranks = [part.ranks[0] for part in parts]
            # TP keeps its members in lockstep, so their separate DP groups can pass for one.
            blurred = role == "dp" and len({tp_group.get(rank, rank) for rank in ranks}) < len(ranks)
            result += parts if blurred or len(parts) == 1 else [_merge(parts, "timing")]
            if role == "tp":
                tp_group |= dict.fromkeys(ranks, ranks[0])
    return result
