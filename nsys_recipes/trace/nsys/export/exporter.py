"""Have nsys export the tables that we need from a report."""

import errno
import re
import shutil
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ....common.errors import RecipeError, Unreadable
from ....common.nsys import ask, nsys_version, numbers
from . import blobs
from .keeper import Keeper
from .tables import NVTX, TABLES

_SAYS_DISK_FULL = re.compile("No space left|disk is full|quota exceeded")
_SAYS_NEWER = re.compile(
    "libprotobuf|missing required fields|newer version|[Vv]ersion of .* is newer"
)

# nsys does not always say that the disk is full. With less than this free, it is.
_LEAST_FREE_BYTES = 2**16

# How much of nsys's last line of output is quoted to the user.
_QUOTED_CHARACTERS = 200

# Signals that come from outside, and so say nothing of the report. Windows has few of them.
_KILLS = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT", "SIGXCPU")
_SHELLS_ADD = 128  # to a signal's number, for an exit status


def _killed_by(status: int) -> str | None:
    """Name the outside signal that killed our child, or the nsys that a script ran, if any did."""
    number = -status if status < 0 else status - _SHELLS_ADD
    return next((name for name in _KILLS if getattr(signal, name, None) == number), None)


class Exporter(NamedTuple):
    """An nsys, what it can do, and the others to try where it cannot open a report."""

    nsys: Path
    payloads: bool  # whether it can export NCCL's payloads
    others: tuple[Path, ...] = ()

    @classmethod
    def first_of(cls, candidates: list[Path]) -> "Exporter | None":
        """Make an exporter of the first nsys that runs, or return None.

        Its help text tells what it can do, which is surer than its version number.
        """
        for index, nsys in enumerate(candidates):
            manual = ask(nsys, "export", "--help")
            if "--type" in manual:
                return cls(nsys, "--include-json" in manual, tuple(candidates[index + 1 :]))
        return None

    @contextmanager
    def export(self, report: Path, folder: Path) -> Iterator[Path]:
        """Export a report into `folder`, and yield the export's path.

        The folder is removed afterwards, even if this process is killed.
        """
        with Keeper(folder) as keeper:
            try:
                target = self._write(report, folder / "export", keeper)
            except Unreadable:
                if not (newer := self._newest_other()):
                    raise
                target = newer._write(report, folder / "second-export", keeper)
            yield target

    def _newest_other(self) -> "Exporter | None":
        """Return the newest other nsys, if it is newer than this.

        It opens all that the rest can.
        """
        versions = {nsys: numbers(nsys_version(nsys)) for nsys in (self.nsys, *self.others)}
        newest = max(versions, key=versions.__getitem__)
        return None if newest == self.nsys else self.first_of([newest])

    def _write(self, report: Path, target: Path, keeper: Keeper) -> Path:
        """Export a report as Parquet if this nsys can export payloads, and else as SQLite.

        Parquet is faster to write and to read, but older exporters leave tables out of it.
        """
        if not self.payloads:
            return self._run(report, target, keeper, ["--type=sqlite"], TABLES)
        with_blobs = ["--type=parquetdir", "--include-blobs=true"]
        self._run(report, target, keeper, with_blobs, (*TABLES, *blobs.SCHEMA_TABLES))
        if not blobs.add_json(target):
            with_json = ["--type=parquetdir", "--include-json=true"]
            again = self._run(report, target.with_suffix(".nvtx"), keeper, with_json, [NVTX])
            (again / f"{NVTX}.parquet").replace(target / f"{NVTX}.parquet")
        return target

    def _run(
        self, report: Path, target: Path, keeper: Keeper, form: list[str], tables: Sequence[str]
    ) -> Path:
        command = [str(self.nsys), "export", *form, "--quiet=true", "--tables", ",".join(tables)]
        # nsys expands %-patterns in the output's path, so that is given without its folder.
        status, output = keeper.run([*command, "--output", target.name, str(report)])
        if status == 0 and target.exists():
            return target
        if name := _killed_by(status):
            raise RecipeError(
                f"nsys was killed ({name}) while it exported {report}. The usual cause is a limit "
                "on memory or time, not the report. Run again, perhaps with --workers 1."
            )
        folder = target.parent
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
