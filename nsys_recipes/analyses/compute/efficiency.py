"""What the compute kernels achieve, and the findings about them."""

from collections.abc import Collection, Iterator

import pandas as pd

from ...bundle.step_means import per_rank, per_step
from ...bundle.summary import Arithmetic, Finding
from ...common import scenarios
from ...common.text import ms, shapes, shorten
from ...common.vocabulary import (
    ARITHMETIC_CLASSES,
    CLASS_WORDS,
    FLOP_PER_NS_AT_ONE_TFLOPS,
    MEMORY_BOUND_CLASSES,
)
from ..facts import RunFacts
from ..tables import Measured

# Every model has some memory-bound or FP32 kernels. From this part of a step on, they are worth a
# finding.
_NOTABLE = 0.1

# Large products in BF16 reach 70 to 80% of the data sheet's peak on an H100. What lies below that
# is a finding if it costs this part of a step.
_ATTAINABLE = 0.7
_NOTABLE_SHORTFALL = 0.05

# A peak for the whole run is only given if one is known for this part of the FLOPs, or of the
# matrix products' time.
_MOSTLY = 0.75

_LONGEST_NAME = 70

# What fusing kernels or using tensor cores gains is in no trace. So this factor is supposed.
_SUPPOSED_FACTOR = 0.5


def _gemm_peak(formats: pd.DataFrame) -> tuple[str | None, float | None]:
    """Return the number format with most time in matrix products, and the GPU's peak for it.

    Where formats are mixed there is no peak, as it is not clear which one a given count of FLOPs is
    meant for.
    """
    times = formats.groupby("format")["step_ns"].sum()
    if not times.any() or not (main := times.idxmax()):
        return None, None
    peaks = formats.loc[formats["format"] == main, "peak_tflops"]
    return main, peaks.mean(skipna=False) if times[main] >= _MOSTLY * times.sum() else None


def arithmetic(measured: Measured) -> Arithmetic:
    """Sum up the FLOPs that shapes show, how much of the work they cover, and the peaks.

    A graph that was traced whole may hold any work, so its time counts as not covered.
    """
    flops = share = peak = None
    rows = measured.operator_sums
    if rows is not None and (total := rows.sum(numeric_only=True))["step_flops"]:
        classes = measured.classes[measured.classes["class"].isin(ARITHMETIC_CLASSES)]
        all_ns = classes["step_ns"].sum() + measured.analysed_steps["graph_ns"].sum()
        flops = total["step_flops"] / len(measured.analysed_steps)
        share = total["step_counted_ns"] / max(all_ns, 1)
        if total["step_flops_with_peak"] >= _MOSTLY * total["step_flops"]:
            per_ns = total["step_flops_with_peak"] / total["step_at_peak_ns"]
            peak = per_ns / FLOP_PER_NS_AT_ONE_TFLOPS
    return Arithmetic(flops, share, peak, *_gemm_peak(measured.formats))


def _ceiling_ns(by_rank: pd.DataFrame, facts: RunFacts) -> int:
    return round(min(facts.on_any_path(by_rank.sum(axis=1)), facts.step_ns))


def _saving(measured: Measured, saved_ns: float, classes: Collection[str]) -> str | None:
    """Write the scenario in which those classes of kernel together take `saved_ns` less."""
    times = per_step(measured, measured.classes[measured.classes["class"].isin(classes)], "class")
    if times.empty:
        return None
    return scenarios.of_factor(times.index, max(1 - saved_ns / times.sum(), 0))


def _memory_bound(measured: Measured, facts: RunFacts) -> Iterator[Finding]:
    rows = measured.classes[measured.classes["class"].isin(MEMORY_BOUND_CLASSES)]
    times = per_step(measured, rows, "class")
    if times.sum() < _NOTABLE * facts.step_ns or times.empty:
        return
    parts = ", ".join(f"{CLASS_WORDS[name]} {ms(ns)}" for name, ns in times.items())
    text = f"Kernels that mostly move data take {facts.amount(times.sum())}: {parts}."
    kernels = measured.kernels[measured.kernels["class"].isin(MEMORY_BOUND_CLASSES)]
    for name, ns in per_step(measured, kernels, "name").head(1).items():
        text += f" The largest is {shorten(name, _LONGEST_NAME)} ({ms(ns)})."
    yield Finding(
        "compute",
        round(times.sum()),
        _ceiling_ns(per_rank(measured, rows, "class"), facts),
        text,
        scenario=scenarios.of_factor(times.index, _SUPPOSED_FACTOR),
        remedy="Fuse them, with torch.compile or fused norms, activations and attention.",
    )


def _without_tensor_cores(measured: Measured, facts: RunFacts) -> Iterator[Finding]:
    rows = measured.formats[measured.formats["format"] == "fp32"]
    cost_ns = per_step(measured, rows, "format").sum()
    if cost_ns and cost_ns >= _NOTABLE * facts.step_ns:
        text = f"Matrix products in FP32 take {facts.amount(cost_ns)}, and use no tensor cores."
        yield Finding(
            "compute",
            round(cost_ns),
            _ceiling_ns(per_rank(measured, rows, "format"), facts),
            text,
            scenario=_saving(measured, (1 - _SUPPOSED_FACTOR) * cost_ns, ["gemm"]),
            remedy="Use BF16, or allow TF32 (torch.set_float32_matmul_precision).",
        )


def _far_from_the_peak(
    measured: Measured, by_rank: pd.DataFrame, facts: RunFacts
) -> Iterator[Finding]:
    """Yield a finding if operators lose much time by running far below the GPU's peak.

    A small product is bound by memory, so each counts with the nearer of its two peaks.
    """
    rows = measured.operators.dropna(subset="peak_share")
    share = rows[["peak_share", "bandwidth_share"]].astype(float).max(axis=1)
    time_ns = rows["step_ns"] / len(measured.analysed_steps)
    shortfall_ns = time_ns * (1 - share / _ATTAINABLE).clip(0)
    if rows.empty or shortfall_ns.sum() <= _NOTABLE_SHORTFALL * facts.step_ns:
        return
    worst = rows.loc[shortfall_ns.idxmax()]
    text = (
        f"Operators that stay below {_ATTAINABLE:.0%} of the GPU's peak lose "
        f"{facts.amount(shortfall_ns.sum())} by that. Most is lost in {worst['operator']} "
        f"({shapes(worst['shapes'])}), which reaches {worst['peak_share']:.0%} in "
        f"{ms(time_ns[worst.name])}."
    )
    known = by_rank[by_rank["peak_known_ns"] > 0]
    above_peak = known.assign(step_ns=(known["step_ns"] - known["step_at_peak_ns"]).clip(0))
    yield Finding(
        "compute",
        round(shortfall_ns.sum()),
        _ceiling_ns(per_rank(measured, above_peak, "class"), facts),
        text,
        scenario=_saving(measured, shortfall_ns.sum(), ARITHMETIC_CLASSES),
        remedy="Give them larger shapes, in multiples of 64, as with larger micro-batches.",
    )


def of_compute(measured: Measured, facts: RunFacts) -> Iterator[Finding]:
    """Yield the findings about compute kernels. Their costs are sums of durations."""
    yield from _memory_bound(measured, facts)
    yield from _without_tensor_cores(measured, facts)
    if measured.operator_sums is not None:
        yield from _far_from_the_peak(measured, measured.operator_sums, facts)
