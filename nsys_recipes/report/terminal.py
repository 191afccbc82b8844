"""The progress bar, and the answer on one screen."""

import os
import shutil
import sys
import textwrap
from typing import TextIO

from ..common.text import printable, shorten, some
from ..options import PACE
from ..results.result import Comparison, Outcome, Result
from . import sheets
from .sheets import Sheet

_MOST_WARNINGS = 6


def _interactive(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def progress(label: str, done: int, total: int) -> None:
    if _interactive(sys.stderr):
        bar = f"{label:<10}[{'#' * (28 * done // max(total, 1)):<28}] {done}/{total}"
        print("\r" + (bar if done < total else " " * len(bar) + "\r"), end="", file=sys.stderr, flush=True)


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.colour = _interactive(stream) and not os.environ.get("NO_COLOR")
        self.width = max(60, min(shutil.get_terminal_size((120, 0)).columns, 150))

    def line(self, text: str = "", style: str = "") -> None:
        encoding = self.stream.encoding or "utf-8"
        text = printable(text.rstrip())
        text = text if "utf" in encoding.lower() else text.translate(str.maketrans({"×": "x", "…": "~", "→": ">"}))
        text = text.encode(encoding, "backslashreplace").decode(encoding)
        print(f"\x1b[{style}m{text}\x1b[0m" if style and self.colour else text, file=self.stream)

    def paragraph(self, text: str, lead: str = "", style: str = "") -> None:
        wrapped = textwrap.wrap(
            printable(text), max(self.width - len(lead), 30), break_on_hyphens=False, break_long_words=False
        )
        for i, line in enumerate(wrapped or [""]):
            self.line((" " * len(lead) if i else lead) + line, style)

    def table(self, sheet: Sheet, most: int = 12) -> None:
        """A last column of text is wrapped."""
        if not sheet.rows:
            return
        cells = [[shorten(printable(cell.strip()), 200) for cell in row] for row in (sheet.head, *sheet.rows[:most])]
        widths = [min(max(map(len, column)), 44) for column in zip(*cells)]
        self.line()
        for i, (*row, last) in enumerate(cells):
            lead = "".join(
                (cell.rjust(width) if head.startswith(" ") else shorten(cell, width).ljust(width)) + "  "
                for head, cell, width in zip(sheet.head, row, widths)
            )
            if sheet.head[-1].startswith(" "):
                self.line(lead + last.rjust(widths[-1]), "" if i else "1")
            else:
                self.paragraph(last, lead, "" if i else "1")
        if sheet.rows[most:]:
            self.line(f"and {len(sheet.rows) - most} more")


def _communicators(run: Result) -> Sheet:
    """One for each role, with the number of those like it in place of its name."""
    sheet, counts = sheets.communicators(run, 1), run.communicators["role"].value_counts()
    rows = [
        [role, str(counts[key]), shorten(members, 14), shorten(operations, 20), *rest]
        for key, (role, _, members, operations, *rest) in zip(sheet.keys or [], sheet.rows)
    ]
    return Sheet(["Role", " Groups", "First", *sheet.head[3:]], rows)


def _result(screen: Screen, run: Result, recipe: str, picked: tuple[str, ...]) -> None:
    screen.paragraph(" | ".join(f"{name}: {value}" for name, value in sheets.headline(run).items()), style="1")
    screen.line()
    for number, finding in enumerate(run.findings, 1):
        screen.paragraph(f"{finding['text']} {sheets.ceiling_text(run, finding)}", f"{number}. ")
    if recipe == PACE:
        screen.table(sheets.ranks(run, 8) if len(run.ranks) <= 8 else sheets.states_per_step(run))
        screen.table(sheets.outliers(run), 3)
    else:
        screen.table(sheets.breakdown(run))
    screen.table(sheets.subranges(run), 6)
    screen.table(_communicators(run))
    screen.line()
    told = [
        f"{name} {sheets.UNKNOWN} ({unit})" if value == sheets.UNKNOWN else f"{name} {value} {unit}".strip()
        for name, value, unit in sheets.metrics(run).rows
        if picked or value != sheets.UNKNOWN
    ]
    screen.paragraph(", ".join(told), "Metrics: ")
    screen.paragraph(sheets.basis(run), style="2")


def _comparison(screen: Screen, comparison: Comparison, picked: tuple[str, ...]) -> None:
    if len(comparison.runs) == 2:
        screen.paragraph(sheets.verdict_text(comparison), style="1")
        screen.table(sheets.part_changes(comparison), 24)
        screen.table(sheets.kernel_changes(comparison, 5))
    screen.table(sheets.runs(comparison, picked or ("latency", "speedup")), 30)
    screen.line()


def print_outcome(outcome: Outcome, recipe: str, picked: tuple[str, ...], only_path: bool = False) -> None:
    screen = Screen(sys.stdout)
    if not only_path:
        if isinstance(outcome, Result):
            _result(screen, outcome, recipe, picked)
        elif isinstance(outcome, Comparison):
            _comparison(screen, outcome, picked)
        for warning in outcome.warnings[:_MOST_WARNINGS]:
            screen.paragraph(f"[{warning['code']}] {warning['message']}", "Warning: ", "33")
        if rest := outcome.warnings[_MOST_WARNINGS:]:
            screen.paragraph(
                f"Also {some([w['code'] for w in rest], 8)}; see {outcome.SUMMARY_FILE}.", "Warning: ", "33"
            )
    screen.line(f"Generated: {outcome.path} (open report.html)")
    sys.stdout.flush()
