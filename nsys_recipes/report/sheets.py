"""The tables and sentences that terminal, notebook and page all show, as plain text."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd
import pyarrow.parquet as pq

from ..common.text import ms, plural, significant, size, some
from ..common.vocabulary import ROLES, STATES, title
from ..results import shares
from ..results.result import Comparison, Result
from .compare_figures import part_title, varied
from .figures import range_titles

UNKNOWN = "unknown"


class Sheet(NamedTuple):
    """A column whose heading starts with a space holds numbers."""

    head: list[str]
    rows: list[list[str]]
    remark: str = ""
    keys: list[str] | None = None  # the role or state whose colour each row has


def _or_unknown(value: Any, show: Callable[[Any], str] = significant) -> str:
    return UNKNOWN if pd.isna(value) else show(value)


def _ms(ns: Any) -> str:
    return _or_unknown(ns, lambda value: significant(value / 1e6))


def _percent(part: float, whole: float) -> str:
    return f"{100 * part / whole:.1f}%" if whole else "-"


def _more(shown: int, count: int, where: str) -> str:
    return f"{shown:,} of {count:,} rows; all are in {where}.parquet." if shown < count else ""


def layout_text(layout: dict[str, int]) -> str:
    return " × ".join(f"{title(role)} {count}" for role, count in layout.items()) or UNKNOWN


def headline(run: Result) -> dict[str, str]:
    ranks, world = len(run.ranks), run.summary["world_size"]
    periods = run.periods
    facts = {
        "Ranks": f"{ranks:,}" if world in (None, ranks) else f"{ranks:,} of {world:,}",
        "Layout": layout_text(run.layout),
    }
    if run.steps.empty:
        facts["Window"] = ms(run.ranks["window_ns"].median())
    else:
        facts["Step"] = f"{ms(run.steps['window_ns'].median())} × {run.steps['step'].nunique()}"
    facts["Exposed communication"] = _percent(periods["communicate_ns"].sum(), periods["window_ns"].sum())
    if periods["graph_ns"].sum() > 0.05 * periods["window_ns"].sum():
        facts["Exposed communication"] = UNKNOWN
    found = run.stragglers
    nobody = "none found" if world == ranks else "none of those recorded"
    facts["Straggler"] = (
        f"rank {found[0]['rank']} ({found[0]['cause']})" if found else UNKNOWN if found is None else nobody
    )
    return facts


def ceiling_text(run: Result, finding: dict[str, Any]) -> str:
    unit = "" if run.steps.empty else " per step"
    return f"Ceiling on the gain: {ms(finding['ceiling_ns']) + unit if finding['ceiling_ns'] is not None else UNKNOWN}."


def basis(run: Result) -> str:
    """What the figures rest on."""
    summary = run.summary
    parts = [f"Steps come from {summary['step_source']}"] if summary["step_source"] else []
    parts.append(f"rank numbers from {some(run.ranks['rank_source'].unique().tolist())}")
    if summary["matched_share"] is not None:
        parts.append(f"{summary['matched_share']:.1%} of communication kernels are matched between ranks")
    if summary["clock_residual_ns"] is not None:
        parts.append(f"clocks agree to {ms(summary['clock_residual_ns'])}")
    text = "; ".join(parts)
    return f"{text[0].upper()}{text[1:]}."


def breakdown(run: Result) -> Sheet:
    """The pie's slices per step, with what is behind each."""
    periods = run.periods
    slices, mean = shares.pie(periods), periods.astype(float).mean()
    parts = [part for part in slices if slices[part].any() or mean.get(f"{part}_total_ns")]
    rows = []
    for part in parts:
        low, high = slices[part].quantile([0.05, 0.95])
        row = [
            title(part),
            _ms(slices[part].mean()),
            _percent(slices[part].mean(), mean["window_ns"]),
            f"{_ms(low)}-{_ms(high)}",
        ]
        if part in ROLES:
            row += [_ms(mean[f"{part}_{name}_ns"]) for name in ("total", "wait", "transfer")]
        rows.append(row + [""] * (7 - len(row)))
    head = ["", " ms" if run.steps.empty else " ms/step", " Share", " Spread", " Total", " Waiting", " Transfer"]
    remark = "Means over ranks; the spread is the 5th to 95th percentile. "
    remark += "A role's slice is its exposed time; its total includes what is hidden."
    if mean["copy_ns"] + mean["peer_copy_ns"]:
        remark += f" Of Empty, {ms(mean['copy_ns'])} is copies and memsets"
        remark += f" and {ms(mean['peer_copy_ns'])} peer-to-peer copies."
    return Sheet(head, rows, remark, parts)


