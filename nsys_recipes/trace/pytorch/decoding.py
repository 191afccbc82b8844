"""Decode a run of events into columns, without a Python object for each event.

Millions of events differ mostly in their digits, so JSON is only parsed for the few distinct texts:

1. With all digits made 9s, events fall into *templates*. Each tells where the values lie.
2. With only times and counters struck out, they fall into *descriptions*: name, shapes, stream...
3. Times and counters are cut out of the text at the templates' offsets, and Arrow converts them.

That gave columns faster than msgspec, DuckDB, Polars or pyarrow.json did.
"""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...common.arrays import Array
from ..limits import DATE_NS, TIME_NS
from ..model import NEVER
from .brackets import find_brackets
from .descriptions import Description, describe_event
from .templates import NUMBER_KEYS, STRUCK_OUT, parse_template

# Times are in microseconds, and have more digits than a float holds. A decimal with three places is
# stored as a count of thousandths.
_TO_THE_NANOSECOND = pa.decimal128(38, 3)
_FINER = pc.CastOptions(pa.decimal128(38, 18), allow_decimal_truncate=True)

_WHOLE_NUMBER = re.compile(rb'"?(-?[0-9]{1,18})(\.0*)?"?')
_DIGITS = 10

# In place of a value that is no number, or too large for a column. It is beyond all limits.
IMPOSSIBLE = NEVER + 1

# NumPy is faster on a part of the text that stays in a core's cache.
_SLICE_BYTES = 2**18


def _cut(text: Array, edges: Array) -> pa.Array:
    """View the text between each 32-bit edge and the next as one value, without a copy."""
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.binary(), len(edges) - 1, buffers)


def _to_integers(written: pa.Array) -> Array:
    """Convert whole numbers, which other tools rewrite as 7.0 or "7". All else is IMPOSSIBLE."""
    try:
        return np.asarray(written.cast(pa.int64()))
    except pa.ArrowInvalid:
        matches = map(_WHOLE_NUMBER.fullmatch, written.to_pylist())
        return np.array([int(found[1]) if found else IMPOSSIBLE for found in matches], np.int64)


def _to_nanoseconds(written: pa.Array) -> Array:
    """Convert microseconds. Raises ValueError for what is no number."""
    try:
        decimals = written.cast(_TO_THE_NANOSECOND)
    except pa.ArrowInvalid:
        unquoted = pc.ascii_trim(written.cast(pa.string()), '" ')
        decimals = pc.round(pc.cast(unquoted, options=_FINER), 3).cast(_TO_THE_NANOSECOND)
    # Each is stored in 128 bits. The lower half holds any time, and the upper then only its sign.
    halves = np.frombuffer(decimals.buffers()[1], np.int64)[: 2 * len(decimals)]
    lower, upper = halves[0::2], halves[1::2]
    if not upper.any() and DATE_NS.hold_all(lower):
        return lower
    fits = (upper == np.where(lower < 0, -1, 0)) & TIME_NS.hold(lower)
    return np.where(fits, lower, IMPOSSIBLE)


@dataclass(frozen=True)
class Events:
    """Some events of a trace, in the file's order. A column is only made when it is asked for."""

    descriptions: list[Description]
    description: Array  # each event's index into `descriptions`
    text: Array
    position: Array  # of each event in the text
    template: Array  # each event's index into the last axis of `offsets`
    offsets: Array  # where values lie within an event; indexed by key, start or end, and template

    def __len__(self) -> int:
        return len(self.position)

    def take(self, rows: Array) -> "Events":
        """Keep the events at those rows, which must ascend."""
        columns = ("description", "position", "template")
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})

    def has(self, key: str) -> Array:
        """Say which events have a value for one of NUMBER_KEYS."""
        _, end = self.offsets[NUMBER_KEYS.index(key)]
        return np.asarray((end > 0).take(self.template))

    def _written(self, key: str, rows: Array) -> pa.Array:
        """Cut the values of a key out of the text."""
        start, end = self.offsets[NUMBER_KEYS.index(key)]
        position, template = self.position[rows], self.template[rows]
        edges = np.empty(2 * len(rows), np.int32)
        edges[0::2] = position + start[template]
        edges[1::2] = position + end[template]
        values_and_gaps = _cut(self.text, edges)
        return values_and_gaps.take(np.arange(0, len(edges), 2))

    def integers(self, key: str, absent: int) -> Array:
        """Return a column of whole numbers."""
        column = np.full(len(self), absent, np.int64)
        if len(rows := np.flatnonzero(self.has(key))):
            column[rows] = _to_integers(self._written(key, rows))
        return column

    def nanoseconds(self, key: str) -> Array:
        """Return a column of times, with NEVER where there is none."""
        column = np.full(len(self), NEVER, np.int64)
        if len(rows := np.flatnonzero(self.has(key))):
            column[rows] = _to_nanoseconds(self._written(key, rows))
        return column


