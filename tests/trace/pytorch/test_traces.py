import gzip
import json
from pathlib import Path

import pytest
from helpers import (
    ALL_REDUCE,
    DATA,
    GEMM,
    analyze,
    role_times,
    states,
    trace_of,
)

from nsys_recipes import RecipeError
from nsys_recipes.trace.model import RangeKind
from nsys_recipes.trace.pytorch import text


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
        event(
            "kernel",
            'void ns::gemm<"\\", {[>(int)',
            "@1.001@",
            "@2.5@",
            device=0,
            stream=7,
            grid=[1, 2, 3],
        ),
        event("Kernel", ALL_REDUCE, "@3.0@", 10, device=0, stream=9),
        event("cuda_sync", "Stream Sync", "@3.0@", 10, device=0, stream=7),
        event("gpu_user_annotation", "nccl:all_reduce", "@3.0@", 10),
        {"ph": "M", "name": "process_name", "pid": "Spans", "args": {"list": [{"a": 1}, {"b": 2}]}},
    ]
    whole = json.dumps({"traceEvents": events, "distributedInfo": {"rank": 4}}, **more)
    return whole.replace('"@2.5@"', "2.5").replace('"@', "171234567890123").replace('@"', "")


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
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk)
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
        (
            lambda: b'{"traceEvents": [{"cat": "kernel", "ts": "soon", "dur": 1}]}',
            "not as the PyTorch profiler",
        ),
        (lambda: b'{"traceEvents": []}', "no CUDA kernels"),
        (lambda: b'{"lr": 3}', "no traceEvents"),
    ],
)
def test_bad_pytorch_traces(content, words):
    Path("t.json").write_bytes(content())
    with pytest.raises(RecipeError, match=f"t.json: .*{words}"):
        analyze("t.json")


@pytest.mark.parametrize(
    ("origin", "window", "left_out"), [(0, 30_000, 1), (7 * 10**12, 10_000, 2)]
)
def test_pytorch_kernels_without_a_time(origin, window, left_out):
    events = [
        {"cat": " Kernel", "name": GEMM, "ts": ts, "dur": 10} for ts in (0, None, origin + 20)
    ]
    Path("t.json").write_text(json.dumps({"distributedInfo": {"rank": 3.0}, "traceEvents": events}))
    result = analyze("t.json")
    assert result.ranks[["rank", "window_ns"]].to_numpy().tolist() == [[3, window]]
    assert any(w["message"].startswith(f"Left out {left_out} kernel") for w in result.warnings)


def test_recorded_collectives():
    """Roles and sizes are from the job's own log of its calls, times from an independent sweep."""
    result = analyze(DATA / "pytorch")
    assert result.ranks["rank"].tolist() == [0, 1, 4] and result.summary["world_size"] == 8
    assert result.ranks["steps"].tolist() == [2, 2, 2]
    assert role_times(result, 4) == {
        "tp": (32, 575336398),
        "pp": (10, 216869220),
        "dp": (8, 634177212),
        "other": (2, 176626216),
    }
    groups = result.communicators.set_index("members")
    columns = ["role", "size", "matched", "bytes"]
    assert groups.loc["0-1", columns].tolist() == ["tp", 2, 64, 64 * 2**19]
    assert groups.loc["0, 4", columns].tolist() == ["pp", 2, 20, 20 * 2**19]


def test_operators_are_told_from_annotations_and_lie_within_them():
    trace = trace_of(DATA / "pytorch/rank0.pt.trace.json.gz")
    ranges = trace.ranges
    names = [trace.range_names[name] for name in ranges.name]
    assert ranges.kind[names.index("nccl:all_reduce")] == RangeKind.ANNOTATION
    row = names.index("c10d::allreduce_")
    assert ranges.kind[row] == RangeKind.OPERATOR
    while ranges.parent[row] >= 0:
        row = ranges.parent[row]
    assert names[row].startswith("ProfilerStep#")


def test_sequence_numbers_match_calls_that_times_cannot(tmp_path):
    """Equal calls at equal distances, on clocks that are exactly three calls apart."""
    for rank, numbers in enumerate([range(10, 20), range(13, 23)]):
        events = [
            {
                "ph": "X",
                "cat": "kernel",
                "name": ALL_REDUCE,
                "ts": 10**12 + 10_000 * place + 400 * rank,
                "dur": 1000 - 400 * rank,
                "args": {"Collective name": "allreduce", "Process Group Name": "0", "Seq": number},
            }
            for place, number in enumerate(numbers)
        ]
        header = {"distributedInfo": {"rank": rank, "world_size": 2}, "host_name": f"node{rank}"}
        Path(f"rank{rank}.json").write_text(json.dumps(header | {"traceEvents": events}))
    result = analyze(tmp_path)
    assert result.ranks["clock_offset_ns"].tolist() == [0, 30_000_000]
    assert result.communicators["matched"].tolist() == [14]
    assert result.ranks["unknown_wait_ns"].tolist() == [7 * 400_000, 0]
