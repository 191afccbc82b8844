"""The few things most worth fixing, in plain sentences."""

from typing import Any, NamedTuple

import pandas as pd

from ...common.text import ms, plural, rank_list, shorten, significant
from ...common.vocabulary import ROLES, title

_MOST = 5
_SMALLEST = 0.01  # of a step


class Finding(NamedTuple):
    kind: str
    cost_ns: float
    ceiling_ns: float | None
    text: str


def _straggler(found: list[dict[str, Any]], unit: str, unseen: bool) -> Finding:
    worst = found[0]
    who = f"Rank {worst['rank']} holds up the job"
    peers = f"the {plural(worst['peers'], 'other rank')} with the same work"
    if worst["cause"] == "host":
        text = f"{who}: its GPU sits empty ({worst['kind']}) {ms(worst['cost_ns'])} {unit} longer than on {peers}"
    else:
        top = worst["kernels"][0]
        name = shorten(top["name"], 48)
        counts = f"{top['count']:.0f} launches of {name} against {top['peer_count']:.0f}"
        how = counts if worst["kind"] == "more kernels" else f"slower kernels, mostly {name}"
        text = f"{who}: it computes {ms(worst['cost_ns'])} {unit} longer than {peers} ({how})"
    if worst["steps"] > 1:
        text += f", in {worst['slow_steps']} of {worst['steps']} steps"
    text += "."
    if found[1:]:
        text += f" Also slow: {rank_list([entry['rank'] for entry in found[1:]])}."
    if unseen:
        text += " A rank that was not recorded may be slower still."
    return Finding("straggler", worst["cost_ns"], worst["ceiling_ns"], text)


def _role(role: str, by_rank: pd.DataFrame, unit: str, partial: bool) -> Finding:
    exposed = by_rank[f"{role}_exposed_ns"]
    cost = exposed.mean()
    share = f"{ms(cost)} {unit} ({cost / by_rank['window_ns'].mean():.0%})"
    if role == "unknown":
        text = f"Communication of unknown role is exposed for {share}. The warnings say what would settle it."
        return Finding(role, cost, exposed.max(), text)
    wait, transfer = (by_rank[f"{role}_exposed_{part}_ns"].fillna(0).mean() for part in ("wait", "transfer"))
    text = f"{title(role)} communication is exposed for {share}"
    waiting = "pipeline bubble" if role == "pp" else "waiting for peers"
    if wait + transfer < cost / 2:
        text += "; how much of it is waiting is unknown, because its calls could not be matched between ranks."
    elif partial:
        text += f": at least {ms(wait)} is {waiting}; more may be waiting for ranks that were not recorded."
    else:
        rest = cost - wait - transfer
        text += f": {ms(wait)} is {waiting} and {ms(transfer)} is transfer"
        text += f"; {ms(rest)} could not be matched." if rest > 0.02 * cost else "."
    return Finding(role, cost, exposed.max(), text)


def _idle(by_rank: pd.DataFrame, unit: str) -> Finding:
    mean = by_rank.mean()
    text = f"The GPUs run no kernel for {ms(mean['empty_ns'])} {unit} ({mean['empty_ns'] / mean['window_ns']:.0%})"
    causes = {
        "starved_ns": "waiting for the host to launch",
        "copy_ns": "copies",
        "peer_copy_ns": "peer-to-peer copies",
    }
    told = [f"{ms(mean[c])} is {words}" for c, words in causes.items() if mean[c] >= 0.02 * mean["empty_ns"]]
    return Finding(
        "empty", mean["empty_ns"], by_rank["empty_ns"].max(), text + (": " if told else "") + ", ".join(told) + "."
    )


def list_findings(
    periods: pd.DataFrame,
    stepped: bool,
    stragglers: list[dict[str, Any]] | None,
    overlap: dict[str, Any] | None,
    partial_roles: set[str],
) -> list[dict[str, Any]]:
    """Costs are means over ranks.

    A ceiling is the gain if the whole cost vanished on the rank that has most of it. But a step cannot get
    shorter than the compute of its busiest rank, unless that is what is being fixed.
    """
    by_rank = periods.astype(float).groupby("rank").mean()
    mean, unit = by_rank.mean(), "per step" if stepped else "in the window"
    found = [_role(role, by_rank, unit, role in partial_roles) for role in ROLES if mean[f"{role}_exposed_ns"] > 0]
    if mean["empty_ns"] > 0:
        found.append(_idle(by_rank, unit))
    if stragglers:
        found.append(_straggler(stragglers, unit, bool(partial_roles)))
    if mean["graph_ns"] > 0:
        text = f"{ms(mean['graph_ns'])} {unit} is inside CUDA graphs traced whole. What runs there is unknown."
        found.append(Finding("graph", mean["graph_ns"], None, text))
    if overlap and overlap["cost_ns"] > 0 and overlap["coverage"] >= 0.5:
        paid = "pays" if overlap["hidden_ns"] > overlap["cost_ns"] else "does not pay"
        text = (
            f"Kernels run {significant(overlap['slowdown'])} times as long beside communication as alone. That costs "
            f"{ms(overlap['cost_ns'])} {unit}, and overlap hides {ms(overlap['hidden_ns'])}, so it {paid}."
        )
        found.append(Finding("overlap", overlap["cost_ns"], overlap["cost_ns"], text))
    found = [
        finding for finding in found if finding.cost_ns >= _SMALLEST * mean["window_ns"] or finding.kind == "straggler"
    ]
    room = by_rank["window_ns"].max() - (by_rank["compute_ns"] + by_rank["overlap_ns"]).max()
    found = [
        f._replace(ceiling_ns=min(f.ceiling_ns, room)) if f.ceiling_ns and f.kind in (*ROLES, "empty") else f
        for f in found
    ]
    # However small, a straggler keeps its place: it is the cause behind waits that look larger.
    kept = sorted(found, key=lambda finding: (finding.kind != "straggler", -finding.cost_ns))[:_MOST]
    return [
        finding._asdict()
        | {"cost_ns": round(finding.cost_ns), "ceiling_ns": finding.ceiling_ns and round(finding.ceiling_ns)}
        for finding in sorted(kept, key=lambda finding: -finding.cost_ns)
    ]
