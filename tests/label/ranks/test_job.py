import shutil

import pytest
from helpers import (
    ONE,
    TRACE,
    analyze,
    codes,
    export,
    summary,
)

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job


def test_a_copy_counts_once():
    shutil.copy(export("in/a", ONE), "in/a (copy).sqlite")
    result = analyze("in")
    assert len(result.ranks) == 1 and "duplicate-report" in codes(result)


@pytest.mark.slow
@pytest.mark.parametrize(
    "other", [{"epoch": 10**10}, {"epoch": 10**12, "host": "far"}, {"env": ["WORLD_SIZE=4"]}]
)
def test_reports_of_two_jobs(host, other):
    export("in/rank0", ONE, env=["WORLD_SIZE=2"])
    export("in/rank1", ONE, **other)
    assert "different jobs" in host(TRACE, "--input", "in", "--output", "out").out
    assert summary("out")["stragglers"] is None and summary("out")["layout"] == {}


def test_halves_of_two_jobs_that_ran_at_once(tmp_path):
    for seed, ranks in enumerate([(0, 1), (2, 3)]):
        write_job(Job(tp=2, dp=2, steps=2, seed=seed), tmp_path, ranks=ranks)
    assert "different-jobs" in codes(analyze(tmp_path))
