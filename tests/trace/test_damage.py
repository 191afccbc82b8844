import json
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    GEMM,
    MS,
    ONE,
    analyze,
    causes,
    codes,
    export,
    messages,
    numbering,
    sql,
    trace_of,
)

from benchmarks.simulate import Job
from benchmarks.synthetic import KERNEL, write_job
from nsys_recipes.trace.damage import outside_graph_captures
from nsys_recipes.trace.model import Launches

JOB = Job(dp=4, layers=2, steps=10)


@pytest.mark.parametrize(
    ("begins", "ends", "kept"),
    [([], [], [1, 3, 5, 7]), ([2], [6], [1, 7]), ([6], [2], [3, 5]), ([0, 4], [2, 6], [3, 7])],
)
def test_launches_into_a_graph_expect_no_kernel(begins, ends, kept):
    launches = Launches(np.array([7, 1, 5, 3]), np.zeros(4, int))
    assert (
        outside_graph_captures(launches, np.array(begins, int), np.array(ends, int)).time.tolist()
        == kept
    )


@pytest.mark.parametrize("step_ranges", [True, False])
def test_lost_kernels_stay_out_of_the_verdicts(step_ranges, tmp_path):
    truth = write_job(JOB, tmp_path, lost={2: slice(500, 850)}, step_ranges=step_ranges)
    result = analyze(tmp_path)
    assert "350 kernels on rank 2" in messages(result, "lost-records")[0]
    assert causes(result) == [] and result.stragglers == []
    spoiled = set(truth.query("rank == 2")["step"][500:850])
    assert set(result.steady_steps.query("rank == 2")["step"]) == set(range(10)) - spoiled


@pytest.mark.parametrize("row", [20, 21, 150, 300])
def test_an_impossible_duration_hides_no_straggler(row, tmp_path):
    write_job(Job(dp=4, layers=2, slow_gpu={2: 1.3}), tmp_path, too_long={1: row})
    result = analyze(tmp_path)
    assert causes(result) == [("straggler", [2])] and "bad-events" in codes(result)
    assert result.ranks["window_ns"].max() < 300 * MS


def test_a_kernel_may_overlap_the_next_on_its_stream():
    kernels = [(GEMM, 0, 50 * MS), (GEMM, 40 * MS, 41 * MS), (GEMM, 60 * MS, 61 * MS)]
    assert trace_of(export("r", kernels)).origin.cut_kernels == 0


def pytorch_trace(calls, kernels):
    """Calls are (name, correlation), 10 µs apart. Kernels are given by their correlation."""
    events = [
        {
            "cat": "cuda_runtime",
            "name": name,
            "ts": 10 * place,
            "dur": 1,
            "args": {"correlation": number},
        }
        for place, (name, number) in enumerate(calls, 1)
    ]
    events += [
        {
            "cat": "kernel",
            "name": GEMM,
            "ts": 10 * number + 2,
            "dur": 5,
            "args": {"correlation": number},
        }
        for number in kernels
    ]
    Path("t.json").write_text(json.dumps({"traceEvents": events}))
    return "t.json"


@pytest.mark.parametrize(("is_captured", "is_lost"), [(False, True), (True, False)])
def test_pytorchs_launches_without_kernels(is_captured, is_lost):
    calls = [("cudaLaunchKernel", number) for number in range(1, 31)]
    if is_captured:
        calls[4], calls[24] = ("cudaStreamBeginCapture", 5), ("cudaStreamEndCapture", 25)
    result = analyze(pytorch_trace(calls, [1, 2, 3, 4, 26, 27, 28, 29, 30]))
    assert ("lost-records" in codes(result)) == is_lost


def test_a_process_without_kernels_is_a_missing_rank_and_shifts_no_other():
    kernels = [(GEMM, 10 * i, 10 * i + 5, 7, pid, pid) for pid in (1, 2, 3) for i in range(20)]
    sql(path := export("r", kernels), f"DELETE FROM {KERNEL} WHERE deviceId = 2")
    result = analyze(path)
    assert [rank for rank, *_ in numbering(result)] == [0, 2]
    assert "process 2 in r.sqlite" in messages(result, "lost-records")[0]
    assert "No report for rank 1." in messages(result, "missing-ranks")[0]


@pytest.mark.parametrize(("task", "is_missing"), [(0, False), (3, True)])
def test_slurms_task_count_needs_a_later_task(task, is_missing):
    result = analyze(export("r", ONE, env=["SLURM_NTASKS=8", f"SLURM_PROCID={task}"]))
    assert (result.summary["world_size"] == 8) == ("missing-ranks" in codes(result)) == is_missing
