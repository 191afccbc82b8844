"""Sort the malformed events out of a trace's JSON, one event at a time.

PyTorch has written `inf` for a number, and names with bare quotes and backslashes. A stray quote
hides where its event ends, so reading resumes at what looks like the start of the next one.
"""

import json
import re
from bisect import bisect_right
from contextlib import suppress
from typing import Any, NamedTuple

EVENT_OPENING = r'\{\s*"(?:ph|name|cat|args|pid|tid|ts|dur)"\s*:'
_NEXT_EVENT = re.compile(rf",\s*(?={EVENT_OPENING})")
_AFTER_COMMAS = re.compile(r"[^\s,]")
_MAY_END_THE_LIST = re.compile(r'\}[\s,]*(?=\]\s*(?:,\s*"|\}\s*$))')
_DECODER = json.JSONDecoder(strict=False)

# The decoder's errors cost time by the length of its text, so it only gets about this much.
_LOOK_AHEAD = 2**14

_LATEST_MICROSECONDS = 2**62 / 1000


class Sorted(NamedTuple):
    """The valid and the malformed events in the first `length` bytes of a text."""

    events: list[bytes]
    malformed: list[int]  # where each begins
    length: int


def parse_header(text: bytes) -> Any:
    """Parse the JSON around the events. On Windows, PyTorch writes the trace's path unescaped."""
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError:
        return json.loads(text.replace(b"\\", b"/"), strict=False)


def _is_time(value: Any) -> bool:
    try:
        return value is None or abs(float(value)) < _LATEST_MICROSECONDS  # false for NaN too
    except (TypeError, ValueError, OverflowError):
        return False


def _is_valid(event: Any) -> bool:
    if not isinstance(event, dict):
        return False
    has_times = _is_time(event.get("ts")) and _is_time(event.get("dur"))
    return has_times and isinstance(event.get("args"), (dict, type(None)))


def _end_of_list(data: bytes, text: str) -> int | None:
    """Find the bracket that closes the events: the first from which the rest parses as a header."""
    for found in _MAY_END_THE_LIST.finditer(text):
        with suppress(ValueError, RecursionError):
            parse_header(b'{"traceEvents": [' + data[found.end() :])
            return found.end()
    return None


def sort_out(data: bytes, is_the_rest: bool) -> Sorted:
    """Separate the valid events of a text from the malformed ones.

    `data` begins between two events. Its last event may be unfinished and is then left for later,
    unless `is_the_rest` says that the file ends here.
    """
    text = data.decode("latin-1")  # so that positions in it count bytes
    starts = [found.end() for found in _NEXT_EVENT.finditer(text)]
    if is_the_rest and (end := _end_of_list(data, text)):
        starts = [start for start in starts if start < end] + [end]

    events, malformed, position = [], [], 0
    while starts and (found := _AFTER_COMMAS.search(text, position)):
        position = found.start()
        if position >= starts[-1] or text[position] == "]":
            break
        following = starts[bisect_right(starts, position)]
        try:
            event, length = _DECODER.raw_decode(text[position : following + _LOOK_AHEAD])
        except (ValueError, RecursionError):
            if not is_the_rest and following + _LOOK_AHEAD > len(text):
                break  # it may only be unfinished
            event, length = None, following - position
        if _is_valid(event):
            events.append(data[position : position + length])
        else:
            malformed.append(position)
        position += length
    return Sorted(events, malformed, position)
