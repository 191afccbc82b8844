"""A folder of finished work that later runs can use: traces, labelled jobs and analysed runs.

An *entry* is a folder whose name is a digest of all that its content depends on. So after any
change, the old entry is never found again. An entry appears whole or not at all, and lists a
checksum for each of its files.
"""

import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ..common.atomic import DRAFT_ENDING, Draft, remove_orphans, rename
from ..common.errors import RecipeError
from ..common.machine import expand_user, user_id, users_folder

_DRAFT_PREFIX = ".partial-trace-"
_CHECKSUMS_FILE = "checksums.json"
_CHUNK_BYTES = 2**20
_PRIVATE = 0o700
_AS_UMASK_ALLOWS = 0o777

# How many days an entry may lie unused, by its kind. A trace is the costliest to make again.
_DAYS_KEPT = {"trace": 30, "labels": 7, "analysis": 7}
_DAY_SECONDS = 24 * 60 * 60
# How long a folder is kept, by a pattern for its name. An entry of another release may end in a
# number. No run takes a day, so an older draft is dead.
_KEPT_SECONDS = {
    **{rf"{kind}-[0-9a-f]{{32}}(-\d+)?": days * _DAY_SECONDS for kind, days in _DAYS_KEPT.items()},
    re.escape(_DRAFT_PREFIX) + rf"((.+-)?{DRAFT_ENDING}|\w{{8}})": _DAY_SECONDS,
}

# The checksums of large files, by their inode, size and times. A small file is checked in no time,
# and could be rewritten within one tick of the file system's clock.
_CHECKSUMS: dict[tuple[int, ...], int] = {}
_LEAST_BYTES_REMEMBERED = 2**26


class Damaged(Exception):
    """The error for a cache entry that cannot be read. The entry has been removed."""


def _checksum(path: Path) -> int:
    """Return a file's CRC. A process reads a large file only once, unless it has changed since.

    It is read in chunks, as mapping it would count all of it as this process's memory.
    """
    status = path.stat()
    state = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if state not in _CHECKSUMS:
        checksum = 0
        with path.open("rb", buffering=0) as file:
            while chunk := file.read(_CHUNK_BYTES):
                checksum = zlib.crc32(chunk, checksum)
        if status.st_size < _LEAST_BYTES_REMEMBERED:
            return checksum
        _CHECKSUMS[state] = checksum
    return _CHECKSUMS[state]


def marks_of(file: Path) -> tuple[str, int, int, int]:
    """Return values that change with a file, even if a copy keeps its size and modification time.

    Windows has no time of last change (ctime), so there a CRC of the first chunk stands in for it.
    """
    status = file.stat()
    changed = status.st_ctime_ns
    if sys.platform == "win32" and file.is_file():
        with file.open("rb") as content:
            changed = zlib.crc32(content.read(_CHUNK_BYTES))
    return file.name, status.st_size, status.st_mtime_ns, changed


def entry_name(kind: str, *depends_on: object) -> str:
    """Name an entry by its kind, a key of `_DAYS_KEPT`, and by the `repr` of what it depends on."""
    return f"{kind}-{hashlib.sha256(repr(depends_on).encode()).hexdigest()[:32]}"


class Entry(NamedTuple):
    """A folder in the cache, and the checksum of each file by its path within it."""

    folder: Path
    checksums: dict[str, int]

    def checked(self, name: str) -> Path:
        """Return one of its files. If that has changed, remove the entry and raise `Damaged`."""
        with suppress(OSError, KeyError):
            if _checksum(self.folder / name) == self.checksums[name]:
                return self.folder / name
        shutil.rmtree(self.folder, ignore_errors=True)
        raise Damaged


def _is_usable(root: Path, mode: int, must_own: bool = False) -> bool:
    try:
        root.mkdir(mode, parents=True, exist_ok=True)
        is_ours = user_id() in (None, root.lstat().st_uid)
    except OSError:
        return False
    return os.access(root, os.W_OK | os.R_OK) and (is_ours or not must_own)


def _choose_root(given: str | None) -> Path:
    """Choose the cache's folder: --export-dir, or the user's cache folder, or a temporary one."""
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
        """Give a folder that only this user can read, and that is not kept."""
        self.root.mkdir(parents=True, exist_ok=True)  # a Dask worker's node may not have it yet
        with Draft.signed(self.root, _DRAFT_PREFIX) as draft:
            draft.path.mkdir(_PRIVATE)
            yield draft.path

    def find(self, name: str) -> Entry | None:
        """Open the entry of that name, if there is one. Its files are not checked yet."""
        folder = self.root / name
        try:
            checksums = json.loads((folder / _CHECKSUMS_FILE).read_bytes())
        except (OSError, ValueError):
            return None
        if not isinstance(checksums, dict) or not checksums:
            return None
        with suppress(OSError):
            os.utime(folder)  # marks it as used
        return Entry(folder, checksums)

    def find_whole(self, name: str) -> Entry | None:
        """Open the entry of that name, if there is one and none of its files has changed."""
        if entry := self.find(name):
            try:
                for file in entry.checksums:
                    entry.checked(file)
            except Damaged:
                return None
        return entry

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Give a folder in which to build an entry. Unless it is published, it is not kept."""
        with Draft.signed(self.root, _DRAFT_PREFIX) as draft:
            draft.path.mkdir(parents=True)
            yield draft.path

    def publish(self, draft: Path, name: str) -> Entry:
        """Make a draft the entry of that name. If another run was faster, return its entry."""
        files = (path for path in draft.rglob("*") if path.is_file())
        checksums = {path.relative_to(draft).as_posix(): _checksum(path) for path in files}
        (draft / _CHECKSUMS_FILE).write_text(json.dumps(checksums), "utf-8")

        folder = self.root / name
        if folder.exists() and not self.find_whole(name):
            shutil.rmtree(folder, ignore_errors=True)
        try:
            rename(draft, folder)
        except OSError:
            if of_a_faster_run := self.find(name):
                return of_a_faster_run
            raise
        return Entry(folder, checksums)