def states_per_step(run: Result) -> Sheet:
    periods = run.periods
    states = [state for state in STATES if state != "graph" or periods["graph_ns"].any()]
    rows = [
        [
            title(state),
            _ms(times.mean()),
            _percent(times.sum(), periods["window_ns"].sum()),
            "-".join(map(_ms, times.quantile([0.05, 0.95]))),
        ]
        for state in states
        for times in [periods[f"{state}_ns"]]
    ]
    return Sheet(["", " ms" if run.steps.empty else " ms/step", " Share", " Spread"], rows, "", states)


def subranges(run: Result) -> Sheet:
    slices = shares.pie(run.subranges).groupby(run.subranges["subrange"]).sum()
    slices, titles = slices.loc[:, slices.any()], range_titles(run)
    rows = [[titles[number], *(_percent(ns, row.sum()) for ns in row)] for number, row in slices.iterrows()]
    return Sheet(["Sub-range", *(f" {title(part)}" for part in slices)], rows)


def ranks(run: Result, most: int = 16) -> Sheet:
    states = [state for state in STATES if state != "graph" or run.ranks["graph_ns"].any()]
    rows = [
        [
            str(row["rank"]),
            *(f"{row[f'{s}_ns'] / 1e9:.3f} s {_percent(row[f'{s}_ns'], row['window_ns']):>6}" for s in states),
        ]
        for row in run.ranks.head(most).to_dict("records")
    ]
    return Sheet([" Rank", *(f" {title(state)}" for state in states)], rows, _more(len(rows), len(run.ranks), "ranks"))


def outliers(run: Result, most: int = 12) -> Sheet:
    found = run.summary["outliers"]
    rows = [
        [title(o["state"]), str(o["rank"]), f"{o['percent']:.1f}%", f"{o['median_percent']:.1f}%"] for o in found[:most]
    ]
    rule = "over 3.5 robust deviations and 5 points from the median of its peers (three ranks at least)"
    rest = f" {len(found) - most} more are in summary.json." if found[most:] else ""
    remark = f"An outlier is {rule}.{rest}" if rows else f"No rank is {rule}."
    return Sheet(["Outlier in", " Rank", " Share", " Median"], rows, remark, [o["state"] for o in found[:most]])


def _members(row: Any) -> str:
    if row.members_by not in ("ID", "stream"):
        return f"{row.members} (by {row.members_by})"
    if pd.isna(row.size):
        return f"{row.members} of ?"
    return (
        str(row.members) if row.size == len(row.ranks) else f"{row.members} ({len(row.ranks)} of {row.size} recorded)"
    )


def communicators(run: Result, most_per_role: int = 4) -> Sheet:
    table = run.communicators.sort_values("role", key=lambda roles: roles.map(ROLES.index), kind="stable")
    shown = table.groupby("role").head(most_per_role)
    rows = [
        [title(c.role), c.name, _members(c)]
        + [c.operations, _or_unknown(c.bytes, size), c.streams, c.confidence, c.why]
        for c in shown.itertuples()
    ]
    head = ["Role", "Communicator", "Members", "Operations", " Bytes", "Streams", "Confidence", "Why"]
    remark = _more(len(rows), len(table), "communicators") if rows else "No communication found."
    return Sheet(head, rows, remark, shown["role"].tolist())


def waiting(run: Result) -> Sheet:
    rows = [[str(b["stage"]), _ms(b["bubble_ns"]), f"{b['percent']:.1f}%"] for b in run.summary["bubble"]]
    return Sheet([" Pipeline stage", " Bubble, ms", " Share"], rows)


