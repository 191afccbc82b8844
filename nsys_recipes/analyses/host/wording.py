"""Why the GPUs sit empty, in words, and whether the hosts set the pace."""

from collections.abc import Collection
from dataclasses import replace

from ...bundle import paths
from ...bundle.step_means import per_rank, per_step
from ...bundle.summary import Finding, Straggler
from ...bundle.tables import RunTables
from ...common.arrays import as_floats
from ...common.text import ms, ms_range
from ...common.vocabulary import CAUSED_BY_THE_HOST, IDLE_WORDS
from ...replay.ideal_fixes import NO_HOST
from ..facts import RunFacts

# A cause is named from this part of Empty on.
_WORTH_A_MENTION = 0.1

# A host that needs this part of its GPU's time is about as slow: any hiccup empties the queue.
_ABOUT_AS_SLOW = 0.9

# That only matters if some GPU waits for its host for this part of a step.
_LEAST_STARVED = 0.05

# A range that launches much has much of Empty. It is only named with this many times its share.
_OUT_OF_PROPORTION = 1.25


def _where(run: RunTables, ranks: Collection[int]) -> str:
    """Name in a sentence the place in the program that has much of those ranks' Empty, if any."""
    idle = run.idle[run.idle["rank"].isin(ranks)]
    step_count = max(run.analysed_steps["rank"].isin(ranks).sum(), 1)
    found = paths.main_place(idle.set_index("place")["step_ns"] / step_count)
    if found is None:
        return ""
    place, ns = found
    kernels = run.ranges.set_index("path")["kernels"]
    its_launches = kernels.get(place, 0) / max(run.classes["count"].sum(), 1)
    if ns * step_count < _OUT_OF_PROPORTION * its_launches * idle["step_ns"].sum():
        return ""
    words = paths.in_words(place, 1 if place in kernels else 2)
    return f" Of the empty time, {ms(ns)} is {words}."


def main_idle_cause(run: RunTables) -> str:
    """Return the cause that has most of Empty."""
    return str(next(iter(per_step(run, run.idle, "cause").index), "unknown"))


def why_empty(run: RunTables) -> str:
    """Write the end of a sentence about Empty: its causes, and then its place in the program."""
    times = per_step(run, run.idle, "cause")
    least_ns = _WORTH_A_MENTION * times.sum()
    after_sync_ns = per_step(run, run.idle, "cause", "step_after_sync_ns").sum()
    phrases = []
    for cause, ns in times[times >= least_ns].drop("unknown", errors="ignore").items():
        phrases.append(f"{ms(ns)} is {IDLE_WORDS[cause]}")
        if cause == "host" and after_sync_ns >= least_ns:
            phrases[-1] += f" ({ms(after_sync_ns)} just after blocking calls)"
    return (f": {', '.join(phrases)}." if phrases else ".") + _where(run, run.ranks["rank"])


def _host_bound(run: RunTables, facts: RunFacts) -> Finding | None:
    """Make the finding `host-bound`, if all hosts need about as long for a step as their GPUs.

    A GPU's own time leaves out its waiting, for the host or for peers. Where a host's calls are not
    recorded, it has at least needed the time that its GPU starved.
    """
    if run.steps.empty or run.launches.empty or run.idle.empty:
        return None
    mean = as_floats(run.analysed_steps).fillna(0).groupby("rank").mean()
    waiting_ns = mean.filter(like="_exposed_wait_ns").sum(axis=1)
    gpu_ns = mean["window_ns"] - mean["empty_ns"] - waiting_ns
    host_ns = run.launches.set_index("rank")["host_ns"].astype(float).reindex(mean.index)
    host_ns = host_ns.fillna(mean["starved_ns"])
    all_are_slow = (host_ns >= _ABOUT_AS_SLOW * gpu_ns).all()
    cost_ns = per_rank(run, run.idle, "cause").filter(CAUSED_BY_THE_HOST).sum(axis=1).max()
    if not all_are_slow or cost_ns < _LEAST_STARVED * facts.step_ns:
        return None

    needed = ms_range(host_ns.min(), host_ns.max())
    text = (
        f"The job is host-bound: each host needs {needed} to launch a step that keeps its GPU busy "
        f"for {ms(gpu_ns.mean())}, and a GPU waits for up to {facts.amount(cost_ns)}. The "
        "profiler's own cost may be the reason: compare with the step time of a run without it."
    )
    ceiling_ns = round(max(facts.room_ns, cost_ns))
    return Finding("host-bound", round(cost_ns), ceiling_ns, text, scenario=NO_HOST)


def with_hosts(
    of_causes: list[Finding], stragglers: Collection[Straggler], run: RunTables, facts: RunFacts
) -> list[Finding]:
    """Add to the findings about causes where slow hosts lose time, and `host-bound` if it holds."""
    bound = _host_bound(run, facts)
    slow_hosts = {each.rank for each in stragglers if each.cause == "host"}
    findings = [bound] if bound else []
    for finding in of_causes:
        text = finding.text
        if finding.kind == "straggler" and slow_hosts.intersection(finding.ranks):
            text += _where(run, finding.ranks)
            if bound:
                text += " All hosts are slow, so fixing this alone may gain little."
        findings.append(replace(finding, text=text))
    return findings
