import pytest
from helpers import ALL_REDUCE, GEMM, MS, analyze, export, findings_of, run_job

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job


def test_overlap_slowdown(tmp_path):
    write_job(Job(dp=2, layers=8, micro=1, overlap_slowdown=1.3, bucket_bytes=2**27), tmp_path)
    result = analyze(tmp_path)
    assert result.summary["overlap"]["slowdown"] == pytest.approx(1.3, abs=0.02)
    assert any(
        finding["kind"] == "overlap" and "it pays" in finding["text"] for finding in result.findings
    )


def test_findings_of_the_sample(sample):
    assert [finding["fix"] for finding in sample.findings] == [
        "share-extra-work",
        "more-micro-batches",
        None,
        None,
    ]
    assert (
        sample.findings[0]["text"].startswith("Rank 5")
        and sample.stragglers[0]["kind"] == "more kernels"
    )
    # No fix of communication can beat the 1.5 s that rank 5 computes of a 2.05 s step.
    assert max(finding["ceiling_ns"] for finding in sample.findings[2:]) < 600 * MS
    assert {(entry["rank"], entry["state"]) for entry in sample.summary["outliers"]} == {
        (5, "compute"),
        (5, "communicate"),
    }


def test_what_costs_under_one_percent_is_left_out():
    kernels = [(GEMM, 0, 900), (ALL_REDUCE, 900, 995, 20), (GEMM, 999, 1000)]
    assert [finding["kind"] for finding in analyze(export("r", kernels)).findings] == ["unknown"]


def test_waiting_is_a_lower_bound_where_nothing_estimates_it():
    result = run_job(Job(tp=4, layers=2, slow_gpu={1: 1.02}), ranks=(0, 1), payloads=False)
    assert "at least" in findings_of(result, "tp")[0]["text"]
    assert result.summary["unseen_wait_ns"]["tp"] is None
