"""Have nsys export the tables that we need from a report."""

import errno
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from ...common.errors import Unreadable
from ...common.nsys import ask, nsys_version
from .tables import TABLES

_SAYS_DISK_FULL = re.compile("No space left|disk is full|quota exceeded")
_SAYS_NEWER = re.compile(
    "libprotobuf|missing required fields|newer version|[Vv]ersion of .* is newer"
)

# nsys does not always say that the disk is full. With less than a few blocks free, it is.
_LEAST_FREE_BYTES = 2**16

# How much of nsys's last line of output is quoted to the user.
_QUOTED_CHARACTERS = 200


class Exporter(NamedTuple):
    """An nsys, and what it can do."""

    nsys: Path
    payloads: bool  # whether it can export NCCL's payloads

    @classmethod
    def using(cls, nsys: Path) -> "Exporter":
        """Its help is asked, as that is surer than its version number."""
        return cls(nsys, "--include-json" in ask(nsys, "export", "--help"))

    def export(self, report: Path, folder: Path) -> Path:
        """Write an export into the folder, and return its path."""
        # Parquet is faster to write and to read, but the older exporters leave tables out of it.
        form = ["--type=parquetdir", "--include-json=true"] if self.payloads else ["--type=sqlite"]
        command = [str(self.nsys), "export", *form, "--quiet=true", "--tables", ",".join(TABLES)]
        # nsys expands %-patterns in the output's path, so that is given without its folder.
        target = folder / "export"
        done = subprocess.run(
            [*command, "--output", target.name, str(report)],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode == 0 and target.exists():
            return target
        output = done.stderr + done.stdout
        if _SAYS_DISK_FULL.search(output) or shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
            raise OSError(errno.ENOSPC, "No space left on device", str(folder))
        raise Unreadable(self._explain(output))

    def _explain(self, output: str) -> str:
        if _SAYS_NEWER.search(output):
            return (
                "it was recorded by a newer Nsight Systems than this one "
                f"({nsys_version(self.nsys)}). Point --nsys-path at one at least as new, "
                "or give an SQLite export made where it was recorded."
            )
        lines = output.strip().splitlines() or ["no message"]
        return (
            "it is damaged, cut short or not a report "
            f"(nsys export: {lines[-1][:_QUOTED_CHARACTERS]}). Copy or record it again."
        )
