"""The files that are installed into nsys, and how a recipes folder is brought up to date.

The changes are first planned and then made, so that --dry-run shows exactly what would happen.
"""

import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..common.atomic import written_whole
from ..common.paths import ENGINE, shipped
from ..options import RECIPES

# The folder, beside those of the recipes, that holds the adapter from lib/ and this package.
HOST = "nsys_recipes_host"

# All users must be able to read what root installs, whatever root's umask.
_FOLDER_MODE = 0o755
_FILE_MODE = 0o644


class Change(NamedTuple):
    """One step of an installation. `name` is relative to the recipes folder."""

    action: str  # move, copy or remove
    name: Path
    other: Path | None = None  # where to move it, or what to copy

    def __str__(self) -> str:
        words = f"{self.action:<8}{self.name}"
        if self.action == "move" and self.other:
            return f"{words} to {self.other.name}, as it is not ours"
        return words


def _files_in(folder: Path) -> list[Path]:
    """List all files below a folder, relative to it and without bytecode."""
    paths = (path for path in folder.rglob("*") if path.is_file() or path.is_symlink())
    names = (path.relative_to(folder) for path in paths)
    return sorted(name for name in names if "__pycache__" not in name.parts)


def payload() -> dict[Path, Path]:
    """Map each file to install, by its path in the recipes folder, to its source."""
    files: dict[Path, Path] = {}
    for folder in (shipped("recipes"), shipped("lib")):
        files |= {name: folder / name for name in _files_in(folder)}
    engine = Path(HOST, "nsys_recipes")
    for name in _files_in(ENGINE):
        if name.parts[0] not in ("demo", "_shipped"):
            files[engine / name] = ENGINE / name
    for name in _files_in(shipped("notebooks")):
        files[engine / "_shipped/notebooks" / name] = shipped("notebooks") / name
    return files


def _is_ours(folder: Path) -> bool:
    """Say whether we installed a folder, by whether it imports our adapter.

    The name does not tell: the predecessor's recipes have the same names.
    """
    if folder.name == HOST:
        return True
    return any(HOST.encode() in path.read_bytes() for path in folder.glob("*.py"))


def our_folders(recipes: Path) -> list[Path]:
    """List the folders in `recipes` that an earlier installation of this package left."""
    folders = (recipes / name for name in (*RECIPES, HOST))
    return [folder for folder in folders if folder.is_dir() and _is_ours(folder)]


def _moves(recipes: Path, wanted: dict[Path, Path]) -> Iterator[Change]:
    """Plan to rename whatever is in the way and not ours, as it may hold a user's edits."""
    ours = our_folders(recipes)
    for top in sorted({name.parts[0] for name in wanted}):
        folder = recipes / top
        if folder.is_symlink() or (folder.exists() and folder not in ours):
            names = (recipes / f"{top}_previous{number}" for number in itertools.count(1))
            free = next(name for name in names if not os.path.lexists(name))
            yield Change("move", Path(top), free)


def _removals(folder: Path, wanted: dict[Path, Path]) -> Iterator[Change]:
    if folder.is_symlink():  # what it leads to is not ours to delete
        if not wanted:
            yield Change("remove", Path(folder.name))
        return
    for name in _files_in(folder):
        if folder.name / name not in wanted:
            yield Change("remove", folder.name / name)


def _plan(recipes: Path, wanted: dict[Path, Path]) -> list[Change]:
    changes = list(_moves(recipes, wanted))
    moved = {change.name.name for change in changes}
    for name, source in sorted(wanted.items()):
        target = recipes / name
        is_current = target.is_file() and target.read_bytes() == source.read_bytes()
        if name.parts[0] in moved or not is_current:
            changes.append(Change("copy", name, source))
    for folder in our_folders(recipes):
        changes += _removals(folder, wanted)
    return changes


def _copy(source: Path, recipes: Path, name: Path) -> None:
    for parent in reversed(name.parents):
        folder = recipes / parent
        if not folder.is_dir():
            folder.mkdir(parents=True)
            folder.chmod(_FOLDER_MODE)
    with written_whole(recipes / name) as draft:
        shutil.copyfile(source, draft)
        draft.chmod(_FILE_MODE)


def _tidy(folder: Path) -> None:
    """Remove stale bytecode and empty folders, innermost first."""
    for path in sorted([folder, *folder.rglob("*")], reverse=True):
        if path.is_dir() and (path.name == "__pycache__" or not any(path.iterdir())):
            shutil.rmtree(path)


def sync(recipes: Path, wanted: dict[Path, Path], dry_run: bool) -> list[Change]:
    """Make our folders in `recipes` hold exactly `wanted`, and return the changes."""
    changes = _plan(recipes, wanted)
    if dry_run or not changes:
        return changes
    ours = [folder for folder in our_folders(recipes) if not folder.is_symlink()]
    for action, name, other in changes:
        if other is None:
            (recipes / name).unlink()
        elif action == "move":
            (recipes / name).rename(other)
        else:
            _copy(other, recipes, name)
    for folder in ours:
        _tidy(folder)
    return changes
