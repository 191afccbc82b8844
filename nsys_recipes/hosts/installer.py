"""Copy the recipes, their adapter and the engine to where `nsys recipe` finds them. Standard library only."""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ..common.errors import RecipeError
from ..options import RECIPES
from . import locate

HOST = "nsys_recipes_host"
REQUIRED = ("numpy>=1.26", "pandas>=2.2", "pyarrow>=17", "plotly>=5.24", "nbformat>=5.9", "pyyaml>=6.0.1")
_FOR_NSYS = ("psutil>=0",)  # NVIDIA's framework imports it
_PROBE = """
import json, sys
found = {"python": "%d.%d" % sys.version_info[:2]}
for name in sys.argv[1:]:
    try:
        from importlib.metadata import version
        found[name] = version(name)
    except Exception:
        pass
print(json.dumps(found))
"""


def _files(folder: Path) -> dict[Path, Path]:
    found = (path for path in folder.rglob("*") if path.is_file() or path.is_symlink())
    return {relative: path for path in found if "__pycache__" not in (relative := path.relative_to(folder)).parts}


def payload() -> dict[Path, Path]:
    """Each installed file, relative to the recipes folder, and its source."""
    engine = Path(HOST, "nsys_recipes")
    files = _files(locate.shipped("recipes")) | _files(locate.shipped("lib"))
    files |= {
        engine / name: path for name, path in _files(locate.ENGINE).items() if name.parts[0] not in ("demo", "_shipped")
    }
    return files | {
        engine / "_shipped/notebooks" / name: path for name, path in _files(locate.shipped("notebooks")).items()
    }


def _is_ours(folder: Path) -> bool:
    return folder.name == HOST or any(HOST.encode() in path.read_bytes() for path in folder.glob("*.py"))


def _owned(recipes: Path) -> list[Path]:
    """Our folders that are there: the recipes', and the one with the adapter and the engine."""
    return [recipes / name for name in (*RECIPES, HOST) if (recipes / name).is_dir() and _is_ours(recipes / name)]


def sync(recipes: Path, wanted: dict[Path, Path], dry_run: bool) -> list[str]:
    """Make our folders hold exactly `wanted`. Returns the changes."""
    changes = []

    def change(words: str) -> bool:
        changes.append(words)
        return not dry_run

    owned = _owned(recipes)
    for top in {path.parts[0] for path in wanted}:
        folder = recipes / top
        # The predecessor has recipes of the same names, perhaps with the user's edits.
        if folder.is_symlink() or (folder.exists() and folder not in owned):
            aside = next(p for n in range(1, 999) if not os.path.lexists(p := recipes / f"{top}_previous{n}"))
            if change(f"move    {top} to {aside.name}, as it is not ours"):
                folder.rename(aside)
    for name, source in sorted(wanted.items()):
        target = recipes / name
        if not (target.is_file() and target.read_bytes() == source.read_bytes()) and change(f"copy    {name}"):
            for folder in reversed(name.parents):  # readable by all users, whatever root's umask
                if not (recipes / folder).is_dir():
                    (recipes / folder).mkdir(parents=True)
                    (recipes / folder).chmod(0o755)
            scratch = target.with_name(target.name + ".partial")
            shutil.copyfile(source, scratch)
            scratch.chmod(0o644)
            scratch.replace(target)  # never in place: package managers hard-link their files
    for folder in owned:
        if folder.is_symlink():
            if not wanted and change(f"remove  {folder.name}"):
                folder.unlink()
            continue
        for name, path in sorted(_files(folder).items()):
            if folder.name / name not in wanted and change(f"remove  {folder.name / name}"):
                path.unlink()
        for path in sorted([folder, *folder.rglob("*")], reverse=True) if changes and not dry_run else ():
            if path.is_dir() and (path.name == "__pycache__" or not any(path.iterdir())):
                shutil.rmtree(path)
    return changes


def recipes_folder(nsys: Path) -> Path | None:
    """Of the installation that an executable or a launcher in `bin` belongs to."""
    for home in (nsys.parent, *sorted(nsys.parent.parent.glob("target-linux-*"))):
        if (folder := home / "python/packages/nsys_recipe/recipes").is_dir():
            return folder
    return None


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _select(path: str | None, version: str | None) -> Path:
    found = [
        nsys for nsys in ([locate.find_nsys(path)] if path else locate.installations()) if nsys and recipes_folder(nsys)
    ]
    if version:
        in_path = re.compile(rf"(?<![\d.]){re.escape(version)}(?!\d)")
        # The folder's name first: the CUDA toolkit's and the HPC SDK's need not match what nsys reports.
        found = [n for n in found if in_path.search(str(n))] or [n for n in found if in_path.match(locate.version(n))]
    if not found:
        which = f"at {path}" if path else f"of version {version}" if version else "on PATH or in the usual folders"
        raise RecipeError(
            f"there is no Nsight Systems with `nsys recipe` {which}. "
            "--list shows those found; --nsys-path names another."
        )
    return found[0]


