"""Format numbers as text, and make untrusted names safe to show."""

import html
import re
from collections.abc import Iterable, Sequence

from .vocabulary import NS_PER_MS, NS_PER_S

_UNPRINTABLE = re.compile(
    "["
    "\x00-\x1f\x7f-\x9f"  # control characters
    "\u2028-\u202e\u2066-\u2069"  # line separators and direction overrides
    "\ud800-\udfff"  # the bytes of a file name that is not UTF-8
    "]"
)

# From which size on a number needs how many decimals to show three significant digits.
_DECIMALS_FROM = {100: 0, 10: 1, 1: 2, 0: 3}

# From here on, three digits would round to 1e+03.
_NEXT_UNIT_FROM = 999.5


def printable(text: object) -> str:
    """Spell out the characters that a terminal would act on."""
    text = str(text)
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def markup_safe(text: object) -> str:
    """Escape text for Plotly's labels, which are read as HTML, and between dollar signs as TeX."""
    return html.escape(printable(text), quote=False).replace("$", "&#36;")


def cell_safe(text: str) -> str:
    """Escape text for a CSV cell, as a spreadsheet runs a cell that starts like a formula."""
    text = printable(text)
    if text.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + text
    return text


def shorten(text: str, width: int) -> str:
    """Cut a text to at most `width` characters, ending in an ellipsis if any were cut."""
    return text if len(text) <= width else text[: width - 1] + "…"


def natural(text: str) -> list[tuple[int, int, str]]:
    """Return a sort key that puts rank2 before rank10."""
    pieces = re.split(r"([0-9]{1,18})", text)
    # Splitting leaves the numbers at the odd indices.
    return [
        (0, int(piece), "") if index % 2 else (1, 0, piece) for index, piece in enumerate(pieces)
    ]


def by_value(text: str) -> list[tuple[int, float, str]]:
    """Return a sort key like `natural`'s that reads decimals: lr1e-4, lr0.001, lr0.01."""
    pieces = re.split(r"([0-9]{1,18}(?:\.[0-9]{1,18})?(?:e[+-]?[0-9]{1,2}(?![0-9]))?)", text)
    return [
        (0, float(piece), "") if index % 2 else (1, 0, piece) for index, piece in enumerate(pieces)
    ]


def _without_words(words: list[str], common: set[str], width: int) -> str:
    """Join words, leaving out as many of the `common` ones after the first as `width` demands."""
    words = list(words)
    for position in range(1, len(words)):
        if words[position] in common and len("".join(words)) > width:
            words[position] = "" if words[position - 1] in ("", "…") else "…"
    text, half = "".join(words), (width - 1) // 2
    return text if len(text) <= width else f"{text[:half]}…{text[-half:]}"


def shortened_apart(names: Sequence[str], width: int) -> list[str]:
    """Cut names to at most `width` characters each, keeping the words in which they differ."""
    split = [re.findall(r"[^\s_/,-]*[\s_/,-]|[^\s_/,-]+", name) for name in names]
    long_ones = [set(words) for name, words in zip(names, split) if len(name) > width]
    common = set.intersection(*long_ones) if len(long_ones) > 1 else set()
    return [_without_words(words, common, width) for words in split]


def significant(value: float) -> str:
    """Format a number with three significant digits, or all its whole ones, and no exponent."""
    if value == 0:
        return f"{value:.0f}"
    for least, digits in _DECIMALS_FROM.items():
        if abs(value) >= least:
            return f"{value:,.{digits}f}"
    return f"{value:.0f}"


def ms(ns: float) -> str:
    """Format nanoseconds as milliseconds, such as "12.5 ms"."""
    return f"{significant(ns / NS_PER_MS)} ms"


def ms_range(least_ns: float, most_ns: float) -> str:
    """Format a range of durations as "1.00 to 2.00 ms", or as one figure if both read alike."""
    least, most = ms(least_ns), ms(most_ns)
    return most if least == most else f"{least.removesuffix(' ms')} to {most}"


def duration(ns: float) -> str:
    """Format nanoseconds as "12.5 ms", or from one second on as "3.00 s"."""
    return ms(ns) if ns < NS_PER_S else f"{significant(ns / NS_PER_S)} s"


def percent(part: float, whole: float) -> str:
    """Format `part / whole` as "12.5%", or as a dash if `whole` is 0."""
    return f"{100 * part / whole:.1f}%" if whole else "-"


def size(count: float) -> str:
    """Format a number of bytes in decimal units, such as "4.19 MB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if abs(count) < _NEXT_UNIT_FROM:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{significant(count)} TB"


def shapes(listed: str, most: int = 3) -> str:
    """Format an operator's first few input shapes: the JSON [[8, 4], [4, 2]] reads "8×4, 4×2"."""
    tensors = [sizes.replace(", ", "×") for sizes in re.findall(r"\[([\d, ]+)\]", listed)]
    return ", ".join(tensors[:most] + ["…"] * (len(tensors) > most)) or listed.strip("[]")


def plural(count: int, noun: str) -> str:
    """Write a count with its noun, such as "1 step" or "4 steps"."""
    ending = "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def some(items: Sequence[object], most: int = 4) -> str:
    """List the first few items, and say how many more there are: "a, b and 3 more"."""
    shown = ", ".join(map(str, items[:most]))
    if len(items) > most:
        return f"{shown} and {len(items) - most:,} more"
    return shown


def is_cut_short(listed: str) -> bool:
    """Say whether a text of `some` or `number_list` leaves out items."""
    return listed.endswith(" more")


def number_list(numbers: Iterable[int], most: int = 6) -> str:
    """List numbers in order, with consecutive ones as a range: "0-3, 8"."""
    runs: list[tuple[int, int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1] = (runs[-1][0], number)
        else:
            runs.append((number, number))
    return some([f"{first}-{last}" if last > first else first for first, last in runs], most)


def rank_list(ranks: Sequence[int]) -> str:
    """Name some ranks, as in "rank 5" or "ranks 0-3, 8"."""
    noun = "rank" if len(ranks) == 1 else "ranks"
    return f"{noun} {number_list(ranks)}"


def seconds(ns: int) -> str:
    """Write a time in seconds, to the microsecond and without a unit: 10.452."""
    return f"{ns / NS_PER_S:.6f}".rstrip("0").rstrip(".")
