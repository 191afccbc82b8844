"""Tables of what the compute kernels do: by class and phase, and by operator."""

import pandas as pd

from ...bundle.outcome import RunData
from ...bundle.step_means import per_step
from ...common.text import shapes
from ...common.vocabulary import PHASES
from ..elements import Cell, Sheet
from ..titles import ALL_BUT_ROUNDING, class_title, unit_per_step
from .cells import (
    MOST_ROWS,
    milliseconds,
    numeric,
    or_blank,
    paging,
    percent,
    share,
    significant,
    why_absent,
    without_blank_columns,
)

_NO_BANDWIDTH = (
    "The memory's peak is unknown for this GPU, or for a rank's share of it, so no operator is "
    "judged by its rate."
)


def classes(run: RunData) -> Sheet:
    """Tabulate each class of compute kernel, with its time in each phase that occurs."""
    table = run.classes[run.classes["class"] != "communication"]
    times = per_step(run, table, "class")
    by_phase = {
        phase: own
        for phase in (*PHASES[1:], PHASES[0])
        if len(own := per_step(run, table[table["phase"] == phase], "class"))
    }
    rows = [
        [
            class_title(name),
            milliseconds(ns),
            percent(ns, times.sum()),
            *(or_blank(own.get(name), milliseconds) for own in by_phase.values()),
        ]
        for name, ns in times.items()
    ]
    phases = ["Unknown phase" if phase == "unknown" else phase.capitalize() for phase in by_phase]
    head = ["Class", *numeric(unit_per_step(run), "Of compute", *phases)]
    return Sheet(head, rows, why_absent(run))


def _coverage(run: RunData, longest_first: pd.DataFrame, first: int) -> str:
    """Say how much of the compute kernels' time the operators, and the `first` of them, take."""
    compute_ns = run.classes.loc[run.classes["class"] != "communication", "step_ns"].sum()
    times = longest_first["step_ns"]
    text = f"All rows cover {percent(times.sum(), compute_ns)} of compute"
    if len(times) > first:
        text += f", and the first {first} cover {percent(times.head(first).sum(), compute_ns)}"
    if times.sum() < ALL_BUT_ROUNDING * compute_ns:
        text += "; the capture names no operator for the other kernels"
    return f"{text}."


def _about_flops(run: RunData) -> str:
    arithmetic = run.record.arithmetic
    if arithmetic is None or arithmetic.counted_share is None:
        return ""
    return (
        f"FLOPs are counted for {arithmetic.counted_share:.0%} of the time of matrix products, "
        "attention and convolutions. A rate is blank where the capture does not settle it."
    )


def _peaks(operators: pd.DataFrame) -> str:
    """Name the peaks that the rows are held against, which differ by number format."""
    if operators["tflops"].isna().all():
        return ""
    peak = (operators["tflops"] / operators["peak_share"]).astype(float)
    by_type = peak.groupby(operators["dtype"].fillna("an unknown type")).median().dropna()
    if by_type.empty:
        return "The peak for this GPU and format is unknown; give --peak-tflops."
    peaks = ", ".join(f"{significant(tflops)} for {name}" for name, tflops in by_type.items())
    return f"A rank's peak in TFLOP/s is {peaks}."


def _about_bandwidth(operators: pd.DataFrame) -> str:
    if operators["gb_s"].notna().any() and operators["bandwidth_share"].isna().all():
        return _NO_BANDWIDTH
    if (operators["bandwidth_share"] > 1).any():
        return "Data that stays in the GPU's cache can exceed the memory's peak."
    return ""


def _shapes(listed: str) -> Cell:
    few = shapes(listed)
    return Cell(few, full=listed if few.endswith("…") else "")


def operators(run: RunData, most: int = 15) -> Sheet:
    """Tabulate the operators with their rates, those that take most time first."""
    table = run.operators[run.operators["step_ns"] > 0]
    if table.empty:
        return Sheet([], [])
    table = table.sort_values("step_ns", ascending=False, kind="stable")
    step_count = len(run.analysed_steps)
    rows = [
        [
            row.operator,
            or_blank(row.shapes, _shapes),
            or_blank(row.dtype, str),
            milliseconds(row.step_ns / step_count),
            or_blank(row.tflops),
            share(row.peak_share),
            or_blank(row.gb_s),
            share(row.bandwidth_share),
        ]
        for row in table.head(MOST_ROWS).itertuples()
    ]
    head = ["Operator", "Shapes", "Type"]
    head += numeric(unit_per_step(run), "TFLOP/s", "Of peak", "GB/s", "Of peak GB/s")
    remarks = (
        _coverage(run, table, most),
        _about_flops(run),
        _peaks(table),
        _about_bandwidth(table),
    )
    remark = " ".join(filter(None, remarks))
    pages = paging(most, "operators", len(table))
    return without_blank_columns(Sheet(head, rows, remark, paging=pages))
