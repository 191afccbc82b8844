import pandas as pd
from helpers import (
    DATA,
    GEMM,
    NEW_REPORT,
    OLD_REPORT,
    ONE,
    analyze,
    codes,
    export,
    nsys_export,
    role_times,
    sample_copy,
    states,
    tree,
)

from benchmarks.synthetic import KERNEL, RUNTIME


def test_three_forms_of_a_report_are_equal(any_nsys):
    flags = ["--include-json=true"] if "2024" not in str(any_nsys) else []
    nsys_export(any_nsys, OLD_REPORT, "nsys2024.sqlite", "-t", "sqlite", *flags)
    nsys_export(any_nsys, OLD_REPORT, "nsys2024_pqtdir", "-t", "parquetdir", *flags)
    first, *others = (
        analyze(p, nsys_path=any_nsys, export_dir="cache")
        for p in (OLD_REPORT, "nsys2024.sqlite", "nsys2024_pqtdir")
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
    assert table[["role", "kernels", "bytes", "size"]].to_numpy().tolist() == [
        ["tp", 22, 22 * 16384, 2]
    ]


def test_row_order_does_not_matter(sample):
    shuffle = (
        "CREATE TABLE t AS SELECT * FROM {0} ORDER BY rowid * 7919 % 1009; "
        "DROP TABLE {0}; ALTER TABLE t RENAME TO {0};"
    )
    folder = sample_copy(
        "in",
        "".join(shuffle.format(table) for table in (KERNEL, RUNTIME, "NVTX_EVENTS", "StringIds")),
    )
    assert analyze(folder).summary == sample.summary


def test_graphs_and_copies():
    place = {"globalPid": 2**24, "deviceId": 0}
    path = export(
        "r",
        [(GEMM, 10, 20), (GEMM, 90, 100)],
        CUPTI_ACTIVITY_KIND_GRAPH_TRACE={"start": [0], "end": [30], **place},
        CUPTI_ACTIVITY_KIND_MEMCPY={
            "start": [25, 45],
            "end": [50, 52],
            "copyKind": [1, 10],
            **place,
        },
        CUPTI_ACTIVITY_KIND_MEMSET={"start": [89], "end": [120], **place},
    )
    result = analyze(path)
    assert states(result) == {"compute": 20, "graph": 20, "empty": 60}
    assert result.ranks[["copy_ns", "peer_copy_ns"]].to_numpy().tolist() == [[16, 7]]
    assert "--cuda-graph-trace=node" in next(
        w["message"] for w in result.warnings if w["code"] == "opaque-graph"
    )


def test_lost_records(sample):
    assert "lost-records" in codes(
        analyze(sample_copy("in", f"DELETE FROM {KERNEL} WHERE start > 4e9", [0]))
    )
    said = {"text": ["CUPTI buffer overflow: 120 records were dropped"]}
    assert "lost-records" in codes(analyze(export("r", ONE, DIAGNOSTIC_EVENT=said)))
    assert not codes(sample)


def test_secrets_are_written_nowhere(command):
    environment = {
        "name": ["PROCESS_0:ENVIRONMENT_VARIABLE"] * 2,
        "value": ['HF_TOKEN="hunter2;RANK=5"', 'RANK="3"'],
    }
    path = export("r", ONE, env=["KEY=hunter2"], META_DATA_CAPTURE=environment)
    done = command(
        "compute_comm_trace",
        "--input",
        path,
        "--output",
        "o/out",
        "--export-dir",
        "o/cache",
        "--csv",
    )
    assert pd.read_parquet("o/out/files.parquet").index.tolist() == [3]
    assert not any(b"hunter2" in content for content in [*tree("o").values(), done.out.encode()])


# The figures in the next two tests are from an independent sweep over the whole recordings.


def test_a_recorded_report_of_four_processes():
    result = analyze(DATA / "four_processes.sqlite")
    assert result.layout == {"dp": 4} and result.ranks["steps"].tolist() == [4] * 4
    assert result.ranks["compute_ns"].tolist() == [543326980, 540145736, 536987305, 530771445]
    assert role_times(result, 3) == {"dp": (41, 1075685204)}
    assert result.summary["matched_share"] > 0.98


def test_recorded_whole_graphs():
    result = analyze(DATA / "whole_graphs.sqlite")
    assert states(result) == {"compute": 40672, "empty": 18978580, "graph": 128765032}
    assert result.ranks["steps"].tolist() == [8] and "opaque-graph" in codes(result)


def test_a_recorded_parquet_export():
    table = analyze(DATA / "nsys2025_graph_pqtdir").communicators
    assert table[["role", "kernels", "bytes"]].to_numpy().tolist() == [["tp", 22, 22 * 16384]]
