from dataclasses import replace

import pytest
from helpers import JOB, MS, analyze, found_waits, named, true_waits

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
