"""Numbers and untrusted names as text."""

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
    """For Plotly's labels, which are read as HTML, and between dollar signs as TeX."""
    return html.escape(printable(text), quote=False).replace("$", "&#36;")


def cell_safe(text: str) -> str:
    """For CSV: a spreadsheet runs a cell that starts like a formula."""
    text = printable(text)
    if text.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + text
    return text


def shorten(text: str, width: int) -> str:
    """At most `width` characters, of which the last is an ellipsis if any were cut."""
    return text if len(text) <= width else text[: width - 1] + "…"


def natural(text: str) -> list[tuple[int, int, str]]:
    """A sort key that puts rank2 before rank10."""
    pieces = re.split(r"([0-9]{1,18})", text)
    # Splitting leaves the numbers at the odd places.
    return [
        (0, int(piece), "") if place % 2 else (1, 0, piece) for place, piece in enumerate(pieces)
    ]


def significant(value: float) -> str:
    """Three significant digits or all the whole ones, never an exponent."""
    if value == 0:
        return f"{value:.0f}"
    for least, digits in _DECIMALS_FROM.items():
        if abs(value) >= least:
            return f"{value:,.{digits}f}"
    return f"{value:.0f}"


def ms(ns: float) -> str:
    """Nanoseconds as "12.5 ms"."""
    return f"{significant(ns / NS_PER_MS)} ms"


def ms_range(least_ns: float, most_ns: float) -> str:
    """Such as "1.00 to 2.00 ms", or one figure if the two read alike."""
    least, most = ms(least_ns), ms(most_ns)
    return most if least == most else f"{least.removesuffix(' ms')} to {most}"


def duration(ns: float) -> str:
    """As `ms`, but from a second on as "3.00 s"."""
    return ms(ns) if ns < NS_PER_S else f"{significant(ns / NS_PER_S)} s"


def percent(part: float, whole: float) -> str:
    """Such as "12.5%", or a dash if there is no whole."""
    return f"{100 * part / whole:.1f}%" if whole else "-"


def size(count: float) -> str:
    """Bytes in decimal units, as "4.19 MB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if abs(count) < _NEXT_UNIT_FROM:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{significant(count)} TB"


def shapes(listed: str, most: int = 3) -> str:
    """The first few of an operator's, from their JSON: "[[8, 4], [4, 2]]" reads "8×4, 4×2"."""
    tensors = [sizes.replace(", ", "×") for sizes in re.findall(r"\[([\d, ]+)\]", listed)]
    return ", ".join(tensors[:most] + ["…"] * (len(tensors) > most)) or listed.strip("[]")


def plural(count: int, noun: str) -> str:
    """Such as "1 step" and "4 steps"."""
    ending = "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def some(items: Sequence[object], most: int = 4) -> str:
    """The first few, and how many more there are."""
    shown = ", ".join(map(str, items[:most]))
    if len(items) > most:
        return f"{shown} and {len(items) - most:,} more"
    return shown


def number_list(numbers: Iterable[int], most: int = 6) -> str:
    """With runs folded: "0-3, 8"."""
    runs: list[tuple[int, int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1] = (runs[-1][0], number)
        else:
            runs.append((number, number))
    return some([f"{first}-{last}" if last > first else first for first, last in runs], most)


def rank_list(ranks: Sequence[int]) -> str:
    """Such as "rank 5" and "ranks 0-3, 8"."""
    noun = "rank" if len(ranks) == 1 else "ranks"
    return f"{noun} {number_list(ranks)}"


def seconds(ns: int) -> str:
    """Write a moment in seconds, to the microsecond and without a unit: 10.452."""
    return f"{ns / NS_PER_S:.6f}".rstrip("0").rstrip(".")
