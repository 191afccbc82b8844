"""The progress bar, and views as text."""

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import TextIO

from ..common.text import printable, shorten, some
from .elements import (
    Card,
    Findings,
    Headline,
    Note,
    Numeric,
    Paragraph,
    Sheet,
    Verdicts,
    View,
    Warnings,
)

# ANSI codes for text styles.
_BOLD = "1"
_DIM = "2"
_YELLOW = "33"

# In columns: a pipe has no width, and very short or long lines are hard to read.
_USUAL_WIDTH = 120
_LEAST_WIDTH = 60
_MOST_WIDTH = 150
_LEAST_WRAPPED_WIDTH = 30
_BAR_WIDTH = 28

# A name from a trace can be thousands of characters long. Only a last column is wrapped.
_MOST_COLUMN_WIDTH = 44
_MOST_WRAPPED_CHARACTERS = 200

_MOST_ROWS = 30
_LINES_OF_A_FINDING = 3
_MOST_FURTHER_CODES = 8

_WITHOUT_UNICODE = str.maketrans({"×": "x", "…": "~", "→": ">"})


def _is_interactive(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def progress(label: str, done: int, total: int) -> None:
    """Draw a bar on a terminal's current line, and wipe it once all is done."""
    if not _is_interactive(sys.stderr):
        return
    filled = "#" * (_BAR_WIDTH * done // max(total, 1))
    bar = f"{label:<10}[{filled:<{_BAR_WIDTH}}] {done}/{total}"
    line = bar if done < total else " " * len(bar) + "\r"
    print(f"\r{line}", end="", file=sys.stderr, flush=True)


def _sentences_within(text: str, width: int, most_lines: int) -> list[str]:
    """Wrap as many whole sentences of a text as fit. If none does, the first is cut short."""
    sentences = re.split(r"(?<=\.) (?=[A-Z])", printable(text))
    for count in range(len(sentences), 0, -1):
        lines = textwrap.wrap(" ".join(sentences[:count]), width, break_on_hyphens=False)
        if len(lines) <= most_lines:
            return lines
    return [*lines[: most_lines - 1], shorten(" ".join(lines[most_lines - 1 :]), width)]


class Screen:
    """A printer of views. All text goes through `line`, which escapes control characters."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._has_colour = _is_interactive(stream) and not os.environ.get("NO_COLOR")
        if self._has_colour and sys.platform == "win32":
            os.system("")  # starting a shell makes an older console obey colour codes
        columns = shutil.get_terminal_size((_USUAL_WIDTH, 0)).columns
        self._width = max(_LEAST_WIDTH, min(columns, _MOST_WIDTH))

    def line(self, text: str = "", style: str = "") -> None:
        """Print one line, in whatever encoding the stream has."""
        encoding = self._stream.encoding or "utf-8"
        text = printable(text.rstrip())
        if "utf" not in encoding.lower():
            text = text.translate(_WITHOUT_UNICODE)
        text = text.encode(encoding, "backslashreplace").decode(encoding)
        if style and self._has_colour:
            text = f"\x1b[{style}m{text}\x1b[0m"
        print(text, file=self._stream)

    def _paragraph(self, text: str, lead: str = "", style: str = "") -> None:
        width = max(self._width - len(lead), _LEAST_WRAPPED_WIDTH)
        lines = textwrap.wrap(
            printable(text), width, break_on_hyphens=False, break_long_words=False
        )
        first, *others = lines or [""]
        self.line(lead + first, style)
        for line in others:
            self.line(" " * len(lead) + line, style)

    def _row(self, head: Sequence[str], cells: list[str], widths: list[int], style: str) -> None:
        padded = [
            cell.rjust(width) if isinstance(heading, Numeric) else shorten(cell, width).ljust(width)
            for heading, cell, width in zip(head, cells, widths)
        ]
        lead = "".join(f"{cell}  " for cell in padded[:-1])
        if isinstance(head[-1], Numeric):
            self.line(lead + padded[-1], style)
        else:
            self._paragraph(cells[-1], lead, style)

    def table(self, sheet: Sheet, most_rows: int = _MOST_ROWS) -> None:
        """Print a table's first rows, after a blank line."""
        if not sheet.rows:
            return
        head, *rows = table = [
            [shorten(printable(cell.strip()), _MOST_WRAPPED_CHARACTERS) for cell in row]
            for row in (sheet.head, *sheet.first_rows[:most_rows])
        ]
        widths = [min(max(map(len, column)), _MOST_COLUMN_WIDTH) for column in zip(*table)]
        self.line()
        self._row(sheet.head, head, widths, _BOLD)
        for row in rows:
            self._row(sheet.head, row, widths, "")
        if left_out := sheet.first_rows[most_rows:]:
            self.line(f"and {len(left_out)} more")

    def _in_short(self, card: Card, lead: str) -> None:
        """Print a finding in three lines: its cause, what to type, and what that gives."""
        width = self._width - len(lead)
        advice = card.advice
        if len(advice) > width:  # a setting must stay whole
            advice = card.setting or shorten(advice, width)
        lines = list(filter(None, (advice, *_sentences_within(card.gain, width, 1))))
        lines[:0] = _sentences_within(card.text, width, _LINES_OF_A_FINDING - len(lines))
        for index, line in enumerate(lines):
            self.line((" " * len(lead) if index else lead) + line)

    def _findings(self, findings: Findings) -> None:
        self.line()
        most = findings.most_in_short
        for number, card in enumerate(findings.cards[:most], 1):
            lead = f"{number}. "
            if most:
                self._in_short(card, lead)
                continue
            self._paragraph(card.text, lead)
            for text in filter(None, (card.advice, card.gain)):
                self._paragraph(text, " " * len(lead))
        if most and (further := findings.cards[most:]):
            kinds = ", ".join(dict.fromkeys(card.kind for card in further))
            self.line(f"--verbose shows {len(further)} more ({kinds}).", _DIM)

    def _warnings(self, warnings: Warnings) -> None:
        most = warnings.most_in_full
        texts = [f"[{code}] {message}" for code, message in warnings.notices[:most]]
        if further := [notice.code for notice in warnings.notices[most:]]:
            texts.append(f"Also {some(further, _MOST_FURTHER_CODES)}; see {warnings.file}.")
        for text in texts:
            self._paragraph(text, "Warning: ", _YELLOW)

    def show(self, view: View) -> None:
        """Print any view but a figure."""
        match view:
            case Sheet():
                self.table(view)
            case Note(text):
                self._paragraph(text, style=_DIM)
            case Paragraph(text, lead):
                self._paragraph(text, lead)
            case Headline(facts):
                text = " | ".join(f"{name}: {value}" for name, value in facts.items())
                self._paragraph(text, style=_BOLD)
            case Findings():
                self._findings(view)
            case Verdicts(texts):
                self._paragraph(" ".join(texts), style=_BOLD)
            case Warnings():
                self._warnings(view)
            case _:
                raise TypeError("a terminal cannot show a figure")
