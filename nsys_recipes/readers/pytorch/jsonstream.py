"""Read a trace's JSON a few megabytes at a time, so that its size does not matter.

Arrow parses JSON fast, but only with one object on each line. So NumPy finds the brackets that end
an event, the commas after those become line breaks, and Arrow gets the lines. Where that fails,
`salvage` sorts out the malformed events first.
"""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from ...common.arrays import Array
from ...common.errors import Unreadable
from ...model import Skipped
from .salvage import parse_header, sort_out
from .text import CHUNK_BYTES, MAX_PIECE, chunks_of

MAX_DEPTH = 64  # real traces nest about 6 deep

# What a malformed event can cause. After a stray quote, even the depth is wrong.
_MALFORMED = (ValueError, TypeError, AttributeError, ArithmeticError, Unreadable)

_EVENTS_OPEN = re.compile(rb'"traceEvents"\s*:\s*\[')
_COMMA = re.compile(rb"\s*,")
_NESTED_LISTS = re.compile(
    rb'("Input (?:Dims|Strides)"\s*:\s*)(\[[-\d ,\[\]]*\])(?=\s*(?:,\s*"|}))'
)
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}(\.0*)?")
_SQUARE_TO_CURLY = 0x20  # the bit in which [ differs from { and ] from }
_CONTROL_TO_SPACE = bytes(max(byte, ord(" ")) for byte in range(256))
_TIME_DECIMALS = 6  # times are in microseconds, so this is finer than any clock
_REMEDY = "Export the trace again."


class _Brackets(NamedTuple):
    """The brackets outside strings."""

    position: Array
    depth: Array  # after each one

    def before(self, position: int) -> "_Brackets":
        earlier = self.position < position
        return _Brackets(self.position[earlier], self.depth[earlier])

    @property
    def ends_of_events(self) -> Array:
        """The position after each object that lies directly in the list."""
        return np.asarray(self.position[self.depth == 0] + 1)


