"""Format events as lines of the Trace Event format.

Each event is a line that ends in a comma. Arrow joins a batch of them at a time from their columns.
"""

import json
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...common.arrays import Array
from ...common.text import printable
from ...trace.model import NONE

# Perfetto takes a thread's ID to be unique among all processes.
_THREADS_OF_A_PROCESS = 2**16

# A line has some hundred bytes.
_LINES_AT_ONCE = 50_000

# A piece of the lines to write: the same text for each line, or a column with a value for each.
Piece: TypeAlias = str | Array | pa.Array


def texts(codes: Array, values: Sequence[str]) -> pa.Array:
    """Look up codes in `values`, and quote them as JSON strings. NONE stands for an empty one."""
    used, inverse = np.unique(codes, return_inverse=True)
    quoted = [json.dumps(printable(values[code]) if code != NONE else "") for code in used.tolist()]
    return pa.array(quoted, pa.string()).take(inverse)


def field(name: str, values: Array, is_known: Array) -> pa.Array:
    """Format a further key of a JSON object, for only the lines in which its value is known."""
    fields = pc.binary_join_element_wise(f',"{name}":', pa.array(values).cast(pa.string()), "")
    return pc.if_else(is_known, fields, "")


def lines(*pieces: Piece) -> bytes:
    """Join the pieces into a line for each row of their columns."""
    columns = [
        pa.array(piece).cast(pa.string()) if isinstance(piece, np.ndarray) else piece
        for piece in pieces
    ]
    joined = pc.binary_join_element_wise(*columns, ",\n", "")
    return bytes(joined.buffers()[2] or b"")[: pc.sum(pc.binary_length(joined)).as_py() or 0]


def in_batches(rows: Array) -> list[Array]:
    """Cut rows into batches whose lines take little memory."""
    return np.split(rows, range(_LINES_AT_ONCE, len(rows), _LINES_AT_ONCE))


def thread_id(process: int, number: int) -> int:
    """Return the ID of a process's track. Perfetto orders a process's tracks by their numbers."""
    return process * _THREADS_OF_A_PROCESS + number


def track_name(process: int, number: int, name: str) -> bytes:
    """Format the lines that give a process's track its name and its place."""
    about = {"thread_name": {"name": name}, "thread_sort_index": {"sort_index": number}}
    event = {"ph": "M", "pid": process, "tid": thread_id(process, number)}
    events = [event | {"name": key, "args": arguments} for key, arguments in about.items()]
    return "".join(f"{json.dumps(each)},\n" for each in events).encode()
