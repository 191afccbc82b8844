"""What can go wrong, under both hosts."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
from helpers import (
    ALL_REDUCE,
    DEMO,
    GEMM,
    NEW_REPORT,
    OLD_REPORT,
    PACE,
    TRACE,
    analyze,
    codes,
    demo_copy,
    export,
    states,
    summary,
    tree,
)

from benchmarks.simulate import Job
from benchmarks.synthetic import KERNEL, RUNTIME, write_job
from nsys_recipes import RecipeError, load

ONE = [(GEMM, 0, 10)]


def leftovers():
    return [path.name for path in Path().iterdir() if path.name.startswith((".nsys", TRACE))]


def test_broken_files_among_good_ones(host):
    folder = demo_copy("in", ranks=[0, 1])
    causes = {
        "empty.nsys-rep": (b"", "is empty"),
        "cut.sqlite": ((DEMO / "rank2.sqlite").read_bytes()[:50_000], "cut short"),
        "text.sqlite": (b"hello" * 100, "not an nsys export"),
        "raw.qdstrm": (b"data", "QdstrmImporter"),
        "cut.pt.trace.json": (b'{"traceEvents": [{"na', "cut short"),
    }
    for name, (content, _) in causes.items():
        (folder / name).write_bytes(content)
    export("in/idle", ONE, **{KERNEL: None})
    export("in/nameless", ONE, StringIds=None)
    causes |= {"idle.sqlite": (None, "no CUDA kernels"), "nameless.sqlite": (None, "lacks the table StringIds")}
    before = tree(folder)
    assert host(TRACE, "--input", folder, "--output", "out").status == 0
    messages = [warning["message"] for warning in summary("out")["warnings"]]
    for name, (_, cause) in causes.items():
        assert any(f"/{name}: " in message and cause in message for message in messages), name
    assert [rank["rank"] for rank in summary("out")["ranks"]] == [0, 1]
    done = host(TRACE, "--input", folder, "--strict")
    assert done.status == 1 and "--strict" in done.err
    assert tree(folder) == before and not leftovers()


def test_reports_that_nsys_cannot_export(host, newest_nsys):
    Path("cut.nsys-rep").write_bytes(OLD_REPORT.read_bytes()[:100_000])
    Path("text.qdrep").write_text("hello")
    for name in ("cut.nsys-rep", "text.qdrep"):
        done = host(TRACE, "--input", name, "--nsys-path", newest_nsys, "--export-dir", "cache")
        assert done.status == 1 and f"{name}: it is damaged, cut short or not a report" in done.err
    assert not list(Path("cache").iterdir()) and not leftovers()


def test_a_report_newer_than_nsys(host, old_nsys):
    done = host(TRACE, "--input", NEW_REPORT, "--nsys-path", old_nsys, "--export-dir", "cache")
    assert done.status == 1 and "newer Nsight Systems" in done.err and "protobuf" not in done.err


def test_no_nsys(command, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("NSYS_RECIPES_SYSROOT", str(tmp_path))
    done = command(TRACE, "--input", OLD_REPORT, "--export-dir", "cache")
    assert done.status == 1 and "needs nsys" in done.err and "--nsys-path" in done.err
    assert "no nsys to run" in command(TRACE, "--input", OLD_REPORT, "--nsys-path", "nowhere").err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--input", "nowhere"], "nowhere does not exist"),
        (["--input", "."], "holds no .nsys-rep"),
        (["--input", __file__], "is not a report"),
        (["--input", DEMO, "--subtimerange", "20", "–", "3e1"], "20-30 lies outside the capture: kernels run from 0.0"),
        (["--input", DEMO, "--start", "60s"], "leave nothing: kernels run from"),
    ],
)
def test_errors_leave_nothing_behind(host, words, message):
    done = host(TRACE, *words)
    assert done.status == 1 and message in done.err and not leftovers()


def test_odd_events_and_missing_tables(host):
    kernels = [(GEMM, -50, -10), (GEMM, 5, 5), (GEMM, 90, 20), (GEMM, 30, 40)]
    bare = dict.fromkeys((RUNTIME, "TARGET_INFO_SESSION_START_TIME", "TARGET_INFO_SYSTEM_ENV"))
    path = export("r", kernels, **bare)
    for recipe in (TRACE, PACE):
        done = host(recipe, "--input", path, "--output", recipe)
        assert done.status == 0 and "No communication found" in done.out
        assert states(load(recipe)) == {"compute": 50, "empty": 40}
        assert {"bad-events", "no-communication", "no-launches", "no-nvtx"} <= codes(summary(recipe))
        assert summary(recipe)["metrics"]["overlap_efficiency"] is None


@pytest.mark.parametrize("kernels", [[(GEMM, 5, 5)], [(ALL_REDUCE, 0, 9)], [(ALL_REDUCE, 3, 3), (GEMM, 3, 3)]])
@pytest.mark.parametrize("recipe", [TRACE, PACE])
def test_degenerate_ranks(command, kernels, recipe):
    export("in/rank0", kernels)
    assert command(recipe, "--input", "in", "--output", "one", "--csv").status == 0
    export("in/rank1", [(GEMM, 100, 200)])
    assert (
        command(recipe, "--input", "in", "--output", "two", "--start", "150", "--subtimerange", "160-170ns").status == 0
    )
    assert [rank["window_ns"] for rank in summary("two")["ranks"]] == [0, 50]


def test_two_files_claim_one_rank(host):
    export("in/a", ONE, env=["RANK=0"])
    export("in/b", [(GEMM, 0, 20)], env=["RANK=0"])
    done = host(TRACE, "--input", "in")
    assert done.status == 1 and all(word in done.err for word in ("a.sqlite", "b.sqlite", "both claim rank 0"))


def test_a_copy_counts_once():
    shutil.copy(export("in/a", ONE), "in/a (copy).sqlite")
    result = analyze("in")
    assert len(result.ranks) == 1 and "duplicate-report" in codes(result)


def test_the_same_stem_in_two_folders(host):
    for rank in (0, 1):
        export(f"node{rank}/profile", [(GEMM, 0, 10 + rank)], env=[f"RANK={rank}"])
    assert host(PACE, "--input", "node0", "node1", "--output", "out").status == 0
    files = pd.read_parquet("out/files.parquet")["File"]
    assert [pd.read_parquet(f"out/type_{file}.parquet")["duration"].sum() for file in files] == [10, 11]


@pytest.mark.parametrize("other", [{"epoch": 10**10}, {"epoch": 10**12, "host": "far"}, {"env": ["WORLD_SIZE=4"]}])
def test_reports_of_two_jobs(host, other):
    export("in/rank0", ONE, env=["WORLD_SIZE=2"])
    export("in/rank1", ONE, **other)
    assert "different jobs" in host(TRACE, "--input", "in", "--output", "out").out
    assert summary("out")["stragglers"] is None and summary("out")["layout"] == {}


def test_awkward_paths_and_a_read_only_folder(host, newest_nsys):
    folder = Path("""my 'run' "1" ünï%h [x]""")
    folder.mkdir()
    shutil.copy(OLD_REPORT, folder / "a b%p?#.nsys-rep")
    shutil.copy(DEMO / "rank1.sqlite", folder / "c d?#%41.sqlite")
    folder.chmod(0o555)
    before = tree(folder)
    flags = ["--output", "öut 'x'/", "--export-dir", "ca che%p", "--nsys-path", newest_nsys, "--strict"]
    for index, path in enumerate(sorted(folder.iterdir())):
        assert host(PACE, "--input", path, "--force-overwrite", *flags).status == 0
        assert summary("öut 'x'")["ranks"][0]["rank"] == index
    assert Path("öut 'x'/öut 'x'.nsys-analysis").exists() and tree(folder) == before


def test_force_overwrite_replaces_only_a_bundle(host):
    reports = demo_copy("reports", ranks=[0])
    Path("notes").mkdir()
    Path("notes/a.txt").write_text("mine")
    assert host(TRACE, "--input", reports, "--output", "out").status == 0
    shutil.copytree("out", "mixed")
    demo_copy("mixed/deep", ranks=[1])
    for target, cause in (("reports", "holds the report"), ("notes", "not a bundle"), ("mixed", "holds the report")):
        before = tree(target)
        done = host(TRACE, "--input", reports, "--output", target, "--force-overwrite")
        assert done.status == 1 and cause in done.err and tree(target) == before
    Path("out/notes.csv").write_text("mine")
    assert host(PACE, "--input", reports, "--output", "out", "--force-overwrite").status == 0
    assert Path("out/pace.ipynb").exists() and not Path("out/trace.ipynb").exists()
    assert Path("out/notes.csv").read_text() == "mine"


def test_output_names(command, monkeypatch):
    path = export("r", ONE)
    monkeypatch.setenv("TAG", "x")
    for output in ("o-%q{TAG}-%n", "o-%q{TAG}-%n", "o-x-1"):
        done = command(TRACE, "--input", path, "--output", output)
    assert "output-exists" in done.out
    assert {p.parent.name for p in Path().glob("*/summary.json")} == {"o-x-1", "o-x-2", f"{TRACE}-1"}


@pytest.mark.parametrize("limit", [20_000, 2_000_000], ids=["in the cache", "in the bundle"])
def test_a_full_disk(launcher, command, limit):
    """A limit on the size of files fails writes as a full disk does, and needs no root."""
    command(TRACE, "--input", DEMO / "rank0.sqlite", "--output", "out")
    before, words = (
        tree("out"),
        [TRACE, "--input", DEMO, "--output", "out", "--force-overwrite", "--export-dir", "cache"],
    )

    def restrict():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    done = subprocess.run(
        [*launcher, *words], preexec_fn=restrict, capture_output=True, text=True, restore_signals=False
    )
    assert done.returncode == 1 and "disk is full" in done.stderr and "Traceback" not in done.stderr
    assert tree("out") == before and not leftovers()
    assert command(*words).status == 0 and len(summary("out")["ranks"]) == 8


@pytest.fixture(scope="module")
def many_ranks(tmp_path_factory):
    write_job(Job(tp=4, dp=6, layers=6), folder := tmp_path_factory.mktemp("many"))
    return folder


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopped_mid_run(launcher, command, many_ranks, stop):
    command(TRACE, "--input", DEMO / "rank0.sqlite", "--output", "out")
    before = tree("out")
    words = [TRACE, "--input", many_ranks, "--output", "out", "--force-overwrite", "--export-dir", "cache"]
    process = subprocess.Popen(
        [*launcher, *words],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not list(Path().glob("cache/trace-*")):
        assert process.poll() is None
        time.sleep(0.01)
    family = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, stop)
    assert "Traceback" not in process.communicate()[1] and process.returncode != 0
    psutil.wait_procs(family, 10)
    assert tree("out") == before
    assert command(*words).status == 0 and not leftovers()
    assert summary("out")["ranks"] == analyze(many_ranks).summary["ranks"]


def test_two_runs_at_once(launcher, demo):
    runs = [subprocess.Popen([*launcher, TRACE, "--input", DEMO, "--export-dir", "cache"]) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    for name in (f"{TRACE}-1", f"{TRACE}-2"):
        assert summary(name) == demo.summary
        assert [path.stem for path in Path(name).glob("*.nsys-analysis")] == [name]
    assert len(list(Path("cache").iterdir())) == 8


def test_damaged_and_newer_bundles():
    analyze(export("r", ONE), output="out")
    Path("out/steps.parquet").write_text("x")
    with pytest.raises(RecipeError, match="steps.parquet is missing or damaged"):
        load("out")
    Path("out/summary.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(RecipeError, match="Upgrade"):
        load("out")


def test_halves_of_two_jobs_that_ran_at_once(tmp_path):
    for seed, ranks in enumerate([(0, 1), (2, 3)]):
        write_job(Job(tp=2, dp=2, steps=2, seed=seed), tmp_path, ranks=ranks)
    assert "different-jobs" in codes(analyze(tmp_path))
