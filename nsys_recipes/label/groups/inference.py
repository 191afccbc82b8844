"""Infer the layout of a job of which only some ranks were recorded.

Every way to divide the world's size among TP, DP and PP is a candidate. Those are struck out that
contradict the recorded ranks, and a size is established if all that remain agree on it:

    a role communicates            its groups have two members or more
    it does not, in training       the job lacks it
    ranks share a communicator     its group is at least that large, and holds them
    k groups of a role are seen    each has at most a k-th of the world
    the sizes of calls             see `Endpoint.addressed` and `Behaviour.shards`
    the order of a stage's passes  see label/passes/outline.py
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from ...common.arrays import connected_sets, divisors
from ...common.decisions import deciding, note
from ...common.vocabulary import PARALLELISMS, UPDATE
from ...trace.model import NONE
from ..passes.recognition import Place
from ..ranks.job import Job
from ..ranks.rank import Rank
from .communicators import BY_ID, PAIR, Communicator
from .grid import open_roles
from .layout import Layout, make_layout
from .shape import Shape, dense, links_stages, pipelines_in, pipelines_of

SOURCE = "the recorded ranks"

_AXES = ("tp", "pp", "dp")

# Where the world's size is unknown, pipelines up to this depth are tried.
_MOST_STAGES = 64

# So many ranks' passes are tested. Those of further ranks would tell the same.
_MOST_OUTLINES = 4


class Inferred(NamedTuple):
    """What the recorded ranks establish. `layout` is None unless they leave only one."""

    shape: Shape
    layout: Layout | None = None


def _by_id(communicators: list[Communicator], role: str) -> list[Communicator]:
    """List a role's communicators whose members are sure. Only EP's may be of the experts' grid."""
    own = [each for each in communicators if each.role == role]
    return [each for each in (own if role == "ep" else dense(own, role)) if each.found_by == BY_ID]


class _Sizes:
    """The sizes that each role can have, whatever the order of the ranks."""

    def __init__(self, job: Job, communicators: list[Communicator], known: Shape) -> None:
        self._job, self._communicators, self._known = job, communicators, known.sizes
        self._divisors = divisors(job.least_size)
        self.roles = {role for role in PARALLELISMS if dense(communicators, role)}
        self.roles |= {each.role for each in communicators if each.role == "ep"}
        # A server's replicas do not communicate, and nor does DP within a part of a step.
        self._shows_all_traffic = all(
            rank.step_unit == UPDATE and not rank.recording.has_whole_graphs for rank in job.ranks
        )
        unknown = (open_roles(each) for each in communicators if each.may_hide_an_axis)
        self.hidden = {role for roles in unknown for role in roles}

    def _shown(self, role: str) -> set[int]:
        """Return the sizes that the calls of a role's communicators show."""
        endpoints = [each.members[0].endpoint for each in _by_id(self._communicators, role)]
        by_shards = [each.behaviour.shards for each in endpoints] if role == "tp" else []
        by_sends = [each.addressed for each in endpoints] if role == "ep" else []
        return set(filter(None, by_shards + by_sends))

    def _longest_pipeline(self) -> int:
        """Count the most recorded ranks that are known to be stages of one pipeline.

        Megatron can also send over the world's communicator, which holds a stage's peers too.
        """
        within_stages = _by_id(self._communicators, "tp") + _by_id(self._communicators, "dp")
        a_peer_of = {each.ranks[0]: each.ranks[1] for each in within_stages if len(each.ranks) > 1}

        def holds_peers(link: Communicator) -> bool:
            return any(a_peer_of.get(rank) in link.ranks for rank in link.ranks)

        links = [each for each in _by_id(self._communicators, "pp") if not holds_peers(each)]
        return max(map(len, pipelines_of(self._job, links).values()), default=0)

    def _bounds(self, role: str) -> tuple[int, int]:
        """Return the least and the most that a role's groups can have, by their members."""
        world = self._job.least_size
        if role == "pp":
            return self._longest_pipeline(), world
        if role == "dp" and "ep" in self.roles:  # the experts' DP groups can be larger
            return 0, world
        links = [each.ranks for each in _by_id(self._communicators, role)]
        groups = connected_sets({rank for ranks in links for rank in ranks}, links)
        is_nested = role in ("dp", "cp")  # as under HSDP; its groups can then lie within one
        most = world if is_nested else world // max(len(groups), 1)
        return max(map(len, groups), default=0), most

    def of(self, role: str) -> list[int]:
        """List the sizes that a role can have. DP's includes CP's."""
        if role in self._known:
            return [self._known[role]]
        if role not in self.roles:
            may_be_present = role in self.hidden or not self._shows_all_traffic
            return self._divisors if may_be_present and role in _AXES else [1]
        least, most = self._bounds(role)
        sizes = [each for each in self._divisors if max(least, PAIR) <= each <= most]
        return [each for each in sizes if {each} == self._shown(role)] or sizes

    def layouts(self, order: tuple[str, ...]) -> Iterator[Layout]:
        """Yield each layout whose sizes multiply to the world's."""
        for tp, pp, cp in product(*map(self.of, ("tp", "pp", "cp"))):
            replicas, rest = divmod(self._job.least_size, tp * pp * cp)
            dp = replicas * cp if "dp" in self.roles else replicas
            if not rest and dp in self.of("dp"):
                yield make_layout({"tp": tp, "pp": pp, "cp": cp, "dp": dp}, replicas, order, SOURCE)


