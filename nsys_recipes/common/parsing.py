"""The parsers of the flags' values. Each takes text, and returns a value or raises RecipeError."""

import math
import re
from decimal import Decimal

from .errors import RecipeError
from .vocabulary import NS_PER_MS, NS_PER_S, NS_PER_US, PARALLELISMS, ROLES

# No time may be further from zero, so that the sum of two still fits 64 bits.
LATEST_NS = 2**61

# In a range, a bare number this large is nanoseconds, as in the predecessor's recipes.
_BARE_NANOSECONDS_FROM = 10**6

# Hardly anybody means fewer nanoseconds than this.
FEW_NANOSECONDS = 1000

_NS_PER_UNIT = {
    "ns": 1,
    "us": NS_PER_US,
    "µs": NS_PER_US,  # the micro sign
    "μs": NS_PER_US,  # the Greek letter
    "ms": NS_PER_MS,
    "s": NS_PER_S,
}

# Digits are limited, so that no input makes a number that is slow to convert.
NUMBER = r"[+-]?(?:[0-9]{1,24}(?:\.[0-9]{0,24})?|\.[0-9]{1,24})(?:[eE][+-]?[0-9]{1,2})?"
_IN_THOUSANDS = r"[1-9][0-9]{0,2}(?:,[0-9]{3})+"
_TIME = rf"\s*({NUMBER})\s*({'|'.join(_NS_PER_UNIT)})?"
_RANGE = rf"{_TIME}\s*-{_TIME}(?:\s*[,;]\s*|\s+|$)"

_LAYOUT_KEYS = (*PARALLELISMS, "etp")

# Editors and chat programs turn a typed hyphen into any of these.
PLAIN_DASHES = str.maketrans(dict.fromkeys("‐‑‒–—−", "-"))


def _nanoseconds(number: str, unit: str) -> int:
    value = round(Decimal(number) * _NS_PER_UNIT[unit])
    if abs(value) >= LATEST_NS:
        raise RecipeError(
            f"{number} {unit} is longer than any capture. Times count from the capture's start."
        )
    return value


def _number_and_unit(text: str) -> tuple[str, str | None]:
    found = re.fullmatch(_TIME, text.translate(PLAIN_DASHES).strip())
    if not found:
        raise RecipeError(
            f"'{text}' is not a time. Write nanoseconds, or add a unit: 10.4s, 250ms."
        )
    return found[1], found[2]


def _time_ns(number: str, unit: str | None) -> int:
    """Convert a time to nanoseconds. A bare number is nanoseconds already, as in nsys.

    A bare 10.4 or 5.0 is refused, as it is written like seconds.
    """
    value = Decimal(number)
    is_small_decimal = "." in number and 0 < abs(value) < FEW_NANOSECONDS
    if not unit and (value != int(value) or is_small_decimal):
        raise RecipeError(
            f"'{number}' is ambiguous without a unit. For seconds, write {number}s; "
            "the others are ms, us and ns."
        )
    return _nanoseconds(number, unit or "ns")


def time_ns(text: str) -> int:
    """Parse a time, in bare nanoseconds or with a unit, into nanoseconds."""
    return _time_ns(*_number_and_unit(text))


def step_length(text: str) -> int:
    """Parse the length of a step into nanoseconds. It needs a unit, as a bare 33 would be ns."""
    number, unit = _number_and_unit(text)
    if not unit or _time_ns(number, unit) <= 0:
        raise RecipeError(f"'{text}' is no step's length. Write it with a unit: 33ms, 1.2s.")
    return _time_ns(number, unit)


def _unit_beside(number: str, other_unit: str | None) -> str | None:
    """Choose a bare number's unit: that of the range's other end, unless only ns make sense."""
    is_large = abs(Decimal(number)) >= _BARE_NANOSECONDS_FROM
    return "ns" if is_large and other_unit in (None, "s", "ms") else other_unit


def window(text: str) -> tuple[int | None, int | None]:
    """Parse START/END into nanoseconds. An end that is left out is None."""
    if text.count("/") != 1:
        raise RecipeError(f"'{text}' is not START/END, such as 10.4s/10.5s.")
    sides = [_number_and_unit(side) if side.strip() else None for side in text.split("/")]
    given_unit = next((side[1] for side in sides if side and side[1]), None)
    start, end = (
        side and _time_ns(side[0], side[1] or _unit_beside(side[0], given_unit)) for side in sides
    )
    return start, end


