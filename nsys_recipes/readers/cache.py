"""Traces that were read once, kept as one Arrow file per rank.

An entry is a folder whose name holds the report's path, size and times, so a changed report never finds
its old entry. It is built under another name and renamed, so it is either whole or absent.
"""

import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..common.errors import RecipeError
from ..model import Calls, Columns, Copies, Graphs, Group, Kernels, Origin, Ranges, Trace

_VERSION = 1  # raise it whenever a reader's output changes
_TABLES: dict[str, type[Columns]] = {
    "kernels": Kernels,
    "graphs": Graphs,
    "copies": Copies,
    "ranges": Ranges,
    "calls": Calls,
}
_TEXTS = ("kernel_names", "short_names", "range_names")
_KEPT_SECONDS = {r"trace-[0-9a-f]{32}-\d+": 30 * 86400, r"\.partial-trace-\w{8}": 86400}


class Damaged(Exception):
    """An entry cannot be read. It has been removed."""


def _save(trace: Trace, path: Path) -> None:
    arrays = {f"{t}.{c}": values for t in _TABLES for c, values in getattr(trace, t).columns().items()}
    # The tables differ in length, so each column is stored as a single list.
    lists = {name: pa.LargeListArray.from_arrays([0, len(v)], pa.array(v)) for name, v in arrays.items()}
    rest = {"origin": asdict(trace.origin), **{name: getattr(trace, name) for name in _TEXTS}}
    table = pa.table(lists, metadata={"trace": json.dumps(rest)})
    with path.open("wb") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)


def _load(path: Path) -> Trace:
    table = pa.ipc.open_file(pa.memory_map(os.fsencode(path))).read_all()
    parts: dict[str, Any] = json.loads(table.schema.metadata[b"trace"])
    parts["origin"]["groups"] = [Group(**group) for group in parts["origin"]["groups"]]
    parts["origin"] = Origin(**parts["origin"])
    for name, kind in _TABLES.items():
        columns = {c: table[f"{name}.{c}"].chunk(0).values for c in kind.empty().columns()}
        parts[name] = kind(**{c: values.to_numpy(zero_copy_only=False) for c, values in columns.items()})
    return Trace(**parts)


@dataclass(frozen=True)
class Entry:
    folder: Path
    ranks: int

    def load(self, index: int) -> Trace:
        try:
            return _load(self.folder / f"{index}.arrow")
        except (OSError, pa.ArrowInvalid, KeyError, ValueError) as error:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise Damaged from error


@dataclass(frozen=True)
class Cache:
    root: Path

    @classmethod
    def open(cls, given: str | None) -> "Cache":
        default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "nsys-recipes")
        spare = Path(tempfile.gettempdir(), f"nsys-recipes-{os.getuid()}")
        for root in [Path(given).expanduser()] if given else [default, spare]:
            with suppress(OSError):
                root.mkdir(0o777 if given else 0o700, parents=True, exist_ok=True)
                if os.access(root, os.W_OK) and (root != spare or root.lstat().st_uid == os.getuid()):
                    cache = cls(root.absolute())
                    cache._prune()
                    return cache
        raise RecipeError(f"cannot write the cache in {given or default}. Give another folder with --export-dir.")

    def _prune(self) -> None:
        """Remove entries long unused and what killed runs left. The folder may hold other things too."""
        for path in self.root.iterdir():
            kept = next((s for name, s in _KEPT_SECONDS.items() if re.fullmatch(name, path.name)), None)
            with suppress(OSError):
                if kept and time.time() - path.stat().st_mtime > kept:
                    shutil.rmtree(path)

    def _name(self, path: Path, variant: str) -> str:
        files = sorted(path.glob("*.parquet")) if path.is_dir() else [path]
        marks = [(f.name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f in files for s in [f.stat()]]
        digest = hashlib.sha256(repr((_VERSION, str(path.resolve()), variant, marks)).encode())
        return f"trace-{digest.hexdigest()[:32]}-{_VERSION}"

    def find(self, path: Path, variant: str = "") -> Entry | None:
        folder = self.root / self._name(path, variant)
        try:
            ranks = int((folder / "ranks").read_text())
        except (OSError, ValueError):
            return None
        with suppress(OSError):
            os.utime(folder)
        return Entry(folder, ranks)

    def fill(self, path: Path, read: Callable[[Path], Iterator[Trace]], variant: str = "") -> Entry:
        """`read` gets a private scratch folder. An export made there holds secrets, so it is not kept."""
        folder = self.root / self._name(path, variant)
        self.root.mkdir(parents=True, exist_ok=True)  # a Dask worker's host may not have it yet
        with tempfile.TemporaryDirectory(prefix=".partial-trace-", dir=self.root) as scratch:
            built = Path(scratch, "entry")
            built.mkdir()
            ranks = 0
            for trace in read(Path(scratch)):
                _save(trace, built / f"{ranks}.arrow")
                ranks += 1
            (built / "ranks").write_text(str(ranks))
            if folder.exists() and not self.find(path, variant):
                shutil.rmtree(folder, ignore_errors=True)
            try:
                built.rename(folder)
            except OSError:
                if not self.find(path, variant):  # else another run was faster
                    raise
        return Entry(folder, ranks)
