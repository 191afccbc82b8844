"""The ranks of a job: their numbers, and whether they belong together."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..common.errors import Notice, RecipeError
from ..common.text import rank_list
from ..intervals import Array
from ..model import Columns, Origin
from ..readers.discover import Source
from ..readers.launch import TASK_VARIABLES
from .calls import Messages
from .channels import Channel, Collectives

_NCCL_ID = re.compile("[0-9a-f]{16}")
_CLOCK_ERROR_NS = 300 * 10**9  # more than the clocks of one job's hosts differ


@dataclass(frozen=True)
class Steps(Columns):
    """On the GPU."""

    start: Array
    end: Array
    host_ns: Array  # -1 where the host's side was not recorded
    counter: Array  # the 12 of ProfilerStep#12; -1 where the names do not count up


@dataclass
class Rank:
    """What the first pass keeps of a rank. Times count from its own session start."""

    source: Source
    path: Path
    index: int  # within its report
    origin: Origin
    first_ns: int
    last_ns: int
    fingerprint: int  # of its kernels' times
    has_ranges: bool
    has_launches: bool
    fused: bool
    steps: Steps
    step_source: str | None
    name_candidates: list[str]
    collectives: Collectives
    messages: Messages
    channels: list[Channel]
    number: int = -1
    number_source: str = "natural order"
    claims: dict[str, int] = field(default_factory=dict)

    @property
    def epoch_ns(self) -> int:
        return self.origin.session_start_ns or 0

    @property
    def host(self) -> str:
        """Ranks with equal values share a clock. A report that names no host is taken to have its own."""
        return self.origin.host or str(self.path)


@dataclass(frozen=True)
class Job:
    ranks: list[Rank]  # by number
    world_size: int | None
    missing: list[int]
    coherent: bool  # false if the ranks seem to come from several jobs


def components(count: int, links: Iterable[Sequence[int]]) -> list[int]:
    """For each of `count` things, the lowest one that the links connect it to."""
    parent = list(range(count))

    def root(i: int) -> int:
        while parent[i] != i:
            parent[i] = parent[parent[i]]
            i = parent[i]
        return i

    for link in links:
        roots = {root(i) for i in link}
        lowest = min(roots, default=0)
        for i in roots:
            parent[i] = lowest
    return [root(i) for i in range(count)]


def _claim_by_nccl(ranks: list[Rank]) -> None:
    """Only a communicator of the whole job numbers its members as the job does."""
    known = [[g for g in rank.origin.groups if g.size and g.position is not None] for rank in ranks]
    size = max((g.size or 0 for groups in known for g in groups), default=0)
    keys = set.intersection(*({g.key for g in groups if g.size == size} for groups in known))
    named = max(rank.claims.get("file name", 0) for rank in ranks)
    if not keys or size <= named or any(rank.origin.world_size not in (None, size) for rank in ranks):
        return
    positions = [next(g.position or 0 for g in groups if g.key == min(keys) and g.size == size) for groups in known]
    if len(set(positions)) == len(ranks):
        for rank, position in zip(ranks, positions):
            weaker = {name: rank.claims.pop(name) for name in ["file name"] if name in rank.claims}
            rank.claims |= {"NCCL init": position, **weaker}


def _without_copies(ranks: list[Rank], notices: list[Notice]) -> list[Rank]:
    """The same recording under two names counts once, in the form that tells most."""
    kept: dict[Hashable, Rank] = {}
    for rank in ranks:
        o, claim = rank.origin, next(iter(rank.claims.values()), None)
        key = (o.session_start_ns, o.host, o.pid, o.device, rank.first_ns, rank.fingerprint, claim)
        if twin := kept.get(key):
            rank, twin = (rank, twin) if len(o.groups) > len(twin.origin.groups) else (twin, rank)
            message = f"{twin.path} holds the same recording as {rank.path}, and was left out."
            notices.append(Notice("duplicate-report", message))
        kept[key] = rank
    return list(kept.values())


def _number(ranks: list[Rank], places: list[int]) -> None:
    for variable in TASK_VARIABLES:
        values = [rank.claims[variable] for rank in ranks if variable in rank.claims]
        if len(set(values)) < len(values):
            for rank in ranks:
                rank.claims.pop(variable, None)
    taken: dict[int, Rank] = {}
    for rank in (rank for rank in ranks if rank.claims):
        rank.number_source, rank.number = next(iter(rank.claims.items()))
        if (other := taken.setdefault(rank.number, rank)) is not rank:
            raise RecipeError(
                f"{other.path} (by {other.number_source}) and {rank.path} (by {rank.number_source}) both claim "
                f"rank {rank.number}. Give one job's reports at a time; compute_comm_compare compares jobs."
            )
    for rank, place in zip(ranks, places):
        if not rank.claims:
            rank.number = max(taken) + 1 if place in taken else place
            taken[rank.number] = rank


def _strangers(ranks: list[Rank]) -> str | None:
    """Why the ranks cannot be of one job."""
    sizes = {rank.origin.world_size: rank for rank in ranks if rank.origin.world_size}
    if len(sizes) > 1:
        (a, first), (b, second) = list(sizes.items())[:2]
        return f"{first.path} is of a job of {a} ranks and {second.path} of one of {b}"
    # NCCL's IDs are random, so a shared one proves one job. PyTorch's group names prove nothing.
    ids = {rank.number: {g.key for g in rank.origin.groups if _NCCL_ID.fullmatch(g.key)} for rank in ranks}
    users: dict[str, list[int]] = {}
    for number, keys in ids.items():
        for key in keys:
            users.setdefault(key, []).append(number)
    if list(sizes) == [len(ranks)] and all(ids.values()) and any(len(u) == 1 for u in users.values()):
        place = {rank.number: i for i, rank in enumerate(ranks)}
        if apart := max(components(len(ranks), ([place[number] for number in u] for u in users.values()))):
            return f"all ranks are there, yet no communicator links {ranks[0].path} to {ranks[apart].path}"
    dated = [rank for rank in ranks if rank.epoch_ns]
    by_host: dict[str, list[Rank]] = {}
    for rank in dated:
        by_host.setdefault(rank.host, []).append(rank)
    for peers, slack in [(dated, _CLOCK_ERROR_NS), *((peers, 0) for peers in by_host.values())]:
        if peers:
            early = min(peers, key=lambda rank: rank.epoch_ns + rank.last_ns)
            late = max(peers, key=lambda rank: rank.epoch_ns)
            gap = late.epoch_ns - early.epoch_ns - early.last_ns
            if gap > slack and not ids[early.number] & ids[late.number]:
                return f"{late.path} begins {gap / 1e9:,.1f} s after {early.path} ends"
    return None


def assemble_job(reports: list[list[Rank]], notices: list[Notice]) -> Job:
    """`reports` is in natural order; an unreadable one is an empty list and keeps its place."""
    place_of, place = {}, 0
    for report in reports:
        for rank in report:
            rank.claims = dict(rank.origin.claims)
            named = re.findall(r"rank[_ -]?([0-9]{1,7})(?![0-9])", rank.source.stem.lower())
            if len(report) == 1 and named:
                rank.claims["file name"] = int(named[-1])
            place_of[id(rank)] = place + rank.index
        place += max(len(report), 1)
    ranks = _without_copies([rank for report in reports for rank in report], notices)
    _claim_by_nccl(ranks)
    _number(ranks, [place_of[id(rank)] for rank in ranks])
    ranks.sort(key=lambda rank: rank.number)

    if reason := _strangers(ranks):
        message = (
            f"These reports seem to be of different jobs: {reason}. Each rank's own figures hold, but nothing "
            "is matched between ranks. Give one job's reports at a time; compute_comm_compare compares jobs."
        )
        notices.append(Notice("different-jobs", message))
    stated = Counter(rank.origin.world_size for rank in ranks if rank.origin.world_size).most_common(1)
    least = max([ranks[-1].number + 1, *(g.size or 0 for rank in ranks for g in rank.origin.groups)])
    world = stated[0][0] if stated and stated[0][0] >= least else None
    missing = sorted(set(range(min(world or least, 10**7))) - {rank.number for rank in ranks})
    if missing:
        message = (
            f"No report for {rank_list(missing)}. Waiting for them cannot be seen, and a rank that holds up the "
            "job may be among them. Run every rank under `nsys profile -o rank%q{RANK}` "
            "(Megatron: list them all in --profile-ranks)."
        )
        notices.append(Notice("missing-ranks", message))
    return Job(ranks, world, missing, not reason)
