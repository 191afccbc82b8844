"""How fast one core reads PyTorch traces, beside only decoding them."""

import json
import time
from collections.abc import Callable
from pathlib import Path

from nsys_recipes.common.machine import keep_freed_memory
from nsys_recipes.trace.pytorch.jsonstream import EventStream
from nsys_recipes.trace.pytorch.text import chunks_of, looks_like_trace
from nsys_recipes.trace.pytorch.traces import read_traces

from .measure import with_range

_BYTES_PER_MB = 1e6


def reading_rates(folder: Path, work: Path, rounds: int) -> None:
    """Print them, for decompressed copies of the folder's traces."""
    copies = []
    for number, path in enumerate(filter(looks_like_trace, sorted(folder.glob("*.json*")))):
        copies.append(work / f"plain{number}.json")
        copies[-1].write_bytes(b"".join(chunks_of(path)))
    megabytes = sum(path.stat().st_size for path in copies) / _BYTES_PER_MB
    readers: dict[str, Callable[[Path], object]] = {
        "our reader": lambda path: list(read_traces(path)),
        "its decoding alone": lambda path: list(EventStream(path, len, threads=1)),
        "json, to dicts": lambda path: json.loads(path.read_bytes()),
    }
    keep_freed_memory()
    rates: dict[str, list[float]] = {name: [] for name in readers}
    for _ in range(rounds):
        for name, read in readers.items():
            began = time.perf_counter()
            for path in copies:
                read(path)
            rates[name].append(megabytes / (time.perf_counter() - began))
    for name, values in rates.items():
        print(f"{name:<20}{with_range(values)} MB/s")
    for path in copies:
        path.unlink()
