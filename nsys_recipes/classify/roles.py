"""Give each communicator a role, by the strongest evidence at hand."""

from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from ..common.errors import Notice, RecipeError
from ..common.text import rank_list, some
from ..common.vocabulary import PARALLELISMS
from ..model import Op
from ..options import Options
from .communicators import Communicator, by_identity, join_anonymous
from .job import Job, components
from .layout import Contradiction, Layout, declared_layout
from .names import role_of_group
from .rules import judge

# The roles that can use each kind of traffic. Tied embeddings are reduced between pipeline stages.
_POSSIBLE = {
    Op.ALL_REDUCE: ("tp", "dp", "cp", "ep", "pp"),
    Op.SEND_RECV: ("pp", "cp", "ep"),
    Op.ALL_TO_ALL: ("ep", "cp"),
    Op.UNKNOWN: PARALLELISMS,
}


class Verdict(NamedTuple):
    role: str
    confidence: str
    why: str


@dataclass(frozen=True)
class Roles:
    communicators: list[Communicator]
    layout: dict[str, int]
    stages: dict[int, int]  # by rank, where known


def stream_labels(options: Options, rank: int) -> dict[int, set[str]]:
    """What the --*-streams flags say of a rank's streams. RANK:ID outranks ID."""
    general: dict[int, set[str]] = {}
    specific: dict[int, set[str]] = {}
    for label, entries in options.stream_flags().items():
        for who, stream in entries:
            if who in (None, rank):
                (general if who is None else specific).setdefault(stream, set()).add(label)
    labels = general | specific
    for stream, given in labels.items():
        if len(roles := sorted(given - {"compute"})) > 1:
            raise RecipeError(
                f"stream {stream} is in both --{roles[0]}-streams and --{roles[1]}-streams. "
                "Give it one role, or label its communicators with --comm-role."
            )
    return labels


def stream_role(given: set[str]) -> str:
    """The label of a flagged stream's communication kernels."""
    return next(iter(given - {"compute"}), "compute")


def _names(c: Communicator, pattern: str) -> bool:
    """By its name, a wildcard, the start of a long ID, or the ID in decimal as nsys shows it."""
    key = c.name.partition("/")[0]
    prefix = pattern.lower().removeprefix("0x")
    as_id = len(prefix) >= 4 and key.startswith(prefix) and c.found_by == "ID" and not key.startswith("pg")
    decimal = pattern.isdecimal() and len(pattern) <= 20 and f"{int(pattern):016x}" == key
    return fnmatchcase(c.name, pattern) or pattern == key.partition("@")[0] or as_id or decimal


def _by_name_flag(c: Communicator, options: Options) -> Verdict | None:
    roles = [role for pattern, role in (options.comm_role or {}).items() if _names(c, pattern)]
    return Verdict(roles[-1], "given", "--comm-role") if roles else None


def _by_stream_flags(c: Communicator, options: Options) -> Verdict | None:
    labels = [(stream_labels(options, m.rank.number), m.channel.streams) for m in c.members]
    roles = {stream_role(given.get(stream, set())) for given, streams in labels for stream in streams}
    role = roles.pop()
    return Verdict(role, "given", f"--{role}-streams") if not roles and role != "compute" else None


def _by_statement(c: Communicator) -> Verdict | None:
    """The group's name, a library's own kernels, or a framework's ranges."""
    channels = [member.channel for member in c.members]
    for group in (channel.group for channel in channels if channel.group):
        if role := role_of_group(group.description):
            return Verdict(role, "high", f"the group is named {group.description}")
    for found, words in (
        ([channel.library for channel in channels], "these are {} kernels"),
        ([channel.ranges for channel in channels], "launched inside the range {}"),
    ):
        said = dict(filter(None, found))
        if len(said) == 1:
            role, name = said.popitem()
            return Verdict(role, "high", words.format(name))
    return None


