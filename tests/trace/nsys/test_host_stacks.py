"""Python's samples and system calls, recorded by a real nsys on the CPU, with kernels added."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from helpers import GEMM, MS, analyze, nsys_export

PROGRAM = """
import ctypes, time

def log_weights():
    time.sleep(0.05)
    until = time.time() + 0.03
    while time.time() < until:
        pass

def mark():
    ctypes.CDLL(None).usleep(20_000)

for step in range(4):
    mark()
    log_weights()
mark()
"""

KERNELS_OF_A_STEP = 100

SYSTEM_CALL_OF_SLEEP = "clock_nanosleep" if sys.version_info >= (3, 11) else "select"


def add_kernels(export):
    """Fill each of the program's marks with launches and kernels, and make steps of them."""
    with closing(sqlite3.connect(export)) as database:
        marks = database.execute(
            "SELECT start, end, globalTid FROM OSRT_API JOIN StringIds ON id = nameId "
            "WHERE value = 'usleep' AND end - start >= 20e6"
        ).fetchall()
        database.executescript(f"""
            INSERT INTO StringIds VALUES (900001, '{GEMM}'), (900002, 'cudaLaunchKernel');
            CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, streamId, globalPid,
                correlationId, shortName, demangledName);
            CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
        """)
        for step, (start, end, thread) in enumerate(marks):
            length = (end - start) // KERNELS_OF_A_STEP
            for index in range(KERNELS_OF_A_STEP):
                key, launch = 1 + step * KERNELS_OF_A_STEP + index, start + 10_000 * index
                begin = start + 5_000 + index * length
                kernel = (begin, begin + length, 0, 7, thread >> 24 << 24, key, 900001, 900001)
                database.execute(f"INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES {kernel}")
                call = (launch, launch + 3_000, thread, key, 900002)
                database.execute(f"INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES {call}")
            database.execute(
                "INSERT INTO NVTX_EVENTS (start, end, eventType, globalTid, text) VALUES "
                f"({start - 1000}, {end}, 59, {thread}, 'step {step}')"
            )
        database.commit()


def test_a_gap_is_placed_by_samples_and_system_calls(newest_nsys):
    Path("train.py").write_text(PROGRAM)
    options = ["-t", "osrt,nvtx", "-s", "none", "--cpuctxsw=none", "--python-sampling=true"]
    command = [newest_nsys, "profile", *options, "-o", "job", sys.executable, "train.py"]
    subprocess.run(command, check=True, capture_output=True)
    nsys_export(newest_nsys, "job.nsys-rep", "rank0.sqlite", "--type=sqlite", "--include-json=true")
    add_kernels("rank0.sqlite")

    result = analyze("rank0.sqlite")
    first = result.findings[0]
    assert first["fix"] == "host-code" and first["place"] == "train.py(5): log_weights"
    assert first["gain_ns"] == pytest.approx(result.summary["step_ns"] - 20 * MS, rel=0.1)
    assert result.idle["place"][0] == f"train.py(5): log_weights / {SYSTEM_CALL_OF_SLEEP}"
    assert result.events()["source"].isna().all()  # a sample cannot place a launch
