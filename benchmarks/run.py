"""Run us and the peers in turn on the same input, and print the costs and their ratios.

python -m benchmarks.run reports DIR --nsys NSYS   against NVIDIA's recipe and a bare export
python -m benchmarks.run pytorch DIR --hta PYTHON  against HolisticTraceAnalysis, in that Python
python -m benchmarks.run reading DIR               the PyTorch reader alone, in MB/s
python -m benchmarks.run query BUNDLE              the manual's queries, against importing pandas

These run on generated jobs, which are kept in --work:

python -m benchmarks.run kernels | ranges | ranks | small-ranks | json
python -m benchmarks.run axes                      each way in which a job can grow, tenfold
python -m benchmarks.run coordinator               256 ranks, with ten times the communication
python -m benchmarks.run cluster                   128 and 4,096 ranks on Dask, once

--against CHECKOUT also runs another checkout of this project on each standalone case.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections import deque
from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path

from nsys_recipes.common.atomic import written_whole
from nsys_recipes.trace.nsys.export.tables import TABLES

from .annotated import annotated_rank
from .axes import AXES, Shape, write_shape
from .cluster import on_cluster
from .measure import Case, Contest, compete
from .reading import reading_rates
from .simulate import Job
from .synthetic import Capture, write_export, write_pytorch_trace, write_ranks

_STANDALONE = (sys.executable, "-m", "nsys_recipes")
# As where packages were installed without compiling them, into a place that cannot be written.
_WITHOUT_BYTECODE = ("env", "PYTHONDONTWRITEBYTECODE=1", "PYTHONPYCACHEPREFIX=no-bytecode")
_HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1])
print(analysis.get_comm_comp_overlap(visualize=False))
print(analysis.get_temporal_breakdown(visualize=False))
"""

_QUERYING = Path(__file__).parent.parent / "docs/comparing.md"
_QUESTION_AND_SQL = re.compile(r'^### (.*?)$.*?query results "(.*?)"', re.DOTALL | re.MULTILINE)
_LONGEST_QUESTION = 40

# 20,000 kernels a rank, an eighth of them communication.
_JOB = Job(layers=7, micro=14, steps=6)
_REPEATS_PER_MILLION_KERNELS = 50


def _ours(
    flags: argparse.Namespace,
    source: Path,
    *more: object,
    host: Sequence[object] = _STANDALONE,
) -> Case:
    """A first run: the cache is cleared before it."""
    words = ("--input", source, "--output", "out", "--export-dir", "cache", *more)
    return Case([*host, flags.recipe, *words], ["cache"])


def _generated_job(path: Path, job: Job, capture: Capture) -> Path:
    if not path.exists():
        with written_whole(path) as draft:
            deque(write_ranks(job, draft, capture), maxlen=0)
    return path


def _reports(flags: argparse.Namespace) -> Contest:
    """On a copy of the reports, as NVIDIA's recipe writes beside them."""
    reports = flags.work / "reports"
    shutil.rmtree(reports, ignore_errors=True)
    reports.mkdir()
    for path in flags.input.glob("*.nsys-rep"):
        shutil.copyfile(path, reports / path.name)
    environment = os.environ | {"XDG_DATA_HOME": str(flags.work)}
    subprocess.run(
        [*_STANDALONE, "install", "--user"], env=environment, check=True, capture_output=True
    )

    nvidia = [flags.nsys, "recipe", "nccl_gpu_overlap_trace", "--input", reports, "--output", "out"]
    export_one = (
        f'"$0" export -t parquetdir --include-blobs=true --tables {",".join(TABLES)} '
        '-o out-$RANDOM "$1"'
    )
    export_all = (
        "find reports -name '*.nsys-rep' -print0 | "
        f"xargs -0 -n1 -P$(nproc) bash -c '{export_one}' \"$0\""
    )
    cases = {
        "NVIDIA, first": Case(nvidia, ["reports/*_pqtdir"]),
        "NVIDIA, repeat": Case(nvidia),
        "NVIDIA, repeat without bytecode": Case([*_WITHOUT_BYTECODE, *nvidia]),
        "bare export": Case(["bash", "-c", export_all, flags.nsys]),
        "importing pandas": Case([sys.executable, "-c", "import pandas"]),
    }
    ratios = [("NVIDIA, repeat", "importing pandas")]
    for host, first in {
        "nsys recipe": _ours(flags, reports, host=(flags.nsys, "recipe")),
        "standalone": _ours(flags, reports, "--nsys-path", flags.nsys),
    }.items():
        cases[f"{host}, first"] = first
        cases[f"{host}, repeat"] = Case([*first.command, "--subtimerange", "1-2"])
        ratios += [(f"NVIDIA, {run}", f"{host}, {run}") for run in ("first", "repeat")]
        ratios.append((f"{host}, first", "bare export"))
    cases["a question to a bundle"] = _question_to_a_bundle(flags, reports)
    ratios.append(("a question to a bundle", "importing pandas"))
    return Contest(cases, ratios)


