"""Traces that were read once, kept as one Arrow file per rank.

An entry is a folder whose name is a digest of the report's path, size and times and of its reader's
version. So a changed report, or a changed reader, never finds the old entry.
"""

import hashlib
import json
import os
import re
import shutil
import tempfile
import time
import typing
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from ..common.atomic import DRAFT_ENDING, Draft
from ..common.errors import RecipeError
from ..common.records import from_json, to_json
from ..model import Columns, Inputs, Origin, Trace
from .registry import Reader

# Of the files' layout. Raise it when a field is added to a table of `Trace`.
_VERSION = 5

_DRAFT_PREFIX = ".partial-trace-"
_RANK_COUNT_FILE = "ranks"
_PRIVATE = 0o700
_AS_UMASK_ALLOWS = 0o777

# How long something may lie unused, by its name. No run takes a day, so an older draft is dead.
_DAY_SECONDS = 24 * 60 * 60
_KEPT_SECONDS = {
    r"trace-[0-9a-f]{32}-\d+": 30 * _DAY_SECONDS,
    re.escape(_DRAFT_PREFIX) + rf"({DRAFT_ENDING}|\w{{8}})": _DAY_SECONDS,
}

# The fields of a trace that are tables. They are stored as arrays, and the others as JSON.
_TABLES: dict[str, type[Columns]] = {
    name: kind
    for name, kind in typing.get_type_hints(Trace).items()
    if typing.get_origin(kind) is None and issubclass(kind, Columns)
}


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


class Entry(NamedTuple):
    """The cached traces of one report."""

    folder: Path
    ranks: int

    def load(self, index: int) -> Trace:
        """One rank's. Raises `Damaged`."""
        try:
            return load_trace(self.folder / f"{index}.arrow")
        except (OSError, pa.ArrowInvalid, KeyError, ValueError, TypeError) as error:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise Damaged from error


def _open_entry(folder: Path) -> Entry | None:
    try:
        ranks = int((folder / _RANK_COUNT_FILE).read_text())
    except (OSError, ValueError):
        return None
    with suppress(OSError):
        os.utime(folder)  # marks it as used
    return Entry(folder, ranks)


def _is_usable(root: Path, mode: int, must_own: bool = False) -> bool:
    try:
        root.mkdir(mode, parents=True, exist_ok=True)
        is_ours = root.lstat().st_uid == os.getuid()
    except OSError:
        return False
    return os.access(root, os.W_OK | os.R_OK) and (is_ours or not must_own)


def _choose_root(given: str | None) -> Path:
    """--export-dir; else the user's cache folder; else, as homes can be read-only, one in /tmp."""
    if given:
        root = Path(given).expanduser()
        if _is_usable(root, _AS_UMASK_ALLOWS):
            return root
    else:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        root = Path(home, "nsys-recipes")
        if _is_usable(root, _PRIVATE):
            return root
        spare = Path(tempfile.gettempdir(), f"nsys-recipes-{os.getuid()}")
        if _is_usable(spare, _PRIVATE, must_own=True):
            return spare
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
        for path in self.root.iterdir():
            for pattern, seconds in _KEPT_SECONDS.items():
                with suppress(OSError):
                    is_ours = re.fullmatch(pattern, path.name)
                    if is_ours and time.time() - path.stat().st_mtime > seconds:
                        shutil.rmtree(path)

    def _folder(self, path: Path, reader: Reader, variant: str) -> Path:
        marks = []
        for file in reader.files(path):
            status = file.stat()
            marks.append((file.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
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
        """The reader's scratch folder is private and not kept: an export holds secrets."""
        self.root.mkdir(parents=True, exist_ok=True)  # a Dask worker's host may not have it yet
        with Draft(self.root, _DRAFT_PREFIX) as scratch, Draft(self.root, _DRAFT_PREFIX) as draft:
            scratch.path.mkdir(_PRIVATE)
            draft.path.mkdir()
            ranks = 0
            for trace in reader.read(path, scratch.path):
                save_trace(trace, draft.path / f"{ranks}.arrow")
                ranks += 1
            (draft.path / _RANK_COUNT_FILE).write_text(str(ranks))

            if folder.exists() and not _open_entry(folder):
                shutil.rmtree(folder, ignore_errors=True)
            try:
                draft.publish(folder)
            except OSError:
                another_run_was_faster = _open_entry(folder)
                if not another_run_was_faster:
                    raise
        return Entry(folder, ranks)
