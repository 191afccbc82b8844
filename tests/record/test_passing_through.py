"""The job comes first: its input, output, signals and exit status, under either profiler."""

import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
from recorder import finish, record, start

WAITING = """
import os, signal, sys, time
for name in sys.argv[1:]:
    signal.signal(getattr(signal, name), lambda number, _: sys.exit(100 + number))
print(os.getpid(), flush=True)
for _ in range(200):  # Python handles a signal that comes just before a sleep only after it
    time.sleep(0.5)
"""


@pytest.fixture(params=["pytorch", pytest.param("nsys", marks=pytest.mark.slow)])
def flags(request):
    if request.param == "pytorch":
        return ["--profiler", "pytorch", "--"]
    return ["--profiler", "nsys", "--nsys-path", request.getfixturevalue("newest_nsys"), "--"]


def waiting(flags, *handled):
    process = start(*flags, sys.executable, "-c", WAITING, *handled)
    return process, psutil.Process(int(process.stdout.readline()))


def becomes(process, *states):
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        try:
            if process.status() in states:
                return True
        except psutil.NoSuchProcess:
            return psutil.STATUS_ZOMBIE in states
        time.sleep(0.05)
    return False


def test_input_output_and_status(flags):
    script = 'cat; printf "%s|" "$@"; echo wrong >&2; exit 42'
    process = start(*flags, "sh", "-c", script, "sh", "--steps", "a b", "--", stdin=-1)
    status, out, err = finish(process, "typed\n")
    assert (status, out) == (42, "typed\n--steps|a b|--|")
    assert err.startswith("wrong\nnsys-recipes: nothing was recorded, as no process imported")
    assert not os.listdir()


def test_a_terminal_stays_one(flags):
    ours, theirs = os.openpty()
    process = start(*flags, "sh", "-c", "test -t 0 && test -t 1", stdin=theirs, stdout=theirs)
    assert finish(process).status == 0
    os.close(ours), os.close(theirs)


def test_a_launchers_files_stay_open(flags):
    reading, writing = os.pipe()
    script = f"import os; os.write({writing}, b'PMI')"
    assert record(*flags, sys.executable, "-c", script, pass_fds=[writing]).status == 0
    assert os.read(reading, 3) == b"PMI"


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGUSR1"])
def test_a_signal_reaches_the_job(flags, name):
    process, _ = waiting(flags, name)
    process.send_signal(getattr(signal, name))
    process.send_signal(signal.SIGCONT)  # as `timeout` does, which can give both to another thread
    assert finish(process).status == 100 + getattr(signal, name)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_death_by_a_signal_is_passed_on_both_ways(flags, number):
    process, job = waiting(flags)
    process.send_signal(number)
    assert finish(process).status == -number and becomes(job, psutil.STATUS_ZOMBIE)


def test_a_script_that_dies_of_a_signal_leaves_no_child():
    process = start("--", "sh", "-c", "sleep 100 & echo $!; wait")
    child = psutil.Process(int(process.stdout.readline()))
    process.terminate()
    assert finish(process).status == -signal.SIGTERM and becomes(child, psutil.STATUS_ZOMBIE)


def test_ctrl_z():
    process, job = waiting(["--"], "SIGTERM")
    process.send_signal(signal.SIGTSTP)
    assert becomes(job, psutil.STATUS_STOPPED)
    assert becomes(psutil.Process(process.pid), psutil.STATUS_STOPPED)
    process.send_signal(signal.SIGCONT)
    assert becomes(job, psutil.STATUS_SLEEPING)
    process.terminate()
    assert finish(process).status == 115


def test_a_command_that_is_not_there():
    status, _, err = record("--", "trochrun")
    assert status == 127 and "trochrun: No such file" in err and "Traceback" not in err
    assert "PYTHONPATH" not in err


def test_the_job_runs_if_the_folder_cannot_be_made():
    Path("file").touch()
    status, out, err = record("--output", "file/out", "--", "sh", "-c", "echo ran; exit 3")
    assert (status, out) == (3, "ran\n") and "runs unrecorded" in err and "file/out" in err


def test_the_job_runs_once_if_nsys_fails():
    Path("nsys").write_text('#!/bin/sh\n[ "$1" = --version ] && echo version 2026.1.0\n')
    Path("nsys").chmod(0o755)
    status, out, err = record("--profiler", "nsys", "--nsys-path", "nsys", "--", "echo", "ran")
    assert (status, out) == (0, "ran\n") and "did not launch the job" in err


def test_another_sitecustomize_still_runs(flags, monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("OWN = True")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"))
    script = "import sitecustomize, sys; print(sitecustomize.OWN, sys.path[1])"
    out = record(*flags, sys.executable, "-c", script).out
    assert out == f"True {os.path.abspath('site')}\n"


@pytest.mark.parametrize(
    "words, message",
    [
        ([], "give the job's command"),
        (["--ranks", "3-1", "--", "true"], "not auto, all, or a list"),
        (["--steps", "0", "--", "true"], "more than 0"),
        (["--skip", "-1", "--", "true"], "not a whole number"),
        (["--duration", "soon", "--", "true"], "is no time"),
    ],
)
def test_wrong_flags(command, words, message):
    done = command("record", *words)
    assert done.status == 2 and message in done.err
