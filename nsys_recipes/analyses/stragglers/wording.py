"""The findings for stragglers, imbalance and stalls, in words."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from ...bundle.summary import Finding, Stall, Straggler
from ...common.text import duration, ms, ms_range, plural, rank_list, some
from ..facts import RunFacts
from .comparison import Imbalance

# Further stragglers and stalls are only counted. The summary lists them all.
_MOST_STRAGGLER_FINDINGS = 3
_STALLS_IN_A_SENTENCE = 3

# Where the node tells nothing, ranks that are slow within this factor of each other go together.
_ABOUT_AS_SLOW = 1.5

# The least cost that is reported: as a part of a step, or for stalls of the time of all steps.
_SMALLEST_IMBALANCE = 0.03
_SMALLEST_STALLS = 0.01


def _grouped(stragglers: tuple[Straggler, ...], facts: RunFacts) -> list[list[Straggler]]:
    """Group the stragglers that share a node and a kind of fault, the costliest first."""
    has_several_nodes = facts.has_several_nodes
    groups: list[list[Straggler]] = []
    latest: dict[tuple[str | None, str, bool], list[Straggler]] = {}
    for straggler in stragglers:
        key = facts.hostnames[straggler.rank], straggler.kind, straggler.slowdown is None
        group = latest.get(key)
        if group and (has_several_nodes or _ABOUT_AS_SLOW * straggler.cost_ns >= group[0].cost_ns):
            group.append(straggler)
        else:
            latest[key] = [straggler]
            groups.append(latest[key])
    return groups


def _of_group(group: list[Straggler], facts: RunFacts) -> Finding:
    worst = group[0]
    ranks = sorted(each.rank for each in group)
    subject = f"Rank {worst.rank} holds up the job: it"
    longer = ms_range(group[-1].cost_ns, worst.cost_ns)
    if len(group) > 1:
        node = facts.hostnames[worst.rank]
        where = f", all on {node}," if node else ""
        subject = f"{rank_list(ranks).capitalize()}{where} hold up the job: each"
    than = "its peers" if worst.slowdown is None else "another stage's GPU would"
    does = "computes" if worst.cause == "gpu" else "leaves its GPU empty"
    text = f"{subject} {does} {longer} {facts.per} longer than {than}"
    if worst.steps > 1:
        text += f", in {worst.slow_steps} of {worst.steps} steps"
    text += f". The reason: {worst.reason}." if worst.cause == "gpu" else "."
    ceiling_ns = facts.on_any_path(pd.Series({each.rank: each.ceiling_ns for each in group}))
    evidence = {
        "excess_ns": worst.cost_ns,
        "noise_ns": worst.threshold_ns,
        "slow_steps": worst.slow_steps,
        "steps": worst.steps,
    }
    return Finding(
        "straggler", worst.cost_ns, round(ceiling_ns), text, tuple(ranks), evidence=evidence
    )


def of_stragglers(
    stragglers: tuple[Straggler, ...], facts: RunFacts, all_are_recorded: bool
) -> Iterator[Finding]:
    """Yield a finding for each of the worst slow ranks or nodes, with its own reason."""
    groups = _grouped(stragglers, facts)
    findings = [_of_group(group, facts) for group in groups[:_MOST_STRAGGLER_FINDINGS]]
    further = sum(map(len, groups[_MOST_STRAGGLER_FINDINGS:]))
    for finding in findings:
        text = finding.text
        if finding is findings[0] and not all_are_recorded:
            text += " A rank that was not recorded may be slower still."
        if finding is findings[-1] and further:
            text += f" summary.json has {plural(further, 'more slow rank')}."
        yield replace(finding, text=text)


def worst_imbalance(imbalances: tuple[Imbalance, ...], facts: RunFacts) -> Imbalance | None:
    """Return the costliest imbalance, if it is worth a finding."""
    is_notable = imbalances and imbalances[0].cost_ns >= _SMALLEST_IMBALANCE * facts.step_ns
    return imbalances[0] if is_notable else None


def of_imbalance(imbalance: Imbalance, facts: RunFacts) -> Finding:
    """Word an imbalance. No rank is at fault for what it is given."""
    who = "each step's busiest rank" if imbalance.rank is None else f"rank {imbalance.rank}"
    what = "The experts' load" if imbalance.is_of_experts else "The ranks' data"
    text = (
        f"{what} is uneven: {who} computes {ms(imbalance.busiest_ns)} {facts.per}, against a mean "
        f"of {ms(imbalance.mean_ns)}. The sign: {imbalance.reason}."
    )
    return Finding(
        "imbalance",
        round(imbalance.cost_ns),
        round(facts.room_ns + facts.busiest_ns - imbalance.mean_ns),
        text,
        () if imbalance.rank is None else (imbalance.rank,),
        evidence={"busiest_ns": round(imbalance.busiest_ns), "mean_ns": round(imbalance.mean_ns)},
    )


def _what_happened(stall: Stall) -> str:
    who = rank_list(stall.ranks) if stall.ranks else "all ranks"
    return {
        "host": f"the GPU sits empty on {who}",
        "gpu": f"kernels run that much longer on {who}",
        "start": f"the first kernel of {who} comes only then, as when a profiler is slow to start",
        "communication": "all recorded ranks spend it in communication",
    }[stall.cause]


def _in_short(stall: Stall) -> str:
    who = f"{rank_list(stall.ranks)}, " if stall.ranks else ""
    return f"step {stall.step} ({who}{duration(stall.length_ns)})"


def of_stalls(stalls: tuple[Stall, ...], facts: RunFacts, step_count: int) -> Iterator[Finding]:
    """Yield at most one finding for all stalls, which is about the longest."""
    total_ns = sum(stall.length_ns for stall in stalls)
    if not stalls or total_ns < _SMALLEST_STALLS * step_count * facts.step_ns:
        return
    worst, *others = stalls
    text = f"Step {worst.step} stalls for {duration(worst.length_ns)}: {_what_happened(worst)}."
    if others:
        text += f" Also {some(list(map(_in_short, others)), _STALLS_IN_A_SENTENCE)}."
        text += f" That is {len(stalls)} of {step_count} steps, and {duration(total_ns)} in all."
    text += " The other figures leave stalls out."
    ranks = tuple(sorted({rank for stall in stalls for rank in stall.ranks}))
    evidence = {"stalls": len(stalls), "steps": step_count, "total_ns": total_ns}
    yield Finding("stall", worst.length_ns, total_ns, text, ranks, evidence=evidence)
