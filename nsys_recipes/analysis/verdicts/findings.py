"""The few things most worth fixing, in plain sentences.

A cost is a mean over ranks. A ceiling is the gain if the whole cost vanished on the rank that has
most of it. But a step cannot get shorter than the compute of its busiest rank, unless that is what
is being fixed.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...common.arrays import as_floats
from ...common.text import ms, plural, rank_list, shorten, significant
from ...common.vocabulary import ROLES, title
from ...results.summary import Finding, OverlapEffect, Straggler
from ...results.tables import RunTables

# What fits on the first screen, and the part of a step below which nobody would act.
_MOST_FINDINGS = 5
_SMALLEST_COST = 0.01

# Within a sentence, a part of the cost is mentioned from this share on.
_WORTH_A_MENTION = 0.02

# A statement about a whole needs evidence from this part of it.
_ENOUGH_EVIDENCE = 0.5

# Leaves room for the rest of the sentence on a terminal's line.
_KERNEL_NAME_WIDTH = 48

_CAUSES_OF_EMPTY = {
    "starved_ns": "waiting for the host to launch",
    "copy_ns": "copies",
    "peer_copy_ns": "peer-to-peer copies",
}


class _Candidate(NamedTuple):
    """A finding before it is rounded."""

    kind: str
    cost_ns: float
    ceiling_ns: float | None
    text: str


class _Findings:
    """Words the findings of one run."""

    def __init__(self, tables: RunTables, partly_recorded: set[str]) -> None:
        self._by_rank = as_floats(tables.periods).groupby("rank").mean()
        self._mean = self._by_rank.mean()
        self._per = "in the window" if tables.steps.empty else "per step"
        self._partly_recorded = partly_recorded
        busiest_ns = (self._by_rank["compute_ns"] + self._by_rank["overlap_ns"]).max()
        self._room_ns = self._by_rank["window_ns"].max() - busiest_ns
        self.step_ns = self._mean["window_ns"]

    def _amount(self, ns: float) -> str:
        return f"{ms(ns)} {self._per} ({ns / self.step_ns:.0%})"

    def _of_column(self, kind: str, column: str, text: str) -> _Candidate:
        ceiling_ns = min(self._by_rank[column].max(), self._room_ns)
        return _Candidate(kind, self._mean[column], ceiling_ns, text)

    def _role_text(self, role: str, cost_ns: float) -> str:
        if role == "unknown":
            return (
                f"Communication of unknown role is exposed for {self._amount(cost_ns)}. "
                "The warnings say what would settle it."
            )
        opening = f"{title(role)} communication is exposed for {self._amount(cost_ns)}"
        wait_ns = self._by_rank[f"{role}_exposed_wait_ns"].fillna(0).mean()
        transfer_ns = self._by_rank[f"{role}_exposed_transfer_ns"].fillna(0).mean()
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

    def _empty_text(self, cost_ns: float) -> str:
        text = f"The GPUs run no kernel for {self._amount(cost_ns)}"
        causes = [
            f"{ms(self._mean[column])} is {words}"
            for column, words in _CAUSES_OF_EMPTY.items()
            if self._mean[column] >= _WORTH_A_MENTION * cost_ns
        ]
        return f"{text}: {', '.join(causes)}." if causes else f"{text}."

    def of_time(self) -> Iterator[_Candidate]:
        """One for each slice of the pie other than compute."""
        for role in ROLES:
            column = f"{role}_exposed_ns"
            if self._mean[column] > 0:
                yield self._of_column(role, column, self._role_text(role, self._mean[column]))
        if (empty_ns := self._mean["empty_ns"]) > 0:
            yield self._of_column("empty", "empty_ns", self._empty_text(empty_ns))
        if (graph_ns := self._mean["graph_ns"]) > 0:
            text = (
                f"{ms(graph_ns)} {self._per} is inside CUDA graphs traced whole. "
                "What runs there is unknown."
            )
            yield _Candidate("graph", graph_ns, None, text)

    def of_overlap(self, effect: OverlapEffect) -> _Candidate:
        pays = "pays" if effect.hidden_ns > effect.cost_ns else "does not pay"
        text = (
            f"Kernels run {significant(effect.slowdown)} times as long beside communication as "
            f"alone. That costs {ms(effect.cost_ns)} {self._per}, and overlap hides "
            f"{ms(effect.hidden_ns)}, so it {pays}."
        )
        return _Candidate("overlap", effect.cost_ns, effect.cost_ns, text)

    def _symptom(self, straggler: Straggler) -> str:
        longer = f"{ms(straggler.cost_ns)} {self._per} longer"
        peers = f"the {plural(straggler.peers, 'other rank')} with the same work"
        if not straggler.kernels:
            return f"its GPU sits empty ({straggler.kind}) {longer} than on {peers}"
        worst = straggler.kernels[0]
        name = shorten(worst.name, _KERNEL_NAME_WIDTH)
        detail = f"slower kernels, mostly {name}"
        if straggler.kind == "more kernels":
            detail = f"{worst.count:.0f} launches of {name} against {worst.peer_count:.0f}"
        return f"it computes {longer} than {peers} ({detail})"

    def of_stragglers(self, stragglers: tuple[Straggler, ...]) -> _Candidate:
        """One for all of them, about the worst."""
        worst, *others = stragglers
        text = f"Rank {worst.rank} holds up the job: {self._symptom(worst)}"
        if worst.steps > 1:
            text += f", in {worst.slow_steps} of {worst.steps} steps"
        text += "."
        if others:
            text += f" Also slow: {rank_list([other.rank for other in others])}."
        if self._partly_recorded:
            text += " A rank that was not recorded may be slower still."
        return _Candidate("straggler", worst.cost_ns, worst.ceiling_ns, text)


def list_findings(
    tables: RunTables,
    stragglers: tuple[Straggler, ...] | None,
    overlap: OverlapEffect | None,
    partly_recorded: set[str],
) -> tuple[Finding, ...]:
    """Costliest first. `partly_recorded` are the roles of which some members were not recorded."""
    findings = _Findings(tables, partly_recorded)
    candidates = list(findings.of_time())
    if overlap and overlap.cost_ns > 0 and overlap.coverage >= _ENOUGH_EVIDENCE:
        candidates.append(findings.of_overlap(overlap))
    candidates = [each for each in candidates if each.cost_ns >= _SMALLEST_COST * findings.step_ns]
    candidates.sort(key=lambda each: -each.cost_ns)
    # However small, a straggler keeps its place: it is the cause behind waits that look larger.
    if stragglers:
        candidates.insert(0, findings.of_stragglers(stragglers))
    kept = sorted(candidates[:_MOST_FINDINGS], key=lambda each: -each.cost_ns)
    return tuple(
        Finding(kind, round(cost_ns), None if ceiling_ns is None else round(ceiling_ns), text)
        for kind, cost_ns, ceiling_ns, text in kept
    )
