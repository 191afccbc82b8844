"""Decide the roles of a job's communicators together.

Each begins with the clues of its own members. The grid of ranks then adds three kinds of evidence:
groups that tile the ranks alike have one role; TP, PP and DP run along different axes; and
communicators over the same ranks can share one role.
"""

from collections import Counter
from collections.abc import Hashable
from itertools import chain

import numpy as np

from ...common.decisions import are_logged, deciding, note
from ...common.vocabulary import title
from ...trace.model import Op
from ..ranks.job import Job
from .clues import ANY_ROLE, Case, Clue, clues_in, not_one_of, one_of, open_case
from .communicators import BY_ID, PAIR, UNSETTLED, Communicator, Verdict
from .shape import pipelines_of


def own_case(communicator: Communicator) -> Case:
    """Make a communicator's case from its stated role, or else from its members' behaviour.

    If the members conflict, as one with a short capture can, the clues of the majority count.
    """
    if communicator.verdict != UNSETTLED:
        return Case(frozenset([communicator.role]), (communicator.verdict.why,))
    members = communicator.members
    votes = Counter(chain.from_iterable(clues_in(each.endpoint.behaviour) for each in members))
    case = open_case(communicator.op).given(votes)
    if case.roles:
        return case
    of_majority = [clue for clue, count in votes.items() if 2 * count > len(members)]
    return open_case(communicator.op).given(of_majority)


def open_roles(communicator: Communicator) -> frozenset[str]:
    """Return the roles that a communicator of unknown role may have. With a conflict, all do."""
    return own_case(communicator._replace(verdict=UNSETTLED)).roles or ANY_ROLE


def _tiling(communicator: Communicator) -> Hashable:
    """Return a key that is equal for groups of one shape that carry the same kind of traffic."""
    seen = communicator.behaviour
    shape = tuple(rank - communicator.ranks[0] for rank in communicator.ranks)
    return shape, communicator.size, seen.op, bool(seen.reductions), bool(seen.gathers)


class _Grid:
    """The cases of all communicators, in their order, and the rules that narrow them together."""

    def __init__(self, job: Job, communicators: list[Communicator]) -> None:
        self._job = job
        self._communicators = communicators
        self.cases = [own_case(each) for each in communicators]
        self._unstated = [
            index for index, each in enumerate(communicators) if each.verdict == UNSETTLED
        ]

    def _settled(self) -> list[Communicator]:
        """Return the communicators whose case is settled so far, each with that role."""
        return [
            each._replace(verdict=Verdict(case.role, "", ""))
            for each, case in zip(self._communicators, self.cases)
            if case.role
        ]

    def _narrow(self, index: int, clue: Clue) -> None:
        if self.cases[index].is_open:
            self.cases[index] = self.cases[index].given([clue])

    def pool_tilings(self) -> None:
        """Pool the evidence of groups of one shape that share no rank, as they lie along one axis.

        Members that come from timing are too unsure for that.
        """
        families: dict[Hashable, list[int]] = {}
        for index, each in enumerate(self._communicators):
            has_shape = each.found_by == BY_ID and len(each.ranks) > 1
            if has_shape and self.cases[index].role != "other":
                families.setdefault(_tiling(each), []).append(index)
        unstated = set(self._unstated)
        for family in families.values():
            ranks = [rank for index in family for rank in self._communicators[index].ranks]
            if len(ranks) > len(set(ranks)):
                continue
            allowed = [self.cases[index].roles for index in family if self.cases[index].roles]
            common = frozenset.intersection(*allowed) if allowed else frozenset()
            why = f"groups that tile the ranks alike {'show it' if common else 'differ from it'}"
            for index in unstated.intersection(family):
                self.cases[index] = self.cases[index].given([Clue(common, why)])

    def cross_pipelines(self) -> None:
        """Use the pipelines to decide which communicators of collectives can have the role PP.

        Tied embeddings are reduced between two stages of one pipeline, and nothing else is.
        """
        pipelines = pipelines_of(self._job, self._settled())
        may_be_a_stage = {
            rank
            for each, case in zip(self._communicators, self.cases)
            if each.op != Op.ALL_REDUCE and "pp" in case.roles
            for rank in each.recorded
        }
        for index in self._unstated:
            each = self._communicators[index]
            if each.op != Op.ALL_REDUCE:
                continue
            first, last = each.ranks[0], each.ranks[-1]
            if first not in may_be_a_stage:
                self._narrow(index, not_one_of("pp"))
            elif each.found_by != BY_ID:
                continue  # a stage's ranks reach their embeddings together, which fools timing
            elif max(each.size or 0, len(each.ranks)) > PAIR:
                self._narrow(index, not_one_of("pp"))
            elif first != last and last in pipelines.get(first, ()):
                why = "its members are stages of one pipeline, as for tied embeddings"
                self._narrow(index, one_of("pp other", why))
            elif first != last and first in pipelines and not self._job.missing:
                self._narrow(index, not_one_of("pp"))

    def cross_tensor_groups(self) -> None:
        """Use the settled TP groups to rule out roles of other communicators.

        A rank has one TP group, whose members hold different weights. Experts break both rules.
        """
        settled = self._settled()
        if any(each.role == "ep" for each in settled):
            return
        tp_group = {
            rank: each.ranks
            for each in settled
            if each.role == "tp" and len(each.ranks) > 1
            for rank in each.ranks
        }
        for index in self._unstated:
            each = self._communicators[index]
            first, *others = each.ranks
            if not others or first not in tp_group:
                continue
            is_tp_group = each.ranks == tp_group[first]
            if not is_tp_group:
                self._narrow(index, not_one_of("tp"))
            # TP keeps its members in step, so timing can take their DP groups for one.
            if is_tp_group or (each.found_by == BY_ID and set(others) & set(tp_group[first])):
                self._narrow(index, not_one_of("dp cp pp"))

    def share_roles(self) -> None:
        """Give an open communicator the role of a settled one over the same ranks, if it fits.

        ZeRO-3 gathers on one communicator, and reduces on another over the same ranks.
        """
        roles_over: dict[tuple[int, ...], set[str]] = {}
        for each in self._settled():
            if len(each.ranks) > 1 and each.role != "other":
                roles_over.setdefault(each.ranks, set()).add(each.role)
        for index in self._unstated:
            each, case = self._communicators[index], self.cases[index]
            roles = roles_over.get(each.ranks, set())
            may_be_embeddings = each.found_by != BY_ID and case.reasons and "pp" in case.roles
            if len(roles) == 1 and roles <= case.roles and not may_be_embeddings:
                why = f"the same ranks form a {title(min(roles))} group"
                self._narrow(index, Clue(frozenset(roles), why))


