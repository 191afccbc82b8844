"""Explain why some ranks compute longer than others: more kernels, larger ones or slower ones.

This goes by class of kernel. By name it would mislead: on a slower GPU, cuBLAS picks other kernels.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...bundle.summary import KernelAtFault
from ...common.text import significant
from ...common.vocabulary import CLASS_WORDS
from ..tables import Measured

MORE, LARGER, SLOWER = "more kernels", "larger kernels", "slower kernels"

# These classes' grids follow the size of their tensors. A matrix product's also follows the GPU.
_SIZED_BY_THEIR_DATA = ["elementwise", "norm"]

# A count or a size that is larger by less than this is as good as equal.
_NOTABLY = 0.05

# Time need not grow in proportion: the further kernels may be larger, and attention is quadratic.
# So growth in count, or in size, explains the growth in time if it is this part of that.
_EXPLAINS = 0.25
_SIZE_EXPLAINS = 0.4

# More kernels are the reason if their classes have this part of the excess time.
_MOST = 0.5

# At most this many kernels or classes are named, each with this part of the worst one's excess.
_MOST_KERNELS = 3
_MOST_CLASSES = 2
_LEAST_OF_THE_WORST = 0.1


class Reason(NamedTuple):
    """The explanation of a rank's excess time. For compute, its kind is MORE, LARGER or SLOWER."""

    kind: str
    text: str


class Work:
    """Each rank's compute kernels per steady step."""

    def __init__(self, measured: Measured) -> None:
        self._step_counts = measured.analysed_steps.groupby("rank").size()
        self._has_experts = bool(measured.analysed_steps["ep_kernels"].any())
        self._rows = {
            "name": measured.work[["rank", "name", "compute_count", "compute_ns"]],
            "class": measured.work_by_class,
        }
        self._medians: dict[tuple[str, tuple[int, ...]], pd.DataFrame] = {}

    def _median(self, by: str, ranks: list[int]) -> pd.DataFrame:
        """Return the ranks' median work per step, with a row for each kernel name or class.

        It is cached, as many ranks have the same peers.
        """
        key = by, tuple(ranks)
        if key not in self._medians:
            rows = self._rows[by][self._rows[by]["rank"].isin(ranks)].groupby(["rank", by]).sum()
            totals = rows.unstack(fill_value=0).reindex(ranks, fill_value=0)
            per_step = totals.div(self._step_counts.reindex(ranks, fill_value=1), axis=0)
            self._medians[key] = per_step.median().unstack(0) if len(rows) else rows.droplevel(0)
        return self._medians[key]

    def _side_by_side(self, by: str, ranks: list[int], peers: list[int]) -> list[pd.DataFrame]:
        own, usual = self._median(by, ranks), self._median(by, peers)
        return list(own.align(usual, fill_value=0))

    def kernels_at_fault(self, rank: int, peers: list[int]) -> tuple[KernelAtFault, ...]:
        """List the kernel names that cost a rank most time beyond its peers, the worst first."""
        own, usual = self._side_by_side("name", [rank], peers)
        extra_ns = (own["compute_ns"] - usual["compute_ns"]).nlargest(_MOST_KERNELS)
        least_ns = min(extra_ns.max(), _LEAST_OF_THE_WORST * extra_ns.max())
        return tuple(
            KernelAtFault(name, round(ns), own["compute_count"][name], usual["compute_count"][name])
            for name, ns in extra_ns[extra_ns >= least_ns].items()
        )

    def reason(self, ranks: list[int], peers: list[int], varies: bool = False) -> Reason:
        """Explain why the median of `ranks` computes longer than the median of `peers`.

        `varies` says that their excess is not the same part of each step.
        """
        gap = _Gap(*self._side_by_side("class", ranks, peers))
        return (
            gap.by_attention()
            or gap.by_count()
            or gap.by_grids()
            or gap.by_optimizer(varies)
            or (gap.by_experts() if self._has_experts else None)
            or gap.by_speed()
        )


