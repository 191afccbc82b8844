"""Find Nsight Systems installations."""

import glob
import os
import platform
import re
import shutil
from pathlib import Path

from ..common.errors import RecipeError
from ..common.text import natural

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
)


def _is_for_another_processor(nsys: Path) -> bool:
    return nsys.parent.name.endswith("x64") != (platform.machine() == "x86_64")


def _executable_in(folder: Path) -> Path | None:
    """An installation can hold an nsys for each of several processors."""
    targets = [*folder.glob("target-linux-*/nsys"), *folder.glob("host/target-linux-*/nsys")]
    targets.sort(key=lambda path: (_is_for_another_processor(path), path))
    candidates = [*targets, folder / "nsys", folder / "bin/nsys"]
    return next((path.resolve() for path in candidates if path.is_file()), None)


def _version_in(folder: str) -> str:
    versions = re.findall(r"20\d\d\.[\d.]+", folder)
    return str(versions[-1]) if versions else ""


def installations() -> list[Path]:
    """The nsys on PATH, then those in the usual folders, highest version first."""
    root = glob.escape(os.environ.get("NSYS_RECIPES_SYSROOT", "/"))
    folders = [
        folder for pattern in _USUAL_FOLDERS for folder in glob.glob(os.path.join(root, pattern))
    ]
    folders.sort(key=lambda folder: natural(_version_in(folder)), reverse=True)
    found = [_executable_in(Path(folder)) for folder in folders]
    if on_path := shutil.which("nsys"):
        found.insert(0, Path(on_path).resolve())
    return list(dict.fromkeys(path for path in found if path))


def find_nsys(given: str | None) -> Path | None:
    """The nsys that --nsys-path names, by its executable or folder; else the first one found."""
    if given is None:
        return next(iter(installations()), None)
    path = Path(given).expanduser()
    found = _executable_in(path) if path.is_dir() else path.resolve()
    if not found or not os.access(found, os.X_OK):
        raise RecipeError(
            f"--nsys-path {given}: there is no nsys to run. Give the executable or its folder."
        )
    return found


def recipes_folder(nsys: Path) -> Path | None:
    """Where this nsys keeps its recipes. It may be a launcher in the installation's `bin`."""
    homes = [nsys.parent, *sorted(nsys.parent.parent.glob("target-linux-*"))]
    folders = (home / "python/packages/nsys_recipe/recipes" for home in homes)
    return next((folder for folder in folders if folder.is_dir()), None)
