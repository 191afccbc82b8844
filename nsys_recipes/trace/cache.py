"""Traces that were read once, kept as one Arrow file per rank.

An entry is a folder whose name is a digest of the report's path, size and times and of its reader's
version. So a changed report, or a changed reader, never finds the old entry. The entry lists a
checksum for each file, which is tested before the file is loaded.
"""

import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
import time
import typing
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from ..common.atomic import DRAFT_ENDING, Draft, remove_orphans
from ..common.errors import RecipeError
from ..common.machine import expand_user, user_id, users_folder
from ..common.records import from_json, to_json
from .model import Columns, Inputs, Origin, Trace
from .registry import Reader

# Of the files' layout. Raise it when a field is added to a table of `Trace`.
_VERSION = 6

_DRAFT_PREFIX = ".partial-trace-"
_CHECKSUMS_FILE = "checksums.json"
_BLOCK_BYTES = 2**20
_PRIVATE = 0o700
_AS_UMASK_ALLOWS = 0o777

# How long something may lie unused, by its name. No run takes a day, so an older draft is dead.
_DAY_SECONDS = 24 * 60 * 60
_KEPT_SECONDS = {
    r"trace-[0-9a-f]{32}-\d+": 30 * _DAY_SECONDS,
    re.escape(_DRAFT_PREFIX) + rf"((.+-)?{DRAFT_ENDING}|\w{{8}})": _DAY_SECONDS,
}

# The fields of a trace that are tables. They are stored as arrays, and the others as JSON.
_TABLES: dict[str, type[Columns]] = {
    name: kind
    for name, kind in typing.get_type_hints(Trace).items()
    if typing.get_origin(kind) is None and issubclass(kind, Columns)
}

# By the state of a file. A small one is checked in no time, and could be rewritten within one tick
# of the file system's clock.
_CHECKSUMS: dict[tuple[int, ...], int] = {}
_LEAST_BYTES_REMEMBERED = 2**26


class Damaged(Exception):
    """An entry cannot be read. It has been removed."""


def save_trace(trace: Trace, path: Path) -> None:
    """The tables differ in length, so each column is stored as one list, in a single row."""
    lists = {}
    for name in _TABLES:
        table: Columns = getattr(trace, name)
        if not len(table):
            continue
        for column, values in table.columns().items():
            offsets = [0, len(values)]
            lists[f"{name}.{column}"] = pa.LargeListArray.from_arrays(offsets, pa.array(values))
    others = {name: value for name, value in vars(trace).items() if name not in _TABLES}
    others["origin"] = to_json(trace.origin)
    stored = pa.table(lists, metadata={"trace": json.dumps(others)})
    with path.open("wb") as file, pa.ipc.new_file(file, stored.schema) as writer:
        writer.write_table(stored)


def load_trace(path: Path) -> Trace:
    """The file is mapped into memory, so a column that is never used is never read."""
    stored = pa.ipc.open_file(pa.memory_map(os.fsencode(path))).read_all()
    fields: dict[str, Any] = json.loads(stored.schema.metadata[b"trace"])
    fields["origin"] = from_json(Origin, fields["origin"])
    fields["thread_names"] = {int(thread): name for thread, name in fields["thread_names"].items()}
    fields["inputs"] = [Inputs(*texts) for texts in fields["inputs"]]
    columns: dict[str, dict[str, Any]] = {}
    for key, lists in zip(stored.column_names, stored.columns):
        name, column = key.split(".")
        values = lists.chunk(0).values.to_numpy(zero_copy_only=False)
        columns.setdefault(name, {})[column] = values
    for name, kind in _TABLES.items():
        fields[name] = kind(**columns[name]) if name in columns else kind.empty()
    return Trace(**fields)


def _checksum(path: Path) -> int:
    """It is read in blocks, as mapping it would count all of it as this process's memory.

    Each pass loads the file again. A process reads it once, unless it has changed since.
    """
    status = path.stat()
    state = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if state not in _CHECKSUMS:
        checksum = 0
        with path.open("rb", buffering=0) as file:
            while block := file.read(_BLOCK_BYTES):
                checksum = zlib.crc32(block, checksum)
        if status.st_size < _LEAST_BYTES_REMEMBERED:
            return checksum
        _CHECKSUMS[state] = checksum
    return _CHECKSUMS[state]


def _marks(file: Path) -> tuple[str, int, int, int]:
    """What changes with a file, even if a copy keeps its size and its time of modification.

    Windows does not tell when it was last changed in any way. Its first block stands in for that.
    """
    status = file.stat()
    changed = status.st_ctime_ns
    if sys.platform == "win32" and file.is_file():
        with file.open("rb") as content:
            changed = zlib.crc32(content.read(_BLOCK_BYTES))
    return file.name, status.st_size, status.st_mtime_ns, changed


