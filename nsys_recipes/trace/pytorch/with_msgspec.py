"""Decode events with msgspec, which is several times as fast as Arrow, but may be absent.

It takes only what is as the profiler writes it. All else raises, and is left to `with_arrow`.
"""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import repeat
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...common.arrays import Array
from .fields import MICROSECONDS, OF_ARGS, OF_EVENT, SHAPES, TO_THE_NANOSECOND
from .with_arrow import CONTROL_TO_SPACE, NESTED_LISTS

_IDS = ("pid", "tid")
_AS_TEXT = " text"
_NULL = b"null"
_NO_TEXT = pa.scalar(None, pa.binary())
_SEPARATOR = b"\x1f"  # valid JSON holds none

_PYTHON_TYPES = {pa.int64(): int | None, pa.string(): str | None}
_LIST_DECODERS: dict[pa.DataType, msgspec.json.Decoder[Any]] = {
    pa.list_(pa.int64()): msgspec.json.Decoder(list[int] | None),
    pa.list_(pa.string()): msgspec.json.Decoder(list[str] | None),
}
_KINDS = OF_EVENT | OF_ARGS
_ATTRIBUTES = {key: key.replace(" ", "_") for key in _KINDS}


def _field(key: str) -> tuple[str, Any, Any]:
    """Times stay text, to keep all digits. So do lists, of which few are distinct."""
    if key in _IDS:
        return key, int | str | None, None
    if key in SHAPES or _KINDS[key] not in _PYTHON_TYPES:
        return _ATTRIBUTES[key], msgspec.Raw, msgspec.Raw(_NULL)
    return _ATTRIBUTES[key], _PYTHON_TYPES[_KINDS[key]], None


_Args = msgspec.defstruct(
    "Args",
    map(_field, OF_ARGS),
    rename={_ATTRIBUTES[key]: key for key in OF_ARGS},
    frozen=True,
    gc=False,
)
_Event = msgspec.defstruct(
    "Event",
    [*(_field(key) for key in OF_EVENT if not key.endswith(_AS_TEXT)), ("args", _Args, _Args())],
    gc=False,
)
_DECODER = msgspec.json.Decoder(list[_Event])  # type: ignore[valid-type]


def _shapes(text: bytes) -> str | None:
    if text == _NULL:
        return None
    text = text.translate(CONTROL_TO_SPACE)
    if not re.fullmatch(NESTED_LISTS, text):
        raise ValueError("these are no shapes")
    return text.decode()


def _texts(values: Iterator[msgspec.Raw]) -> pa.Array:
    """Arrow cannot take them singly, so they are joined, and split again."""
    return pc.split_pattern(pa.array([_SEPARATOR.join(values)], pa.binary()), _SEPARATOR).flatten()


def _times(texts: pa.Array) -> pa.Array:
    texts = pc.if_else(pc.equal(texts, pa.scalar(_NULL, pa.binary())), _NO_TEXT, texts)
    try:
        return texts.cast(TO_THE_NANOSECOND)
    except pa.ArrowInvalid:
        return texts.cast(MICROSECONDS)


class _Structs:
    """A `Decoded`. `map` and `attrgetter` gather a column without a loop in Python."""

    def __init__(self, events: Array, known: Callable[[str], pa.Array | None]) -> None:
        self._objects = events
        self._events = events.tolist()
        self._known = known  # gives a column that was gathered before these events were taken
        self._columns: dict[str, pa.Array] = {}

    def __len__(self) -> int:
        return len(self._events)

    def take(self, rows: Array) -> "_Structs":
        def known(key: str) -> pa.Array | None:
            return self._columns[key].take(rows) if key in self._columns else None

        return _Structs(self._objects[rows], known)

    def __getitem__(self, key: str) -> pa.Array:
        if key not in self._columns:
            known = self._known(key)
            self._columns |= self._gather(key) if known is None else {key: known}
        return self._columns[key]

    @cached_property
    def _args(self) -> list[Any]:
        return list(map(attrgetter("args"), self._events))

    def _values(self, key: str) -> Iterator[Any]:
        return map(attrgetter(_ATTRIBUTES[key]), self._events if key in OF_EVENT else self._args)

    def _ids(self, key: str) -> dict[str, pa.Array]:
        """Those that are numbers, and those that are text."""
        try:
            numbers = pa.array(self._values(key), pa.int64(), size=len(self))
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            values = list(self._values(key))
            is_text = np.fromiter(map(isinstance, values, repeat(str)), bool, len(self))
            return {
                key: pa.array(values, pa.int64(), mask=is_text),
                key + _AS_TEXT: pa.array(values, pa.string(), mask=~is_text),
            }
        return {key: numbers, key + _AS_TEXT: pa.nulls(len(self), pa.string())}

    def _gather(self, key: str) -> dict[str, pa.Array]:
        kind = _KINDS[key]
        if not self._events:
            return {key: pa.nulls(0, kind)}
        if key.removesuffix(_AS_TEXT) in _IDS:
            return self._ids(key.removesuffix(_AS_TEXT))
        if kind == MICROSECONDS:
            return {key: _times(_texts(self._values(key)))}
        if key not in SHAPES and kind in _PYTHON_TYPES:
            return {key: pa.array(self._values(key), kind, size=len(self))}
        parse = _shapes if key in SHAPES else _LIST_DECODERS[kind].decode
        encoded = _texts(self._values(key)).dictionary_encode()
        distinct = list(map(parse, encoded.dictionary.to_pylist()))
        return {key: pa.array(distinct, kind).take(encoded.indices)}


def decode(items: bytes) -> _Structs:
    """Whole events, with commas between them and perhaps one before. A column can raise too."""
    opening = items.index(b"{")
    if items[:opening].strip() not in (b"", b","):
        raise ValueError("this is no event")
    try:
        events = _DECODER.decode(b"".join((b"[", memoryview(items)[opening:], b"]")))
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return _Structs(np.fromiter(events, object, len(events)), known=lambda _: None)
