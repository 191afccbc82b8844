"""The packages that the recipes need, and a check that the Python which nsys runs has them."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from ..common.machine import command_line
from ..common.nsys import nsys_version, numbers

# Those of the dependencies in pyproject.toml that the recipes import; a test keeps the two in step.
REQUIRED = (
    "numpy>=1.26",
    "pandas>=2.2",
    "pyarrow>=17",
    "plotly>=5.24",
    "pyyaml>=6.0.1",
    "jinja2>=3.1",
    "adbc-driver-sqlite>=1.2",
)
# Before NumPy 2, a plain integer has 32 bits there, which nanoseconds overflow in two seconds.
REQUIRED_ON_WINDOWS = ("numpy>=2", "psutil>=5.9")
_REQUIRED_BY_NSYS = ("psutil",)
_OLDEST_PYTHON = [3, 10]

# Earlier versions of nsys look for `python3` on PATH first, these and later ones for `python`.
_PREFERS_PLAIN_PYTHON_FROM = [2025, 2]

# Run by the other Python, which may be old. Prints its version and those of the packages named.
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


def required() -> list[str]:
    """List the requirements for this operating system, as pip takes them."""
    on_windows = REQUIRED_ON_WINDOWS if sys.platform == "win32" else ()
    by_name = {requirement.partition(">=")[0]: requirement for requirement in REQUIRED + on_windows}
    return list(by_name.values())


def pip_command(python: str, requirements: Iterable[str]) -> str:
    """Write the pip command that a user can paste to install the requirements into a Python."""
    wanted = [requirement.removesuffix(">=0") for requirement in requirements]
    return command_line([python, "-m", "pip", "install", *wanted])


def python_of(nsys: Path | None) -> str | None:
    """Find the Python that `nsys recipe` will run: not a bundled one, but whichever is on PATH."""
    names = ["python3", "python"]
    if nsys and numbers(nsys_version(nsys)) >= _PREFERS_PLAIN_PYTHON_FROM:
        names.reverse()
    return next(filter(None, map(shutil.which, names)), None)


def _lacking(least_versions: dict[str, str], found: dict[str, str]) -> list[str]:
    return [
        f"{name}>={least}"
        for name, least in least_versions.items()
        if name not in found or numbers(found[name]) < numbers(least)
    ]


def check_python(python: str | None) -> str:
    """Say whether that Python can run the recipes, and if not, how to fix it."""
    if python is None:
        return "There is no Python on PATH. `nsys recipe` needs 3.10 or newer there."
    needs = dict(requirement.split(">=") for requirement in required())
    for name in _REQUIRED_BY_NSYS:
        needs.setdefault(name, "0")
    try:
        words = [python, "-c", _PROBE, *needs]
        found = json.loads(subprocess.run(words, capture_output=True, cwd="/").stdout)
    except (OSError, ValueError):
        return f"{python} does not run. Put a working Python 3.10 or newer first on PATH."

    will_run = f"nsys will run {python}"
    if numbers(found["python"]) < _OLDEST_PYTHON:
        return f"{will_run}, which is Python {found['python']}. Put 3.10 or newer first on PATH."
    if lacking := _lacking(needs, found):
        command = pip_command(python, lacking)
        return f"{will_run}, which lacks some packages. Add them with:\n    {command}"
    return f"{will_run}, which has all that the recipes need."
