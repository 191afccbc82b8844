"""Find Nsight Systems installations."""

import glob
import os
import platform
import re
import shutil
import sys
from pathlib import Path

from ..common.errors import RecipeError
from ..common.machine import expand_user
from ..common.nsys import nsys_version, runs
from ..common.text import natural

_EXECUTABLE = "nsys.exe" if sys.platform == "win32" else "nsys"

# An installation also carries an nsys for each system that it can profile from afar.
_OWN_TARGETS = "target-windows-*" if sys.platform == "win32" else "target-linux-*"

# Where NVIDIA's packages go.
_USUAL_FOLDERS = (
    "opt/nvidia/nsight-systems/*",  # standalone
    "opt/nvidia/nsight-systems-cli/*",  # without the UI
    "usr/local/cuda*/nsight-systems-*",  # the CUDA toolkit
    "opt/cuda/nsight[-_]systems*",
    "opt/nvidia/hpc_sdk/Linux_*/*/profilers/Nsight_Systems",
    "opt/nvidia/hpc_sdk/Linux_*/*/profilers/*/Nsight_Systems",
    "usr/lib/*/nsight-systems",  # Debian
    "opt/nvidia/nsight-compute/*",  # Nsight Compute carries a copy
    "Program Files/NVIDIA Corporation/Nsight Systems*",  # Windows
    "Program Files/NVIDIA Corporation/Nsight Compute*",
    "Applications/NVIDIA Nsight Systems*.app/Contents/MacOS",
)


def _is_for_another_processor(nsys: Path) -> bool:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return nsys.parent.name.endswith("x64") != is_x86


def _executable_in(folder: Path) -> Path | None:
    """Find the nsys in an installation's folder. Of several, prefer that for this processor."""
    pattern = f"{_OWN_TARGETS}/{_EXECUTABLE}"
    targets = [*folder.glob(pattern), *folder.glob(f"host/{pattern}")]
    targets.sort(key=lambda path: (_is_for_another_processor(path), path))
    paths = [*targets, folder / _EXECUTABLE, folder / "bin" / _EXECUTABLE]
    return next((path.resolve() for path in paths if os.path.isfile(path)), None)


def _version_in(folder: str) -> str:
    versions = re.findall(r"20\d\d\.[\d.]+", folder)
    return str(versions[-1]) if versions else ""


def _in_usual_folders() -> list[Path]:
    """List each nsys in the usual installation folders, the highest version first."""
    system_root = os.environ.get("SYSTEMDRIVE", "") + os.sep
    root = glob.escape(os.environ.get("NSYS_RECIPES_SYSROOT", system_root))
    folders = [
        folder for pattern in _USUAL_FOLDERS for folder in glob.glob(os.path.join(root, pattern))
    ]
    folders.sort(key=lambda folder: natural(_version_in(folder)), reverse=True)
    return list(filter(None, (_executable_in(Path(folder)) for folder in folders)))


def _on_path() -> list[Path]:
    """List every nsys on PATH, as the first may be a wrapper that leads nowhere."""
    found = (shutil.which(os.path.join(folder, _EXECUTABLE)) for folder in os.get_exec_path())
    return [Path(name).resolve() for name in found if name]


def candidates() -> list[Path]:
    """List each nsys on PATH, then those in the usual folders. None is run, so some may be dead."""
    return list(dict.fromkeys([*_on_path(), *_in_usual_folders()]))


def _paths_in(script: Path) -> list[Path]:
    """List each existing nsys that a wrapper script names by its absolute path."""
    with script.open("rb") as file:
        text = os.fsdecode(file.read()) if file.read(2) == b"#!" else ""
    named = re.findall(r"""(?<=["'])/[^"'\n]*/nsys(?=["'])|(?<!\S)/\S*/nsys(?!\S)""", text)
    return [Path(name).resolve() for name in named if os.path.isfile(name)]


def behind(nsys: Path) -> Path:
    """Find the real nsys that a wrapper, such as the CUDA toolkit's `bin/nsys`, forwards to.

    That is the one of the same version: first among those that the wrapper names, then those beside
    it, then all others. An nsys that has recipes, or no such match, is returned as it is.
    """
    if recipes_folder(nsys):
        return nsys
    beside = map(_executable_in, sorted(nsys.parent.parent.glob("nsight[-_]systems*")))
    possible = [*_paths_in(nsys), *filter(None, beside), *candidates()]
    version = nsys_version(nsys)
    real = (each for each in possible if recipes_folder(each) and nsys_version(each) == version)
    return next(real, nsys)


def installations() -> list[Path]:
    """List each nsys that is found and runs, with wrappers replaced by the nsys behind them."""
    return list(dict.fromkeys(map(behind, filter(runs, candidates()))))


def named_nsys(given: str) -> Path:
    """Return the nsys that --nsys-path names, by executable or folder, and check that it runs."""
    path = Path(expand_user(given))
    found = _executable_in(path) if path.is_dir() else Path(os.path.realpath(path))
    if not found or not os.access(found, os.X_OK):
        raise RecipeError(
            f"--nsys-path {given}: there is no nsys to run. Give the executable or its folder."
        )
    if not runs(found):
        raise RecipeError(
            f"--nsys-path {given}: `{found} --version` fails. It may be a wrapper whose nsys is "
            "not installed. `nsys-recipes install --list` shows those that run."
        )
    return found


def recipes_folder(nsys: Path) -> Path | None:
    """Find the folder of an nsys's recipes.

    `nsys` may be a launcher in the installation's `bin`.
    """
    homes = [nsys.parent, *sorted(nsys.parent.parent.glob(_OWN_TARGETS))]
    folders = (home / "python/packages/nsys_recipe/recipes" for home in homes)
    return next((folder for folder in folders if folder.is_dir()), None)
