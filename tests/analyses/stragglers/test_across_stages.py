from dataclasses import replace
from pathlib import Path

import pytest
from helpers import MS, analyze, causes, findings_of, named, run_job, shared, sql, true_gain_ns

from benchmarks.simulate import Job
from benchmarks.synthetic import KERNEL, write_job

JOB = Job(pp=4, layers=2, micro=6, steps=4, head=0.1)
PRODUCT = "sm90_xmma_gemm_bf16"


@pytest.mark.parametrize(
    ("changes", "ranks"),
    [
        ({"slow_gpu": {2: 1.4}}, [2]),
        ({"pp": 2, "slow_gpu": {0: 1.4}}, [0]),
        ({"tp": 2, "slow_gpu": {2: 1.4, 3: 1.4}}, [2, 3]),
        ({"slow_gpu": {1: 1.4, 2: 1.4}}, [1, 2]),
    ],
)
def test_a_slow_gpu_without_a_healthy_peer(changes, ranks):
    job = replace(JOB, **changes)
    write_job(job, Path("in"))
    result = analyze("in", what_if="no-straggler")
    assert causes(result) == [("straggler", ranks)]
    assert {(each["cause"], round(each["slowdown"], 1)) for each in result.stragglers} == {
        ("gpu", 1.4)
    }
    (finding,), (what_if,) = findings_of(result, "straggler"), result.summary["what_if"]
    assert finding["fix"] == "check-gpu" and finding["gain_ns"] <= finding["ceiling_ns"]
    true_ns = true_gain_ns(job, slow_gpu={})
    assert finding["gain_ns"] == what_if["gain_ns"] == pytest.approx(true_ns, rel=0.05)


def test_a_throttled_gpu_slows_only_its_products():
    (straggler,) = run_job(replace(JOB, slow_kernels={(1, PRODUCT): 1.3})).stragglers
    assert straggler["rank"] == 1 and "memory-bound" not in straggler["reason"]


def test_a_smaller_gpu_runs_other_products():
    write_job(replace(JOB, slow_gpu={2: 1.5}), Path("in"), form="sqlite")
    (report,) = Path("in").glob("*2.sqlite")
    sql(report, f"UPDATE StringIds SET value = 'another_gemm' WHERE value = '{PRODUCT}'")
    assert named(analyze("in")) == [(2, "gpu")]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"pp": 2, "step_spread": 0.2}, []),
        ({"head": 0.6}, [("slow-stage", [3])]),
        ({"stage_layers": {1: 4}}, [("slow-stage", [1])]),
    ],
)
def test_more_work_is_no_slow_gpu(changes, expected):
    result = run_job(replace(JOB, **changes))
    assert result.stragglers == [] and causes(result) == expected


def test_a_stage_can_have_both_more_work_and_a_slow_gpu():
    result = run_job(replace(JOB, stage_layers={1: 4}, slow_gpu={1: 1.5}))
    assert sorted(causes(result)) == [("slow-stage", [1]), ("straggler", [1])]
    evidence = findings_of(result, "slow-stage")[0]["evidence"]
    assert evidence["stage_ns"] == pytest.approx(2 * evidence["usual_stage_ns"], rel=0.05)


@pytest.mark.parametrize(
    "changes",
    [
        {"slow_gpu": {2: 1.11}},
        {"slow_gpu": {2: 1.6}, "slow_steps": (1, 2)},
        {"slow_host": {2: 20 * MS}},
        {"stage_widths": {2: 1.4}},
    ],
)
def test_what_is_neither_named_nor_cleared(changes):
    assert run_job(replace(JOB, **changes)).stragglers is None


def test_without_grids_a_slow_gpu_could_be_larger_layers():
    write_job(replace(JOB, slow_gpu={2: 1.5}), Path("in"), form="sqlite")
    for report in Path("in").glob("*.sqlite"):
        sql(report, f"UPDATE {KERNEL} SET gridX = 1")
    assert analyze("in").stragglers is None


def test_gpus_of_different_models_are_not_compared():
    write_job(replace(JOB, slow_gpu={2: 1.5}), Path("in"), form="sqlite")
    for rank, report in enumerate(sorted(Path("in").glob("*.sqlite"))):
        model = "A100" if rank == 2 else "H100"
        sql(report, f"CREATE TABLE TARGET_INFO_GPU AS SELECT {rank} AS id, '{model}' AS name")
    result = analyze("in")
    assert result.stragglers is None and causes(result) == [("slow-stage", [2])]


def test_a_real_slow_gpu_in_one_replica(newest_nsys):
    folder = shared("frameworks/megatron_pp4_dp2_slow_gpu5")
    reports = [folder / f"rank{rank}.nsys-rep" for rank in (1, 3, 5, 7)]
    result = analyze(reports, nsys_path=newest_nsys)
    assert named(result) == [(5, "gpu")] and result.findings[0]["fix"] == "check-gpu"
    assert result.stragglers[0]["cost_ns"] == pytest.approx(182 * MS, rel=0.15)  # over its peer


@pytest.mark.parametrize(
    "name", ["changes/titan_interleaved", "frameworks/megatron_pp4_long_stage"]
)
def test_real_healthy_gpus(name, newest_nsys):
    assert analyze(shared(name), nsys_path=newest_nsys).stragglers == []
