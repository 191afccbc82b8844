"""Decode events with Arrow, which is always there, and takes files that other tools rewrote.

Arrow parses JSON only with one object on each line. So NumPy finds the brackets that end an event,
the commas after those become line breaks, and Arrow gets the lines.
"""

import json
import re
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from ...common.arrays import Array
from ...common.errors import Unreadable
from .fields import OF_ARGS, OF_EVENT

MAX_DEPTH = 64  # real traces nest about 6 deep

NESTED_LISTS = rb"\[[-\d ,\[\]]*\]"
CONTROL_TO_SPACE = bytes(max(byte, ord(" ")) for byte in range(256))

_EVENT = pa.struct(OF_EVENT | {"args": pa.struct(OF_ARGS)})
_COMMA = re.compile(rb"\s*,")
_SHAPES = re.compile(rb'("Input (?:Dims|Strides)"\s*:\s*)(%b)(?=\s*(?:,\s*"|}))' % NESTED_LISTS)
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}(\.0*)?")
_SQUARE_TO_CURLY = 0x20  # the bit in which [ differs from { and ] from }
_TIME_DECIMALS = 6  # times are in microseconds, so this is finer than any clock


class Brackets(NamedTuple):
    """The brackets outside strings."""

    position: Array
    depth: Array  # after each one

    def before(self, position: int) -> "Brackets":
        """Only those before that position."""
        earlier = self.position < position
        return Brackets(self.position[earlier], self.depth[earlier])

    @property
    def ends_of_events(self) -> Array:
        """The position after each object that lies directly in the list."""
        return np.asarray(self.position[self.depth == 0] + 1)


def find_brackets(data: bytes) -> Brackets:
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
            f"its JSON is nested more than {MAX_DEPTH} deep, which no trace is. "
            "Export the trace again."
        )
    return Brackets(position, depth)


def _as_lines(items: bytes, brackets: Brackets) -> bytes:
    """A run of events with one on each line. Names can hold control bytes; those become spaces."""
    text = np.frombuffer(bytearray(items).translate(CONTROL_TO_SPACE), np.uint8)
    # The run begins with the comma after the previous run's last event.
    gaps = np.append(0, brackets.ends_of_events[:-1])
    starts_with_comma = text[gaps] == ord(",")
    text[gaps[starts_with_comma]] = ord("\n")
    for gap in gaps[~starts_with_comma].tolist():
        if comma := _COMMA.match(items, gap):
            text[comma.end() - 1] = ord("\n")
    # Arrow needs one type for a key, so a pid or a tid that is text gets another.
    lines = text.tobytes().replace(b'id": "', b'id text": "').replace(b'id":"', b'id text":"')
    # Nor can it take an operator's shapes, whose lists nest to any depth. So they become text.
    pieces = _SHAPES.split(lines)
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


def _parse(lines: bytes) -> pa.RecordBatch:
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
    parsing = pyarrow.json.ParseOptions(
        explicit_schema=pa.schema(_EVENT),
        unexpected_field_behavior="ignore",
    )
    try:
        table = pyarrow.json.read_json(pa.BufferReader(lines), reading, parsing)
        return table.combine_chunks().to_batches()[0]
    except (pa.ArrowInvalid, IndexError):
        # Arrow insists on one type for each key. Files that other tools rewrote take this slow way.
        texts = filter(bytes.strip, lines.splitlines())
        events = [_conform(json.loads(text, parse_float=Decimal), _EVENT) for text in texts]
        return pa.RecordBatch.from_struct_array(pa.array(events, _EVENT))


class _Batch:
    """A `Decoded`."""

    def __init__(self, batch: pa.RecordBatch, rows: Array) -> None:
        self._batch = batch
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, key: str) -> pa.Array:
        column = self._batch[key] if key in OF_EVENT else pc.struct_field(self._batch["args"], key)
        return column.take(self._rows)

    def take(self, rows: Array) -> "_Batch":
        return _Batch(self._batch, self._rows[rows])


def decode(items: bytes, brackets: Brackets | None = None) -> _Batch:
    """Whole events, with commas between them and perhaps one before."""
    if brackets is None:
        brackets = find_brackets(items)
        if (brackets.depth < 0).any() or len(items) not in brackets.ends_of_events:
            raise ValueError("these are not whole events")
    batch = _parse(_as_lines(items, brackets))
    return _Batch(batch, np.arange(len(batch)))
