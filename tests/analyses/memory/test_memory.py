import json
from pathlib import Path

import numpy as np
import pytest
from helpers import GEMM, ONE, analyze, export, findings_of

from nsys_recipes.analyses import settings as plan

DEVICE, PINNED, STATIC = 2, 1, 5


def with_memory(stem, events, kernels=ONE, ranges=(), **more):
    """An event is (time, bytes[, kind]), with negative bytes for a release."""
    time, size, kind = zip(*((*event, DEVICE)[:3] for event in events))
    table = {
        "start": time,
        "bytes": np.abs(size),
        "memKind": kind,
        "globalPid": 2**24,
        "deviceId": 0,
    }
    table["memoryOperationType"] = (np.array(size) < 0).astype(int)
    gpus = {"TARGET_INFO_GPU": {"id": [0], "totalMemory": 1000}} | more
    return export(stem, kernels, ranges, CUDA_GPU_MEMORY_USAGE_EVENTS=table, **gpus)


def test_device_memory_is_summed_and_the_hosts_is_not():
    events = [(0, 100), (0, 7, STATIC), (2, 900, PINNED), (4, 50), (6, 100), (6, -100), (8, -50)]
    result = analyze(with_memory("r", events, ranges=[("grow", 3, 5)]))
    assert result.memory["device_bytes"].tolist() == [107, 157, 157, 107]
    assert result.memory["allocated_bytes"].isna().all()
    peak = result.memory_peaks.iloc[0]
    assert (peak["headroom_bytes"], peak["time_ns"], peak["path"]) == (843, 4, "grow")


@pytest.mark.parametrize(("flags", "peak"), [({}, 600), ({"end": 30}, 100), ({"start": 70}, 200)])
def test_the_time_flags_cut_the_peak(flags, peak):
    path = with_memory("r", [(0, 100), (40, 500), (60, -400)], [(GEMM, 10, 100)])
    assert analyze(path, **flags).summary["ranks"][0]["memory"]["peak_device_bytes"] == peak


def test_sampling_keeps_the_peak(monkeypatch):
    monkeypatch.setattr(plan, "_MEMORY_SAMPLES", plan._Budget(20, 20, 20))
    events = [(time, 3 if time % 2 == 0 else -3) for time in range(1000)]
    levels = analyze(with_memory("r", [*events, (501, 90), (502, -90)])).memory["device_bytes"]
    assert len(levels) <= 24 and levels.max() == 90


def test_a_process_finds_its_gpu_among_unlike_ones():
    gpus = {"TARGET_INFO_GPU": {"id": [0, 1], "totalMemory": [1000, 2000]}}
    visible = {"TARGET_INFO_CUDA_DEVICE": {"gpuId": [1], "cudaId": 0, "pid": 1}}
    for name, more, capacity in (("a", gpus | visible, 2000), ("b", gpus, None)):
        memory = analyze(with_memory(name, [(0, 5)], **more)).summary["ranks"][0]["memory"]
        assert memory["capacity_bytes"] == capacity


def test_a_rank_without_events_leaves_the_metrics_unknown():
    with_memory("in/rank0", [(0, 990)])
    export("in/rank1", [(GEMM, 0, 11)])
    result = analyze("in")
    assert result.summary["metric_reasons"]["peak_device"] == "only 1 of 2 ranks recorded it"
    assert "memory" not in result.summary["ranks"][1]
    assert [each["ranks"] for each in findings_of(result, "memory")] == [[0]]


def test_one_jump_is_no_leak():
    kernels = [(GEMM, 10 * step + 1, 10 * step + 9) for step in range(6)]
    ranges = [(f"step {step}", 10 * step, 10 * step + 9) for step in range(6)]
    result = analyze(with_memory("r", [(0, 100), (25, 100)], kernels, ranges))
    assert result.memory_peaks["growth_bytes"][0] == 20 and not findings_of(result, "memory")


def test_a_pool_that_lies_unused():
    def event(time, device_type, allocated):
        totals = {"Total Allocated": allocated, "Total Reserved": 700, "Bytes": -100}
        arguments = {"Device Type": device_type, "Device Id": 0} | totals
        return {"ph": "i", "name": "[memory]", "ts": time, "args": arguments}

    kernel = {"ph": "X", "cat": "kernel", "name": GEMM, "ts": 1, "dur": 9, "args": {"device": 0}}
    trace = {
        "deviceProperties": [{"id": 0, "totalGlobalMem": 1000}],
        "traceEvents": [kernel, event(2, 1, 200), event(3, 0, 650)],
    }
    Path("r.json").write_text(json.dumps(trace, indent=1))
    result = analyze("r.json")
    assert result.memory["allocated_bytes"].tolist() == [300, 200]
    # What the allocator has reserved is gone for others, whether it is used or not.
    assert result.memory_peaks["headroom_bytes"].tolist() == [1000 - 700]
    assert "400 B of the allocator's pool of 700 B" in findings_of(result, "memory")[0]["text"]
