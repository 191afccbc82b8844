import gzip
import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import (
    ALL_REDUCE,
    DEMO,
    GEMM,
    NEW_REPORT,
    OLD_REPORT,
    analyze,
    codes,
    demo_copy,
    export,
    nsys_export,
    sql,
    states,
    tree,
)

from benchmarks.synthetic import KERNEL, RUNTIME
from nsys_recipes import RecipeError
from nsys_recipes.readers import jsonstream

ONE = [(GEMM, 0, 10)]


def numbering(result):
    return list(result.ranks[["rank", "rank_source", "file"]].itertuples(index=False, name=None))


def test_three_forms_of_a_report_are_equal(any_nsys):
    flags = ["--include-json=true"] if "2024" not in str(any_nsys) else []
    nsys_export(any_nsys, OLD_REPORT, "nsys2024.sqlite", "-t", "sqlite", *flags)
    nsys_export(any_nsys, OLD_REPORT, "nsys2024_pqtdir", "-t", "parquetdir", *flags)
    first, *others = (
        analyze(p, nsys_path=any_nsys, export_dir="cache") for p in (OLD_REPORT, "nsys2024.sqlite", "nsys2024_pqtdir")
    )
    assert {role: v["kernels"] for role, v in first.summary["ranks"][0]["roles"].items()} == {
        "tp": 64,
        "pp": 20,
        "dp": 16,
        "other": 4,
    }
    for other in others:
        assert other.summary == first.summary
        pd.testing.assert_frame_equal(other.steps, first.steps)


def test_kernels_replayed_from_a_graph_find_their_communicator(newest_nsys):
    table = analyze(NEW_REPORT, nsys_path=newest_nsys).communicators
    assert table[["role", "kernels", "bytes", "size"]].to_numpy().tolist() == [["tp", 22, 22 * 16384, 2]]


def test_each_report_counts_once_in_its_richest_form(newest_nsys, old_nsys, command):
    Path("in").mkdir()
    shutil.copy(OLD_REPORT, "in/r.nsys-rep")
    nsys_export(old_nsys, OLD_REPORT, "in/r_pqtdir", "-t", "parquetdir", "--tables", f"{KERNEL},StringIds")
    Path("in/log.txt").write_text("loss 2.3")
    Path("in/config.json").write_text('{"rank": 3}')
    Path("in/._r.nsys-rep").write_text("resource fork")
    sql("in/mlflow.sqlite", "CREATE TABLE runs (id)")
    command("compute_comm_trace", "--input", DEMO / "rank0.sqlite", "--output", "in/old-bundle")
    assert codes(analyze("in", nsys_path=old_nsys, export_dir="c", strict=True)) == {"missing-ranks", "no-payloads"}
    assert codes(analyze("in", nsys_path=newest_nsys, export_dir="c", strict=True)) == {"missing-ranks"}
    nsys_export(newest_nsys, OLD_REPORT, "in/r.sqlite", "-t", "sqlite", "--include-json=true")
    assert codes(analyze("in", nsys_path=old_nsys, export_dir="d", strict=True)) == {"missing-ranks"}


def test_row_order_does_not_matter(demo):
    shuffle = (
        "CREATE TABLE t AS SELECT * FROM {0} ORDER BY rowid * 7919 % 1009; DROP TABLE {0}; ALTER TABLE t RENAME TO {0};"
    )
    folder = demo_copy("in", "".join(shuffle.format(table) for table in (KERNEL, RUNTIME, "NVTX_EVENTS", "StringIds")))
    assert analyze(folder).summary == demo.summary


def test_rank_numbers():
    export("a/rank10", ONE)
    export("a/rank2", ONE)
    export("a/rank7", ONE, env=["RANK=0", "LOCAL_RANK=5"])
    export("a/mpi", ONE, env=["RANK=9"], MPI_RANKS={"globalTid": [2**24 + 5], "rank": [4]})
    assert numbering(analyze("a")) == [
        (0, "RANK", "rank7"),
        (2, "file name", "rank2"),
        (4, "MPI", "mpi"),
        (10, "file name", "rank10"),
    ]
    for rank in (0, 1):
        export(f"b/rank{rank}", ONE, epoch=rank, env=["SLURM_PROCID=0"])
    assert [row[:2] for row in numbering(analyze("b"))] == [(0, "file name"), (1, "file name")]


