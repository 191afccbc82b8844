"""What each capture option costs: how much longer a step takes, and how large the file is.

    python -m benchmarks.capture --nsys NSYS

It needs a GPU and PyTorch. The options take turns on the job in `training.py`, and each step is
held against the one without a profiler in the same round.
"""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from .measure import with_range

_JOB = (sys.executable, str(Path(__file__).with_name("training.py")))
_CAPTURE_RANGE = "--capture-range=cudaProfilerApi --capture-range-end=stop"
_LEAN = "-t cuda,nvtx -s none --cpuctxsw=none --cuda-graph-trace=node"

_NSYS_OPTIONS = {
    "nsys, its defaults": "",
    "nsys, lean": _LEAN,
    "  and events": f"{_LEAN} --cuda-event-trace=true",
    "  and memory": f"{_LEAN} --cuda-memory-usage=true",
    "  and functions": f"{_LEAN} --pytorch=functions-trace",
    "  and shapes": f"{_LEAN} --pytorch=autograd-shapes-nvtx",
}
_PYTORCH_OPTIONS = {
    "PyTorch profiler": "",
    "  and profile_memory": "profile_memory",
    "  and record_shapes": "record_shapes",
}


class Cost(NamedTuple):
    """Of one run."""

    step_seconds: list[float]  # for each of the job's batches
    file_bytes: int


def _commands(nsys: str) -> dict[str, list[str]]:
    commands = {}
    for name, options in _NSYS_OPTIONS.items():
        words = f"{options} {_CAPTURE_RANGE} -o report".split()
        commands[name] = [nsys, "profile", *words, *_JOB]
    for name, options in _PYTORCH_OPTIONS.items():
        commands[name] = [*_JOB, "--trace", "report.json.gz", *options.split()]
    return commands


def _run(command: list[str], folder: Path) -> Cost:
    for report in folder.glob("report.*"):
        report.unlink()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    steps = done.stdout.partition("steps:")[2].splitlines()[0]
    return Cost(json.loads(steps), sum(path.stat().st_size for path in folder.glob("report.*")))


def _kernels_in(trace: Path) -> int:
    return gzip.decompress(trace.read_bytes()).count(b'"cat": "kernel"')


def main() -> None:
    """Print the factor on a step that the host limits, and on one that the GPU limits."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nsys", default="nsys")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    commands = _commands(flags.nsys)
    plain: list[Cost] = []
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(flags.rounds):
            plain.append(_run(list(_JOB), Path(folder)))
            print("no profiler", plain[-1], file=sys.stderr)
            for name, command in commands.items():
                costs[name].append(_run(command, Path(folder)))
                print(name, costs[name][-1], file=sys.stderr)
        kernels = _kernels_in(Path(folder, "report.json.gz"))

    print(f"{kernels:,} kernels. Limited by the host; by the GPU; bytes a kernel")
    for name, runs in costs.items():
        factors = [
            [run.step_seconds[batch] / base.step_seconds[batch] for run, base in zip(runs, plain)]
            for batch in range(len(plain[0].step_seconds))
        ]
        size = runs[-1].file_bytes / kernels
        print(f"{name:<24}{'; '.join(map(with_range, factors))}; {size:.0f}")


if __name__ == "__main__":
    main()
