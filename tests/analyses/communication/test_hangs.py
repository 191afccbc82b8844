from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import JOB, MS, TRACE, analyze, causes, codes, lockstep, sql

from benchmarks.simulate import Job
from benchmarks.synthetic import KERNEL, RUNTIME, write_job

STOP_NS = 100_000 * MS


def hung(job, absent, stop_ns=STOP_NS, **capture):
    """That rank never begins the last step."""
    job = replace(job, pauses={(absent, job.steps - 1): 2 * STOP_NS})
    write_job(job, Path("in"), stop_ns=dict.fromkeys(range(job.world), stop_ns), **capture)
    return "in"


@pytest.mark.slow
@pytest.mark.parametrize("aborts", [True, False])
@pytest.mark.parametrize("nvtx", [True, False])
@pytest.mark.parametrize(("job", "absent"), [(Job(dp=4, layers=2), 3), (JOB, 0), (JOB, 5)])
def test_who_never_arrived(job, absent, nvtx, aborts):
    result = analyze(hung(job, absent, aborts=aborts, nvtx=nvtx))
    assert causes(result) == [("hang", [absent])] and result.findings[0]["kind"] == "hang"
    assert result.findings[0]["cost_ns"] == pytest.approx(STOP_NS, rel=0.01)
    assert "lost-records" not in codes(result) and result.metrics["latency"] < 50


def test_the_collective_and_who_is_in_it(command):
    done = command(
        TRACE,
        "--input",
        hung(Job(dp=4, layers=2), 1),
        "--fail-if",
        "speedup<0.9",
        "--baseline",
        "in",
    )
    text = " ".join(done.out.split())
    assert "Hang: at rank 1" in text and "hangs in all_reduce on the DP communicator" in text
    assert "ranks 0, 2-3 are in it for 99.9 s" in text
    assert done.status == 3 and "the job hangs" in done.err


def test_a_culprit_without_a_report():
    result = analyze(hung(Job(dp=4, layers=2), 1, aborts=True, ranks=(0, 2, 3)))
    assert causes(result) == [("hang", [])] and "is unknown" in result.findings[0]["text"]


@pytest.mark.parametrize("aborts", [True, False])
def test_a_capture_that_stops_in_an_ordinary_wait_is_no_hang(aborts):
    assert causes(analyze(hung(Job(dp=4, layers=2), 1, stop_ns=400 * MS, aborts=aborts))) == []


@pytest.mark.parametrize("ranks", [None, (0, 2, 3)])
def test_a_rank_that_arrives_in_the_end_only_stalls(ranks, tmp_path):
    write_job(Job(dp=4, layers=2, pauses={(1, 5): 30_000 * MS}), tmp_path, ranks=ranks)
    assert causes(analyze(tmp_path)) == [("stall", [] if ranks else [1])]


def test_a_hang_after_the_end_that_was_asked_for():
    assert causes(analyze(hung(Job(dp=4, layers=2), 1), end="50ms")) == []


def test_records_that_break_off_with_the_launch():
    hung(Job(dp=4, layers=2, overlap=False), 1, form="sqlite")
    for report in Path("in").iterdir():
        sql(report, f"DELETE FROM {RUNTIME} WHERE correlationId = 0")
    first = analyze("in", output="out").findings[0]
    assert (first["kind"], first["ranks"], first["cost_ns"]) == ("hang", [1], None)
    assert "seems to hang" in first["text"]


@pytest.mark.parametrize(("work_follows", "kind"), [(False, "hang"), (True, "stall")])
def test_all_ranks_in_one_long_transfer(work_follows, kind):
    lockstep("in", np.full((2, 6, 2), 20.0))
    for report in Path("in").iterdir():
        last = f"(SELECT max(start) FROM {KERNEL} WHERE streamId = 20)"
        script = f"UPDATE {KERNEL} SET start = start + 9e9 * (start > {last}), end = end + 9e9 "
        script += f"WHERE start >= {last};"
        if not work_follows:
            script += f"DELETE FROM {KERNEL} WHERE start > {last}"
        sql(report, script)
    assert causes(analyze("in")) == [(kind, [])]
