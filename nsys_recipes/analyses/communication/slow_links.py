"""Name the groups and links that transfer more slowly than others do the same, and what they share.

Routes are alike if they have one role, as many members and as many nodes. Each kind of call is held
against the median of the alike routes that carry it; of two, the faster.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from ...bundle.summary import Finding
from ...common.text import ms, number_list, rank_list, significant, some
from ...common.vocabulary import title
from ...trace.model import NONE
from ..facts import RunFacts
from .routes import Transfers

# A network's noise makes calls slower, never faster. So even a route's quick calls (its lower
# quartile) must take this many times as long as the others' slow ones.
_LEAST_FACTOR = 1.5

# With fewer calls, quartiles say nothing. One or two steps can all lie in a burst of congestion, so
# then it takes more calls, and a larger factor.
_FEWEST_CALLS = 3
_FEWEST_CALLS_IN_FEW_STEPS = 12
_LEAST_FACTOR_IN_FEW_STEPS = 2

# The time of a smaller call is latency, and says little of a link.
_LEAST_BYTES = 4096

# A slow route is reported only if it costs this part of a step.
_SMALLEST_COST = 0.02

# A rank or node is at fault if this part of the compared routes through it are slow.
_MOSTLY = 0.5

_ROUTES_IN_A_SENTENCE = 3


class Route(NamedTuple):
    """One route's transfer time per step, summed over the kinds of call that could be compared."""

    role: str
    ranks: tuple[int, ...]
    calls: int
    low_ns: float  # if every call took the lower quartile of its kind
    median_ns: float  # if every call took the median
    usual_ns: float  # what the others' median would take
    usual_high_ns: float  # and their upper quartile

    @property
    def cost_ns(self) -> float:
        """The transfer time per step beyond that of the usual route."""
        return self.median_ns - self.usual_ns


def _likeness(transfers: Transfers, facts: RunFacts) -> Hashable:
    """Return a key that is equal for transfers that should take equally long.

    Calls of unknown size are taken to be equal only within a stage, and if equally many.
    """
    nodes = facts.nodes_of(transfers.ranks)
    size: Hashable = transfers.size
    if transfers.size == NONE:
        size = facts.stages.get(transfers.ranks[0]), transfers.calls
    return transfers.role, len(transfers.ranks), len(nodes), transfers.op, size


def _compared_routes(all_transfers: list[Transfers], facts: RunFacts) -> Iterator[Route]:
    """Yield each route that has calls in common with an alike one, with its and the usual times."""
    alike: dict[Hashable, list[Transfers]] = defaultdict(list)
    for transfers in all_transfers:
        if transfers.role != "other" and not 0 <= transfers.size < _LEAST_BYTES:
            alike[_likeness(transfers, facts)].append(transfers)
    times: dict[tuple[str, tuple[int, ...]], list[list[float]]] = defaultdict(list)
    calls = Counter[tuple[str, tuple[int, ...]]]()
    for kind in alike.values():
        if len({each.ranks for each in kind}) == 1:
            continue
        usual = sorted(kind, key=lambda each: each.median_ns)[(len(kind) - 1) // 2]
        for each in kind:
            of_one_call = (each.low_ns, each.median_ns, usual.median_ns, usual.high_ns)
            times[each.role, each.ranks].append([each.calls_per_step * ns for ns in of_one_call])
            calls[each.role, each.ranks] += each.calls
    for (role, ranks), own in times.items():
        yield Route(role, ranks, calls[role, ranks], *np.sum(own, axis=0))


def _is_slow(route: Route, facts: RunFacts) -> bool:
    """Say whether a route is slow beyond noise.

    Between ranks that share a GPU, the hosts copy the data, at a pace that varies by the step.
    """
    fewest_calls, factor = _FEWEST_CALLS, _LEAST_FACTOR
    if facts.has_few_steps:
        fewest_calls, factor = _FEWEST_CALLS_IN_FEW_STEPS, _LEAST_FACTOR_IN_FEW_STEPS
    is_noise = facts.has_few_steps and facts.may_share_gpus and not facts.has_several_nodes
    is_slower = route.low_ns > factor * route.usual_high_ns
    return route.calls >= fewest_calls and is_slower and not is_noise


def _shared(slow: list[Route], routes: list[Route], facts: RunFacts) -> tuple[list[int], str]:
    """Find the ranks or the node that all slow routes share.

    Returns the ranks at fault, by default all the members, and the sentence that says why.
    """
    members = sorted({rank for route in slow for rank in route.ranks})
    if len({route.ranks for route in slow}) == 1:
        return members, ""
    in_all = sorted(set.intersection(*(set(route.ranks) for route in slow)))
    if in_all:
        return in_all, f" They share {rank_list(in_all)}."

    def nodes_of(route: Route) -> set[str | None]:
        return facts.nodes_of(route.ranks)

    nodes = set.intersection(*map(nodes_of, slow)) - {None}
    if len(nodes) == 1 and facts.has_several_nodes:
        node = nodes.pop()
        kinds = {(route.role, len(nodes_of(route))) for route in slow}
        through_it = [
            route
            for route in routes
            if node in nodes_of(route) and (route.role, len(nodes_of(route))) in kinds
        ]
        if len(slow) >= _MOSTLY * len(through_it):
            on_it = [rank for rank in members if facts.hostnames[rank] == node]
            return on_it, f" They share the host {node}."
    return members, ""


def _name(route: Route) -> str:
    return f"{title(route.role)} between ranks {number_list(route.ranks)}"


def _factor(route: Route) -> str:
    return significant(route.median_ns / max(route.usual_ns, 1))


def slow_link(transfers: list[Transfers], facts: RunFacts) -> tuple[Finding | None, list[Route]]:
    """Return one finding for all slow routes, which is about the costliest, and those routes."""
    routes = list(_compared_routes(transfers, facts))
    slow = [route for route in routes if _is_slow(route, facts)]
    slow.sort(key=lambda route: -route.cost_ns)
    if not slow or slow[0].cost_ns < _SMALLEST_COST * facts.step_ns:
        return None, []
    worst, *others = slow
    text = (
        f"{_name(worst)} takes {_factor(worst)} times as long to transfer as the same calls "
        f"elsewhere: {ms(worst.cost_ns)} {facts.per} longer."
    )
    if others:
        names = [f"{_name(route)} ({_factor(route)} times)" for route in others]
        text += f" Also slow: {some(names, _ROUTES_IN_A_SENTENCE)}."
    ranks, what_they_share = _shared(slow, routes, facts)
    text += what_they_share
    is_within_nodes = all(len(facts.nodes_of(route.ranks)) == 1 for route in slow)
    if facts.may_share_gpus and is_within_nodes:
        text += " Ranks seem to share a GPU, and then compete for it and for the host."
    elif None in facts.hostnames.values():
        text += " The hosts are not recorded, so it may merely cross between two."
    elif is_within_nodes:
        text += " That is within a node."
    if facts.has_few_steps:
        text += " In so few steps, it could also be passing congestion."
    ceiling_ns = round(min(sum(route.cost_ns for route in slow), facts.room_ns))
    evidence = {"transfer_ns": round(worst.median_ns), "usual_ns": round(worst.usual_ns)}
    finding = Finding(
        "slow-link", round(worst.cost_ns), ceiling_ns, text, tuple(ranks), evidence=evidence
    )
    return finding, slow