def _scan(text: Array) -> tuple[Array, Array]:
    """Return the text with each digit made a 9, and the positions of its opening braces."""
    masked = np.empty_like(text)
    braces = []
    for first in range(0, len(text), _SLICE_BYTES):
        part = text[first : first + _SLICE_BYTES]
        is_digit = part - ord("0") < _DIGITS  # what is below the digits wraps around
        np.maximum(part, is_digit.view(np.uint8) * ord("9"), out=masked[first:][:_SLICE_BYTES])
        braces.append(first + np.flatnonzero(part == ord("{")))
    return masked, np.concatenate(braces)


def _likely_starts(text: Array, braces: Array) -> Array:
    """Guess where events start: at each brace that is no value, and has a key or space after it."""
    after = text.take(braces + 1, mode="clip")
    opens_an_object = (after == ord('"')) | (after <= ord(" "))
    is_a_value = (text[braces - 1] == ord(":")) | (text[braces - 2] == ord(":"))
    return np.asarray(braces[opens_an_object & ~is_a_value])


def _describe(text: Array, edges: Array, stencils: pa.Array) -> tuple[list[Description], Array]:
    """Return the distinct descriptions, and each event's index into them.

    `stencils` has each event's `Template.stencil`, which strikes out its times and counters.
    """
    stencilled = np.frombuffer(stencils.buffers()[2], np.uint8)[: len(text)]
    np.maximum(stencilled, text, out=stencilled)
    encoded = _cut(stencilled, edges).dictionary_encode()
    texts = (each.translate(None, STRUCK_OUT) for each in encoded.dictionary.to_pylist())
    return list(map(describe_event, texts)), np.asarray(encoded.indices, np.intp)


def _events_at(starts: Array, text: Array, masked: Array) -> Events:
    """Decode the events that begin at `starts`. `masked` is the text with each digit made a 9.

    Raises ValueError unless an event is at each of `starts`, and nothing else is in the text.
    """
    if not len(starts) or text[: starts[0]].tobytes().strip() not in (b"", b","):
        raise ValueError("these are no events")
    text, masked = text[starts[0] :], masked[starts[0] :]
    edges = np.append(starts - starts[0], len(text)).astype(np.int32)

    encoded = _cut(masked, edges).dictionary_encode()
    offsets, stencils = zip(*map(parse_template, encoded.dictionary.to_pylist()))
    by_template = np.frombuffer(b"".join(offsets), np.int32).reshape(-1, len(NUMBER_KEYS), 2)
    return Events(
        *_describe(text, edges, pa.array(stencils, pa.binary()).take(encoded.indices)),
        text=text,
        position=edges[:-1],
        template=np.asarray(encoded.indices, np.intp),
        offsets=by_template.transpose(1, 2, 0),
    )


def decode(items: bytes) -> Events:
    """Decode whole events, with commas between them and perhaps one before.

    Raises ValueError if the text is anything else.
    """
    text = np.frombuffer(items, np.uint8)
    masked, braces = _scan(text)
    try:
        return _events_at(_likely_starts(text, braces), text, masked)
    except ValueError:
        return _events_at(find_brackets(items).starts_of_events, text, masked)
