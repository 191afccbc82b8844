"""Tables of the critical path, and of the scenarios that were asked for."""

import pandas as pd

from ...bundle.outcome import RunData
from ...bundle.summary import WhatIf
from ...common.text import number_list, percent
from ..elements import UNKNOWN, Cell, Sheet
from ..links import to_timeline
from ..titles import class_title, path_part_title
from .cells import MOST_ROWS, milliseconds, numeric, paging

_RANK_RUNS_IN_A_CELL = 8


def _path(run: RunData) -> pd.DataFrame:
    path = run.critical_path
    return path.assign(ns=path["end_ns"] - path["start_ns"])


def path_parts(run: RunData) -> Sheet:
    """Tabulate the parts of the critical path, which add up to the step."""
    path = _path(run)
    by_part = path.groupby("part")
    times = by_part["ns"].sum().sort_values(ascending=False, kind="stable")
    ranks = by_part["rank"].unique()
    rows = [
        [
            path_part_title(part),
            milliseconds(ns),
            percent(ns, times.sum()),
            number_list(ranks[part].tolist(), _RANK_RUNS_IN_A_CELL),
        ]
        for part, ns in times.items()
    ]
    return Sheet(["", *numeric("ms", "Share"), "On ranks"], rows, colours=times.index.tolist())


def path_segments(run: RunData, most: int = 10) -> Sheet:
    """Tabulate the critical path's segments, the longest first, each linked to the timeline."""
    path = _path(run)
    longest = path.sort_values("ns", ascending=False, kind="stable").head(MOST_ROWS)
    first_ns = path["start_ns"].min()
    rows = [
        [
            path_part_title(row.part),
            str(row.rank),
            Cell(
                milliseconds(row.start_ns - first_ns),
                link=to_timeline(row.rank, row.start_ns - row.ns, row.end_ns + row.ns, path="on"),
            ),
            milliseconds(row.ns),
            row.name,
        ]
        for row in longest.itertuples()
    ]
    head = ["Longest segments", *numeric("Rank", "Into the path, ms", "ms"), "Its main kernel"]
    pages = paging(most, "critical_path", len(path))
    return Sheet(head, rows, colours=longest["part"].tolist(), paging=pages)


def path_kernels(run: RunData, most: int = 8) -> Sheet:
    """Tabulate the kernels on the critical path, those that have most of it first."""
    kernels, path_ns = run.critical_kernels, _path(run)["ns"].sum()
    rows = [
        [name, class_title(kind), milliseconds(ns), percent(ns, path_ns)]
        for name, kind, ns in kernels[["name", "class", "duration_ns"]].head(MOST_ROWS).to_numpy()
    ]
    head = ["Kernels on the path", "Class", *numeric("ms", "Share")]
    return Sheet(head, rows, paging=paging(most, "critical_kernels", len(kernels)))


def _details(entry: WhatIf) -> str:
    if entry.micro_batch_ns is None:
        return entry.reason or ""
    before_ns = entry.micro_batch_ns + (entry.micro_batch_gain_ns or 0)
    text = f"{milliseconds(entry.micro_batch_ns)} ms a micro-batch, from {milliseconds(before_ns)}"
    return f"{text}; layers {', '.join(map(str, entry.layers))}" if entry.layers else text


def _range(entry: WhatIf) -> str:
    bounds = (entry.step_low_ns, entry.step_high_ns)
    return UNKNOWN if None in bounds else "-".join(map(milliseconds, bounds))


def _change(entry: WhatIf) -> str:
    if entry.step_ns is None or entry.gain_ns is None:
        return UNKNOWN
    return f"{-entry.gain_ns / (entry.step_ns + entry.gain_ns):+.1%}"


def what_if(run: RunData) -> Sheet:
    """Tabulate the predicted step and gain for each scenario of --what-if."""
    rows = [
        [
            each.scenario,
            milliseconds(each.step_ns),
            _range(each),
            milliseconds(each.gain_ns),
            _change(each),
            _details(each),
        ]
        for each in run.record.what_if
    ]
    can_predict = run.record.replay and not run.record.replay.reason
    remark = "To try a change, use --what-if, or result.what_if('tp=0.5')." if can_predict else ""
    return Sheet(["What if", *numeric("Step, ms", "Range", "Gain, ms", "Change"), ""], rows, remark)
