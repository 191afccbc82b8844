"""Have nsys export the tables that we need from a report."""

import errno
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ..common.errors import Unreadable
from ..hosts import locate
from .nsys import TABLES


@dataclass(frozen=True)
class Exporter:
    nsys: Path
    payloads: bool  # whether it can export NCCL's payloads

    @classmethod
    def find(cls, given: str | None) -> "Exporter | None":
        nsys = locate.find_nsys(given)
        return cls(nsys, "--include-json" in locate.ask(nsys, "export", "--help")) if nsys else None

    def export(self, report: Path, folder: Path) -> Path:
        # Parquet is faster to write and to read, but the older exporters leave tables out of it.
        form = ["--type=parquetdir", "--include-json=true"] if self.payloads else ["--type=sqlite"]
        target = folder / "export"
        command = [str(self.nsys), "export", *form, "--quiet=true", "--tables", ",".join(TABLES)]
        # nsys expands %-patterns in the output's path, so that is given relative to the working folder.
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
        said = done.stderr + done.stdout
        if re.search("No space left|disk is full|quota exceeded", said) or shutil.disk_usage(folder).free < 2**16:
            raise OSError(errno.ENOSPC, "No space left on device", str(folder))
        raise Unreadable(self._explain(said))

    def _explain(self, said: str) -> str:
        if re.search(r"libprotobuf|missing required fields|newer version|[Vv]ersion of .* is newer", said):
            return (
                f"it was recorded by a newer Nsight Systems than this one ({locate.version(self.nsys)}). "
                "Point --nsys-path at one at least as new, or give an SQLite export made where it was recorded."
            )
        last = said.strip().splitlines()[-1][:200] if said.strip() else "no message"
        return f"it is damaged, cut short or not a report (nsys export: {last}). Copy or record it again."
