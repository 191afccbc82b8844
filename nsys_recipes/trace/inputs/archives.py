"""Recognise archives, which are not read, to tell the user the command that unpacks them."""

import re
import sys
from pathlib import Path

from ...common.machine import command_line

_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz|tbz2|txz)$")
_ONE_REPORT = re.compile(r"\.(?:nsys-rep|qdrep|sqlite3?|json)\.(gz|bz2|xz|zst)$")
_DECOMPRESSORS = {"gz": "gzip", "bz2": "bzip2", "xz": "xz", "zst": "zstd"}


def unpacking(path: Path) -> str | None:
    """Write a command that unpacks an archive where it lies and keeps it. None for other files."""
    name = path.name.lower()
    is_zip = name.endswith(".zip")
    if _TAR.search(name) or (is_zip and sys.platform == "win32"):  # whose tar reads those too
        return command_line(["tar", "-xf", path, "-C", path.parent])
    if is_zip:
        return command_line(["unzip", path, "-d", path.parent])
    if found := _ONE_REPORT.search(name):
        return command_line([_DECOMPRESSORS[found[1]], "-dk", path])
    return None
