from dataclasses import replace

import numpy as np
import pytest
from helpers import ALL_REDUCE, JOB, MS, analyze, export, found_waits, named, true_waits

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
