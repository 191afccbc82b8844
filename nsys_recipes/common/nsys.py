"""Ask an nsys executable about itself."""

import re
import subprocess
from pathlib import Path

UNKNOWN_VERSION = "unknown"

# Such a command takes well under a second, but a cold network file system can add much.
_TIMEOUT_SECONDS = 60


def ask(nsys: Path, *arguments: str) -> str:
    """Run a quick nsys command and return what it prints, or "" if it cannot run."""
    try:
        done = subprocess.run(
            [nsys, *arguments],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout


def nsys_version(nsys: Path) -> str:
    """Return the version of an nsys, such as "2025.3.1", or UNKNOWN_VERSION.

    It is also unknown for a wrapper script that only names a version which is not installed.
    """
    found = re.search(r"version (\d{4}\.\d+(\.\d+)*)", ask(nsys, "--version"))
    return found[1] if found else UNKNOWN_VERSION


def runs(nsys: Path) -> bool:
    """Say whether an nsys runs.

    A wrapper whose nsys is gone does not, nor one for another system.
    """
    return nsys_version(nsys) != UNKNOWN_VERSION


def numbers(version: str) -> list[int]:
    """Turn a version into a list of numbers that can be compared. An unknown one is the lowest."""
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
