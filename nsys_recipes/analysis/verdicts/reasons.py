"""Why some ranks compute longer than others: more kernels, larger ones or slower ones.

This goes by class of kernel. By name it would mislead: on a slower GPU, cuBLAS picks other kernels.
"""

from typing import NamedTuple

import pandas as pd

from ...common.text import significant
from ...results.summary import KernelAtFault
from ..tables import Measured

MORE, LARGER, SLOWER = "more kernels", "larger kernels", "slower kernels"

_WORDS = {
    "gemm": "matrix products",
    "attention": "attention kernels",
    "norm": "norms",
    "elementwise": "elementwise kernels",
    "reduction": "reductions",
    "optimizer": "optimizer kernels",
    "other": "unclassified kernels",
}

# Their grids follow the size of their tensors. Those of matrix products also follow the GPU.
_SIZED_BY_THEIR_DATA = ["elementwise", "norm"]

# A count or a size that is larger by less than this is as good as equal.
_NOTABLY = 0.05

# Time need not grow in proportion: the further kernels may be larger, and attention is quadratic.
# So growth explains that of time if it is this part of it.
_EXPLAINS = 0.25
_SIZE_EXPLAINS = 0.4

# What has this part of the excess is its reason.
_MOST = 0.5

# What is named: so many kernels or classes at most, with this part of the worst one's excess.
_MOST_KERNELS = 3
_MOST_CLASSES = 2
_LEAST_OF_THE_WORST = 0.1


class Reason(NamedTuple):
    """Its kind is MORE, LARGER or SLOWER."""

    kind: str
    text: str


class Work:
    """Each rank's compute kernels per steady step."""

    def __init__(self, measured: Measured) -> None:
        self._measured = measured
        self._step_counts = measured.periods.groupby("rank").size()

    def _per_step(self, table: pd.DataFrame, by: str, ranks: list[int]) -> pd.DataFrame:
        """Ranks x (figure, value of `by`)."""
        totals = table[table["rank"].isin(ranks)].groupby(["rank", by]).sum().unstack(fill_value=0)
        return totals.reindex(ranks, fill_value=0).div(self._step_counts[ranks], axis=0)

    def kernels_at_fault(self, rank: int, peers: list[int]) -> tuple[KernelAtFault, ...]:
        """By name, the worst first."""
        work = self._measured.work[["rank", "name", "compute_count", "compute_ns"]]
        per_step = self._per_step(work, "name", [rank, *peers])
        own, usual = per_step.loc[rank], per_step.loc[peers].median()
        extra_ns = (own["compute_ns"] - usual["compute_ns"]).nlargest(_MOST_KERNELS)
        least_ns = min(extra_ns.iloc[0], _LEAST_OF_THE_WORST * extra_ns.iloc[0])
        return tuple(
            KernelAtFault(name, round(ns), own["compute_count"][name], usual["compute_count"][name])
            for name, ns in extra_ns[extra_ns >= least_ns].items()
        )

    def reason(self, ranks: list[int], peers: list[int], has_experts: bool = False) -> Reason:
        """Of the median of those ranks against that of their peers."""
        per_step = self._per_step(self._measured.work_by_class, "class", [*ranks, *peers])
        own, usual = (per_step.loc[each].median().unstack(0) for each in (ranks, peers))
        return _explain(own, usual, has_experts)


def _only_products_grew(growth: pd.Series, extra_ns: pd.Series) -> bool:
    """Attention is bound by arithmetic too, so a slow GPU would slow it as well."""
    if extra_ns.idxmax() != "gemm" or pd.isna(growth.get("attention")):
        return False
    return bool(growth["attention"] < _EXPLAINS * growth["gemm"])


def _explain(own: pd.DataFrame, usual: pd.DataFrame, has_experts: bool) -> Reason:
    """Both tables are classes x (count, ns, blocks)."""
    growth = own / usual - 1  # infinite for a class that only they run
    extra_ns = (own["ns"] - usual["ns"]).sort_values(ascending=False)
    by_count = (growth["count"] > _NOTABLY) & (growth["count"] >= _EXPLAINS * growth["ns"])
    if extra_ns[by_count].sum() > _MOST * extra_ns.clip(0).sum():
        worst = "gemm" if by_count.get("gemm") else extra_ns[by_count].index[0]  # it counts layers
        counts = f"{own['count'][worst]:,.0f} {_WORDS[worst]}"
        return Reason(MORE, f"{counts} against {usual['count'][worst]:,.0f}")

    own_blocks, usual_blocks = (
        each["blocks"].filter(_SIZED_BY_THEIR_DATA).sum() for each in (own, usual)
    )
    size_growth = own_blocks / usual_blocks - 1 if usual_blocks else 0
    time_growth = extra_ns.sum() / max(usual["ns"].sum(), 1)
    if size_growth > max(_NOTABLY, _SIZE_EXPLAINS * time_growth):
        return Reason(LARGER, f"elementwise kernels and norms have {size_growth:.0%} more data")
    if has_experts and _only_products_grew(growth["ns"], extra_ns):
        factor = significant(1 + growth["ns"]["gemm"])
        return Reason(
            LARGER, f"matrix products take {factor} times as long, but attention does not"
        )

    notable = extra_ns[extra_ns > _LEAST_OF_THE_WORST * max(extra_ns.iloc[0], 0)]
    factors = (1 + growth["ns"][notable.index[usual["ns"][notable.index] > 0]]).head(_MOST_CLASSES)
    phrases = [
        f"{_WORDS[name]} take {significant(by)} times as long" for name, by in factors.items()
    ]
    return Reason(SLOWER, ", ".join(phrases) or "no class of kernel stands out")
