"""Locate the values in one *template*: an event's text with each digit made a 9.

    {"name": "conv2d", "ts": 5011.212, "dur": 0.5}     an event
    {"name": "conv9d", "ts": 9999.999, "dur": 9.9}     its template
    .........................9#######.........9##.     its stencil (. is 0, # is STRUCK_OUT)

All events of one template have their values at the same offsets, and are valid JSON if it is. The
bytewise maximum of an event and its stencil is the event with only those numbers struck out.
"""

import json
import re
from array import array
from functools import lru_cache
from typing import NamedTuple

from .descriptions import DESCRIBING_KEYS, REMEMBERED

MEMORY_KEYS = ("Device Type", "Device Id", "Bytes", "Total Allocated", "Total Reserved")

# The keys of the numbers that differ from event to event: two of its own, and some of its `args`.
_TIME_KEYS = ("ts", "dur")
NUMBER_KEYS = (*_TIME_KEYS, "correlation", "Seq", "Sequence number", "bytes", *MEMORY_KEYS)

_COLUMNS_OF_EVENT = {key: NUMBER_KEYS.index(key) for key in _TIME_KEYS}
_COLUMNS_OF_ARGS = {key: NUMBER_KEYS.index(key) for key in NUMBER_KEYS if key not in _TIME_KEYS}

_DECODER = json.JSONDecoder(strict=False)  # PyTorch leaves control characters in names
_STRING = r'[^"\\]*(?:\\.[^"\\]*)*'
_NUMBER = r"-?9+(?:\.9+)?(?:[eE][-+]?9+)?"
# The end of an object, or else a key. Its value comes with it, if that is a number or a string.
_MEMBER = re.compile(rf'\s*[{{,]\s*"({_STRING})"\s*:\s*(?:({_NUMBER})|("{_STRING}"))?|\{{?\s*\}}')
_TIME = re.compile(rf'{_NUMBER}|" *{_NUMBER} *"')
_AFTER_AN_EVENT = re.compile(r"\s*,?\s*")

# No UTF-8 has this byte, and none is greater.
STRUCK_OUT = b"\xff"


class Template(NamedTuple):
    """Where the values lie in all events of one template."""

    offsets: "array[int]"  # the start and end of each of NUMBER_KEYS; 0 if it is absent or null
    # As long as the event, and zero but for the numbers that are no part of its description. Each
    # of those is a 9, and then STRUCK_OUT.
    stencil: bytearray


def _read_object(text: str, position: int, columns: dict[str, int], template: Template) -> int:
    """Note in `template` the values of the object at `position`, and return where that ends."""
    offsets, stencil = template
    is_event = columns is _COLUMNS_OF_EVENT
    if not text.startswith("{", position):
        raise ValueError("this is no JSON object")
    while member := _MEMBER.match(text, position):
        key, number, string = member.groups()
        position = member.end()
        if key is None:
            return position
        start = position - len(number or string or "")
        if text.startswith("null", start):
            position += len("null")
            continue
        if key == "args" and is_event:
            position = _read_object(text, start, _COLUMNS_OF_ARGS, template)
        elif start == position:
            _, position = _DECODER.raw_decode(text, start)
        elif number and key not in DESCRIBING_KEYS:
            stencil[start:position] = b"9".ljust(len(number), STRUCK_OUT)

        if key in columns:
            if is_event and not _TIME.fullmatch(text, start, position):
                raise ValueError("a time is not a number")
            offsets[2 * columns[key]] = start
            offsets[2 * columns[key] + 1] = position
    raise ValueError("this object does not end")


@lru_cache(REMEMBERED)
def parse_template(masked: bytes) -> Template:
    """Parse a template. Raises ValueError unless it is one event, with at most a comma after it."""
    text = masked.decode("latin-1")  # so that offsets count bytes
    template = Template(array("i", [0]) * (2 * len(NUMBER_KEYS)), bytearray(len(masked)))
    try:
        end = _read_object(text, 0, _COLUMNS_OF_EVENT, template)
    except RecursionError:
        raise ValueError("this is nested too deeply") from None
    if not _AFTER_AN_EVENT.fullmatch(text, end):
        raise ValueError("this is more than one event")
    return template
