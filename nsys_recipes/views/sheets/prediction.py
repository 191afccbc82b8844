"""Tables of the critical path, and of the scenarios that were asked for."""

from collections.abc import Sequence

import pandas as pd

from ...bundle.outcome import RunData
from ...bundle.summary import WhatIf
from ...common import scenarios
from ..elements import UNKNOWN, Cell, Note, Paragraph, Sheet, View
from ..links import to_timeline
from ..titles import class_title, path_part_title
from .cells import MOST_ROWS, kernel_cells, list_cell, milliseconds, numeric, paging, percent, size

_RANK_RUNS_IN_A_CELL = 8
_DIGITS_OF_A_CHANGE = 3  # as a fraction, so a tenth of a percent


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
            list_cell(ranks[part].tolist(), _RANK_RUNS_IN_A_CELL),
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
    names = kernel_cells(kernels["name"].head(MOST_ROWS), run)
    rows = [
        [name, class_title(kind), milliseconds(ns), percent(ns, path_ns)]
        for name, kind, ns in zip(names, kernels["class"], kernels["duration_ns"])
    ]
    head = ["Kernels on the path", "Class", *numeric("ms", "Share")]
    return Sheet(head, rows, paging=paging(most, "critical_kernels", len(kernels)))


def _details(entry: WhatIf) -> str:
    """Say what a scenario means. If it sets the micro-batches, give the time of one."""
    if entry.reason:
        return f"{entry.reason}. {entry.meaning}" if entry.meaning else entry.reason
    texts = [entry.meaning]
    sets_micro_batches = scenarios.scenario(entry.scenario).micro_batches
    if entry.micro_batch_ns is not None and (sets_micro_batches or not entry.meaning):
        before_ns = entry.micro_batch_ns + (entry.micro_batch_gain_ns or 0)
        after, before = milliseconds(entry.micro_batch_ns), milliseconds(before_ns)
        texts.append(f"{after} ms a micro-batch, from {before}.")
    return " ".join(filter(None, texts))


def _memory(entry: WhatIf) -> str:
    if entry.peak_device_bytes is None:
        return UNKNOWN
    verdict = {True: "", False: ", too much", None: ", may not fit"}[entry.fits]
    return Cell(size(entry.peak_device_bytes) + verdict, value=entry.peak_device_bytes)


def _range(entry: WhatIf) -> str:
    bounds = (entry.step_low_ns, entry.step_high_ns)
    return UNKNOWN if None in bounds else "-".join(map(milliseconds, bounds))


def _change(entry: WhatIf) -> str:
    if entry.step_ns is None or entry.gain_ns is None:
        return UNKNOWN
    change = -entry.gain_ns / (entry.step_ns + entry.gain_ns)
    return Cell(f"{change:+.1%}" if round(change, _DIGITS_OF_A_CHANGE) else "0%", value=change)


def _figures(entries: Sequence[WhatIf]) -> tuple[list[str], list[list[str]]]:
    """Make the headings and cells of the figures. Memory is left out if no entry has any."""
    has_memory = any(each.peak_device_bytes is not None for each in entries)
    rows = [
        [milliseconds(each.step_ns), _range(each), milliseconds(each.gain_ns), _change(each)]
        + [_memory(each)] * has_memory
        for each in entries
    ]
    return [*numeric("Step, ms", "Range", "Gain, ms", "Change", *["Memory"] * has_memory)], rows


def _memory_parts(entry: WhatIf) -> str | None:
    if not entry.memory_bytes:
        return None
    parts = ", ".join(f"{size(count)} {name}" for name, count in entry.memory_bytes.items())
    return f"The fullest rank holds {parts}."


def _notes(entry: WhatIf, text: str | None, small_print: Sequence[str | None]) -> list[View]:
    """Put an entry's scenario before a text, such as what to type, and small print after."""
    texts = list(filter(None, (text, " ".join(filter(None, small_print)))))
    return [Paragraph(f"{entry.scenario}: {texts[0]}"), *map(Note, texts[1:])] if texts else []


def of_scenarios(entries: Sequence[WhatIf]) -> list[View]:
    """Tabulate the predicted step, gain and memory of each scenario, followed by what to type."""
    head, figures = _figures(entries)
    rows = [[each.scenario, *own, _details(each)] for each, own in zip(entries, figures)]
    notes = [
        note
        for each in entries
        for note in _notes(each, each.setting, [each.caveat, _memory_parts(each)])
    ]
    sheet = Sheet(["What if", *head, ""], rows)
    return [sheet, Paragraph(), *notes] if notes else [sheet]


def of_plans(entries: Sequence[WhatIf]) -> list[View]:
    """Tabulate the predicted step, gain and memory of each plan, followed by what to type."""
    if not entries:
        return []
    head, figures = _figures(entries)
    rows = [[each.scenario, *own] for each, own in zip(entries, figures)]
    views: list[View] = [Sheet(["Plan", *head], rows), Paragraph()]
    for each in entries:
        views += _notes(each, each.setting, [each.meaning, each.caveat])
    if all(each.peak_device_bytes is None for each in entries):
        views.append(
            Note("Memory is unknown, so no plan splits the model less, or recomputes less.")
        )
    return views


def what_if(run: RunData) -> list[View]:
    """Tabulate the scenarios of --what-if."""
    return of_scenarios(run.record.what_if)


def plans(run: RunData) -> list[View]:
    """Tabulate the plans of --plan, or say why there are none."""
    if run.record.plan_reason:
        return [Paragraph(), Paragraph(f"No plan: {run.record.plan_reason}.")]
    return of_plans(run.record.plans)