def bandwidth(run: Result, most: int = 16) -> Sheet:
    """Communicators of one role are pooled; the slowest one shows beside the median."""
    table = run.bandwidth.assign(time=lambda t: t["transfer_ns"] * t["calls"])
    pooled = table.groupby(["role", "operation", "bytes"]).agg(
        time=("time", "sum"),
        calls=("calls", "sum"),
        alg=("algbw_gb_s", "median"),
        bus=("busbw_gb_s", "median"),
        low=("busbw_gb_s", "min"),
    )
    shown = pooled.sort_values("time", ascending=False).head(most).reset_index()
    rows = [
        [
            title(r.role),
            r.operation,
            size(r.bytes),
            f"{r.calls:,}",
            _ms(r.time / r.calls),
            *map(_or_unknown, (r.alg, r.bus, r.low)),
        ]
        for r in shown.itertuples()
    ]
    head = ["Role", "Operation", " Size", " Kernels", " Transfer, ms", " Algorithm GB/s", " Bus GB/s", " Slowest group"]
    remark = "On transfer time only; bandwidth.parquet has each communicator. "
    remark += "Unknown where a member is not recorded or the clocks are too coarse."
    return Sheet(
        head,
        rows,
        remark if rows else "Bandwidth is unknown: it needs message sizes and matched calls.",
        shown["role"].tolist(),
    )


def overlap_text(run: Result) -> str:
    if not (effect := run.summary["overlap"]) or effect["coverage"] < 0.1:
        return "Whether overlap slows compute is unknown: too few kernels ran both alone and beside communication."
    return (
        f"Beside communication, {plural(effect['kernels'], 'kernel')} ran {effect['slowdown']:.2f} times as long as "
        f"the same kernels alone. That costs {ms(max(effect['cost_ns'], 0))}, against {ms(effect['hidden_ns'])} of "
        f"communication hidden. These kernels make up {effect['coverage']:.0%} of the overlap."
    )


def _overlap_cells(row: Any) -> list[str]:
    return [
        f"{row.count:,}",
        _ms(row.duration_ns),
        *(_percent(ns, row.duration_ns) for ns in (row.communication_ns, row.compute_ns)),
    ]


_OVERLAP_HEAD = [" Count", " Duration, ms", " Under communication", " Under compute"]


def streams(run: Result, most: int = 24) -> Sheet:
    table = run.streams.groupby("stream", as_index=False).sum().sort_values("duration_ns", ascending=False)
    labels = run.activity.groupby("stream")["label"].unique()
    rows = [
        [
            str(row.stream),
            ", ".join(map(title, sorted(labels.get(row.stream, [])))),
            *_overlap_cells(row),
            _ms(row.duration_ns - row.compute_ns),
        ]
        for row in table.head(most).itertuples()
    ]
    remark = f"Sums over kernels and ranks. {_more(len(rows), len(table), 'grouped_stream')}"
    return Sheet([" Stream", "Runs", *_OVERLAP_HEAD, " Not under compute, ms"], rows, remark)


def kernel_names(run: Result, most: int = 15) -> Sheet:
    rows = [
        [row.name, *_overlap_cells(row), f"{row.beside_ns / row.if_alone_ns:.2f}×" if row.if_alone_ns else ""]
        for row in run.kernels.head(most).itertuples()
    ]
    return Sheet(
        ["Kernel", *_OVERLAP_HEAD, " Slowdown beside communication"],
        rows,
        _more(len(rows), len(run.kernels), "kernels"),
    )


def kernel_launches(run: Result, most: int = 10) -> Sheet:
    if run.path is None or not (run.path / "rank_trace.parquet").exists():
        return Sheet([], [], "Only a bundle of compute_comm_trace has a row per kernel.")
    with (run.path / "rank_trace.parquet").open("rb") as stream:
        file = pq.ParquetFile(stream)
        first = [row for batch in [next(file.iter_batches(most), None)] if batch for row in batch.to_pylist()]
    rows = [
        [k["Name"], str(k["Rank"]), str(k["StreamID"]), f"{k['Start'] / 1e9:.6f}", _ms(k["End"] - k["Start"])]
        + [f"{k['Communication Overlap']:.1f}%", f"{k['Compute Overlap']:.1f}%"]
        for k in first
    ]
    return Sheet(
        ["Kernel", " Rank", " Stream", " Start, s", *_OVERLAP_HEAD[1:]],
        rows,
        _more(len(rows), file.metadata.num_rows, "rank_trace"),
    )