def ranges(text: str) -> tuple[tuple[int, int], ...]:
    """Parse A-B,C-D, in seconds or with units, into pairs of nanoseconds.

    A unit on one end of a range also applies to the other.
    """
    rest = " ".join(text.translate(PLAIN_DASHES).split())
    found: list[tuple[int, int]] = []
    while rest or not found:
        match = re.match(_RANGE, rest)
        if not match:
            raise RecipeError(
                f"cannot read a range at '{rest}'. Write START-END in seconds: 10.4-10.5,11-11.2."
            )
        first, first_unit, last, last_unit = match.groups()
        first_unit, last_unit = (
            first_unit or _unit_beside(first, last_unit) or "s",
            last_unit or _unit_beside(last, first_unit) or "s",
        )
        start, end = _nanoseconds(first, first_unit), _nanoseconds(last, last_unit)
        if start >= end:
            raise RecipeError(
                f"the range '{match[0].strip(' ,;')}' must end after it starts. "
                f"It reads as {first} {first_unit} to {last} {last_unit}."
            )
        found.append((start, end))
        rest = rest[match.end() :]
    return tuple(found)


def words(text: str) -> tuple[str, ...]:
    """Split a text at commas, semicolons and spaces."""
    return tuple(word for word in re.split(r"[\s,;]+", text) if word)


def streams(text: str) -> tuple[tuple[int | None, int], ...]:
    """Parse a list of ID or RANK:ID into pairs of a rank (None for all ranks) and a stream."""
    found = []
    for word in words(text):
        match = re.fullmatch(r"(?:([0-9]{1,9}):)?([0-9]{1,10})", word)
        if not match:
            raise RecipeError(
                f"'{word}' is not a stream. Write ID or RANK:ID, such as 7,20 or 3:24."
            )
        rank = int(match[1]) if match[1] else None
        found.append((rank, int(match[2])))
    return tuple(found)


def _assignments(text: str) -> list[tuple[str, str]]:
    """Split a text into KEY=VALUE pairs. A word without an equals sign gets an empty key."""
    without_spaces = "=".join(side.strip() for side in text.split("="))
    pairs = (word.rpartition("=") for word in words(without_spaces))
    return [(key, value) for key, _, value in pairs]


def layout(text: str) -> dict[str, int]:
    """Parse group sizes by role, such as tp=2,pp=2. `etp` is the experts' own TP size."""
    pairs = _assignments(text.lower())
    sizes = {
        role: int(size)
        for role, size in pairs
        if role in _LAYOUT_KEYS and re.fullmatch(r"[1-9][0-9]{0,6}", size)
    }
    if not sizes or len(sizes) < len(pairs):
        raise RecipeError(
            f"'{text}' is not a layout. Give each of {', '.join(_LAYOUT_KEYS)} at most once, "
            "with a size of 1 or more: tp=2,pp=2,dp=4."
        )
    return sizes


def rank_order(text: str) -> tuple[str, ...]:
    """Parse the axes of the grid of ranks, such as tp-dp-pp. The first varies fastest."""
    order = words(text.lower().translate(PLAIN_DASHES).replace("-", ","))
    repeats = len(set(order)) < len(order)
    if not order or repeats or not set(order) <= set(PARALLELISMS):
        raise RecipeError(
            f"'{text}' is not a rank order. Name the fastest dimension first: tp-cp-ep-dp-pp."
        )
    return order


def communicator_roles(text: str) -> dict[str, str]:
    """Parse NAME=ROLE pairs into the role of each communicator, by its name."""
    roles = {name: role.lower() for name, role in _assignments(text)}
    if not roles or "" in roles or not set(roles.values()) <= set(ROLES):
        raise RecipeError(f"'{text}' is not NAME=ROLE with a role among {', '.join(ROLES)}.")
    return roles


def pattern(text: str) -> str:
    """Check that a regular expression compiles, and return it as text."""
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise RecipeError(f"'{text}' is not a regular expression: {error}.") from None
    return text


def count(text: str) -> int:
    """Parse a whole number of 0 or more."""
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()):
        raise RecipeError(f"'{text}' is not a whole number of 0 or more.")
    return int(text)


def gpus(text: str) -> int:
    """Parse a number of GPUs."""
    if not re.fullmatch(r"[1-9][0-9]{0,6}", text.strip()):
        raise RecipeError(f"'{text}' is not a number of GPUs, such as 64.")
    return int(text)


def amount(text: str) -> float:
    """Parse a positive, finite number."""
    if not re.fullmatch(NUMBER, text.strip()) or not 0 < float(text) < math.inf:
        raise RecipeError(f"'{text}' is not a positive number, such as 4096 or 1.2e15.")
    return float(text)


def number_in(value: object) -> float | None:
    """Return a run parameter as a number, or None. It may be text as typed: 0.10, or 524,288."""
    if isinstance(value, str):
        digits = value.replace(",", "") if re.fullmatch(_IN_THOUSANDS, value) else value
        return float(digits) if re.fullmatch(NUMBER, digits) else None
    return value if isinstance(value, (int, float)) and not isinstance(value, bool) else None
