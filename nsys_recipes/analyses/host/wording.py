"""Why the GPUs sit empty, in words, and whether the hosts set the pace."""

from collections.abc import Collection

import pandas as pd

from ...bundle import paths
from ...bundle.step_means import per_step
from ...bundle.tables import RunTables
from ...common.text import ms
from ...common.vocabulary import IDLE_WORDS

# A cause is named from this part of Empty on.
_WORTH_A_MENTION = 0.1

# A host that needs this part of its GPU's time is about as slow: any hiccup empties the queue.
_ABOUT_AS_SLOW = 0.9

# A range that launches much has much of Empty. It is only named with this many times its share.
_OUT_OF_PROPORTION = 1.25


def where_empty(run: RunTables, ranks: Collection[int]) -> str:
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
    return (f": {', '.join(phrases)}." if phrases else ".") + where_empty(run, run.ranks["rank"])


def hosts_set_the_pace(run: RunTables, mean: pd.DataFrame) -> tuple[pd.Series, float] | None:
    """Tell whether all hosts need about as long for a step as their GPUs.

    If so, return each host's time and the GPUs' mean. A GPU's own time leaves out its waiting, for
    the host or for peers. Where a host's calls are not recorded, it has at least needed the time
    that its GPU starved. `mean` has the columns of `steps`, as means for each rank.
    """
    if run.steps.empty or run.launches.empty:
        return None
    waiting_ns = mean.filter(like="_exposed_wait_ns").sum(axis=1)
    gpu_ns = mean["window_ns"] - mean["empty_ns"] - waiting_ns
    host_ns = run.launches.set_index("rank")["host_ns"].astype(float).reindex(mean.index)
    host_ns = host_ns.fillna(mean["starved_ns"])
    return (host_ns, float(gpu_ns.mean())) if (host_ns >= _ABOUT_AS_SLOW * gpu_ns).all() else None
