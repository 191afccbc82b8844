"""Time commands, and in runs of their own, watch their memory."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_SAMPLE_SECONDS = 0.1
_BYTES_PER_MB = 1e6
_NAME_WIDTH = 44


class Case(NamedTuple):
    """One command to measure."""

    command: Sequence[object]
    cleared: Sequence[str] = ()  # patterns in the work folder to remove before each run


class Contest(NamedTuple):
    """Cases by name, and the pairs of names whose ratios are wanted."""

    cases: dict[str, Case]
    ratios: list[tuple[str, str]]


class Watched(NamedTuple):
    """Of one run. The first process is the coordinator."""

    seconds: float
    all_mb: float  # of all processes; shared pages count once
    first_mb: float
    first_cpu_seconds: float


@contextmanager
def _running(case: Case, folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    """In that folder, with this Python first on the path. A failure ends the benchmark."""
    for pattern in ("out*", *case.cleared):
        for path in list(folder.glob(pattern)):
            shutil.rmtree(path)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "NSYS_RECIPE_PATH": str(folder / "nsys-recipes/recipes"),
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or each run would compile its sources
    words = [str(word) for word in case.command]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(words, cwd=folder, env=environment, stdout=log, stderr=log)
        yield process
        if process.wait():
            log.seek(0)
            sys.exit(f"{words} failed:\n{log.read().decode(errors='replace')}")


def timed(case: Case, folder: Path) -> float:
    """Seconds, with nothing else running."""
    with _running(case, folder) as process:
        began = time.perf_counter()
        process.wait()
        return time.perf_counter() - began


def peak_mb(pid: int) -> float:
    """Linux keeps each process's peak, so none is missed between two samples."""
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / _BYTES_PER_MB if found else 0


def watched(case: Case, folder: Path) -> Watched:
    """Sampling walks the page tables of every process, which slows them down."""
    all_bytes = 0
    first_mb = cpu_seconds = 0.0
    with _running(case, folder) as process:
        began = time.perf_counter()
        first = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error, OSError):
                first_mb = max(first_mb, peak_mb(first.pid))
                cpu_seconds = sum(first.cpu_times()[:2])
                sizes = [each.memory_full_info().pss for each in (first, *first.children(True))]
                all_bytes = max(all_bytes, sum(sizes))
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SAMPLE_SECONDS)
        seconds = time.perf_counter() - began
    return Watched(seconds, all_bytes / _BYTES_PER_MB, first_mb, cpu_seconds)


def with_range(values: Sequence[float]) -> str:
    """The median, and then the least and the greatest."""
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def compete(contest: Contest, folder: Path, rounds: int) -> None:
    """Print the costs. The cases take turns, so that a change in the machine's load hits all.

    A first round measures memory, and fills the caches of files and bytecode. A ratio of times is
    taken within each later round.
    """
    memory = {name: watched(case, folder) for name, case in contest.cases.items()}
    seconds: dict[str, list[float]] = {name: [] for name in contest.cases}
    for _ in range(rounds):
        for name, case in contest.cases.items():
            seconds[name].append(timed(case, folder))
    print(f"{'':<{_NAME_WIDTH}}{f'seconds, of {rounds}':<26}  watched   MB, all  MB, first")
    for name, cost in memory.items():
        sizes = f"{cost.seconds:>9.2f}{cost.all_mb:>10.0f}{cost.first_mb:>11.0f}"
        print(f"{name:<{_NAME_WIDTH}}{with_range(seconds[name]):<26}{sizes}")
    for name, other in contest.ratios:
        times = with_range([ours / theirs for ours, theirs in zip(seconds[name], seconds[other])])
        of_all = memory[name].all_mb / memory[other].all_mb
        of_first = memory[name].first_mb / memory[other].first_mb
        print(f"{name} / {other}: time {times}, memory {of_all:.2f}, first's {of_first:.2f}")
