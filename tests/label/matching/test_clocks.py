from dataclasses import replace

import numpy as np
import pytest
from helpers import ALL_REDUCE, JOB, MS, analyze, codes, export, found_waits, named, true_waits

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job


@pytest.mark.parametrize("step_ranges", [True, False])
def test_clocks_without_a_world_wide_collective(step_ranges, tmp_path):
    errors = {0: 0, 1: 2_500 * MS, 2: -7_000 * MS, 3: 300_000}
    truth = write_job(
        replace(JOB, end_jitter_ns=4000),
        tmp_path,
        ranks_per_host=2,
        clock_error_ns=errors,
        step_ranges=step_ranges,
    )
    result = analyze(tmp_path)
    assert result.ranks["clock_offset_ns"].tolist() == pytest.approx(
        [-errors[r // 2] for r in range(8)], abs=4000
    )
    assert 0 < result.summary["clock_residual_ns"] <= 4000
    assert found_waits(result) == pytest.approx(true_waits(truth), rel=0.02, abs=50_000)
    assert named(result) == [] and result.ranks["start_ns"].max() < 20 * MS


def two_clocks(later_ns, **more):
    """The second rank's all-reduces end that much later than the first's."""
    for rank in (0, 1):
        times = [
            (10 * MS * i, 10 * MS * i + MS + rank * int(ns)) for i, ns in enumerate(later_ns, 1)
        ]
        ranges = [("ncclAllReduce", t - 1, t + 1, {"NCCL communicator ID": 1}) for t, _ in times]
        export(
            f"in/rank{rank}",
            [(ALL_REDUCE, *pair) for pair in times],
            ranges,
            host=f"h{rank}",
            **more,
        )
    return analyze("in").ranks["clock_offset_ns"].tolist()


def test_the_offset_is_the_median_of_all_collectives():
    later_ns = np.random.default_rng(0).integers(20_000, 40_000, 301)
    assert two_clocks(later_ns) == [0, -np.median(later_ns)]


def test_a_small_offset_between_unnamed_hosts_is_noise():
    later_ns = np.random.default_rng(0).integers(20_000, 40_000, 301)
    assert two_clocks(later_ns, TARGET_INFO_SYSTEM_ENV=None) == [0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("ppm", [20, -20, 300])
def test_drift_between_two_stages_over_a_minute(ppm, tmp_path):
    job = Job(pp=2, layers=2, steps=100, slow_gpu={0: 24, 1: 24}, end_jitter_ns=2000)
    truth = write_job(job, tmp_path, ranks_per_host=1, drift_ppm={1: ppm}, step_ranges=False)
    result = analyze(tmp_path)
    assert result.ranks["window_ns"].min() > 60_000 * MS
    assert result.ranks["clock_drift_ppm"].tolist() == pytest.approx([0, -ppm], rel=0.01)
    assert result.summary["clock_residual_ns"] < 3000 and result.summary["matched_share"] == 1
    assert found_waits(result) == pytest.approx(true_waits(truth), rel=0.002, abs=MS)


@pytest.mark.slow
def test_drift_of_many_gaps_between_collectives(tmp_path):
    job = Job(tp=2, layers=8, steps=60, end_jitter_ns=1000)
    capture = {"ranks_per_host": 1, "clock_error_ns": {1: 900 * MS}, "drift_ppm": {1: 450}}
    truth = write_job(job, tmp_path, **capture)
    result = analyze(tmp_path)
    assert result.summary["matched_share"] == 1
    assert found_waits(result) == pytest.approx(true_waits(truth), rel=0.1, abs=5000)


def test_noise_is_no_drift(tmp_path):
    write_job(replace(JOB, end_jitter_ns=20_000), tmp_path, ranks_per_host=2)
    assert not analyze(tmp_path).ranks["clock_drift_ppm"].any()


@pytest.mark.parametrize("step_ranges", [True, False])
def test_hosts_that_recorded_different_steps_get_no_offset(step_ranges, tmp_path):
    truth = write_job(job := Job(dp=4, steps=11), tmp_path / "whole")
    edges = truth.groupby("step")["start"].min()
    capture = {
        "stop_ns": dict.fromkeys((0, 1), edges[5]),
        "late_start_ns": dict.fromkeys((2, 3), edges[6] - 1000),
    }
    write_job(job, tmp_path / "in", ranks_per_host=2, step_ranges=step_ranges, **capture)
    result = analyze("in")
    assert result.ranks["clock_offset_ns"].isna().tolist() == [False, False, True, True]
    assert result.summary["matched_share"] == 0 and "different-steps" in codes(result)


@pytest.mark.parametrize("ppm", [20, -20])
@pytest.mark.parametrize("waits", ["ncclSend", "ncclRecv"])
def test_drift_that_no_collective_shows_leaves_messages_paired(waits, ppm, tmp_path):
    """Only start-up has collectives. Then one side waits 143 ms for each of 200 messages."""
    for rank, name in enumerate(("ncclSend", "ncclRecv")):
        barriers = [(i * i * MS, i * i * MS + 50_000, "ncclAllReduce") for i in (1, 2, 3)]
        early_ns = 143 * MS * (name == waits)
        exchanges = [
            (t - early_ns, t + 200_000, name) for t in range(320 * MS, 64_001 * MS, 320 * MS)
        ]
        kernels, ranges = [], []
        for start, end, call in barriers + exchanges:
            start_ns, end_ns = (round(t * (1 + rank * ppm / 1e6)) for t in (start, end))
            is_message = call == name
            kernels.append(
                ("ncclDevKernel_SendRecv" if is_message else ALL_REDUCE, start_ns, end_ns)
            )
            payload = {"Peer rank": 1 - rank, "Message size [bytes]": 2**22} if is_message else {}
            ranges.append(
                (
                    call,
                    start_ns - 1,
                    start_ns + 1,
                    {"NCCL communicator ID": 1 + is_message} | payload,
                )
            )
        export(f"rank{rank}", kernels, ranges, host=f"node{rank}")
    result = analyze(tmp_path)
    assert result.summary["matched_share"] == 1
    assert sum(found_waits(result).values()) == pytest.approx(200 * 143 * MS, rel=0.01)
