"""The `install` command: put the recipes where `nsys recipe` finds them."""

import argparse
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..common.errors import RecipeError
from ..common.machine import users_folder
from ..common.nsys import nsys_version
from .locate import behind, installations, named_nsys, recipes_folder
from .payload import HOST, Change, our_folders, payload, sync
from .requirements import check_python, python_of

# An update of a few files names them. A first installation would fill the screen.
_MOST_CHANGES_NAMED = 10


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "nsys-recipes install",
        description="Add the recipes to an Nsight Systems installation (default: the one on PATH).",
        epilog="example: nsys-recipes install --nsys-version 2024.3.1",
    )
    add = parser.add_argument
    add("--nsys-version", metavar="VERSION", help="the installation of this version")
    add("--nsys-path", metavar="PATH", help="the nsys executable, or its installation's folder")
    add("--user", action="store_true", help="without root: into your home, for NSYS_RECIPE_PATH")
    add("--list", action="store_true", help="show the installations found")
    add("--dry-run", action="store_true", help="show the changes without making them")
    add("--uninstall", action="store_true", help="remove the recipes")
    return parser


def _candidates(path: str | None) -> list[Path]:
    return [behind(named_nsys(path))] if path else installations()


def _state(nsys: Path) -> str:
    folder = recipes_folder(nsys)
    if folder is None:
        return "has no recipes"
    return "installed" if our_folders(folder) else "not installed"


def _list_installations(path: str | None) -> None:
    found = _candidates(path)
    for nsys in found:
        print(f"{nsys_version(nsys):<16}{_state(nsys):<16}{nsys}")
    if not found:
        print("No Nsight Systems found on PATH or in the usual folders.")


def _of_version(found: list[Path], version: str) -> list[Path]:
    """Keep the installations of one version, going by the folder's name first.

    In the CUDA toolkit, that name need not match the version that its nsys reports.
    """
    whole_number = re.compile(rf"(?<![\d.]){re.escape(version)}(?!\d)")
    by_folder = [nsys for nsys in found if whole_number.search(str(nsys))]
    return by_folder or [nsys for nsys in found if whole_number.match(nsys_version(nsys))]


def _select(path: str | None, version: str | None) -> Path:
    """Return the nsys of the installation that --nsys-path and --nsys-version ask for."""
    running = _candidates(path)
    found = [nsys for nsys in running if recipes_folder(nsys)]
    if version:
        found = _of_version(found, version)
    elif found and found[0] != running[0]:
        raise RecipeError(
            f"`nsys` is {running[0]} ({nsys_version(running[0])}), whose recipes cannot be found. "
            "Give its installation with --nsys-path, or add --user. --list shows the others."
        )
    if found:
        return found[0]
    if path:
        which = f"at {path}"
    elif version:
        which = f"of version {version}"
    else:
        which = "on PATH or in the usual folders"
    raise RecipeError(
        f"there is no Nsight Systems with `nsys recipe` {which}. "
        "--list shows those found; --nsys-path names another."
    )


def _target_folder(nsys: Path | None, for_user: bool) -> Path:
    if nsys and not for_user and (folder := recipes_folder(nsys)):
        return folder
    own = users_folder("XDG_DATA_HOME", ".local/share", "data")
    if own is None:
        raise RecipeError("--user needs a home folder. Set HOME or XDG_DATA_HOME.")
    return own / "recipes"


def _print_setting(recipes: Path) -> None:
    if sys.platform == "win32":
        print("Run this once, and open a new terminal:")
        print(f'    setx NSYS_RECIPE_PATH "{recipes}"')
    else:
        print("Add this to your shell's profile:")
        print(f"    export NSYS_RECIPE_PATH={shlex.quote(str(recipes))}")


def _print_changes(recipes: Path, changes: list[Change], dry_run: bool) -> None:
    for change in changes:
        if dry_run or len(changes) <= _MOST_CHANGES_NAMED or change.action == "move":
            print(change)
    if not changes:
        print(f"{recipes}: nothing to change.")
    elif dry_run:
        print(f"{recipes}: {len(changes)} changes would be made.")
    else:
        print(f"{recipes}: {len(changes)} changes.")


def _precompile(python: str, folder: Path) -> None:
    """Compile the engine now. Under nsys, Python may not keep bytecode, so every run would."""
    with suppress(OSError):
        subprocess.run([python, "-m", "compileall", "-qq", folder], capture_output=True)


def main(arguments: Sequence[str]) -> int:
    """Run the command and return its exit status."""
    flags = _parser().parse_args(arguments)
    if flags.list:
        _list_installations(flags.nsys_path)
        return 0

    if flags.user and not (flags.nsys_path or flags.nsys_version):
        # A user's own copy needs no nsys. If there is one, it tells which Python to check.
        nsys = next(iter(installations()), None)
    else:
        nsys = _select(flags.nsys_path, flags.nsys_version)
    recipes = _target_folder(nsys, flags.user)
    try:
        changes = sync(recipes, {} if flags.uninstall else payload(), flags.dry_run)
    except OSError as error:
        owner = "administrator" if sys.platform == "win32" else "root"
        raise RecipeError(
            f"cannot change {recipes}: {error.strerror}. Run this as {owner}, or add --user."
        ) from None
    _print_changes(recipes, changes, flags.dry_run)
    if flags.uninstall:
        return 0

    if flags.user:
        _print_setting(recipes)
    python = python_of(nsys)
    if python and not flags.dry_run:
        _precompile(python, recipes / HOST)
    print(check_python(python))
    return 0