def pip_command(python: str, requirements: Iterable[str]) -> str:
    return shlex.join([python, "-m", "pip", "install", *(r.removesuffix(">=0") for r in requirements)])


def python_of(nsys: Path | None) -> str | None:
    """nsys runs whichever Python is on PATH. From 2025.2 on it tries `python` before `python3`."""
    names = ["python3", "python"]
    if nsys and _numbers(locate.version(nsys)) >= [2025, 2]:
        names.reverse()
    return next(filter(None, map(shutil.which, names)), None)


def check_python(python: str | None) -> list[str]:
    if python is None:
        return ["There is no Python on PATH. `nsys recipe` needs 3.10 or newer there."]
    needs = dict(requirement.split(">=") for requirement in (*REQUIRED, *_FOR_NSYS))
    try:
        found = json.loads(subprocess.run([python, "-c", _PROBE, *needs], capture_output=True, cwd="/").stdout)
    except (OSError, ValueError):
        return [f"{python} does not run. Put a working Python 3.10 or newer first on PATH."]
    if _numbers(found["python"]) < [3, 10]:
        return [f"nsys will run {python}, which is Python {found['python']}. Put 3.10 or newer first on PATH."]
    lacking = [f"{n}>={least}" for n, least in needs.items() if n not in found or _numbers(found[n]) < _numbers(least)]
    if lacking:
        return [
            f"nsys will run {python}, which lacks some packages. Add them with:",
            f"    {pip_command(python, lacking)}",
        ]
    return [f"nsys will run {python}, which has all that the recipes need."]


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "nsys-recipes install",
        description="Add the recipes to an Nsight Systems installation (default: the one on PATH).",
        epilog="example: nsys-recipes install --nsys-version 2024.3.1",
    )
    parser.add_argument("--nsys-version", metavar="VERSION", help="the installation of this version")
    parser.add_argument("--nsys-path", metavar="PATH", help="the nsys executable, or its installation's folder")
    parser.add_argument("--user", action="store_true", help="without root: into your home, for NSYS_RECIPE_PATH")
    parser.add_argument("--list", action="store_true", help="show the installations found")
    parser.add_argument("--dry-run", action="store_true", help="show the changes without making them")
    parser.add_argument("--uninstall", action="store_true", help="remove the recipes")
    flags = parser.parse_args(arguments)
    if flags.list:
        found = [locate.find_nsys(flags.nsys_path)] if flags.nsys_path else locate.installations()
        for nsys in filter(None, found):
            folder = recipes_folder(nsys)
            state = "has no recipes" if not folder else "installed" if _owned(folder) else "not installed"
            print(f"{locate.version(nsys):<16}{state:<16}{nsys}")
        print(end="" if found else "No Nsight Systems found on PATH or in the usual folders.\n")
        return 0

    named = flags.nsys_path or flags.nsys_version
    host = _select(flags.nsys_path, flags.nsys_version) if named or not flags.user else locate.find_nsys(None)
    home = Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"))
    recipes = (None if flags.user or not host else recipes_folder(host)) or home / "nsys-recipes/recipes"
    try:
        changes = sync(recipes, {} if flags.uninstall else payload(), flags.dry_run)
    except OSError as error:
        raise RecipeError(f"cannot change {recipes}: {error.strerror}. Run this as root, or add --user.") from None
    for change in changes:
        if flags.dry_run or len(changes) <= 10 or change.startswith("move"):
            print(change)
    print(
        f"{recipes}: {len(changes)} changes{' would be made' if flags.dry_run else ''}."
        if changes
        else f"{recipes}: nothing to change."
    )
    if not flags.uninstall:
        if flags.user:
            print(f"Add this to your shell's profile:\n    export NSYS_RECIPE_PATH={shlex.quote(str(recipes))}")
        python = python_of(host)
        if python and not flags.dry_run:  # nsys forbids its Python to keep bytecode, which costs each run 0.2 s
            with suppress(OSError):
                subprocess.run([python, "-m", "compileall", "-qq", recipes / HOST], capture_output=True)
        print("\n".join(check_python(python)))
    return 0