def metrics(run: Result) -> Sheet:
    """Shares are left to the breakdown, unless they are among only a few chosen metrics."""
    summary = run.summary
    everything = all(f"{part}_share" in summary["metrics"] for part in (*STATES, *ROLES))
    hidden = {f"{part}_share" for part in (*STATES, *ROLES)} if everything else set()
    rows = [
        [name, _or_unknown(value), summary["metric_reasons"].get(name) or summary["metric_units"][name]]
        for name, value in summary["metrics"].items()
        if name not in hidden
    ]
    return Sheet(["Metric", " Value", ""], rows)


def verdict_text(comparison: Comparison, index: int = 1) -> str:
    first, other = (comparison.summary["runs"][i] for i in (0, index))
    change, noise = other["change_ms"], other["noise_ms"]
    before, after = (ms(run["step_ms"] * 1e6) for run in (first, other))
    difference = f"{ms(abs(change) * 1e6)} {'more' if change > 0 else 'less'}"
    text = f"{other['run']} takes {after} per {comparison.summary['basis']} against {before} for {first['run']}: "
    text += f"{difference} ({_percent(abs(change), first['step_ms'])})."
    if noise is None:
        return f"{text} Whether that exceeds noise is unknown: it takes two steps in each run."
    relation = "exceeds" if other["exceeds_noise"] else "is within"
    return f"{text} That {relation} the step-to-step noise of ±{ms(noise * 1e6)}."


def runs(comparison: Comparison, shown_metrics: tuple[str, ...] = ()) -> Sheet:
    units = comparison.summary["metric_units"]
    names = [n for n in (shown_metrics or units) if n in units and (shown_metrics or not n.endswith("_share"))]
    names = [name for name in names if shown_metrics or comparison.runs[name].notna().any()][:8]
    params = [column.removeprefix("params.") for column in varied(comparison) if column.startswith("params.")][:6]
    noise = {True: "yes", False: "no", None: UNKNOWN}
    rows = [
        [
            run["run"],
            layout_text(run["layout"]),
            *(str(run["params"].get(name, "")) for name in params),
            significant(run["step_ms"]),
        ]
        + (["", ""] if run["change_ms"] is None else [f"{run['change_ms']:+,.3f}", noise[run["exceeds_noise"]]])
        + [_or_unknown(run["metrics"][name]) for name in names]
        for run in comparison.summary["runs"]
    ]
    head = ["Run", "Layout", *(name.strip() for name in params), " Mean, ms", " Change", "Over noise"]
    return Sheet(head + [f" {name} {units[name]}".rstrip() for name in names], rows)


def part_changes(comparison: Comparison) -> Sheet:
    name = comparison.runs["run"].iloc[1]
    table = comparison.parts[comparison.parts["run"] == name]
    rows = [
        [part_title(r.part), significant(r.ms - r.change_ms), significant(r.ms), f"{r.change_ms:+,.3f}"]
        for r in table.itertuples()
    ]
    return Sheet(
        ["ms", " Baseline", f" {name}", " Change"], rows, "", [part.partition(" ")[0] for part in table["part"]]
    )


def kernel_changes(comparison: Comparison, most: int = 10) -> Sheet:
    table = comparison.kernels.groupby("run", sort=False).head(max(2, most // (len(comparison.runs) - 1)))
    rows = [
        [
            k.name,
            k.run,
            significant(k.baseline_ms),
            significant(k.ms),
            f"{k.change_ms:+,.3f}",
            f"{k.baseline_count:.4g} → {k.count:.4g}",
        ]
        for k in table.itertuples()
    ]
    remark = f"Summed durations per rank and {comparison.summary['basis']}."
    return Sheet(["Kernel", "Run", " Baseline, ms", " ms", " Change", " Launches"], rows, remark)