def _question_to_a_bundle(flags: argparse.Namespace, reports: Path) -> Case:
    command = [Path(sys.executable).with_name("nsys-recipes"), flags.recipe]
    bundle = flags.work / "bundle"
    making = ["--input", reports, "--nsys-path", flags.nsys, "--export-dir", flags.work / "cache"]
    making += ["--output", bundle, "--force-overwrite"]
    subprocess.run(list(map(str, [*command, *making])), check=True, capture_output=True)
    return Case([*command, "--input", bundle, "--what-if", "tp=0.5", "--json"])


def _pytorch(flags: argparse.Namespace) -> Contest:
    folder = flags.input.absolute()
    if flags.hta is None:
        return Contest({"ours": _ours(flags, folder)}, [])
    cases = {"HTA": Case([flags.hta, "-c", _HTA, folder]), "ours": _ours(flags, folder)}
    return Contest(cases, [("HTA", "ours")])


def _query(flags: argparse.Namespace) -> Contest:
    query = [*_STANDALONE, "query", flags.input.absolute()]
    cases = {"importing pandas": Case([sys.executable, "-c", "import pandas"])}
    cases["the list of tables"] = Case(query)
    for question, sql in _QUESTION_AND_SQL.findall(_QUERYING.read_text("utf-8")):
        cases[textwrap.shorten(question, _LONGEST_QUESTION)] = Case([*query, sql])
    return Contest(cases, [])


def _kernels(flags: argparse.Namespace) -> Contest:
    job = replace(_JOB, tp=2, pp=2, dp=2)
    cases = {}
    for millions in (10, 1):
        capture = Capture(
            ranks=(0,), repeat=_REPEATS_PER_MILLION_KERNELS * millions, form=flags.form
        )
        folder = _generated_job(flags.work / f"{millions}m-{flags.form}", job, capture)
        cases[f"{millions} million kernels"] = _ours(flags, folder)
    return Contest(cases, [("10 million kernels", "1 million kernels")])


def _ranges(flags: argparse.Namespace) -> Contest:
    cases = {}
    for name, count in (("a million", 1_000_000), ("100,000", 100_000)):
        folder = flags.work / f"{count}-ranges-{flags.form}"
        if not folder.exists():
            with written_whole(folder) as draft:
                write_export(annotated_rank(count), draft / "rank0", flags.form)
        cases[f"{name} ranges and kernels"] = _ours(flags, folder)
    return Contest(cases, [("a million ranges and kernels", "100,000 ranges and kernels")])


