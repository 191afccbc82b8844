"""Read a trace's JSON a few megabytes at a time, so that its size does not matter."""

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import Unreadable

MAX_BYTES = 64 * 2**30  # decompressed
MAX_EXPANSION = 200  # real traces expand 10 to 40 times
MAX_PIECE = 64 * 2**20  # one event, or all that is not an event
MAX_DEPTH = 64
_CHUNK = 2 * 2**20
_EVENTS = re.compile(rb'"traceEvents"\s*:\s*\[')
_SYNTAX = bytes(byte in b'"[]{}' for byte in range(256))
_AGAIN = "Export the trace again."


def _chunks(path: Path) -> Iterator[bytes]:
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
        with closing(_chunks(path)) as chunks:  # type: ignore[type-var]
            head = next(chunks, b"")
    except (OSError, EOFError, zlib.error):
        return path.name.endswith(".gz")
    return b'"traceEvents"' in head or (b'"deviceProperties"' in head and b'"distributedInfo"' in head)


def _depths(data: bytes) -> tuple[Any, Any]:
    """The position of each bracket outside strings, and the depth after it."""
    plain = data.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in data else data
    at = np.flatnonzero(np.frombuffer(plain.translate(_SYNTAX), bool))
    byte = np.frombuffer(plain, np.uint8)[at]
    quote = byte == ord('"')
    outside = ~quote & ~np.logical_xor.accumulate(quote)
    depth = np.cumsum(np.where(np.isin(byte[outside], (ord("["), ord("{"))), 1, -1))
    if depth.max(initial=0) > MAX_DEPTH:
        raise Unreadable(f"its JSON is nested more than {MAX_DEPTH} deep, which no trace is. {_AGAIN}")
    return at[outside], depth


def _parse(data: bytes) -> Any:
    # Floats stay text: a timestamp has more digits than a float holds. Names can hold raw control characters.
    return json.loads(data, parse_float=str, strict=False)


def _check_size(data: bytes) -> None:
    if len(data) > MAX_PIECE:
        raise Unreadable(f"one event, or its header, is larger than the limit of {MAX_PIECE >> 20} MiB. {_AGAIN}")


def events(path: Path, header: dict[str, Any]) -> Iterator[list[Any]]:
    """Batches of `traceEvents`. After the last one, `header` holds the other keys."""
    try:
        chunks, data = _chunks(path), b""
        while not (opening := _EVENTS.search(data)):
            if (more := next(chunks, None)) is None:
                raise Unreadable("it has no traceEvents. Give a file that export_chrome_trace() wrote.")
            _check_size(data := data + more)
        head, data, first = data[: opening.end()], data[opening.end() :], True
        while True:
            at, depth = _depths(data)
            closed = at[depth < 0]
            whole = at[depth == 0]
            cut = int(closed[0]) if len(closed) else int(whole[-1]) + 1 if len(whole) else 0
            if cut:
                yield _parse(b"[" + data[:cut] + b"]") if first else _parse(b"[0" + data[:cut] + b"]")[1:]
                data, first = data[cut:], False
            if len(closed):
                break
            if (more := next(chunks, None)) is None:
                raise EOFError
            _check_size(data := data + more)
        for more in chunks:
            _check_size(data := data + more)
        _depths(head + data)
        header.update(_parse(head + data))
    except EOFError:
        raise Unreadable(f"it is cut short; the job may have ended while writing it. {_AGAIN}") from None
    except (ValueError, TypeError, zlib.error, gzip.BadGzipFile) as error:
        raise Unreadable(f"it is not valid JSON ({getattr(error, 'msg', error)}). {_AGAIN}") from None
