"""Run a case on a real Dask cluster on loopback, and tell who did the work."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil

from .measure import Case, peak_mb, watched

_DASK = (sys.executable, "-m", "dask")
_ON_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
_WORKER = ("worker", "--nthreads", "1", "--memory-limit", "0", "--no-nanny")


def on_cluster(case: Case, folder: Path) -> None:
    """Once, with a worker for each core. Print the CPU time and the peak of each process."""
    file = folder / "scheduler.json"
    file.unlink(missing_ok=True)
    with ExitStack() as stack:

        def start(*words: str) -> int:
            command = [*_DASK, *words, *_ON_LOOPBACK, "--scheduler-file", str(file)]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process.pid

        pids = {"scheduler": start("scheduler", "--port", "0")}
        for number in range(len(os.sched_getaffinity(0))):
            pids[f"worker {number}"] = start(*_WORKER)
        wait_for = f'until [ -s "{file}" ]; do sleep 0.1; done'
        subprocess.run(["timeout", "60", "bash", "-c", wait_for], check=True)

        run = watched(case._replace(command=[*case.command, "--scheduler", file]), folder)
        costs = {"coordinator": (run.first_cpu_seconds, run.first_mb)}
        for name, pid in pids.items():
            costs[name] = (sum(psutil.Process(pid).cpu_times()[:2]), peak_mb(pid))
    all_cpu_seconds = sum(cpu_seconds for cpu_seconds, _ in costs.values())
    print(f"{run.seconds:.0f} seconds")
    for name, (cpu_seconds, mb) in costs.items():
        share = cpu_seconds / all_cpu_seconds
        print(f"{name:<14}{cpu_seconds:>8.1f} core-seconds{share:>8.1%}{mb:>8.0f} MB")