def test_an_unreadable_report_shifts_no_rank():
    for number in (1, 10):
        export(f"in/p{number}", [(GEMM, 0, number)])
    Path("in/p2.sqlite").touch()
    assert numbering(analyze("in")) == [(0, "natural order", "p1"), (2, "natural order", "p10")]
    assert numbering(analyze("in:1")) == numbering(analyze("in/*1.sqlite")) == [(0, "natural order", "p1")]


def test_many_processes_and_gpus_in_one_report():
    kernels = [(GEMM, 0, 10, 17, 5, 0), (GEMM, 0, 20, 17, 5, 1), (GEMM, 0, 30, 17, 3, 2), (ALL_REDUCE, 0, 40, 17, 4, 2)]
    result = analyze(export("rank3", kernels, env=["RANK=7"]))
    assert result.ranks[["rank", "pid", "device", "window_ns"]].to_numpy().tolist() == [
        [0, 5, 0, 10],
        [1, 5, 1, 20],
        [2, 3, 2, 30],
        [3, 4, 2, 40],
    ]


def test_timeline_zero_is_the_earliest_session():
    export("in/rank0", [(GEMM, 100, 200)], epoch=50)
    export("in/rank1", [(GEMM, 100, 200)])
    assert analyze("in").ranks["start_ns"].tolist() == [150, 100]
    assert analyze("in", disable_alignment=True).ranks["start_ns"].tolist() == [100, 100]
    assert analyze("in", subtimerange="100-140ns").subranges["compute_ns"].tolist() == [0, 40]


def test_graphs_and_copies():
    place = {"globalPid": 2**24, "deviceId": 0}
    path = export(
        "r",
        [(GEMM, 10, 20), (GEMM, 90, 100)],
        CUPTI_ACTIVITY_KIND_GRAPH_TRACE={"start": [0], "end": [30], **place},
        CUPTI_ACTIVITY_KIND_MEMCPY={"start": [25, 45], "end": [50, 52], "copyKind": [1, 10], **place},
        CUPTI_ACTIVITY_KIND_MEMSET={"start": [89], "end": [120], **place},
    )
    result = analyze(path)
    assert states(result) == {"compute": 20, "graph": 20, "empty": 60}
    assert result.ranks[["copy_ns", "peer_copy_ns"]].to_numpy().tolist() == [[16, 7]]
    assert "--cuda-graph-trace=node" in next(w["message"] for w in result.warnings if w["code"] == "opaque-graph")


def test_lost_records(demo):
    assert "lost-records" in codes(analyze(demo_copy("in", f"DELETE FROM {KERNEL} WHERE start > 4e9", [0])))
    said = {"text": ["CUPTI buffer overflow: 120 records were dropped"]}
    assert "lost-records" in codes(analyze(export("r", ONE, DIAGNOSTIC_EVENT=said)))
    assert not codes(demo)


def test_secrets_are_written_nowhere(command):
    environment = {"name": ["PROCESS_0:ENVIRONMENT_VARIABLE"] * 2, "value": ['HF_TOKEN="hunter2;RANK=5"', 'RANK="3"']}
    path = export("r", ONE, env=["KEY=hunter2"], META_DATA_CAPTURE=environment)
    done = command("compute_comm_trace", "--input", path, "--output", "o/out", "--export-dir", "o/cache", "--csv")
    assert pd.read_parquet("o/out/files.parquet").index.tolist() == [3]
    assert not any(b"hunter2" in content for content in [*tree("o").values(), done.out.encode()])


def pytorch_trace(**more):
    def event(category, name, ts, dur, **args):
        return {
            "ph": "X",
            "cat": category,
            "name": name,
            "pid": 1,
            "tid": "stream 7",
            "ts": ts,
            "dur": dur,
            "args": args,
        }

    events = [
        event("kernel", 'void ns::gemm<"\\", {[>(int)', "@1.001@", "@2.5@", device=0, stream=7, grid=[1, 2, 3]),
        event("Kernel", ALL_REDUCE, "@3.0@", 10, device=0, stream=9),
        event("cuda_sync", "Stream Sync", "@3.0@", 10, device=0, stream=7),
        event("gpu_user_annotation", "nccl:all_reduce", "@3.0@", 10),
        {"ph": "M", "name": "process_name", "pid": "Spans", "args": {"list": [{"a": 1}, {"b": 2}]}},
    ]
    text = json.dumps({"traceEvents": events, "distributedInfo": {"rank": 4}}, **more)
    return text.replace('"@2.5@"', "2.5").replace('"@', "171234567890123").replace('@"', "")


