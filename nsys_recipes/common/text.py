"""Numbers and untrusted names as text."""

import html
import re
from collections.abc import Iterable, Sequence

# Control characters, line separators, direction overrides, and the bytes of a file name that is not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Spell out the characters that a terminal would act on."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def markup_safe(text: object) -> str:
    """For element content in HTML, and for Plotly labels, which are read as HTML too."""
    return html.escape(printable(text), quote=False)


def cell_safe(text: str) -> str:
    """For CSV: a spreadsheet runs a cell that starts like a formula."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def natural(text: str) -> list[tuple[int, int, str]]:
    """A sort key that puts rank2 before rank10."""
    pieces = re.split(r"([0-9]{1,18})", text)
    return [(0, int(piece), "") if i % 2 else (1, 0, piece) for i, piece in enumerate(pieces)]


def significant(value: float) -> str:
    """Three significant digits or all the whole ones, never an exponent."""
    size = abs(value)
    digits = 0 if size >= 100 or size == 0 else 1 if size >= 10 else 2 if size >= 1 else 3
    return f"{value:,.{digits}f}"


def ms(ns: float) -> str:
    return f"{significant(ns / 1e6)} ms"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{significant(count)} TB"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(items: Sequence[object], most: int = 4) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


def number_list(numbers: Iterable[int], most: int = 6) -> str:
    """Runs are folded: 0-3, 8."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return some([f"{a}-{b}" if b > a else a for a, b in runs], most)


def rank_list(ranks: Sequence[int]) -> str:
    return f"rank{'' if len(ranks) == 1 else 's'} {number_list(ranks)}"
