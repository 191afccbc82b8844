"""Read a trace's JSON a few megabytes at a time, so that its size does not matter."""

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from ..common.errors import Unreadable
from ..intervals import Array

MAX_BYTES = 64 * 2**30  # decompressed
MAX_EXPANSION = 200  # real traces expand 10 to 40 times
MAX_PIECE = 64 * 2**20  # one event, or all that is not an event
MAX_DEPTH = 64
_CHUNK = 4 * 2**20
_EVENTS = re.compile(rb'"traceEvents"\s*:\s*\[')
_SEPARATOR = re.compile(rb"\s*,")
_AGAIN = "Export the trace again."


def _chunks(path: Path) -> Generator[bytes, None, None]:
    """The text as UTF-8, whatever its compression and byte-order mark."""
    with path.open("rb") as file:
        packed = file.peek(2)[:2] == b"\x1f\x8b"
        stream = gzip.GzipFile(fileobj=file) if packed else file
        data, total = stream.read(_CHUNK), 0
        decode = codecs.getincrementaldecoder(json.detect_encoding(data))(errors="replace").decode
        while data:
            total += len(data)
            if total > MAX_BYTES or total > MAX_PIECE + MAX_EXPANSION * file.tell():
                raise Unreadable(
                    f"it expands past the limit of {MAX_BYTES >> 30} GiB or {MAX_EXPANSION} times its size. "
                    "If it is a real trace, decompress it first or profile fewer steps."
                )
            yield decode(data).encode()
            data = stream.read(_CHUNK)


def looks_like_trace(path: Path) -> bool:
    try:
        with closing(_chunks(path)) as chunks:
            head = next(chunks, b"")
    except (OSError, EOFError, zlib.error):
        return path.name.endswith(".gz")
    return b'"traceEvents"' in head or (b'"deviceProperties"' in head and b'"distributedInfo"' in head)


def _depths(data: bytes) -> tuple[Array, Array]:
    """The position of each bracket outside strings, and the depth after it."""
    plain = data.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in data else data
    text = np.frombuffer(plain, np.uint8)
    folded = text | 0x20  # turns [ into { and ] into }
    at = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
    at = at[np.searchsorted(np.flatnonzero(text == ord('"')), at) % 2 == 0]
    depth = np.cumsum(np.where(folded[at] == ord("{"), 1, -1))
    if depth.max(initial=0) > MAX_DEPTH:
        raise Unreadable(f"its JSON is nested more than {MAX_DEPTH} deep, which no trace is. {_AGAIN}")
    return at, depth


def _conform(value: Any, kind: pa.DataType) -> Any:
    if value is None:
        return None
    if pa.types.is_struct(kind):
        return {field.name: _conform(value.get(field.name), field.type) for field in kind}
    if pa.types.is_list(kind):
        return [_conform(item, kind.value_type) for item in value] if isinstance(value, list) else None
    if pa.types.is_integer(kind):
        return int(Decimal(value)) if re.fullmatch(r"-?[0-9]{1,18}(\.0*)?", str(value)) else None
    return round(Decimal(value), 6) if pa.types.is_decimal(kind) else str(value).encode(errors="replace").decode()


def _as_lines(items: bytes, brackets: Array, depth: Array) -> bytes:
    """A run of events with one on each line. Names can hold raw control bytes; those become spaces."""
    text = np.maximum(np.frombuffer(items, np.uint8), ord(" "))
    ends = np.r_[0, brackets[depth == 0][:-1] + 1]
    adjacent = text[ends] == ord(",")
    text[ends[adjacent]] = ord("\n")
    for end in ends[~adjacent].tolist():
        if found := _SEPARATOR.match(items, end):
            text[found.end() - 1] = ord("\n")
    # The profiler's own few events have text for a process and a thread.
    return text.tobytes().replace(b'id": "', b'id text": "')


def _parse(lines: bytes, kind: pa.StructType) -> pa.RecordBatch:
    try:
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
        parsing = pyarrow.json.ParseOptions(explicit_schema=pa.schema(kind), unexpected_field_behavior="ignore")
        return pyarrow.json.read_json(pa.BufferReader(lines), reading, parsing).combine_chunks().to_batches()[0]
    except (pa.ArrowInvalid, IndexError):
        # Arrow insists on one type for each field. Files that other tools rewrote take this slow way.
        events = [json.loads(line, parse_float=Decimal) for line in lines.splitlines() if line.strip()]
        return pa.RecordBatch.from_struct_array(pa.array([_conform(event, kind) for event in events], kind))


def _check_size(data: bytes) -> None:
    if len(data) > MAX_PIECE:
        raise Unreadable(f"one event, or its header, is larger than the limit of {MAX_PIECE >> 20} MiB. {_AGAIN}")


def events(path: Path, kind: pa.StructType, header: dict[str, Any]) -> Iterator[pa.RecordBatch]:
    """Batches of `traceEvents`. After the last one, `header` holds the other keys."""
    try:
        chunks, data = _chunks(path), b""
        while not (opening := _EVENTS.search(data)):
            if (more := next(chunks, None)) is None:
                raise Unreadable("it has no traceEvents. Give a file that export_chrome_trace() wrote.")
            _check_size(data := data + more)
        head, data = data[: opening.end()], data[opening.end() :]
        while True:
            at, depth = _depths(data)
            closed = at[depth < 0]
            whole = at[depth == 0]
            cut = int(closed[0]) if len(closed) else int(whole[-1]) + 1 if len(whole) else 0
            if cut:
                yield _parse(_as_lines(data[:cut], at[at < cut], depth[at < cut]), kind)
                data = data[cut:]
            if len(closed):
                break
            if (more := next(chunks, None)) is None:
                raise EOFError
            _check_size(data := data + more)
        for more in chunks:
            _check_size(data := data + more)
        _depths(head + data)
        header.update(json.loads(head + data, strict=False))
    except EOFError:
        raise Unreadable(f"it is cut short; the job may have ended while writing it. {_AGAIN}") from None
    except (json.JSONDecodeError, zlib.error, gzip.BadGzipFile) as error:
        raise Unreadable(f"it is not valid JSON ({getattr(error, 'msg', error)}). {_AGAIN}") from None