def _unsettled(case: Case) -> Verdict:
    """Make the verdict "unknown", with the evidence that conflicts or leaves several roles."""
    if not case.roles:
        return UNSETTLED._replace(why=f"the evidence conflicts: {'; '.join(case.reasons)}")
    if not case.reasons:
        return UNSETTLED
    choices = " or ".join(sorted(map(title, case.roles)))
    return UNSETTLED._replace(why=f"{choices}: {'; '.join(case.reasons)}")


def verdict_of(communicator: Communicator, case: Case) -> Verdict:
    """Turn a case into a verdict with its evidence in words. A stated role keeps its verdict."""
    if communicator.verdict != UNSETTLED:
        return communicator.verdict
    if not case.role:
        return _unsettled(case)
    reasons = list(reversed(case.reasons))  # the one that decided comes first
    if per_step := communicator.behaviour.per_step:
        reasons.append(f"{round(per_step, 1):g} a step")
    strides = set(np.diff(communicator.ranks).tolist())
    if len(strides) == 1 and case.role != "other":
        reasons.append(f"rank stride {min(strides)}")
    # TP belongs on adjacent ranks, which share the fastest links.
    is_misplaced = case.role == "tp" and communicator.complete and strides != {1}
    is_reliable = communicator.found_by == BY_ID and not is_misplaced
    return Verdict(case.role, "medium" if is_reliable else "low", "; ".join(reasons))


def _log_clues(communicator: Communicator) -> None:
    """Go through each member's clues once more, for --verbose."""
    for member in communicator.members:
        with deciding(f"Role of {communicator.name}, on rank {member.rank.number}"):
            for clue in clues_in(member.endpoint.behaviour):
                if clue.why:
                    note(f"{' or '.join(sorted(clue.allows)) or 'unknown'}, as {clue.why}")


def decide_together(job: Job, communicators: list[Communicator]) -> list[Communicator]:
    """Give a verdict to each communicator that has none."""
    for communicator in communicators:
        if are_logged() and communicator.verdict == UNSETTLED:
            _log_clues(communicator)
    grid = _Grid(job, communicators)
    if job.coherent:
        grid.pool_tilings()
    grid.cross_pipelines()
    if job.coherent:
        grid.cross_tensor_groups()
        grid.share_roles()
    return [each.judged(verdict_of(each, case)) for each, case in zip(communicators, grid.cases)]