class Entry(NamedTuple):
    """The cached traces of one report."""

    folder: Path
    checksums: list[int]  # of each rank's file

    def load(self, index: int) -> Trace:
        """One rank's. Raises `Damaged`."""
        file = self.folder / f"{index}.arrow"
        with suppress(OSError, IndexError):
            if _checksum(file) == self.checksums[index]:
                return load_trace(file)
        shutil.rmtree(self.folder, ignore_errors=True)
        raise Damaged


def _open_entry(folder: Path) -> Entry | None:
    try:
        checksums = json.loads((folder / _CHECKSUMS_FILE).read_bytes())
    except (OSError, ValueError):
        return None
    if not isinstance(checksums, list) or not checksums:
        return None
    with suppress(OSError):
        os.utime(folder)  # marks it as used
    return Entry(folder, checksums)


def _is_usable(root: Path, mode: int, must_own: bool = False) -> bool:
    try:
        root.mkdir(mode, parents=True, exist_ok=True)
        is_ours = user_id() in (None, root.lstat().st_uid)
    except OSError:
        return False
    return os.access(root, os.W_OK | os.R_OK) and (is_ours or not must_own)


def _choose_root(given: str | None) -> Path:
    """--export-dir, or the user's cache folder. Failing that, a temporary one."""
    if given:
        root = Path(expand_user(given))
        if _is_usable(root, _AS_UMASK_ALLOWS):
            return root
    else:
        own = users_folder("XDG_CACHE_HOME", ".cache", "cache")
        if own and _is_usable(own, _PRIVATE):
            return own
        spare = Path(tempfile.gettempdir(), f"nsys-recipes-{user_id() or 0}")
        if _is_usable(spare, _PRIVATE, must_own=True):
            return spare
        root = own or spare
    raise RecipeError(
        f"cannot write the cache in {given or root}. Give another folder with --export-dir."
    )


class Cache(NamedTuple):
    """A folder of entries. It may hold other things too, which are left alone."""

    root: Path

    @classmethod
    def open(cls, given: str | None) -> "Cache":
        """Find or make the folder, and tidy it. `given` is --export-dir."""
        cache = cls(_choose_root(given).absolute())
        cache._prune()
        return cache

    def _prune(self) -> None:
        """Remove entries long unused, and what killed runs left."""
        remove_orphans(self.root, _DRAFT_PREFIX)
        for path in self.root.iterdir():
            for pattern, seconds in _KEPT_SECONDS.items():
                with suppress(OSError):
                    is_ours = re.fullmatch(pattern, path.name)
                    if is_ours and time.time() - path.stat().st_mtime > seconds:
                        shutil.rmtree(path)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A private folder that is not kept."""
        self.root.mkdir(parents=True, exist_ok=True)  # a Dask worker's host may not have it yet
        with Draft.signed(self.root, _DRAFT_PREFIX) as draft:
            draft.path.mkdir(_PRIVATE)
            yield draft.path

    def _folder(self, path: Path, reader: Reader, variant: str) -> Path:
        marks = list(map(_marks, reader.files(path)))
        identity = (str(path.resolve()), marks, type(reader).__name__, reader.version, variant)
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()
        return self.root / f"trace-{digest[:32]}-{_VERSION}"

    def entry(self, path: Path, reader: Reader) -> Entry:
        """The report's entry, which is made now if there is none. Raises `Unreadable`."""
        for variant in reader.variants():
            folder = self._folder(path, reader, variant)
            if entry := _open_entry(folder):
                return entry
        return self._fill(folder, path, reader)

    def _fill(self, folder: Path, path: Path, reader: Reader) -> Entry:
        """The reader gets a scratch folder, as an export holds secrets."""
        with self.scratch() as scratch, Draft.signed(self.root, _DRAFT_PREFIX) as draft:
            traces = reader.read(path, scratch)
            draft.path.mkdir()
            checksums: list[int] = []
            for trace in traces:
                file = draft.path / f"{len(checksums)}.arrow"
                save_trace(trace, file)
                checksums.append(_checksum(file))
            (draft.path / _CHECKSUMS_FILE).write_text(json.dumps(checksums), "utf-8")

            if folder.exists() and not _open_entry(folder):
                shutil.rmtree(folder, ignore_errors=True)
            try:
                draft.publish(folder)
            except OSError:
                if of_a_faster_run := _open_entry(folder):
                    return of_a_faster_run
                raise
        return Entry(folder, checksums)
