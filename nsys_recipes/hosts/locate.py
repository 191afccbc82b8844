"""Find Nsight Systems installations, and the files that this package ships. Standard library only."""

import glob
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from ..common.errors import RecipeError
from ..common.text import natural

ENGINE = Path(__file__).resolve().parent.parent
# Where NVIDIA's packages go: standalone, CLI only, the CUDA toolkit, the HPC SDK, Debian, Nsight Compute.
_FOLDERS = (
    "opt/nvidia/nsight-systems/*",
    "opt/nvidia/nsight-systems-cli/*",
    "usr/local/cuda*/nsight-systems-*",
    "opt/cuda/nsight[-_]systems*",
    "opt/nvidia/hpc_sdk/Linux_*/*/profilers/Nsight_Systems",
    "opt/nvidia/hpc_sdk/Linux_*/*/profilers/*/Nsight_Systems",
    "usr/lib/*/nsight-systems",
    "opt/nvidia/nsight-compute/*",
)


def shipped(name: str) -> Path:
    """The folder recipes, lib or notebooks: inside the package once installed, beside it in a checkout."""
    inside = ENGINE / "_shipped" / name
    return inside if inside.is_dir() else ENGINE.parent / name


def _inside(folder: Path) -> Path | None:
    """The executable of an installation, the one for this processor first."""
    found = [path for form in ("target-linux-*/nsys", "host/target-linux-*/nsys") for path in folder.glob(form)]
    found.sort(key=lambda path: (path.parent.name.endswith("x64") != (platform.machine() == "x86_64"), path))
    return next((p.resolve() for p in (*found, folder / "nsys", folder / "bin/nsys") if p.is_file()), None)


def installations() -> list[Path]:
    """The one on PATH, then those in the usual folders, highest version first."""
    root = glob.escape(os.environ.get("NSYS_RECIPES_SYSROOT", "/"))
    folders = [folder for form in _FOLDERS for folder in glob.glob(os.path.join(root, form))]
    folders.sort(key=lambda folder: natural("".join(re.findall(r"20\d\d\.[\d.]+", folder)[-1:])), reverse=True)
    on_path = shutil.which("nsys")
    found = [Path(on_path).resolve() if on_path else None, *(_inside(Path(folder)) for folder in folders)]
    return list(dict.fromkeys(path for path in found if path))


def find_nsys(given: str | None) -> Path | None:
    """`given` is the executable or its installation's folder."""
    if given is None:
        return next(iter(installations()), None)
    path = Path(given).expanduser()
    found = _inside(path) if path.is_dir() else path.resolve()
    if not found or not os.access(found, os.X_OK):
        raise RecipeError(f"--nsys-path {given}: there is no nsys to run. Give the executable or its folder.")
    return found


def ask(nsys: Path, *arguments: str) -> str:
    """What a quick nsys command prints; nothing if it cannot run."""
    try:
        done = subprocess.run([nsys, *arguments], capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout


def version(nsys: Path) -> str:
    found = re.search(r"\d{4}\.\d+(\.\d+)*", ask(nsys, "--version"))
    return found[0] if found else "unknown"
