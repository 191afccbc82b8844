"""Name the slow GPUs that no peer shows up, by comparing like kernels across pipeline stages.

A rank has no such peer if it is alone in its stage, or if most of its stage is as slow. Its time
cannot be held against another stage's, which may have other work. Its like kernels can.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ...bundle.summary import Straggler
from ...common.decisions import at_least, deciding
from ...common.text import significant
from ..tables import Measured
from .comparison import PERSISTENT
from .like_kernels import QUICK_QUANTILE
from .reasons import SLOWER
from .slowdowns import slowdowns

# Healthy stages agree within a few percent. But a busier GPU runs at a lower clock, so it takes
# far more to be named. In between, a GPU is neither named nor cleared.
_MOST_IF_HEALTHY = 1.07
_LEAST_IF_SLOW = 1.15

# Nearly all kernels of one family must take so many times as long.
_LEAST_FOR_NEARLY_ALL = 1.1

# The hosts of different stages have different work, such as loading data, so none is named. But
# one that empties its GPU for this part of a step longer than the others is not cleared either.
_MOST_HOST_EXCESS = 0.04

# Peers show up the slow ranks of a stage if those are at most this part of it.
_FOUND_BY_PEERS = 0.5


class AcrossStages(NamedTuple):
    """The result of comparing like kernels across stages."""

    stragglers: tuple[Straggler, ...] = ()
    usual_gpus: frozenset[int] = frozenset()  # the ranks whose GPUs are as fast as the others
    usual_hosts: frozenset[int] = frozenset()  # those whose hosts keep up as well as the others


def _stage_codes(ranks: pd.DataFrame, peer_sets: list[list[int]]) -> pd.Series:
    """Map each rank to its stage. Where that is unknown, its peers get a negative number."""
    first_peer = {rank: peers[0] for peers in peer_sets for rank in peers}
    of_peers = -1 - ranks["rank"].map(lambda rank: first_peer.get(rank, rank))
    return ranks["stage"].fillna(of_peers).astype(int).set_axis(ranks["rank"])


def _usual(table: pd.DataFrame | pd.Series, stage: pd.Series) -> pd.Series:
    """Return the median stage's value of a table by rank. Of two stages, the lower counts."""
    return table.groupby(stage).median().quantile(0.5, interpolation="lower")


def _by_step(compute_ns: pd.DataFrame, slowdown: pd.Series, stage: pd.Series) -> pd.DataFrame:
    """Estimate each rank's slowdown in each step, as ranks x steps.

    Like kernels are timed by their lower quartile. So a step is slower by as much as it exceeds the
    rank's lower quartile of steps, unless it does so on the other stages too.
    """
    pace = compute_ns.div(compute_ns.quantile(QUICK_QUANTILE, axis=1).clip(1), axis=0)
    return (pace / _usual(pace, stage)).mul(slowdown, axis=0)


def _reason(measures: pd.Series) -> str:
    families = {"products": "matrix products", "others": "memory-bound kernels"}
    phrases = [
        f"{words} take {significant(measures[family])} times as long"
        for family, words in families.items()
        if measures[family] > _MOST_IF_HEALTHY
    ]
    return f"{' and '.join(phrases)} as the same ones on other stages"


def _straggler(
    rank: int, measures: pd.Series, compute_ns: pd.Series, by_step: pd.Series, peers: int
) -> Straggler | None:
    """Make a rank a straggler if its like kernels are clearly slower, and in most steps."""
    slowdown, by_step = float(measures["slowdown"]), by_step.dropna()
    slow_steps = int((by_step > (1 + slowdown) / 2).sum())
    with deciding(f"Whether rank {rank} has a slower GPU than other stages"):
        is_slow = (
            at_least("the factor on its compute", slowdown, _LEAST_IF_SLOW)
            and at_least(
                "that on nearly all kernels", measures["nearly_all"], _LEAST_FOR_NEARLY_ALL
            )
            and at_least("the share of its steps", slow_steps / max(len(by_step), 1), PERSISTENT)
        )
    if not is_slow:
        return None
    own_ns = float(compute_ns.mean())
    return Straggler(
        rank=rank,
        cause="gpu",
        cost_ns=round(own_ns - own_ns / slowdown),
        threshold_ns=round((_LEAST_IF_SLOW - 1) * own_ns / slowdown),
        ceiling_ns=round(compute_ns.max() - compute_ns.min() / max(by_step.max(), slowdown)),
        peers=peers,
        slow_steps=slow_steps,
        steps=len(by_step),
        persistent=True,
        kind=SLOWER,
        kernels=(),
        reason=_reason(measures),
        slowdown=slowdown,
    )


def _usual_hosts(step_rows: pd.DataFrame, stage: pd.Series) -> frozenset[int]:
    """Find the ranks whose hosts leave the GPU empty for hardly longer than other stages' do."""
    means = step_rows.groupby("rank")[["host", "window_ns"]].mean().astype(float)
    excess = (means["host"] - _usual(means["host"], stage)) / means["window_ns"]
    return frozenset(excess.index[excess <= _MOST_HOST_EXCESS].tolist())


def compare_stages(
    measured: Measured, step_rows: pd.DataFrame, peer_sets: list[list[int]]
) -> AcrossStages:
    """Find the slow GPUs of a pipeline, and the ranks that are shown to be healthy.

    `step_rows` are the steps to compare, as `own_times` gives them.
    """
    is_mostly_unseen = step_rows["graph_ns"].sum() > step_rows["gpu"].sum()
    if measured.like_kernels is None or measured.steps.empty or is_mostly_unseen:
        return AcrossStages()
    ranks = measured.ranks[measured.ranks["rank"].isin(step_rows["rank"])]
    stage = _stage_codes(ranks, peer_sets)
    measures = slowdowns(measured.like_kernels, ranks.assign(stage=stage.to_numpy()))
    if measures.empty:
        return AcrossStages()

    compute_ns = step_rows.groupby(["rank", "step"])["gpu"].mean().astype(float).unstack()
    by_step = _by_step(compute_ns, measures["slowdown"], stage)
    is_usual = np.fmax(measures["slowdown"], by_step.mean(axis=1)) <= _MOST_IF_HEALTHY
    size = stage.groupby(stage).transform("size")
    suspects = measures[measures["slowdown"] > _MOST_IF_HEALTHY]
    judged = (
        _straggler(rank, own, compute_ns.loc[rank], by_step.loc[rank], int(size[rank]) - 1)
        for rank, own in suspects.iterrows()
    )
    slow = {each.rank: each for each in judged if each}
    slow_share = pd.Series(stage.index.isin(slow), stage.index).groupby(stage).transform("mean")
    return AcrossStages(
        stragglers=tuple(each for rank, each in slow.items() if slow_share[rank] > _FOUND_BY_PEERS),
        usual_gpus=frozenset(is_usual.index[is_usual].tolist()),
        usual_hosts=_usual_hosts(step_rows, stage),
    )
