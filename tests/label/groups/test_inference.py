"""The layout of a job of which only some ranks were recorded."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import SAMPLE, analyze, run_job, shared, sql

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job

SMALL = Job(layers=1, micro=8, steps=3)


def stages(result):
    return dict(zip(result.ranks["rank"], result.ranks["stage"]))


@pytest.mark.parametrize("rank", [0, 5, 10, 15])
@pytest.mark.parametrize(("pp", "dp"), [(2, 8), (4, 4), (8, 2)])
def test_one_rank_shows_the_pipelines_depth(pp, dp, rank):
    result = run_job(replace(SMALL, pp=pp, dp=dp), ranks=(rank,))
    is_last = rank // dp == pp - 1
    if (is_last or (pp, rank) == (8, 0)) and not result.layout:
        # A last stage is the same at any depth. So is one that has no time to alternate.
        assert result.summary["next_capture"]["ranks"] is None
    else:
        assert result.layout == {"pp": pp, "dp": dp} and stages(result) == {rank: rank // dp}
        assert result.summary["inferred_roles"] == ["pp", "dp"]
        assert result.summary["job"]["micro_batches"] == 8


def test_what_stays_open_is_left_out():
    result = run_job(replace(SMALL, tp=2, pp=4, dp=4), ranks=(0,))
    assert result.layout == {"pp": 4}  # TP 2 x DP 4, or TP 4 x DP 2


def test_two_groups_tell_tps_size():
    result = run_job(replace(SMALL, tp=4, dp=8, micro=1), ranks=tuple(range(8)))
    assert result.layout == {"tp": 4, "dp": 8}
    sizes = result.communicators.query("role != 'other'").groupby("role")["size"].unique()
    assert sizes.map(list).to_dict() == {"tp": [4], "dp": [8]}


@pytest.mark.parametrize("seed", range(12))
def test_no_subset_of_ranks_gets_a_wrong_size(seed):
    random = np.random.default_rng(seed)
    tp, pp, dp = random.choice([1, 2, 3, 4], 3).tolist()
    order = ["tp-cp-dp-pp", "tp-cp-pp-dp", "pp-tp-cp-dp"][seed % 3]
    job = replace(SMALL, tp=tp, pp=pp, dp=dp + (tp * pp == 1), order=order, micro=6)
    count = random.integers(1, min(job.world, 6))
    result = run_job(job, ranks=tuple(random.choice(job.world, count, replace=False).tolist()))
    assert result.layout.items() <= {"tp": job.tp, "pp": job.pp, "dp": job.dp}.items()


def test_rank_0_shows_the_depth_without_the_worlds_size(tmp_path):
    write_job(replace(SMALL, pp=4, dp=2), tmp_path, ranks=(0,), form="sqlite")
    (path,) = tmp_path.glob("*.sqlite")
    for table in ("META_DATA_CAPTURE", "TARGET_INFO_SYSTEM_ENV"):
        sql(path, f"CREATE TABLE IF NOT EXISTS {table} (name, value)")
        sql(path, f"UPDATE {table} SET value = replace(value, 'WORLD_SIZE', 'OTHER')")
    result = analyze(path)
    assert (result.layout, result.summary["world_size"]) == ({"pp": 4}, None)
    assert result.what_if("micro-batches=16")["step_ns"] > result.summary["step_ns"]
    assert result.summary["next_capture"]["ranks"] is None


def test_a_real_job_with_a_rank_missing(sample):
    result = analyze([SAMPLE / f"rank{rank}.sqlite" for rank in range(1, 8)])
    assert result.layout == sample.layout and stages(result).items() < stages(sample).items()


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("frameworks/megatron_tp2_ep4", {"tp": 2, "dp": 4, "ep": 4}),  # by the sizes of its calls
        ("frameworks/megatron_pp4_dp2_slow_gpu5", {"pp": 4, "dp": 2}),
        ("changes/titan_zbv", {"pp": 4}),
        ("recorded/tp2_dp4_ep2", {}),
    ],
)
def test_rank_0_of_real_jobs(name, layout, newest_nsys):
    assert analyze(sorted(shared(name).glob("*rank0.*")), nsys_path=newest_nsys).layout == layout
