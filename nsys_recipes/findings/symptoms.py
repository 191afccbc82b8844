"""The findings about the parts of a step, in plain sentences.

A cost is a mean over ranks and steady steps. A ceiling is the gain if the whole cost vanished on
the rank of each stage that has most of it. But a step cannot get shorter than the compute of its
busiest rank, unless that is what is being fixed.
"""

from collections.abc import Iterator

from ..analyses.compute.efficiency import of_compute
from ..analyses.facts import RunFacts
from ..analyses.host.wording import main_idle_cause, why_empty
from ..analyses.tables import Measured
from ..bundle.summary import Finding, OverlapEffect
from ..bundle.tables import RunTables
from ..common.arrays import as_floats
from ..common.text import ms, significant
from ..common.vocabulary import CAUSED_BY_THE_HOST, ROLES, title
from ..replay.ideal_fixes import NO_BUBBLE, NO_COPIES, NO_HOST

# The part of a step below which nobody would act.
_SMALLEST_COST = 0.01

# Within a sentence, a part of the cost is mentioned from this share on.
_WORTH_A_MENTION = 0.02

# A statement about a whole needs evidence from this part of it.
_ENOUGH_EVIDENCE = 0.5

# The scenario that fixes empty time, by its main cause. A replay cannot fix the other causes.
_FIXES_EMPTY = dict.fromkeys(CAUSED_BY_THE_HOST, NO_HOST) | {"copy": NO_COPIES}


class _Findings:
    """A writer of the findings about one run's time."""

    def __init__(self, tables: RunTables, facts: RunFacts, partly_recorded: set[str]) -> None:
        steps = as_floats(tables.analysed_steps)
        self._by_rank = steps.groupby("rank").mean()
        self._mean = steps.mean()
        self._split = steps.filter(like="_exposed_").fillna(0).mean()
        self._tables = tables
        self._facts = facts
        self._partly_recorded = partly_recorded

    def _of_column(self, kind: str, column: str, text: str, scenario: str | None) -> Finding:
        """Make a finding whose cost is the mean of that column of the analysed steps."""
        ceiling_ns = min(self._facts.on_any_path(self._by_rank[column]), self._facts.room_ns)
        return Finding(kind, round(self._mean[column]), round(ceiling_ns), text, scenario=scenario)

    def _role_text(self, role: str, cost_ns: float) -> str:
        if role == "unknown":
            return (
                f"Communication of unknown role is exposed for {self._facts.amount(cost_ns)}. "
                "The warnings say what would settle it."
            )
        opening = f"{title(role)} communication is exposed for {self._facts.amount(cost_ns)}"
        wait_ns = self._split[f"{role}_exposed_wait_ns"]
        transfer_ns = self._split[f"{role}_exposed_transfer_ns"]
        waiting = "pipeline bubble" if role == "pp" else "waiting for peers"
        if wait_ns + transfer_ns < _ENOUGH_EVIDENCE * cost_ns:
            return (
                f"{opening}; how much of it is waiting is unknown, because its calls could not be "
                "matched between ranks."
            )
        if role in self._partly_recorded:
            return (
                f"{opening}: at least {ms(wait_ns)} is {waiting}; more may be waiting for ranks "
                "that were not recorded."
            )
        text = f"{opening}: {ms(wait_ns)} is {waiting} and {ms(transfer_ns)} is transfer"
        unmatched_ns = cost_ns - wait_ns - transfer_ns
        if unmatched_ns > _WORTH_A_MENTION * cost_ns:
            text += f"; {ms(unmatched_ns)} could not be matched"
        return f"{text}."

    def of_time(self) -> Iterator[Finding]:
        """Yield a finding for each part of a step other than compute: roles, Empty and graphs."""
        for role in ROLES:
            column = f"{role}_exposed_ns"
            if self._mean[column] > 0:
                text = self._role_text(role, self._mean[column])
                scenario = NO_BUBBLE if role == "pp" else f"{role}=0"
                yield self._of_column(role, column, text, scenario)
        if (empty_ns := self._mean["empty_ns"]) > 0:
            text = f"The GPUs run no kernel for {self._facts.amount(empty_ns)}"
            fix = _FIXES_EMPTY.get(main_idle_cause(self._tables))
            yield self._of_column("empty", "empty_ns", text + why_empty(self._tables), fix)
        if (graph_ns := self._mean["graph_ns"]) > 0:
            text = (
                f"{ms(graph_ns)} {self._facts.per} is inside CUDA graphs traced whole. "
                "What runs there is unknown."
            )
            yield Finding("graph", round(graph_ns), None, text)

    def of_overlap(self, effect: OverlapEffect) -> Finding:
        pays = "pays" if effect.hidden_ns > effect.cost_ns else "does not pay"
        text = (
            f"Kernels run {significant(effect.slowdown)} times as long beside communication as "
            f"alone. That costs {ms(effect.cost_ns)} {self._facts.per}, and overlap hides "
            f"{ms(effect.hidden_ns)}, so it {pays}."
        )
        return Finding("overlap", effect.cost_ns, effect.cost_ns, text)


def list_symptoms(
    tables: Measured, facts: RunFacts, overlap: OverlapEffect | None, partly_recorded: set[str]
) -> list[Finding]:
    """List the findings about where a step's time goes, if they cost enough to act on.

    `partly_recorded` are the roles with unrecorded members.
    """
    findings = _Findings(tables, facts, partly_recorded)
    symptoms = [*findings.of_time(), *of_compute(tables, facts)]
    if overlap and overlap.cost_ns > 0 and overlap.coverage >= _ENOUGH_EVIDENCE:
        symptoms.append(findings.of_overlap(overlap))
    return [each for each in symptoms if (each.cost_ns or 0) >= _SMALLEST_COST * facts.step_ns]
