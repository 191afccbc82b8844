"""Measure how much longer each rank's like kernels take than those of the other pipeline stages.

Matrix products and the other kernels are two *families*, which are measured apart. A throttled GPU
slows mostly the first. A smaller one slows both, but may run products that no other GPU does.
"""

import numpy as np
import pandas as pd

# A kernel that takes less than this part of the costliest one's time does not count. The shortest
# are as quick on any GPU.
_LEAST_OF_THE_COSTLIEST = 0.03

# A family is judged only by so many kinds of kernel, which have this part of the rank's compute.
_FEWEST_KINDS = 3
_LEAST_SHARE = 0.03

# A slow GPU slows nearly all kernels of a family. Hot experts slow only their own products.
_NEARLY_ALL = 0.75

# One waiting NCCL kernel more slows compute by up to 14%, on a GPU of a dozen multiprocessors.
_MOST_BY_COMMUNICATION = 1.15

_TIMES = ["alone_ns", "beside_ns"]
_KIND = ["gpu", "kind"]


def _median_of_the_others(by_stage: pd.Series) -> pd.Series:
    """Return for each stage and kind the other stages' median. Of two, the faster counts."""
    table = by_stage.dropna().rename("ns").reset_index().sort_values([*_KIND, "ns"])
    ordered = table.set_index([*_KIND, "stage"])["ns"]
    of_kind = ordered.groupby(level=_KIND, sort=False)
    place, others = of_kind.cumcount().to_numpy(), of_kind.transform("size").to_numpy() - 1
    middle = (others - 1) // 2
    middle += place <= middle  # it is not among the others
    rows = (np.arange(len(ordered)) - place + middle).clip(0, max(len(ordered) - 1, 0))
    return pd.Series(ordered.to_numpy()[rows], ordered.index)[others > 0]


def _with_ratios(kernels: pd.DataFrame) -> pd.DataFrame:
    """Add each kind's `ratio` of its duration on a rank to that on the other stages, or NaN.

    Communication takes a part of the GPU, even while it waits. So kernels that only ran beside it
    are held against others that did, and `least_ratio` allows for there being more of it. A stage
    counts with its median rank, and of two with the slower.
    """
    keys = [*_KIND, "stage"]
    by_stage = kernels.groupby(keys)[_TIMES].quantile(0.5, interpolation="higher")
    own_keys = pd.MultiIndex.from_frame(kernels[keys])
    alone_ns, beside_ns = (
        _median_of_the_others(by_stage[name]).reindex(own_keys).set_axis(kernels.index)
        for name in _TIMES
    )
    if_alone = kernels["alone_ns"] / alone_ns.fillna(beside_ns)
    if_beside = kernels["beside_ns"] / beside_ns
    return kernels.assign(
        ratio=if_alone.fillna(if_beside),
        least_ratio=if_alone.fillna(if_beside / _MOST_BY_COMMUNICATION),
    )


def _by_family(kernels: pd.DataFrame) -> pd.DataFrame:
    """Sum up the ratios of each rank's families: their `median`, and what `nearly_all` exceed."""
    keys = ["rank", "multiplies"]
    compared = _with_ratios(kernels).dropna(subset="ratio")
    costliest = compared.groupby(keys)["share"].transform("max")
    families = compared[compared["share"] >= _LEAST_OF_THE_COSTLIEST * costliest].groupby(keys)
    table = pd.DataFrame(
        {
            "median": families["ratio"].median(),
            "nearly_all": families["least_ratio"].quantile(1 - _NEARLY_ALL),
        }
    )
    return table[(families.size() >= _FEWEST_KINDS) & (families["share"].sum() >= _LEAST_SHARE)]


def slowdowns(like_kernels: pd.DataFrame, ranks: pd.DataFrame) -> pd.DataFrame:
    """Make a table of the ranks whose like kernels (like_kernels.py) other stages have too.

    `ranks` has the `stage` and the `gpu` of those to compare. Only GPUs of one model are compared.
    The result is by rank, and its columns are factors on durations:

        products, others    the median of each family, or NaN if it could not be judged
        slowdown            of all compute, in which either family can stand in for the other
        nearly_all          what nearly all kernels of the slower family exceed
    """
    known = ranks[["rank", "stage", "gpu"]].fillna({"gpu": ""})
    families = _by_family(like_kernels.merge(known))
    medians = families["median"].unstack().reindex(columns=[True, False])
    products, others = medians[True], medians[False]
    arithmetic = like_kernels.groupby("rank")["arithmetic_share"].first().reindex(medians.index)
    if_healthy = arithmetic / products.fillna(others) + (1 - arithmetic) / others.fillna(products)
    return pd.DataFrame(
        {
            "products": products,
            "others": others,
            "slowdown": 1 / if_healthy,
            "nearly_all": families["nearly_all"].groupby("rank").max(),
        }
    )
