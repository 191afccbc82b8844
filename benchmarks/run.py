"""Run us and the peers in turn on the same input, and print medians and their ratios.

python -m benchmarks.run reports DIR --nsys NSYS     against NVIDIA's nccl_gpu_overlap_trace and a bare export
python -m benchmarks.run pytorch DIR --hta PYTHON    against HolisticTraceAnalysis, installed in that Python
python -m benchmarks.run kernels | ranks | json      on generated jobs, which are kept in --work
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from nsys_recipes.readers.nsys import TABLES

from .simulate import Job
from .synthetic import Capture, write_pytorch_trace, write_ranks

_HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1])
print(analysis.get_comm_comp_overlap(visualize=False), analysis.get_temporal_breakdown(visualize=False))
"""
_STAGE = {"layers": 7, "micro": 14, "steps": 6}  # 20,000 kernels a rank, an eighth of them communication


class Case(NamedTuple):
    command: Sequence[object]
    cleared: Sequence[str] = ()  # patterns in the work folder to remove before each run


class Cost(NamedTuple):
    seconds: float
    all_mb: float  # of all processes; shared pages count once
    first_mb: float  # of the first process alone


def measure(command: Sequence[object], folder: Path) -> Cost:
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment["NSYS_RECIPE_PATH"] = str(folder / "nsys-recipes/recipes")
    with tempfile.TemporaryFile() as log:
        began, total, first = time.perf_counter(), 0, 0
        process = subprocess.Popen(list(map(str, command)), cwd=folder, env=environment, stdout=log, stderr=log)
        root = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error):
                sizes = [p.memory_full_info() for p in (root, *root.children(recursive=True))]
                total, first = max(total, sum(size.pss for size in sizes)), max(first, sizes[0].rss)
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
        seconds = time.perf_counter() - began
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode(errors='replace')}")
    return Cost(seconds, total / 1e6, first / 1e6)


def compete(cases: dict[str, Case], ratios: list[tuple[str, str]], folder: Path, rounds: int) -> None:
    costs: dict[str, list[Cost]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, case in cases.items():
            for path in [path for pattern in ("out*", *case.cleared) for path in folder.glob(pattern)]:
                shutil.rmtree(path)
            costs[name].append(measure(case.command, folder))
    medians = {name: Cost(*map(statistics.median, zip(*runs))) for name, runs in costs.items()}
    print(f"{f'median of {rounds}':<36}{'seconds':>9}{'MB, all':>10}{'MB, first':>11}")
    for name, cost in medians.items():
        print(f"{name:<36}{cost.seconds:>9.2f}{cost.all_mb:>10.0f}{cost.first_mb:>11.0f}")
    for a, b in ratios:
        print(f"{a} / {b}: {medians[a].seconds / medians[b].seconds:.2f}")


def _generated(path: Path, write: Callable[[Path], object]) -> Path:
    if not path.exists():
        scratch = path.with_name("partial")
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        write(scratch)
        scratch.rename(path)
    return path


def _job(path: Path, job: Job, capture: Capture) -> Path:
    return _generated(path, lambda folder: sum(1 for _ in write_ranks(job, folder, capture)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["reports", "pytorch", "kernels", "ranks", "json"])
    parser.add_argument("input", nargs="?", type=Path)
    parser.add_argument("--nsys", default="nsys")
    parser.add_argument("--hta", default=sys.executable)
    parser.add_argument("--recipe", default="compute_comm_trace")
    parser.add_argument("--form", default="parquet", choices=["parquet", "sqlite"], help="of generated exports")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "nsys-recipes-benchmarks"))
    flags = parser.parse_args()
    if flags.benchmark in ("reports", "pytorch") and not flags.input:
        parser.error(f"{flags.benchmark} needs a folder")
    work, form = flags.work.absolute(), flags.form
    work.mkdir(parents=True, exist_ok=True)

    def ours(source: Path, *more: object, host: Sequence[object] = (sys.executable, "-m", "nsys_recipes")) -> Case:
        flagged = ("--input", source, "--output", "out", "--export-dir", "cache", *more)
        return Case([*host, flags.recipe, *flagged], ["cache"])

    if flags.benchmark == "reports":
        shutil.rmtree(reports := work / "reports", ignore_errors=True)  # a copy: NVIDIA's recipe writes beside them
        reports.mkdir()
        for path in flags.input.glob("*.nsys-rep"):
            shutil.copyfile(path, reports / path.name)
        install = [sys.executable, "-m", "nsys_recipes", "install", "--user"]
        subprocess.run(install, env=os.environ | {"XDG_DATA_HOME": str(work)}, check=True, capture_output=True)
        theirs = [flags.nsys, "recipe", "nccl_gpu_overlap_trace", "--input", reports, "--output", "out"]
        export = f'"$0" export -t parquetdir --include-json=true --tables {",".join(TABLES)} -o out-$RANDOM "$1"'
        parallel = f"find reports -name '*.nsys-rep' -print0 | xargs -0 -n1 -P$(nproc) bash -c '{export}' \"$0\""
        hosted, again = ours(reports, host=(flags.nsys, "recipe")), ("--subtimerange", "1-2")
        cases = {
            "NVIDIA, first": Case(theirs, ["reports/*_pqtdir"]),
            "NVIDIA, repeat": Case(theirs),
            "bare export": Case(["bash", "-c", parallel, flags.nsys]),
            "nsys recipe, first": hosted,
            "nsys recipe, repeat": Case([*hosted.command, *again]),
            "standalone, first": (alone := ours(reports, "--nsys-path", flags.nsys)),
            "standalone, repeat": Case([*alone.command, *again]),
        }
        hosts = ("nsys recipe", "standalone")
        ratios = [(f"NVIDIA, {run}", f"{host}, {run}") for run in ("first", "repeat") for host in hosts]
        ratios += [(f"{host}, first", "bare export") for host in hosts]
    elif flags.benchmark == "pytorch":
        cases = {"HTA": Case([flags.hta, "-c", _HTA, flags.input.absolute()]), "ours": ours(flags.input.absolute())}
        ratios = [("HTA", "ours")]
    elif flags.benchmark == "kernels":
        job = Job(tp=2, pp=2, dp=2, **_STAGE)  # type: ignore[arg-type]
        captures = {n: Capture(ranks=(0,), repeat=50 * n, form=form) for n in (10, 1)}
        cases = {f"{n} million kernels": ours(_job(work / f"{n}m-{form}", job, c)) for n, c in captures.items()}
        ratios = [("10 million kernels", "1 million kernels")]
    elif flags.benchmark == "ranks":
        capture = Capture(clock_error_ns={host: host * 7_654_321 for host in range(128)}, form=form)
        jobs = [Job(tp=8, pp=4, dp=dp, slow_gpu={77: 1.05}, **_STAGE) for dp in (32, 4)]  # type: ignore[arg-type]
        cases = {f"{job.world} ranks": ours(_job(work / f"{job.world}r-{form}", job, capture)) for job in jobs}
        ratios = [("1024 ranks", "128 ranks")]
    else:
        folder = _generated(work / "json", lambda folder: write_pytorch_trace(folder / "rank0.json", 2 * 10**9))
        cases, ratios = {"2 GB PyTorch trace": ours(folder)}, []
    compete(cases, ratios, work, flags.rounds)


if __name__ == "__main__":
    main()