def _many_ranks(flags: argparse.Namespace, dp: int) -> Case:
    """Each host's clock is off by another amount, and one GPU is slow."""
    job = replace(_JOB, tp=8, pp=4, dp=dp, slow_gpu={77: 1.05})
    errors = {host: host * 7_654_321 for host in range(job.world // Capture.ranks_per_host)}
    capture = Capture(clock_error_ns=errors, form=flags.form)
    return _ours(flags, _generated_job(flags.work / f"{job.world}r-{flags.form}", job, capture))


def _ranks(flags: argparse.Namespace) -> Contest:
    cases = {"1024 ranks": _many_ranks(flags, dp=32), "128 ranks": _many_ranks(flags, dp=4)}
    return Contest(cases, [("1024 ranks", "128 ranks")])


def _of_shape(flags: argparse.Namespace, shape: Shape) -> Case:
    folder = flags.work / "-".join(["shape", *map(str, astuple(shape))])
    if not folder.exists():
        with written_whole(folder) as draft:
            write_shape(shape, draft)
    return _ours(flags, folder, *shape.flags)


def _tenfold(flags: argparse.Namespace, axes: dict[str, tuple[Shape, tuple[str, ...]]]) -> Contest:
    cases: dict[str, Case] = {}
    ratios = []
    for axis, (shape, fields) in axes.items():
        shapes = (shape.tenfold(fields), shape)
        larger, smaller = (f"{getattr(each, fields[0]):,} {axis}" for each in shapes)
        cases |= {name: _of_shape(flags, each) for name, each in zip((larger, smaller), shapes)}
        ratios.append((larger, smaller))
    return Contest(cases, ratios)


def _coordinator(flags: argparse.Namespace) -> Contest:
    shape = Shape(ranks=256, kernels=10_000, collectives=3_000)
    return _tenfold(flags, {"communication kernels": (shape, ("collectives",))})


def _small_ranks(flags: argparse.Namespace) -> Contest:
    """231 kernels a rank, so that only the cost of a rank as such shows."""
    job = Job(tp=8, pp=4, dp=16, layers=1, micro=2, steps=3)
    folder = _generated_job(flags.work / f"small-{flags.form}", job, Capture(form=flags.form))
    return Contest({"512 small ranks": _ours(flags, folder)}, [])


def _json(flags: argparse.Namespace) -> Contest:
    cases = {}
    for name, size in (("500 MB", 5 * 10**8), ("2 GB", 2 * 10**9)):
        folder = flags.work / f"json-{size}"
        if not folder.exists():
            with written_whole(folder) as draft:
                draft.mkdir()
                write_pytorch_trace(draft / "rank0.json", size)
        cases[f"{name} PyTorch trace"] = _ours(flags, folder)
    return Contest(cases, [])


def _also_with(checkout: Path, contest: Contest) -> Contest:
    """Add each standalone case again, with the package taken from that checkout."""
    cases, ratios = dict(contest.cases), list(contest.ratios)
    for name, case in contest.cases.items():
        if tuple(case.command[: len(_STANDALONE)]) == _STANDALONE:
            command = ["env", f"PYTHONPATH={checkout.absolute()}", *case.command]
            cases[f"{name} (other)"] = case._replace(command=command)
            ratios.append((name, f"{name} (other)"))
    return Contest(cases, ratios)


_BENCHMARKS = {
    "reports": _reports,
    "pytorch": _pytorch,
    "query": _query,
    "kernels": _kernels,
    "ranges": _ranges,
    "ranks": _ranks,
    "small-ranks": _small_ranks,
    "json": _json,
    "axes": lambda flags: _tenfold(flags, AXES),
    "coordinator": _coordinator,
}


def main() -> None:
    """Read the command line, and run one benchmark."""
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("benchmark", choices=[*_BENCHMARKS, "reading", "cluster"])
    parser.add_argument("input", nargs="?", type=Path)
    parser.add_argument("--nsys", default="nsys")
    parser.add_argument("--hta", metavar="PYTHON")
    parser.add_argument("--against", metavar="CHECKOUT", type=Path)
    parser.add_argument("--recipe", default="compute_comm_trace")
    parser.add_argument("--form", default="parquet", choices=["parquet", "sqlite"])
    parser.add_argument("--rounds", type=int, default=5)
    default_work = Path(tempfile.gettempdir(), "nsys-recipes-benchmarks")
    parser.add_argument("--work", type=Path, default=default_work)
    flags = parser.parse_args()
    if flags.benchmark in ("reports", "pytorch", "reading", "query") and not flags.input:
        parser.error(f"{flags.benchmark} needs a folder")
    flags.work = flags.work.absolute()
    flags.work.mkdir(parents=True, exist_ok=True)
    if flags.benchmark == "reading":
        reading_rates(flags.input, flags.work, flags.rounds)
    elif flags.benchmark == "cluster":
        for dp in (4, 128):
            on_cluster(_many_ranks(flags, dp), flags.work)
    else:
        contest = _BENCHMARKS[flags.benchmark](flags)
        if flags.against:
            contest = _also_with(flags.against, contest)
        compete(contest, flags.work, flags.rounds)


if __name__ == "__main__":
    main()
