"""Time commands and watch their memory."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

# Often enough to see a peak, and seldom enough to leave the cores to the command.
_SAMPLE_SECONDS = 0.1
_BYTES_PER_MB = 1e6


class Case(NamedTuple):
    """One command to measure."""

    command: Sequence[object]
    cleared: Sequence[str] = ()  # patterns in the work folder to remove before each run


class Contest(NamedTuple):
    """Cases by name, and the pairs of names whose ratio of times is wanted."""

    cases: dict[str, Case]
    ratios: list[tuple[str, str]]


class Cost(NamedTuple):
    """Of one run."""

    seconds: float
    all_mb: float  # of all processes; shared pages count once
    first_mb: float  # of the first process alone


def measure(command: Sequence[object], folder: Path) -> Cost:
    """Run it in that folder, with this Python first on the path. A failure ends the benchmark."""
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "NSYS_RECIPE_PATH": str(folder / "nsys-recipes/recipes"),
    }
    all_bytes = first_bytes = 0
    with tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        words = [str(word) for word in command]
        process = subprocess.Popen(words, cwd=folder, env=environment, stdout=log, stderr=log)
        first = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error):
                sizes = [each.memory_full_info() for each in (first, *first.children(True))]
                all_bytes = max(all_bytes, sum(size.pss for size in sizes))
                first_bytes = max(first_bytes, sizes[0].rss)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SAMPLE_SECONDS)
        seconds = time.perf_counter() - began
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode(errors='replace')}")
    return Cost(seconds, all_bytes / _BYTES_PER_MB, first_bytes / _BYTES_PER_MB)


def compete(contest: Contest, folder: Path, rounds: int) -> None:
    """Print medians. The cases take turns, so that a change in the machine's load hits all."""
    costs: dict[str, list[Cost]] = {name: [] for name in contest.cases}
    for _ in range(rounds):
        for name, case in contest.cases.items():
            for pattern in ("out*", *case.cleared):
                for path in list(folder.glob(pattern)):
                    shutil.rmtree(path)
            costs[name].append(measure(case.command, folder))
    medians = {name: Cost(*map(statistics.median, zip(*runs))) for name, runs in costs.items()}
    print(f"{f'median of {rounds}':<36}{'seconds':>9}{'MB, all':>10}{'MB, first':>11}")
    for name, cost in medians.items():
        print(f"{name:<36}{cost.seconds:>9.2f}{cost.all_mb:>10.0f}{cost.first_mb:>11.0f}")
    for name, other in contest.ratios:
        print(f"{name} / {other}: {medians[name].seconds / medians[other].seconds:.2f}")