@pytest.mark.parametrize(
    "content",
    [
        pytorch_trace().encode(),
        pytorch_trace(indent=2, sort_keys=True).replace("\n", "\r\n").encode("utf-8-sig"),
        pytorch_trace(separators=(",", ":")).replace('"stream":9', '"stream":"9"').encode("utf-16"),
        gzip.compress(pytorch_trace().encode()),
    ],
    ids=["plain", "windows", "utf-16", "gzip"],
)
@pytest.mark.parametrize("chunk", [7, 64, 2**20])
def test_pytorch_traces_are_exact(content, chunk, monkeypatch):
    monkeypatch.setattr(jsonstream, "_CHUNK", chunk)
    Path("t.json").write_bytes(content)
    result = analyze("t.json")
    assert states(result, 4) == {"compute": 1999, "overlap": 501, "communicate": 9499}
    assert set(result.kernels["name"]) == {"gemm", ALL_REDUCE}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lambda: b'{"traceEvents": [' + b"[" * 10**6, "nested more than 64"),
        (lambda: gzip.compress(b'{"traceEvents": [' + b'{"a": 1},' + b" " * 2**27, 9), "limit"),
        (lambda: pytorch_trace().encode()[:300], "cut short"),
        (lambda: gzip.compress(pytorch_trace().encode())[:-30], "cut short"),
        (lambda: b'{"traceEvents": [{"a": 1}, {"b" 2}]}', "not valid JSON"),
        (lambda: b'{"traceEvents": [["two"]]}', "not as the PyTorch profiler"),
        (lambda: b'{"traceEvents": [{"cat": "kernel", "ts": "soon", "dur": 1}]}', "not as the PyTorch profiler"),
        (lambda: b'{"traceEvents": []}', "no CUDA kernels"),
        (lambda: b'{"lr": 3}', "no traceEvents"),
    ],
)
def test_bad_pytorch_traces(content, words):
    Path("t.json").write_bytes(content())
    with pytest.raises(RecipeError, match=f"t.json: .*{words}"):
        analyze("t.json")


def test_a_changed_report_is_read_again():
    path = export("r", ONE)
    before = path.stat()
    assert states(analyze(path)) == {"compute": 10}
    sql(path, f"UPDATE {KERNEL} SET end = 11")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size and states(analyze(path)) == {"compute": 11}


@pytest.mark.parametrize("damaged", ["0.arrow", "ranks"])
def test_a_damaged_cache_is_rebuilt(damaged):
    path = export("r", ONE)
    analyze(path, export_dir="cache")
    (entry,) = Path("cache").glob(f"*/{damaged}")
    entry.write_bytes(entry.read_bytes()[:-1] if damaged == "ranks" else entry.read_bytes()[:100])
    assert states(analyze(path, export_dir="cache")) == {"compute": 10}


def test_only_our_own_old_entries_are_pruned():
    analyze(export("a", ONE), export_dir="cache")
    Path("cache/trace-of-mine").mkdir()
    for path in Path("cache").iterdir():
        os.utime(path, (0, 0))
    analyze(export("b", ONE), export_dir="cache")
    assert len(list(Path("cache").iterdir())) == 2 and Path("cache/trace-of-mine").exists()


@pytest.mark.parametrize(("origin", "window", "left_out"), [(0, 30_000, 1), (7 * 10**12, 10_000, 2)])
def test_pytorch_kernels_without_a_time(origin, window, left_out):
    events = [{"cat": " Kernel", "name": GEMM, "ts": ts, "dur": 10} for ts in (0, None, origin + 20)]
    Path("t.json").write_text(json.dumps({"distributedInfo": {"rank": 3.0}, "traceEvents": events}))
    result = analyze("t.json")
    assert result.ranks[["rank", "window_ns"]].to_numpy().tolist() == [[3, window]]
    assert any(w["message"].startswith(f"Left out {left_out} kernel") for w in result.warnings)
