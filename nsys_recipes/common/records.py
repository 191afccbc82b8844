"""Convert typed, frozen records to JSON values and back.

A record is a frozen dataclass or a named tuple. Its fields are numbers, text, other records, and
tuples or mappings of those, any of which may be None. Libraries do this too, but a bundle's
notebook runs this code on machines that have little more than pandas.
"""

import math
import typing
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar

import numpy as np
import pandas as pd

R = TypeVar("R")
Reader = Callable[[Any], Any]

# In a field's metadata: leave the key out of the JSON where its value is None.
ABSENT_IF_NONE = "absent_if_none"


def to_json(value: Any) -> Any:
    """Convert a value to plain dicts, lists and scalars. NaN, infinity and pd.NA become None."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, (int, str, NoneType)):
        return value
    if value is pd.NA:
        return None
    if is_dataclass(value) or hasattr(value, "_asdict"):
        value = _keys_of(value)
    if isinstance(value, Mapping):
        return {str(key): to_json(item) for key, item in value.items()}
    return [to_json(item) for item in value]


def _keys_of(record: Any) -> dict[str, Any]:
    if not is_dataclass(record):
        return dict(record._asdict())
    return {
        field.name: getattr(record, field.name)
        for field in fields(record)
        if getattr(record, field.name) is not None or not field.metadata.get(ABSENT_IF_NONE)
    }


def from_json(kind: type[R], value: Any) -> R:
    """Rebuild a record of type `kind` from what `to_json` gave, in this release or another.

    A key that is absent gets its field's default, and one that has no field is passed over. JSON
    of another shape raises TypeError or AttributeError.
    """
    record: R = _reader(typing.cast(Any, kind))(value)
    return record


@cache
def _reader(kind: Any) -> Reader:
    """Build the function that reads a type from JSON, so that each type is inspected only once."""
    container = typing.get_origin(kind)
    arguments = typing.get_args(kind)
    if container in (UnionType, typing.Union):
        read_present = _reader(arguments[0])
        return lambda value: None if value is None else read_present(value)
    if container is tuple:
        read_item = _reader(arguments[0])
        return lambda items: tuple(map(read_item, items))
    if container is Mapping:
        key_type, read_value = arguments[0], _reader(arguments[1])
        return lambda items: {key_type(key): read_value(item) for key, item in items.items()}
    if is_dataclass(kind) or hasattr(kind, "_fields"):
        return _record_reader(kind)
    return lambda value: value


@cache
def _field_readers(kind: Any) -> dict[str, Reader]:
    return {name: _reader(hint) for name, hint in typing.get_type_hints(kind).items()}


def _record_reader(kind: Any) -> Reader:
    readers = _field_readers(kind)

    def read(keys: Any) -> Any:
        return kind(**{key: readers[key](value) for key, value in keys.items() if key in readers})

    return read


def with_json(record: Any, keys: Mapping[str, Any]) -> Any:
    """Return a copy of a dataclass in which some fields are read from JSON."""
    readers = _field_readers(typing.cast(Any, type(record)))
    return replace(record, **{key: readers[key](value) for key, value in keys.items()})
