"""A small process that cleans up after one that is killed while it has a raw export.

A killed process cannot do that itself, and the export holds the job's environment. The keeper reads
a pipe from its owner. When that closes, as it does by the owner's death, it stops nsys and removes
the folder. An owner that lives closes the pipe itself, once it has read the export.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

# The keeper's code. Each line on its input is the PID of the nsys that now runs, or 0 for none. The
# code is passed as text, as a Dask worker has no file of this package.
_PROGRAM = """
import os, shutil, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
*_, pid = 0, *map(int, sys.stdin)
try:
    if pid:
        os.killpg(pid, signal.SIGKILL) if hasattr(os, "killpg") else os.kill(pid, signal.SIGTERM)
except OSError:
    pass
for attempt in range(50):  # a dying nsys can still hold or make a file
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    if not os.path.exists(sys.argv[1]):
        break
    time.sleep(0.1)
"""

# Signals for the owner's terminal or process group must not reach the keeper, nor nsys.
_APART: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NO_WINDOW", 0),
}


def _stop(process: subprocess.Popen[str]) -> None:
    """Kill a process and, except on Windows, its children: it may be a script around nsys."""
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


class Keeper:
    """The owner's handle to a keeper. Use it in a `with` block while the folder holds an export."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._process: Any = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _PROGRAM, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            **_APART,
        )

    def _tell(self, pid: int) -> None:
        with suppress(OSError):  # the work can go on without it
            self._process.stdin.write(b"%d\n" % pid)

    def run(self, command: list[str]) -> tuple[int, str]:
        """Run a command in the folder, and return its exit status and all that it printed."""
        with subprocess.Popen(
            command,
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            **_APART,
        ) as process:
            try:
                self._tell(process.pid)
                output, _ = process.communicate()
            except BaseException:
                _stop(process)
                process.wait()
                raise
            finally:
                self._tell(0)
        return process.returncode, output

    def __enter__(self) -> "Keeper":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()