def _holds_the_members(layout: Layout, job: Job, communicators: list[Communicator]) -> bool:
    """Say whether the layout's groups hold the communicators' members, and TP's no others."""
    recorded = {rank.number for rank in job.ranks}
    has_experts = any(each.role == "ep" for each in communicators)
    for role in ("tp", "cp") if has_experts else ("tp", "cp", "dp"):
        for each in _by_id(communicators, role):
            group = set(layout.dense.along("cp dp" if role == "dp" else role, each.ranks[0]))
            has_others = role == "tp" and (group & recorded) > set(each.recorded)
            if has_others or not group.issuperset(each.ranks):
                return False
    return True


def _passes_at(rank: Rank, place: Place, communicators: list[Communicator]) -> int | None:
    """Count a rank's passes if it is at that place in its pipeline; None if it cannot be."""
    members = (member for each in communicators if links_stages(each) for member in each.members)
    own = [each for each in members if each.rank is rank]
    if rank.outline is None:
        return None
    by_peers = next(filter(None, (each.endpoint.behaviour.between for each in own)), None)
    return rank.outline.read().passes_at(place, [each.endpoint_index for each in own], by_peers)


def _simplest(passes: dict[int, list[int | None]]) -> list[int]:
    """Pick the depths at which all ranks' steps are cut into passes with the fewest cuts."""
    totals = {depth: sum(filter(None, counts)) for depth, counts in passes.items() if all(counts)}
    return [depth for depth, total in totals.items() if total == min(totals.values())]


def _by_passes(layouts: list[Layout], job: Job, communicators: list[Communicator]) -> list[Layout]:
    """Keep the layouts whose pipelines the passes fit. If none does, keep all.

    The schedule is then unknown, or the ranks are numbered in another order.
    """
    ranks = [rank for rank in job.ranks if rank.outline][:_MOST_OUTLINES]
    by_depth = {each.sizes["pp"]: each for each in layouts if each.sizes["pp"] > 1}
    if len(by_depth) <= 1:
        return layouts
    passes = {}
    for depth, layout in by_depth.items():
        stages = (layout.dense.along("pp", rank.number).index(rank.number) for rank in ranks)
        passes[depth] = [
            _passes_at(rank, Place(stage, depth), communicators)
            for rank, stage in zip(ranks, stages)
        ]
    depths = _simplest(passes)
    return [each for each in layouts if each.sizes["pp"] in depths] or layouts


def _of_a_first_stage(job: Job, communicators: list[Communicator], known: Shape) -> Shape:
    """Find the pipeline's depth where the world's size is unknown, if only rank 0 was recorded.

    The other stages' ranks stay unknown.
    """
    if job.least_size > 1 or "pp" in known.sizes:
        return known
    places = [Place(0, depth) for depth in range(PAIR, _MOST_STAGES + 1)]
    depths = _simplest({at.stages: [_passes_at(job.ranks[0], at, communicators)] for at in places})
    if len(depths) != 1:
        return known
    return Shape(known.sizes | {"pp": depths[0]}, {0: (0, *[NONE] * (depths[0] - 1))})


def infer_layout(
    job: Job, communicators: list[Communicator], known: Shape, order: tuple[str, ...]
) -> Inferred:
    """Add to the `known` shape what all possible layouts agree on.

    The ranks are taken to be numbered in that `order`, or the usual one, unless their communicators
    contradict it. Only sizes are then inferred, and no members.
    """
    if job.world_size is None:
        return Inferred(_of_a_first_stage(job, communicators, known))
    sizes = _Sizes(job, communicators, known)
    possible = list(sizes.layouts(order))
    in_order = [each for each in possible if _holds_the_members(each, job, communicators)]
    layouts = _by_passes(in_order, job, communicators) or possible
    with deciding("Layout"):
        note(f"possible: {'; '.join(map(str, layouts)) or 'none'}")

    roles = sizes.roles | sizes.hidden.intersection(_AXES)
    agreed = {role: {each.sizes.get(role, 1) for each in layouts} for role in roles}
    if "ep" in agreed and layouts:
        stage_size = job.world_size // min(each.sizes["pp"] for each in layouts)
        agreed["ep"] = {each for each in sizes.of("ep") if stage_size % each == 0}
    found = {role: own.pop() for role, own in agreed.items() if len(own) == 1} | known.sizes
    established = {role: size for role in PARALLELISMS if (size := found.get(role, 1)) > 1}
    if not in_order:
        return Inferred(Shape(established, known.pipelines))
    pipelines = known.pipelines or (pipelines_in(job, layouts[0]) if "pp" in established else {})
    if len(layouts) > 1:
        return Inferred(Shape(established, pipelines))
    (only,) = layouts
    with_experts = make_layout(only.sizes | established, only.dense.axes["dp"], order, SOURCE)
    return Inferred(Shape(established, pipelines), with_experts)