def _by_behaviour(c: Communicator) -> Verdict | None:
    rules = Counter(filter(None, (judge(member.channel.behaviour) for member in c.members)))
    if len({rule.role for rule in rules}) != 1:
        return None
    rule, votes = rules.most_common(1)[0]
    why = rule.why
    if per_step := c.members[0].channel.behaviour.per_step:
        why += f"; {round(per_step, 1):g} a step"
    strides = set(np.diff(c.ranks).tolist())
    if len(strides) == 1 and rule.role != "other":
        why += f"; rank stride {min(strides)}"
    # TP belongs on adjacent ranks, which share the fastest links.
    odd = rule.role == "tp" and c.complete and strides != {1}
    sure = c.found_by == "ID" and 2 * votes >= len(c.members) and not odd
    return Verdict(rule.role, "medium" if sure else "low", why)


def _fitting_roles(c: Communicator, layout: Layout) -> list[str]:
    """The declared roles that have a group with exactly these members."""
    whole = c.size == len(c.ranks)

    def fits(role: str, group: list[int]) -> bool:
        if role == "pp":  # unbatched sends use a communicator per pair
            return set(c.ranks) <= set(group) and (c.size or 0) <= len(group)
        return c.ranks == group if whole else set(c.ranks) <= set(group) and c.size in (None, len(group))

    return [role for role in _POSSIBLE[c.op] if any(fits(role, g) for g in layout.groups(role, c.ranks[0]))]


def _apply_layout(communicators: list[Communicator], layout: Layout, notices: list[Notice]) -> None:
    """Raises Contradiction, before changing anything, if the groups are not the declared ones."""
    decided, disputed = [], []
    for c in (c for c in communicators if c.role != "other" and c.confidence != "given"):
        if c.role in ("tp", "pp", "cp", "ep") and layout.sizes.get(c.role, 1) == 1 and layout.source == "--layout":
            disputed.append(f"{c.name} is {c.role.upper()} ({c.why}), which the layout does not have")
        if c.found_by != "ID" or (len(c.ranks) < 2 and not c.size):
            continue
        fitting = _fitting_roles(c, layout)
        # Megatron sends over the world's communicator, and start-up broadcasts use it too.
        if not fitting and c.role != "unknown" and not (c.role == "pp" and c.size == np.prod([*layout.axes.values()])):
            expected = next(iter(layout.groups(c.role, c.ranks[0])), None)
            claim = f"has {rank_list(expected)} there" if expected else f"has no {c.role.upper()}"
            raise Contradiction(
                f"The layout {layout} {claim}, but the {c.role.upper()} communicator {c.name} has {rank_list(c.ranks)}"
            )
        role = c.role if c.role in fitting else fitting[0] if len(fitting) == 1 else None
        if role and c.role not in (role, "unknown"):
            disputed.append(f"it makes {c.name} {role.upper()}, but the trace says {c.role.upper()} ({c.why})")
        if role and c.confidence != "high":
            confidence = "high" if c.role in (role, "unknown") else "low"
            decided.append((c, Verdict(role, confidence, f"its members are a {role.upper()} group of {layout}")))
    for c, verdict in decided:
        c.role, c.confidence, c.why = verdict
    if disputed:
        message = f"The layout {layout} may be wrong: {some(disputed, 2)}. Check --layout and --rank-order."
        notices.append(Notice("layout-contradiction", message))


def _pipelines(job: Job, communicators: list[Communicator]) -> dict[int, list[int]]:
    """The ranks of each rank's pipeline, where its communicators show them."""
    links = [c.ranks for c in communicators if c.role == "pp" and len(c.ranks) > 1]
    narrow = [ranks for ranks in links if len(ranks) < len(job.ranks)]
    links = narrow or links  # the world's communicator carries many pipelines
    numbers = sorted({rank for ranks in links for rank in ranks})
    place = {rank: i for i, rank in enumerate(numbers)}
    chains: dict[int, list[int]] = {}
    roots = components(len(numbers), ([place[rank] for rank in ranks] for ranks in links))
    for rank, root in zip(numbers, roots):
        chains.setdefault(root, []).append(rank)
    return {rank: chains[root] for rank, root in zip(numbers, roots)}