def _find_brackets(data: bytes) -> _Brackets:
    """A bracket is outside strings if an even number of unescaped quotes precede it."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    text = np.frombuffer(data, np.uint8)
    curly = text | _SQUARE_TO_CURLY
    position = np.flatnonzero((curly == ord("{")) | (curly == ord("}")))
    if len(position):
        # XOR counts modulo 2: first between neighbouring brackets, then from the start on.
        is_quote = (text == ord('"')).view(np.uint8)
        odd_between = np.bitwise_xor.reduceat(is_quote, np.append(0, position))[:-1]
        position = position[np.bitwise_xor.accumulate(odd_between) == 0]
    depth = np.cumsum(np.where(curly[position] == ord("{"), 1, -1))
    if depth.max(initial=0) > MAX_DEPTH:
        raise Unreadable(
            f"its JSON is nested more than {MAX_DEPTH} deep, which no trace is. {_REMEDY}"
        )
    return _Brackets(position, depth)


def _as_lines(items: bytes, brackets: _Brackets) -> bytes:
    """A run of events with one on each line. Names can hold control bytes; those become spaces."""
    text = np.frombuffer(bytearray(items).translate(_CONTROL_TO_SPACE), np.uint8)
    # The run begins with the comma after the previous run's last event.
    gaps = np.append(0, brackets.ends_of_events[:-1])
    starts_with_comma = text[gaps] == ord(",")
    text[gaps[starts_with_comma]] = ord("\n")
    for gap in gaps[~starts_with_comma].tolist():
        if comma := _COMMA.match(items, gap):
            text[comma.end() - 1] = ord("\n")
    # The profiler's own few events have text for a pid and a tid. Arrow needs one type for a key.
    lines = text.tobytes().replace(b'id": "', b'id text": "').replace(b'id":"', b'id text":"')
    # Nor can it take an operator's shapes, whose lists nest to any depth. So they become text.
    pieces = _NESTED_LISTS.split(lines)
    pieces[2::3] = [b'"%b"' % lists for lists in pieces[2::3]]
    return b"".join(pieces)


def _conform(value: Any, kind: pa.DataType) -> Any:
    """A JSON value as that type, or None."""
    if value is None:
        return None
    if pa.types.is_struct(kind):
        return {field.name: _conform(value.get(field.name), field.type) for field in kind}
    if pa.types.is_list(kind):
        is_list = isinstance(value, list)
        return [_conform(item, kind.value_type) for item in value] if is_list else None
    if pa.types.is_integer(kind):
        return int(Decimal(value)) if _WHOLE_NUMBER.fullmatch(str(value)) else None
    if pa.types.is_decimal(kind):
        return round(Decimal(value), _TIME_DECIMALS)
    return str(value).encode(errors="replace").decode()


def _parse(lines: bytes, kind: pa.StructType) -> pa.RecordBatch:
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
    parsing = pyarrow.json.ParseOptions(
        explicit_schema=pa.schema(kind),
        unexpected_field_behavior="ignore",
    )
    try:
        table = pyarrow.json.read_json(pa.BufferReader(lines), reading, parsing)
        return table.combine_chunks().to_batches()[0]
    except (pa.ArrowInvalid, IndexError):
        # Arrow insists on one type for each key. Files that other tools rewrote take this slow way.
        texts = filter(bytes.strip, lines.splitlines())
        events = [_conform(json.loads(text, parse_float=Decimal), kind) for text in texts]
        return pa.RecordBatch.from_struct_array(pa.array(events, kind))


class EventStream:
    """Batches of a file's `traceEvents`. After the last one, `header` holds its other keys."""

    def __init__(self, path: Path, kind: pa.StructType) -> None:
        self.header: dict[str, Any] = {}
        self.skipped: Skipped | None = None
        self._kind = kind
        self._chunks = chunks_of(path)
        self._unparsed = b""
        self._bytes_taken = 0
        self._lines_taken = 0  # only counted until something is skipped

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        try:
            before_events = self._skip_to_events()
            yield from self._batches()
            while self._read_more():
                pass
            without_events = before_events + self._unparsed
            _find_brackets(without_events)  # refuses a nesting that would exhaust Python's stack
            self.header.update(parse_header(without_events))
        except EOFError:
            raise Unreadable(
                f"it is cut short; the job may have ended while writing it. {_REMEDY}"
            ) from None
        except (json.JSONDecodeError, zlib.error, gzip.BadGzipFile) as error:
            cause = getattr(error, "msg", error)
            raise Unreadable(f"it is not valid JSON ({cause}). {_REMEDY}") from None

    def _read_more(self) -> bool:
        """False at the end of the file."""
        chunk = next(self._chunks, None)
        if chunk is None:
            return False
        self._unparsed += chunk
        if len(self._unparsed) > MAX_PIECE:
            raise Unreadable(
                f"one event, or its header, is larger than the limit of {MAX_PIECE >> 20} MiB. "
                f"{_REMEDY}"
            )
        return True

    def _take(self, count: int) -> bytes:
        taken = self._unparsed[:count]
        self._unparsed = self._unparsed[count:]
        self._bytes_taken += count
        if not self.skipped:
            self._lines_taken += taken.count(b"\n")
        return taken

    def _skip_to_events(self) -> bytes:
        """Returns the text up to and with the bracket that opens the list."""
        while not (opening := _EVENTS_OPEN.search(self._unparsed)):
            if not self._read_more():
                raise Unreadable(
                    "it has no traceEvents. Give a file that export_chrome_trace() wrote."
                )
        return self._take(opening.end())

    def _whole_events(self) -> tuple[pa.RecordBatch | None, bool]:
        """Take those that have been read, if any. The second value says whether the list ends."""
        brackets = _find_brackets(self._unparsed)
        list_ends = brackets.position[brackets.depth < 0]
        cut = int(list_ends[0] if len(list_ends) else brackets.ends_of_events.max(initial=0))
        batch = None
        if brackets.before(cut).position.size:
            batch = _parse(_as_lines(self._unparsed[:cut], brackets.before(cut)), self._kind)
        self._take(cut)
        return batch, bool(len(list_ends))

    def _sound_events(self, is_the_rest: bool) -> pa.RecordBatch | None:
        """The slow way, for text in which something is malformed."""
        events, malformed, length = sort_out(self._unparsed, is_the_rest)
        if self.skipped:
            self.skipped = self.skipped._replace(events=self.skipped.events + len(malformed))
        elif malformed:
            line = self._lines_taken + self._unparsed.count(b"\n", 0, malformed[0]) + 1
            self.skipped = Skipped(len(malformed), line, self._bytes_taken + malformed[0])
        self._take(length)
        items = b",".join(events)
        return _parse(_as_lines(items, _find_brackets(items)), self._kind) if events else None

    def _batches(self) -> Iterator[pa.RecordBatch]:
        """Parse the events that are whole, and read on, until the bracket that closes the list.

        After a stray quote no event seems to end, which shows once a whole chunk has gone by.
        """
        has_more = True
        while True:
            length = len(self._unparsed)
            batch, ends_list, failure = None, False, None
            try:
                batch, ends_list = self._whole_events()
            except _MALFORMED as error:
                failure = error
            is_stuck = not ends_list and len(self._unparsed) == length
            if is_stuck and (failure or length > CHUNK_BYTES or not has_more):
                batch = self._sound_events(is_the_rest=not has_more)
            if batch is not None:
                yield batch
            if ends_list:
                return
            if not has_more and len(self._unparsed) == length:
                raise failure or EOFError
            has_more = self._read_more()
