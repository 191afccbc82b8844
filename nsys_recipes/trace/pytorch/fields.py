"""The keys that are read of a PyTorch trace's events, and what a decoder gives for them."""

from typing import Protocol

import pyarrow as pa

from ...common.arrays import Array
from .collectives import ARGUMENT_TYPES

# A timestamp has more digits than a float holds.
MICROSECONDS = pa.decimal128(38, 18)
TO_THE_NANOSECOND = pa.decimal128(38, 3)  # a decoder may give this, where it loses nothing

# Lists that nest to any depth. They are given as their text.
SHAPES = ("Input Dims", "Input Strides")

OF_MEMORY = ("Device Type", "Device Id", "Bytes", "Total Allocated", "Total Reserved")

# The profiler's own few events have text for a pid and a tid. That is given under a key of its own.
OF_EVENT = {
    "cat": pa.string(),
    "name": pa.string(),
    "pid": pa.int64(),
    "pid text": pa.string(),
    "tid": pa.int64(),
    "tid text": pa.string(),
    "ts": MICROSECONDS,
    "dur": MICROSECONDS,
}
OF_ARGS = {
    "correlation": pa.int64(),
    "device": pa.int64(),
    "stream": pa.int64(),
    "grid": pa.list_(pa.int64()),
    "Seq": pa.int64(),
    "Sequence number": pa.int64(),
    **dict.fromkeys(SHAPES, pa.string()),
    "Input type": pa.list_(pa.string()),
    "Concrete Inputs": pa.list_(pa.string()),
    **dict.fromkeys(OF_MEMORY, pa.int64()),
    **ARGUMENT_TYPES,
}


class Decoded(Protocol):
    """Some events. Most keys matter for few of them, so a column is only made when asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, key: str) -> pa.Array:
        """A key of OF_EVENT or OF_ARGS; null where an event lacks it."""

    def take(self, rows: Array) -> "Decoded":
        """The events at those positions."""
