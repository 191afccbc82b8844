"""Whatever is killed during a real export, no nsys and no raw export stay behind."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from helpers import NEW_REPORT, OLD_REPORT, TRACE, leftovers

from nsys_recipes.trace.cache import Cache


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.002)
    return value


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def start(newest_nsys):
    """Starts a run, and holds the real nsys just after it has written the export."""
    held = Path("nsys").absolute()
    held.write_text(
        f'#!/bin/sh\n"{newest_nsys}" "$@" || exit\n'
        f'case "$*" in *--output*) echo $$ > "{held}.$$"; exec sleep 120;; esac\n'
    )
    held.chmod(0o755)
    for report in (OLD_REPORT, NEW_REPORT):
        shutil.copy(report, ".")

    def run(mode):
        words = [TRACE, "--input", ".", "--nsys-path", held, "--export-dir", "cache", *mode.split()]
        process = subprocess.Popen(
            [sys.executable, "-m", "nsys_recipes", *words],
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
        )
        mark = wait_until(lambda: next(Path().glob("nsys.*"), None))
        assert list(Path("cache").glob("*/export/*.parquet"))
        return process, psutil.Process(int(mark.suffix[1:]))

    return run


@pytest.mark.parametrize(
    ("mode", "victim", "stop", "words"),
    [
        ("--workers 2", "worker", signal.SIGKILL, "a worker was killed"),
        ("--workers 2", "nsys", signal.SIGKILL, "nsys was killed (SIGKILL)"),
        ("--workers 2", "group", signal.SIGHUP, "Interrupted"),
        ("--workers 2", "group", signal.SIGKILL, ""),
        ("--workers 2", "command", signal.SIGKILL, ""),
        ("--mode none", "command", signal.SIGHUP, "Interrupted"),
        ("--mode none", "command", signal.SIGKILL, ""),
    ],
)
def test_killed_during_an_export(start, mode, victim, stop, words):
    process, nsys = start(mode)
    family = psutil.Process(process.pid).children(recursive=True)
    pids = {"worker": nsys.ppid(), "nsys": nsys.pid, "command": process.pid, "group": -process.pid}
    os.kill(pids[victim], stop)
    _, errors = process.communicate(timeout=60)
    assert process.returncode != 0 and words in errors
    assert "Traceback" not in errors and "damaged" not in errors
    wait_until(lambda: all(map(is_gone, family)) and not list(Path("cache").glob("*/export")))
    # A killed run cannot remove its other drafts, so the next one does.
    wait_until(lambda: not os.listdir(Cache.open("cache").root))
    assert not words or not leftovers()
