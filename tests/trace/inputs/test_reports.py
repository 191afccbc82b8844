import shutil
from pathlib import Path

import pandas as pd
from helpers import (
    GEMM,
    NEW_REPORT,
    OLD_REPORT,
    ONE,
    PACE,
    SAMPLE,
    TRACE,
    analyze,
    codes,
    export,
    leftovers,
    nsys_export,
    sample_copy,
    sql,
    summary,
    tree,
)

from benchmarks.synthetic import KERNEL


def test_each_report_counts_once_in_its_richest_form(newest_nsys, old_nsys, command):
    Path("in").mkdir()
    shutil.copy(OLD_REPORT, "in/r.nsys-rep")
    nsys_export(
        old_nsys, OLD_REPORT, "in/r_pqtdir", "-t", "parquetdir", "--tables", f"{KERNEL},StringIds"
    )
    Path("in/log.txt").write_text("loss 2.3")
    Path("in/config.json").write_text('{"rank": 3}')
    Path("in/._r.nsys-rep").write_text("resource fork")
    sql("in/mlflow.sqlite", "CREATE TABLE runs (id)")
    command("compute_comm_trace", "--input", SAMPLE / "rank0.sqlite", "--output", "in/old-bundle")
    assert codes(analyze("in", nsys_path=old_nsys, export_dir="c", strict=True)) == {
        "missing-ranks",
        "no-payloads",
    }
    assert codes(analyze("in", nsys_path=newest_nsys, export_dir="c", strict=True)) == {
        "missing-ranks"
    }
    nsys_export(newest_nsys, OLD_REPORT, "in/r.sqlite", "-t", "sqlite", "--include-json=true")
    assert codes(analyze("in", nsys_path=old_nsys, export_dir="d", strict=True)) == {
        "missing-ranks"
    }


def test_broken_files_among_good_ones(host):
    folder = sample_copy("in", ranks=[0, 1])
    causes = {
        "empty.nsys-rep": (b"", "is empty"),
        "cut.sqlite": ((SAMPLE / "rank2.sqlite").read_bytes()[:50_000], "cut short"),
        "text.sqlite": (b"hello" * 100, "not an nsys export"),
        "raw.qdstrm": (b"data", "QdstrmImporter"),
        "cut.pt.trace.json": (b'{"traceEvents": [{"na', "cut short"),
    }
    for name, (content, _) in causes.items():
        (folder / name).write_bytes(content)
    export("in/idle", ONE, **{KERNEL: None})
    export("in/nameless", ONE, StringIds=None)
    causes |= {
        "idle.sqlite": (None, "no CUDA kernels"),
        "nameless.sqlite": (None, "lacks the table StringIds"),
    }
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


def test_the_same_stem_in_two_folders(host):
    for rank in (0, 1):
        export(f"node{rank}/profile", [(GEMM, 0, 10 + rank)], env=[f"RANK={rank}"])
    assert host(PACE, "--input", "node0", "node1", "--output", "out").status == 0
    files = pd.read_parquet("out/files.parquet")["File"]
    assert [pd.read_parquet(f"out/type_{file}.parquet")["duration"].sum() for file in files] == [
        10,
        11,
    ]
