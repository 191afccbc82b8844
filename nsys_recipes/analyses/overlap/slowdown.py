"""Three small verdicts: what overlap costs, which ranks stand out, and the pipeline's bubbles."""

from dataclasses import replace

import pandas as pd

from ...bundle.summary import Bubble, Outlier, OverlapEffect
from ...common.arrays import robust_sigma
from ...common.vocabulary import STATES

# Iglewicz and Hoaglin's limit for a robust z-score.
_OUTLIER_SIGMAS = 3.5
# Among nearly equal ranks a tiny difference is many deviations, but of no interest.
_OUTLIER_LEAST_POINTS = 5
# Of two ranks, neither is the odd one.
_FEWEST_PEERS = 3


def overlap_effect(work: pd.DataFrame, steps: pd.DataFrame) -> OverlapEffect | None:
    """Measure what overlap costs in slower kernels, and what it hides.

    Returns None if no kernel ran often enough both alone and beside communication.
    """
    beside_ns = work["beside_ns"].sum()
    alone_ns = work["if_alone_ns"].sum()
    if not alone_ns:
        return None
    return OverlapEffect(
        slowdown=beside_ns / alone_ns,
        kernels=work["beside_count"].sum(),
        coverage=min(1, beside_ns / max(steps["overlap_ns"].sum(), 1)),
        cost_ns=round((beside_ns - alone_ns) / len(steps)),
        hidden_ns=round(steps["overlap_ns"].mean()),
    )


def _outliers_among(totals: pd.DataFrame) -> list[Outlier]:
    if len(totals) < _FEWEST_PEERS:
        return []
    found = []
    for state in STATES:
        percent = 100 * totals[f"{state}_ns"] / totals["window_ns"]
        median = percent.median()
        distance = (percent - median).abs()
        limit = max(_OUTLIER_SIGMAS * robust_sigma(distance.to_numpy()), _OUTLIER_LEAST_POINTS)
        found += [
            Outlier(rank, state, own, median) for rank, own in percent[distance > limit].items()
        ]
    return found


def outliers(steps: pd.DataFrame, peer_sets: list[list[int]]) -> tuple[Outlier, ...]:
    """Find the ranks whose share of a state is far from their peers'.

    If no set of peers is large enough, all ranks are compared. Far is measured from the median in
    robust deviations. A mean and an ordinary deviation would not do: among 8 ranks, none can be 3
    of those away.
    """
    totals = steps.groupby("rank")[["window_ns", *(f"{state}_ns" for state in STATES)]].sum()
    totals = totals[totals["window_ns"] > 0]
    large_sets = [peers for peers in peer_sets if len(peers) >= _FEWEST_PEERS] or [totals.index]
    found = [
        each for peers in large_sets for each in _outliers_among(totals[totals.index.isin(peers)])
    ]
    return tuple(sorted(found, key=lambda each: -abs(each.percent - each.median_percent)))


def bubbles(
    steps: pd.DataFrame, stages: dict[int, int], inherited: pd.Series | None
) -> tuple[Bubble, ...]:
    """Measure each pipeline stage's bubble: the exposed waiting of its sends and receives.

    `inherited` has for each stage the part of it that stragglers and other faults explain, if that
    is known.
    """
    columns = steps[["pp_exposed_wait_ns", "window_ns"]].astype(float)
    means = columns.groupby(steps["rank"].map(stages)).mean().dropna()
    found = []
    for stage, wait_ns, window_ns in means[means["window_ns"] > 0].itertuples():
        bubble = Bubble(int(stage), round(wait_ns), 100 * wait_ns / window_ns)
        if inherited is not None:
            inherited_ns = round(inherited[bubble.stage] * bubble.bubble_ns)
            own_ns = bubble.bubble_ns - inherited_ns
            bubble = replace(bubble, own_ns=own_ns, inherited_ns=inherited_ns)
        found.append(bubble)
    return tuple(found)
