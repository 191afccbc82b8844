"""Matching, clocks, waits, bandwidth and stragglers against generated jobs whose true values are known."""

import shutil
from dataclasses import replace

import pytest
from helpers import ALL_REDUCE, GEMM, analyze, codes, export, sql

from benchmarks.simulate import Job
from benchmarks.synthetic import KERNEL, write_job

JOB = Job(tp=2, pp=2, dp=2, layers=2)
MS = 10**6


def true_waits(truth):
    return truth[truth["role"] != ""].groupby(["rank", "role"])["wait"].sum().to_dict()


def found_waits(result):
    return {(r["rank"], role): v["wait_ns"] for r in result.summary["ranks"] for role, v in r["roles"].items()}


def named(result):
    return [(entry["rank"], entry["cause"]) for entry in result.stragglers]


@pytest.mark.parametrize(
    "job", [replace(JOB, pp=4, micro=6), Job(cp=4, dp=2, ep=2, layers=2), Job(dp=4, sharding="weights", jitter=0.2)]
)
def test_wait_and_bandwidth_are_exact(job, tmp_path):
    truth = write_job(job, tmp_path, ranks_per_host=99)
    result = analyze(tmp_path)
    assert found_waits(result) == true_waits(truth)
    assert result.summary["matched_share"] == 1
    large = result.bandwidth.query("bytes > 1e6")
    assert len(large) and large["busbw_gb_s"].tolist() == pytest.approx([job.bus_gb_s] * len(large), rel=1e-3)
    bubbles = truth.query("role == 'pp'").groupby("stage")["wait"].sum() / job.steps / (job.world / job.pp)
    assert [b["bubble_ns"] for b in result.summary["bubble"]] == pytest.approx(bubbles.tolist(), rel=1e-3)


