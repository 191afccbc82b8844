"""Turn proposals into findings: give each its gain, drop those that gain little, and order them."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from ..bundle.summary import Finding
from ..common.decisions import at_least, deciding
from ..common.vocabulary import MEASURED
from ..replay.ranges import Gain
from .fixes.diagnosis import Diagnosis
from .fixes.fix import Proposal
from .gains import Gains

# Nobody would act for less than this part of a step.
_SMALLEST_GAIN = 0.01

# These kinds of finding say that something is wrong, and lead the list if fixing them gains that
# part of a step. Every job has a little empty time, so that needs more.
_FAULTS = dict.fromkeys(("straggler", "imbalance", "slow-stage", "slow-link", "stall"), 0.02)
_FAULTS |= {"host-bound": 0.02, "late-peer": 0.02, "empty": 0.05}

# A fix that gains less than this part of its cost may be hidden by the first fix. It counts as
# hidden if it gains so many times as much once that is made.
_LITTLE_OF_ITS_COST = 0.25
_HIDDEN_FACTOR = 2

_HELD_BACK = "With the fix, delays that the trace does not explain would set the pace."


class _Tier(IntEnum):
    """The groups in which findings are listed. Within each, they go by gain."""

    HANG = 0
    FAULT = 1
    FIX = 2
    UNKNOWN_GAIN = 3
    ANOTHER_BATCH = 4  # a fix that changes the global batch
    COST = 5  # no fix has its evidence
    MEMORY = 6


class _Priced(NamedTuple):
    """A proposal with its gain, which is None if unknown. Without a fix, that is a ceiling."""

    proposal: Proposal
    gain: Gain | None
    after: "_Priced | None" = None

    @property
    def weight_ns(self) -> int:
        """What it is ranked by: its gain, or where that is unknown, its cost."""
        return self.gain.ns if self.gain else self.proposal.finding.cost_ns or 0


def _is_explained(cost: Finding, priced: Sequence[_Priced]) -> bool:
    """Say whether most of a plain cost is in findings that have a fix."""
    covering = (each.proposal.finding for each in priced if cost.kind in each.proposal.covers)
    return 2 * sum(each.cost_ns or 0 for each in covering) >= (cost.cost_ns or 0)


def _ceiling_ns(finding: Finding, gain: Gain) -> int | None:
    """Keep a ceiling unless the gain disproves it. The recorded ranks can have less than others."""
    return finding.ceiling_ns if gain.ns <= (finding.ceiling_ns or 0) else None


class Ranking:
    """The ranking of one run's findings. Without a predictor, few have gains."""

    def __init__(self, run: Diagnosis) -> None:
        self._run = run
        self._has_stand_ins = run.measured.unseen_waits is not None
        self._gains = Gains(run.predictor) if run.predictor else None
        unprofiled_ns = max(round(run.facts.step_ns) - (run.profiler_ns or 0), 1)
        self._step_ns = run.predictor.step_ns if run.predictor else unprofiled_ns

    def _tier(self, priced: _Priced) -> _Tier:
        proposal, kind = priced.proposal, priced.proposal.finding.kind
        if kind in ("hang", "memory"):
            return _Tier[kind.upper()]
        is_plain_cost = proposal.fix is None and (kind == "empty" or kind not in _FAULTS)
        if is_plain_cost:
            return _Tier.COST
        is_a_fault = kind in _FAULTS and not proposal.is_no_fault
        if is_a_fault and priced.weight_ns >= _FAULTS[kind] * self._step_ns:
            return _Tier.FAULT
        if priced.gain is None:
            return _Tier.UNKNOWN_GAIN
        return _Tier.ANOTHER_BATCH if proposal.changes_the_batch else _Tier.FIX

    def _in_order(self, priced: Sequence[_Priced]) -> list[_Priced]:
        """Sort by tier and weight. A fix never comes before the one that it supposes."""

        def place(each: _Priced) -> tuple[int, int, bool]:
            own = self._tier(each), -each.weight_ns, False
            return max(own, (*place(each.after)[:2], True)) if each.after else own

        return sorted(priced, key=lambda each: (place(each), -each.weight_ns))

    def _is_worth_it(self, priced: _Priced) -> bool:
        finding, fix = priced.proposal.finding, priced.proposal.fix
        if finding.kind in ("hang", "stall", "memory"):
            return True
        with deciding(f"Whether {fix.name if fix else finding.kind} is worth a finding"):
            return at_least("its share of a step", priced.weight_ns / self._step_ns, _SMALLEST_GAIN)

    def _alone(self, proposals: Sequence[Proposal]) -> list[_Priced]:
        gains = self._gains.alone(proposals) if self._gains else [None] * len(proposals)
        most_ns = max(round(self._step_ns - self._run.facts.busiest_ns), 0)  # compute stays
        return [
            _Priced(each, Gain(min(each.gain.ns, most_ns)) if each.gain else gain)
            for each, gain in zip(proposals, gains)
        ]

    def _with_needs(self, priced: list[_Priced], gains: Gains) -> list[_Priced]:
        """Give a fix that needs another its gain after that one."""
        by_fix = {
            each.proposal.fix.name: each for each in priced if each.proposal.fix and each.gain
        }
        done = []
        for each in priced:
            first = by_fix.get(each.proposal.needs.name) if each.proposal.needs else None
            if first and self._is_worth_it(first):
                (gain,) = gains.after(first.proposal, [each.proposal])
                done.append(_Priced(each.proposal, gain, first))
            else:
                done.append(each)
        return done

    def _with_hidden(self, priced: list[_Priced], gains: Gains) -> list[_Priced]:
        """Give each fix that the first one hides its gain after that."""
        fixes = [each for each in self._in_order(priced) if each.proposal.fix and each.gain]
        fixes = [each for each in fixes if not each.after and not each.proposal.changes_the_batch]
        first = next(filter(self._is_worth_it, fixes), None)
        if first is None:
            return priced
        suspects = [
            each
            for each in fixes
            if each is not first
            and each.weight_ns < _LITTLE_OF_ITS_COST * (each.proposal.finding.cost_ns or 0)
        ]
        later = gains.after(first.proposal, [each.proposal for each in suspects])
        hidden = {
            id(each): _Priced(each.proposal, gain, first)
            for each, gain in zip(suspects, later)
            if gain and gain.ns > _HIDDEN_FACTOR * each.weight_ns
        }
        return [hidden.get(id(each), each) for each in priced]

    def _with_joint_stragglers(self, priced: list[_Priced], gains: Gains) -> list[_Priced]:
        """Keep stragglers that only gain if all are fixed. The gain of each is then unknown."""
        slow = [each for each in priced if each.proposal.finding.kind == "straggler"]
        if len(slow) <= 1 or any(map(self._is_worth_it, slow)):
            return priced
        (joint,) = gains.together([[each.proposal for each in slow]])
        if not self._is_worth_it(slow[0]._replace(gain=joint)):
            return priced
        others = [each for each in priced if each.proposal.finding.kind != "straggler"]
        return others + [each._replace(gain=None, after=None) for each in slow]

    def _finding(self, priced: _Priced) -> Finding:
        proposal, gain, after = priced
        finding, fix = proposal.finding, proposal.fix
        finding = replace(finding, basis=finding.basis or MEASURED)
        if fix is None:
            ceiling_ns = gain.ns if gain else finding.ceiling_ns
            return replace(finding, ceiling_ns=ceiling_ns, fix=None)
        finding = replace(
            finding,
            fix=fix.name,
            remedy=finding.remedy or fix.remedy,
            setting=finding.setting or fix.setting_in(self._run.job.framework),
        )
        if gain is None:
            is_held_back = self._gains is not None and proposal.change is not None
            is_held_back &= finding.basis == MEASURED  # else it may have needed unrecorded ranks
            caveats = [_HELD_BACK if is_held_back else None, finding.caveat]
            return replace(finding, scenario=None, caveat=" ".join(filter(None, caveats)) or None)
        before_ns = self._step_ns - (after.weight_ns if after else 0)
        low_ns, high_ns = gain.range_ns(proposal.error or fix.error, before_ns)
        exceeds_its_cost = gain.ns > (finding.cost_ns or 0)
        return replace(
            finding,
            ceiling_ns=_ceiling_ns(finding, gain) if self._has_stand_ins else finding.ceiling_ns,
            gain_ns=gain.ns,
            gain_low_ns=max(low_ns, 0),
            gain_high_ns=high_ns,
            step_before_ns=before_ns,
            after=after.proposal.fix.name if after and after.proposal.fix else None,
            caveat=finding.caveat or (self._beyond_the_cost(finding) if exceeds_its_cost else None),
        )

    def _beyond_the_cost(self, finding: Finding) -> str:
        """Say in a few words why a gain exceeds its cost."""
        if finding.kind == "straggler":
            return "The rank then both computes and launches as its peers do."
        is_of_hosts = finding.kind in ("empty", "host-bound")
        if self._run.facts.stages and not is_of_hosts:
            return "The pipeline's bubble shrinks with it."
        if is_of_hosts or len(self._run.by_rank) == 1:
            return "The host also gets further ahead, so other gaps close."
        return "The slowest rank has more of it than the mean."

    def of(self, proposals: Sequence[Proposal], costs: Sequence[Proposal]) -> tuple[Finding, ...]:
        """Rank the proposed fixes, and those of the plain `costs` that no such fix explains."""
        priced = self._alone(proposals)
        if self._gains:
            for revise in (self._with_needs, self._with_hidden, self._with_joint_stragglers):
                priced = revise(priced, self._gains)
        priced = list(filter(self._is_worth_it, priced))
        plain = self._alone([each for each in costs if not _is_explained(each.finding, priced)])
        priced += filter(self._is_worth_it, plain)
        return tuple(map(self._finding, self._in_order(priced)))
