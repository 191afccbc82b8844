"""Give the findings their gains and remedies, and put those that matter most first."""

from dataclasses import replace

import pandas as pd

from ..analyses.facts import RunFacts
from ..bundle.summary import Finding, Straggler
from ..bundle.tables import RunTables
from ..common.text import ms
from ..common.vocabulary import ROLES
from ..replay.graph import NO_SET
from ..replay.ideal_fixes import NO_HOST
from ..replay.predictor import Predictor
from .causes import Causes
from .gains import Gains
from .remedies import Remedies

# What fits on the first screen.
_MOST_FINDINGS = 5

# A cause leads the list if fixing it gains this part of a step.
_NOTABLE_GAIN = 0.02

# A gain of at most this part of a finding's cost may be held back by slow hosts.
_LITTLE_GAIN = 0.2

# Inherited waiting is mentioned from this part of a finding's cost on.
_WORTH_A_MENTION = 0.05

# The kinds of finding that make other ranks wait. Waiting that they explain is *inherited*.
_FAULTS = {
    "straggler": "the straggler",
    "slow-stage": "the slow stage",
    "slow-link": "the slow link",
    "imbalance": "the imbalance",
}

# A step's length is convex in the durations. So to remove kernels gains at most twice as much as to
# halve them.
_WHOLE_OVER_HALF = 2


def _weight_ns(finding: Finding) -> int:
    """Return what a finding is ranked by: its gain, or where that is unknown, its cost."""
    return (finding.cost_ns or 0) if finding.gain_ns is None else finding.gain_ns


def _with_true_ceiling(finding: Finding) -> Finding:
    """Raise a finding's ceiling to what its gain implies. Without a gain, drop its scenario."""
    if finding.gain_ns is None:
        return replace(finding, scenario=None)
    bound_ns = finding.gain_ns * (_WHOLE_OVER_HALF if finding.kind == "compute" else 1)
    return replace(finding, ceiling_ns=max(finding.ceiling_ns or 0, bound_ns))


def with_true_ceilings(
    stragglers: tuple[Straggler, ...], findings: tuple[Finding, ...]
) -> tuple[Straggler, ...]:
    """Raise each straggler's ceiling to at least what the replay gains by fixing that rank."""
    gains_ns = {each.ranks: each.gain_ns or 0 for each in findings if each.kind == "straggler"}
    return tuple(
        replace(each, ceiling_ns=max(each.ceiling_ns, gains_ns.get((each.rank,), 0)))
        for each in stragglers
    )


class Ranking:
    """The ranking of one run's findings. Without a predictor, they have no gains."""

    def __init__(
        self, tables: RunTables, facts: RunFacts, causes: Causes, predictor: Predictor | None
    ) -> None:
        self._steps = tables.analysed_steps
        self._facts = facts
        self._gains = Gains(predictor, causes) if predictor else None
        self._remedies = Remedies(tables, facts, causes, predictor)
        self._slow_hosts = {each.rank for each in causes.stragglers or () if each.cause == "host"}
        kinds = {finding.kind for finding in causes.findings}
        self._faults = [words for kind, words in _FAULTS.items() if kind in kinds]

    def inherited(self, role: str) -> pd.Series | None:
        """Return by stage the part of that role's waiting that faults explain, if it is known."""
        if self._gains and not self._faults:
            return pd.Series(0.0, sorted({NO_SET, *self._facts.stages.values()}))
        shares = self._gains.inherited if self._gains else None
        return None if shares is None else shares[role]

    def _with_inherited(self, finding: Finding) -> Finding:
        if finding.kind not in ROLES or (shares := self.inherited(finding.kind)) is None:
            return finding
        stage = self._steps["rank"].map(self._facts.stages).fillna(NO_SET)
        wait_ns = self._steps[f"{finding.kind}_exposed_wait_ns"].astype(float).fillna(0)
        inherited_ns = round((wait_ns * stage.map(shares)).mean())
        text = finding.text
        if inherited_ns > _WORTH_A_MENTION * (finding.cost_ns or 0):
            text += f" Of the waiting, {ms(inherited_ns)} is due to {' and '.join(self._faults)}."
        return replace(finding, text=text, inherited_ns=inherited_ns)

    def _less_its_causes(self, symptom: Finding, causes: list[Finding]) -> Finding:
        """Take what the findings about slow hosts gain off the gain for the GPUs' empty time.

        Otherwise it would be counted twice.
        """
        of_hosts = [
            each.gain_ns or 0
            for each in causes
            if each.kind == "host-bound"
            or (each.kind == "straggler" and self._slow_hosts.intersection(each.ranks))
        ]
        if symptom.scenario != NO_HOST or symptom.gain_ns is None or not of_hosts:
            return symptom
        return replace(
            symptom,
            gain_ns=max(symptom.gain_ns - max(of_hosts), 0),
            scenario=f"{NO_HOST}, less the gain of its cause",
        )

    def _leads(self, cause: Finding) -> bool:
        is_notable = cause.gain_ns is None or cause.gain_ns >= _NOTABLE_GAIN * self._facts.step_ns
        return is_notable and cause.kind != "memory"

    def _is_behind_hosts(self, finding: Finding, leading: list[Finding]) -> bool:
        """Say whether a finding gains little because slow hosts set the pace."""
        if finding.gain_ns is None or finding.gain_ns > _LITTLE_GAIN * (finding.cost_ns or 0):
            return False
        if finding.kind == "empty" and self._slow_hosts:
            return True
        return finding.kind not in _FAULTS and any(each.kind == "host-bound" for each in leading)

    def of(self, causes: list[Finding], symptoms: list[Finding]) -> tuple[Finding, ...]:
        """Rank the findings, and add their gains and remedies.

        A hang comes first, then the causes that gain much, all others, and last those about memory.
        Only symptoms are dropped for lack of room. However small, a cause is kept: it is behind
        waits that look larger.
        """
        findings = self._gains.of(causes + symptoms) if self._gains else causes + symptoms
        findings = list(map(_with_true_ceiling, findings))
        causes, symptoms = findings[: len(causes)], findings[len(causes) :]
        symptoms = [self._less_its_causes(each, causes) for each in symptoms]
        symptoms.sort(key=lambda each: (-_weight_ns(each), -(each.cost_ns or 0)))
        slots_taken = sum(each.kind != "memory" for each in causes)
        symptoms = symptoms[: max(_MOST_FINDINGS - slots_taken, 1)]

        leading = [each for each in causes if self._leads(each)]
        leading.sort(key=lambda each: (each.kind != "hang", -_weight_ns(each)))
        rest = [each for each in causes if not self._leads(each)] + symptoms
        rest.sort(key=lambda each: (each.kind == "memory", -_weight_ns(each)))
        ordered = map(self._with_inherited, leading + rest)
        return tuple(
            self._remedies.added_to(each, self._is_behind_hosts(each, leading)) for each in ordered
        )