class _Gap:
    """The difference between the slow ranks' work and their peers'.

    Both tables are classes x (count, ns, thread blocks). Each `by_` method tries one explanation.
    """

    def __init__(self, own: pd.DataFrame, usual: pd.DataFrame) -> None:
        self._own = own
        self._usual = usual
        self._growth = own / usual - 1  # infinite for a class that only they run
        self._extra_ns = (own["ns"] - usual["ns"]).sort_values(ascending=False)

    def _growth_of(self, column: str, classes: list[str]) -> float:
        """Return a column's relative growth over some classes, or NaN if the peers run none."""
        own, usual = (each[column].filter(classes).sum() for each in (self._own, self._usual))
        return float(own / usual - 1) if usual else math.nan

    def by_count(self) -> Reason | None:
        """Blame more kernels, if the classes whose count grew have most of the excess time."""
        count, extra_ns = self._growth["count"], self._extra_ns
        explains = (count > _NOTABLY) & (count >= _EXPLAINS * self._growth["ns"])
        if extra_ns[explains].sum() <= _MOST * extra_ns.clip(0).sum():
            return None
        name = "gemm" if explains.get("gemm") else extra_ns[explains].index[0]  # it counts layers
        counts = self._own["count"][name], self._usual["count"][name]
        return Reason(MORE, f"{counts[0]:,.0f} {CLASS_WORDS[name]} against {counts[1]:,.0f}")

    def by_grids(self) -> Reason | None:
        """Blame larger kernels, if the grids that follow their data grew enough."""
        size = self._growth_of("blocks", _SIZED_BY_THEIR_DATA)
        if size > max(_NOTABLY, _SIZE_EXPLAINS * self._growth_of("ns", list(CLASS_WORDS))):
            return Reason(LARGER, f"elementwise kernels and norms have {size:.0%} more data")
        return None

    def _spares(self, grown: list[str], spared: str) -> Reason | None:
        """Blame larger kernels, if the classes `grown` take longer and `spared` hardly does."""
        growth = self._growth_of("ns", grown)
        if not (growth > 0 and self._growth_of("ns", [spared]) < _EXPLAINS * growth):
            return None
        names = " and ".join(CLASS_WORDS[name] for name in grown if name in self._own.index)
        factor = significant(1 + growth)
        return Reason(
            LARGER, f"{names} take {factor} times as long, but {CLASS_WORDS[spared]} do not"
        )

    def by_attention(self) -> Reason | None:
        """Blame the work, if attention takes longer and the other kernels do not.

        Longer contexts do that, and so does a later place in a causal ring. No slow GPU does.
        """
        others = [name for name in self._own.index if name != "attention"]
        growth = self._growth_of("ns", ["attention"])
        is_alone = growth > _NOTABLY and self._growth_of("ns", others) < _EXPLAINS * growth
        return self._spares(["attention"], "gemm") if is_alone else None

    def by_experts(self) -> Reason | None:
        """Blame more tokens for its experts, if the products take longer and attention does not."""
        return self._spares(["gemm"], "attention") if self._extra_ns.index[0] == "gemm" else None

    def by_optimizer(self, varies: bool) -> Reason | None:
        """Blame longer sequences, if they spare the optimizer, which a slow GPU would also slow.

        That is only asked where the grids say nothing, as all kernels have the same, and where the
        excess `varies` from step to step.
        """
        grids = (self._usual["blocks"] / self._usual["count"]).dropna().round()
        may_be_lengths = varies and grids.nunique() == 1
        return self._spares(_SIZED_BY_THEIR_DATA, "optimizer") if may_be_lengths else None

    def by_speed(self) -> Reason:
        """Blame slower kernels, and name the classes with most excess time."""
        extra_ns = self._extra_ns
        is_notable = extra_ns > _LEAST_OF_THE_WORST * max(extra_ns.iloc[0], 0)
        growth = self._growth["ns"][extra_ns.index[is_notable]]
        phrases = [
            f"{CLASS_WORDS[name]} take {significant(1 + by)} times as long"
            for name, by in growth[np.isfinite(growth)].head(_MOST_CLASSES).items()
        ]
        return Reason(SLOWER, ", ".join(phrases) or "no class of kernel stands out")
