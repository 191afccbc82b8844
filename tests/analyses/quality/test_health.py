import json
from pathlib import Path

from helpers import DATA, GEMM, JOB, ONE, SAMPLE, analyze, codes, export, run_job


def test_unmatched_kernels_are_reported(sample):
    result = run_job(JOB, lost={1: slice(100, 900)})
    assert "unmatched" in codes(result) - codes(sample)
    assert "unmatched" not in codes(analyze(DATA / "pytorch"))  # its missing ranks explain those


def test_only_nsys_users_are_told_to_record_nvtx():
    events = [{"cat": "kernel", "name": GEMM, "ts": 1, "dur": 10}]
    Path("t.json").write_text(json.dumps({"traceEvents": events}))
    assert "no-nvtx" in codes(analyze(export("r", ONE))) - codes(analyze("t.json"))


def test_with_ranks_missing_the_size_of_the_job_is_only_known_if_recorded():
    assert analyze(SAMPLE / "rank3.sqlite").summary["world_size"] == 8
    assert analyze(export("rank3", ONE)).summary["world_size"] is None
