"""Ask an nsys executable about itself."""

import re
import subprocess
from pathlib import Path

# Such a command takes well under a second, but a cold network file system can add much.
_TIMEOUT_SECONDS = 60


def ask(nsys: Path, *arguments: str) -> str:
    """What a quick nsys command prints; nothing if it cannot run."""
    try:
        done = subprocess.run(
            [nsys, *arguments],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout


def nsys_version(nsys: Path) -> str:
    """Such as "2025.3.1", or "unknown"."""
    found = re.search(r"\d{4}\.\d+(\.\d+)*", ask(nsys, "--version"))
    return found[0] if found else "unknown"