@pytest.mark.parametrize("step_ranges", [True, False])
def test_clocks_without_a_world_wide_collective(step_ranges, tmp_path):
    errors = {0: 0, 1: 2_500 * MS, 2: -7_000 * MS, 3: 300_000}
    truth = write_job(
        replace(JOB, end_jitter_ns=4000), tmp_path, ranks_per_host=2, clock_error_ns=errors, step_ranges=step_ranges
    )
    result = analyze(tmp_path)
    assert result.ranks["clock_offset_ns"].tolist() == pytest.approx([-errors[r // 2] for r in range(8)], abs=4000)
    assert 0 < result.summary["clock_residual_ns"] <= 4000
    assert found_waits(result) == pytest.approx(true_waits(truth), rel=0.02, abs=50_000)
    assert named(result) == [] and result.ranks["start_ns"].max() < 20 * MS


@pytest.mark.parametrize("errors", [{}, {1: 4_000 * MS}])
def test_captures_that_start_at_different_points(errors, tmp_path):
    late = {1: 41 * MS, 2: 77 * MS, 4: 130 * MS, 7: 9 * MS}
    job = replace(JOB, steps=8, slow_gpu={2: 1.2})
    truth = write_job(job, tmp_path, late_start_ns=late, ranks_per_host=4, clock_error_ns=errors)
    result = analyze(tmp_path)
    assert 0.6 < result.summary["matched_share"] < 1
    last = result.steps[result.steps["step"] == result.steps["step"].max()].set_index("rank")
    for (rank, role), wait in true_waits(truth.query("step == 7")).items():
        assert last.loc[rank, f"{role}_wait_ns"] == pytest.approx(wait, abs=1000)
    assert named(result) == [(2, "gpu")]


def test_a_lost_record_leaves_one_collective_unmatched(tmp_path):
    truth = write_job(Job(tp=2, layers=2), tmp_path, form="sqlite")
    lost = truth.query("rank == 1 and role == 'tp'").iloc[70]
    sql(tmp_path / "rank1.sqlite", f"DELETE FROM {KERNEL} WHERE start = {lost['start']}")
    result = analyze(tmp_path)
    table = result.communicators.query("role == 'tp'").iloc[0]
    assert table["kernels"] - table["matched"] == 1
    assert found_waits(result)[1, "tp"] == true_waits(truth)[1, "tp"] - lost["wait"]


def test_a_buffered_send_is_no_wait_no_clock_and_no_bandwidth(tmp_path):
    for rank, (call, delay) in enumerate([("ncclSend", 0), ("ncclRecv", 3 * MS)]):
        times = [delay + 10 * MS * i for i in range(1, 7)]
        kernels = [(GEMM, 0, 1), *(("ncclDevKernel_SendRecv", t, t + MS, 20) for t in times), (GEMM, 99 * MS, 100 * MS)]
        fields = {"NCCL communicator ID": 9, "Message size [bytes]": 2**20, "Peer rank": 1 - rank}
        for folder, host in (("one", "a"), ("two", "ab"[rank])):
            export(f"{folder}/rank{rank}", kernels, [(call, t - 1, t + 1, fields) for t in times], host=host)
    result = analyze("one", pp_streams=20)
    assert found_waits(result) == {(0, "pp"): 0, (1, "pp"): 0} and result.bandwidth.empty
    assert [rank["clock_offset_ns"] for rank in analyze("two").summary["ranks"]] == [0, None]


def test_communicators_that_start_in_opposite_order(tmp_path):
    for rank in (0, 1):
        calls = [
            (c, 10 * MS * i + MS * (c == 1 + rank), 10 * MS * i + (2 + c) * MS) for i in range(1, 5) for c in (1, 2)
        ]
        ranges = [("ncclAllReduce", start - 1, start + 1, {"NCCL communicator ID": c}) for c, start, _ in calls]
        export(f"rank{rank}", [(ALL_REDUCE, start, end, 20 + c) for c, start, end in calls], ranges)
    waits = found_waits(analyze(tmp_path, tp_streams=21, dp_streams=22))
    assert waits == {(0, "tp"): 0, (0, "dp"): 4 * MS, (1, "tp"): 4 * MS, (1, "dp"): 0}


@pytest.mark.parametrize(
    ("job", "rank"),
    [(JOB, 5), (Job(dp=2, layers=2), 1), (Job(tp=4, pp=2, dp=2, layers=2, jitter=0.03, end_jitter_ns=5000), 2)]
    + [(Job(tp=2, pp=4, dp=4, ep=2, layers=2), rank) for rank in (5, 12, 31)]
    + [(Job(pp=4, dp=2, layers=2), rank) for rank in (0, 5)]
    + [(Job(dp=8, sharding="weights", micro=1), 6), (Job(tp=8, layers=2, steps=3), 0)],
)
def test_five_percent_slower_is_found(job, rank, tmp_path):
    truth = write_job(replace(job, slow_gpu={rank: 1.05}), tmp_path)
    (found,) = analyze(tmp_path).stragglers
    busy = truth.query("rank == @rank and role == ''").eval("end - start").sum() / job.steps
    assert (found["rank"], found["cause"], found["kind"], found["persistent"]) == (rank, "gpu", "slower kernels", True)
    assert found["kernels"][0]["name"] == "sm90_xmma_gemm_bf16"
    assert found["cost_ns"] == pytest.approx(busy * 0.05 / 1.05, rel=0.15)


@pytest.mark.parametrize("seed", range(8))
def test_nobody_is_named_in_a_healthy_job(seed, tmp_path):
    job = replace(JOB, dp=1 + seed % 3, steps=2 + seed % 4, jitter=[0.003, 0.05, 0.15, 0.25][seed // 2], seed=seed)
    write_job(job, tmp_path)
    assert analyze(tmp_path).stragglers == []


def test_a_slow_host_in_some_steps(tmp_path):
    write_job(replace(JOB, slow_host={3: 30 * MS}, slow_steps=(2, 4)), tmp_path)
    result = analyze(tmp_path)
    (found,) = result.stragglers
    assert (found["rank"], found["cause"], found["slow_steps"], found["persistent"]) == (3, "host", 2, False)
    assert found["cost_ns"] == pytest.approx(10 * MS, rel=0.01)
    assert any("Rank 3" in finding["text"] and "2 of 6 steps" in finding["text"] for finding in result.findings)


def test_two_stragglers_come_costliest_first(tmp_path):
    write_job(Job(tp=2, dp=4, layers=2, slow_gpu={1: 1.2, 6: 1.5}), tmp_path)
    assert named(analyze(tmp_path))[0] == (6, "gpu")
    assert set(named(analyze(tmp_path))) <= {(6, "gpu"), (1, "gpu")}


def test_a_culprit_that_was_not_recorded(tmp_path):
    write_job(replace(JOB, slow_gpu={5: 1.5}), tmp_path)
    shutil.rmtree(tmp_path / "rank5_pqtdir")
    result = analyze(tmp_path)
    assert named(result) == [] and result.ranks["rank"].tolist() == [0, 1, 2, 3, 4, 6, 7]
    assert "may be among them" in next(w["message"] for w in result.warnings if w["code"] == "missing-ranks")
    assert found_waits(result)[4, "tp"] is None


def test_a_straggler_without_ids(tmp_path):
    write_job(replace(JOB, slow_gpu={5: 1.3}), tmp_path, nvtx=False)
    result = analyze(tmp_path)
    assert named(result) == [(5, "gpu")] and "no-nvtx" in codes(result)
    assert analyze(tmp_path, layout="tp=2,pp=2,dp=2").summary["matched_share"] > result.summary["matched_share"]


def test_overlap_slowdown(tmp_path):
    write_job(Job(dp=2, layers=8, micro=1, overlap_slowdown=1.3, bucket_bytes=2**27), tmp_path)
    result = analyze(tmp_path)
    assert result.summary["overlap"]["slowdown"] == pytest.approx(1.3, abs=0.02)
    assert any(finding["kind"] == "overlap" and "it pays" in finding["text"] for finding in result.findings)


def test_findings_of_the_demo(demo):
    costs = [finding["cost_ns"] for finding in demo.findings]
    assert len(costs) == 5 and costs == sorted(costs, reverse=True)
    assert demo.findings[0]["text"].startswith("Rank 5") and demo.stragglers[0]["kind"] == "more kernels"
    # No fix of communication can beat the 1.5 s that rank 5 computes of a 2.05 s step.
    assert max(finding["ceiling_ns"] for finding in demo.findings[1:]) < 600 * MS
    assert {(entry["rank"], entry["state"]) for entry in demo.summary["outliers"]} == {
        (5, "compute"),
        (5, "communicate"),
    }


def test_a_slow_host_without_launches_or_behind_a_copy(tmp_path):
    truth = write_job(replace(JOB, slow_host={3: 30 * MS}), tmp_path, form="sqlite")
    place = f"3 AS deviceId, {1 << 48 | 1003 << 24} AS globalPid"
    starts = truth.query("rank == 3").groupby("step")["start"].min()
    copies = " UNION ".join(f"SELECT {t - 30 * MS} AS start, {t} AS end, {place}" for t in starts)
    sql("rank3.sqlite", f"CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY AS {copies}")
    assert [(entry["rank"], entry["kind"]) for entry in analyze(tmp_path).stragglers] == [(3, "copies")]
    for path in tmp_path.glob("*.sqlite"):
        sql(path, "DROP TABLE CUPTI_ACTIVITY_KIND_RUNTIME")
    assert named(analyze(tmp_path)) == [(3, "host")]


def test_a_slow_host_without_nvtx(tmp_path):
    write_job(replace(JOB, steps=3, slow_host={4: 30 * MS}), tmp_path, nvtx=False)
    assert named(analyze(tmp_path)) == [(4, "host")]
