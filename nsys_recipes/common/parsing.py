"""The small languages of the flags. Each parser returns a value or raises RecipeError."""

import math
import operator
import re
from decimal import Decimal
from typing import NamedTuple

from .errors import RecipeError
from .vocabulary import PARALLELISMS, ROLES

_NUMBER = r"[+-]?(?:[0-9]{1,24}(?:\.[0-9]{0,24})?|\.[0-9]{1,24})(?:[eE][+-]?[0-9]{1,2})?"
_UNITS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9}
_TIME = rf"\s*({_NUMBER})\s*({'|'.join(_UNITS)})?"
_DASHES = str.maketrans(dict.fromkeys("‐‑‒–—−", "-"))
_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}


def _nanoseconds(number: str, unit: str) -> int:
    value = round(Decimal(number) * _UNITS[unit])
    if abs(value) >= 2**61:
        raise RecipeError(f"{number} {unit} is longer than any capture. Times count from the capture's start.")
    return value


def moment(text: str) -> int:
    """Nanoseconds, or a number with a unit."""
    found = re.fullmatch(_TIME, text.translate(_DASHES).strip())
    if not found:
        raise RecipeError(f"'{text}' is not a time. Write nanoseconds, or add a unit: 10.4s, 250ms.")
    number, unit = found.groups()
    if not unit and Decimal(number) != int(Decimal(number)):
        raise RecipeError(f"'{text}' is a fraction of a nanosecond. For seconds, write {number}s.")
    return _nanoseconds(number, unit or "ns")


def window(text: str) -> tuple[int | None, int | None]:
    """START/END; either may be left out."""
    if text.count("/") != 1:
        raise RecipeError(f"'{text}' is not START/END, such as 10.4s/10.5s.")
    start, end = (moment(side) if side.strip() else None for side in text.split("/"))
    return start, end


def ranges(text: str) -> tuple[tuple[int, int], ...]:
    """A-B,C-D in seconds or with units. A bare value of 1e6 or more is in nanoseconds."""
    rest = " ".join(text.translate(_DASHES).split())
    found: list[tuple[int, int]] = []
    pattern = re.compile(rf"{_TIME}\s*-{_TIME}(?:\s*[,;]\s*|\s+|$)")
    while rest or not found:
        match = pattern.match(rest)
        if not match:
            raise RecipeError(f"cannot read a range at '{rest}'. Write START-END in seconds: 10.4-10.5,11-11.2.")
        first, first_unit, last, last_unit = match.groups()
        start, end = (
            _nanoseconds(number, unit or ("ns" if abs(Decimal(number)) >= 10**6 else last_unit or "s"))
            for number, unit in ((first, first_unit), (last, last_unit))
        )
        if start >= end:
            raise RecipeError(f"the range '{match[0].strip(' ,;')}' must end after it starts.")
        found.append((start, end))
        rest = rest[match.end() :]
    return tuple(found)


def words(text: str) -> tuple[str, ...]:
    return tuple(word for word in re.split(r"[\s,;]+", text) if word)


def streams(text: str) -> tuple[tuple[int | None, int], ...]:
    """Pairs of rank (None for all) and stream."""
    found = []
    for word in words(text):
        match = re.fullmatch(r"(?:([0-9]{1,9}):)?([0-9]{1,10})", word)
        if not match:
            raise RecipeError(f"'{word}' is not a stream. Write ID or RANK:ID, such as 7,20 or 3:24.")
        found.append((int(match[1]) if match[1] else None, int(match[2])))
    return tuple(found)


def _assignments(text: str) -> list[tuple[str, str]]:
    pairs = (word.rpartition("=") for word in words("=".join(side.strip() for side in text.split("="))))
    return [(key, value) for key, _, value in pairs]


def layout(text: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for key, value in _assignments(text.lower()) or [("", "")]:
        if key not in PARALLELISMS or key in sizes or not re.fullmatch(r"[1-9][0-9]{0,6}", value):
            raise RecipeError(
                f"'{text}' is not a layout. Give each of {', '.join(PARALLELISMS)} at most once, "
                "with a size of 1 or more: tp=2,pp=2,dp=4."
            )
        sizes[key] = int(value)
    return sizes


def rank_order(text: str) -> tuple[str, ...]:
    order = words(text.lower().translate(_DASHES).replace("-", ","))
    if not order or len(set(order)) < len(order) or not set(order) <= set(PARALLELISMS):
        raise RecipeError(f"'{text}' is not a rank order. Name the fastest dimension first: tp-cp-ep-dp-pp.")
    return order


def communicator_roles(text: str) -> dict[str, str]:
    pairs = {name: role.lower() for name, role in _assignments(text)}
    if not pairs or "" in pairs or not set(pairs.values()) <= set(ROLES):
        raise RecipeError(f"'{text}' is not NAME=ROLE with a role among {', '.join(ROLES)}.")
    return pairs


def pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise RecipeError(f"'{text}' is not a regular expression: {error}.") from None
    return text


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()):
        raise RecipeError(f"'{text}' is not a whole number of 0 or more.")
    return int(text)


def amount(text: str) -> float:
    if not re.fullmatch(_NUMBER, text.strip()) or not 0 < float(text) < math.inf:
        raise RecipeError(f"'{text}' is not a positive number, such as 4096 or 1.2e15.")
    return float(text)


class Condition(NamedTuple):
    metric: str
    comparison: str
    limit: float

    def holds(self, value: float) -> bool:
        return bool(_COMPARISONS[self.comparison](value, self.limit))

    def __str__(self) -> str:
        return f"{self.metric}{self.comparison}{self.limit!r}"


def condition(text: str) -> Condition:
    signs = "|".join(_COMPARISONS)
    match = re.fullmatch(rf"([^\W\d]\w*)\s*({signs})\s*({_NUMBER})", text.translate(_DASHES).strip())
    if not match:
        raise RecipeError(
            f"'{text}' is not a condition. Write a metric, one of {' '.join(_COMPARISONS)} and a number: "
            "'speedup<0.97'. Repeat the flag for several."
        )
    return Condition(match[1], match[2], float(match[3]))