def _check_gradient_groups(job: Job, communicators: list[Communicator]) -> None:
    """Tied embeddings are reduced once a step, like gradients, but between the ends of a pipeline."""
    pipelines = _pipelines(job, communicators)
    pipelined = {rank for c in communicators if c.role == "pp" for rank in c.recorded}
    for c in (c for c in communicators if c.role == "dp" and c.confidence in ("medium", "low")):
        seen, chain = c.members[0].channel.behaviour, pipelines.get(c.ranks[0], [])
        if len(c.ranks) > 1:
            if set(c.ranks) <= set(chain) and (seen.per_step or 0) <= 2 and not seen.gathers:
                c.role, c.why = "pp", "reduces between the stages of one pipeline, as for tied embeddings"
        elif c.ranks[0] in pipelined and seen.per_step == 1 and not seen.gathers and c.size in (None, 2):
            c.role, c.confidence = "unknown", "none"
            c.why = "one all-reduce a step on a pipeline stage: gradients or tied embeddings"


def _sizes(job: Job, communicators: list[Communicator], layout: Layout | None) -> tuple[dict[str, int], dict[int, int]]:
    """The group size of each role that is established, and each rank's pipeline stage."""
    sizes = {role: size for role, size in layout.sizes.items() if size > 1} if layout else {}
    for role in PARALLELISMS:
        if seen := [c.size for c in communicators if c.role == role and c.size and role != "pp"]:
            sizes[role] = max(seen)
    pipelines = _pipelines(job, communicators)
    lengths = {len(chain) for chain in pipelines.values()}
    piped = [c for c in communicators if c.role == "pp" and c.op != Op.ALL_REDUCE]
    # A communicator of two may be one link of a longer pipeline, unless its name or the whole job says otherwise.
    closed = all(c.size == len(c.ranks) and (not job.missing or c.confidence == "high") for c in piped)
    others = np.prod([sizes.get(role, 1) for role in ("tp", "dp")])
    stages = {}
    if len(lengths) == 1 and closed and min(lengths) * others <= (job.world_size or len(job.ranks) + len(job.missing)):
        sizes["pp"] = min(lengths)
        stages = {rank: chain.index(rank) for rank, chain in pipelines.items()}
    elif layout and "pp" in sizes:
        stages = {r.number: g.index(r.number) for r in job.ranks for g in layout.groups("pp", r.number)}
    return {role: sizes[role] for role in PARALLELISMS if role in sizes}, stages


def assign_roles(job: Job, options: Options, notices: list[Notice]) -> Roles:
    communicators = by_identity(job)
    for c in communicators:
        if verdict := _by_stream_flags(c, options) or _by_statement(c) or _by_behaviour(c):
            c.role, c.confidence, c.why = verdict
        else:
            c.why = "no name, range, layout or pattern of calls settles it"
    _check_gradient_groups(job, communicators)
    try:
        if layout := declared_layout(job, options):
            _apply_layout(communicators, layout, notices)
    except Contradiction as contradiction:
        layout = None
        message = f"{contradiction}. The layout was not used. Check --layout and --rank-order."
        notices.append(Notice("layout-contradiction", message))
    communicators = join_anonymous(job, communicators, layout)
    for pattern in options.comm_role or {}:
        if not any(_names(c, pattern) for c in communicators):
            known = some([c.name for c in communicators], 8) or "none"
            raise RecipeError(f"--comm-role: no communicator is named '{pattern}'. There are: {known}.")
    for c in communicators:
        if not _by_stream_flags(c, options) and (verdict := _by_name_flag(c, options)):
            c.role, c.confidence, c.why = verdict
    return Roles(communicators, *(_sizes(job, communicators, layout) if job.coherent else ({}, {})))
