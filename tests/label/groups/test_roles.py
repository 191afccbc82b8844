from dataclasses import replace

import pytest
from helpers import GEMM, analyze, codes, export

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job

JOBS = {
    "3d": Job(tp=4, pp=3, dp=2, layers=3, micro=5),
    "dp fastest": Job(tp=2, pp=2, dp=3, order="dp-pp-cp-tp", layers=2, micro=2),
    "sequence parallel, sharded optimizer": Job(
        tp=2, pp=2, dp=2, sequence_parallel=True, sharding="optimizer"
    ),
    "the same inline": Job(
        tp=2, dp=4, sequence_parallel=True, sharding="optimizer", inline=True, micro=1
    ),
    "fsdp": Job(dp=8, sharding="weights", layers=6, micro=1),
    "fsdp, tp, accumulation": Job(tp=2, dp=2, sharding="weights", layers=8, sequence_parallel=True),
    "ddp": Job(dp=3, layers=12, micro=1),
    "ddp without overlap": Job(tp=2, dp=2, overlap=False, micro=2),
    "one layer": Job(tp=2, pp=4, layers=1, micro=8),
    "experts": Job(tp=2, pp=2, dp=4, ep=4, layers=2, inline=True),
    "experts beside context": Job(cp=2, dp=4, ep=2, layers=2),
    "ring": Job(cp=4, pp=2, layers=2),
    "ulysses": Job(cp=2, tp=2, dp=2, context="ulysses"),
    "gathered context": Job(cp=2, tp=2, context="gather", sequence_parallel=True),
    "tied embeddings": Job(pp=4, dp=2, tied_embeddings=True, layers=2),
}


def layout_of(job):
    sizes = {"tp": job.tp, "pp": job.pp, "dp": job.dp * job.cp, "ep": job.ep, "cp": job.cp}
    return {role: size for role, size in sizes.items() if size > 1}


def labelled(result, truth):
    """The numbers of kernels with a wrong and with no label."""
    true = truth[truth["role"] != ""].groupby(["rank", "role"]).size()
    found = {
        (r["rank"], role): v["kernels"]
        for r in result.summary["ranks"]
        for role, v in r["roles"].items()
    }
    wrong = sum(
        max(count - true.get(key, 0), 0) for key, count in found.items() if key[1] != "unknown"
    )
    return wrong, sum(count for key, count in found.items() if key[1] == "unknown")


@pytest.mark.slow
@pytest.mark.parametrize("name", JOBS)
def test_generated_jobs(name, tmp_path):
    job = replace(JOBS[name], steps=3)
    truth = write_job(job, tmp_path)
    result = analyze(tmp_path)
    assert labelled(result, truth) == (0, 0)
    assert result.layout == layout_of(job)
    assert result.stragglers == [] and not codes(result)
    for rank in (0, job.world - 1):
        alone = analyze(tmp_path / f"rank{rank}_pqtdir")
        assert labelled(alone, truth)[0] == 0 and alone.layout.items() <= layout_of(job).items()
        assert labelled(alone, truth)[1] <= job.steps * job.tied_embeddings


@pytest.mark.slow
@pytest.mark.parametrize("name", JOBS)
def test_generated_jobs_without_nvtx(name, tmp_path):
    truth = write_job(job := replace(JOBS[name], steps=3), tmp_path, nvtx=False)
    result = analyze(tmp_path)
    wrong, unknown = labelled(result, truth)
    assert wrong == 0 and unknown <= 0.05 * (truth["role"] != "").sum()
    assert result.layout.items() <= layout_of(job).items()
    assert result.ranks["steps"].tolist() == [3] * job.world
    assert not result.stragglers


@pytest.mark.parametrize(
    ("job", "layout"),
    [
        (Job(pp=2, dp=4, tied_embeddings=True), None),
        (Job(pp=2, dp=4, tied_embeddings=True), "pp=2,dp=4"),
        (Job(tp=2, cp=2, context="gather", sequence_parallel=True, inline=True), None),
    ],
)
def test_what_streams_cannot_tell_apart_is_unknown(job, layout, tmp_path):
    truth = write_job(replace(job, steps=3, layers=2), tmp_path, nvtx=False)
    wrong, unknown = labelled(analyze(tmp_path, layout=layout), truth)
    assert wrong == 0 and unknown > 0


def test_old_nccl_calls_everything_send_recv():
    kernels = []
    for step in range(4):
        at = step * 10_000_000
        kernels += [
            (name, at + i * 500_000, at + i * 500_000 + 400_000)
            for i, name in enumerate([GEMM, "layer_norm"] * 9)
        ]
        buckets = range(at + 5_000_000, at + 9_000_000, 1_000_000)
        kernels += [
            ("ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t", t, t + 300_000, 20) for t in buckets
        ]
    assert list(analyze(export("r", kernels)).summary["ranks"][0]["roles"]) == ["unknown"]


@pytest.mark.parametrize(
    "name",
    ["3d", "dp fastest", "experts", "experts beside context", "ring", "ulysses", "tied embeddings"],
)
def test_a_true_layout_confirms(name, tmp_path):
    truth = write_job(job := replace(JOBS[name], steps=2), tmp_path)
    sizes = {role: getattr(job, role) for role in ("tp", "pp", "dp", "ep", "cp")}
    result = analyze(tmp_path, layout=sizes, rank_order=job.order)
    assert (
        labelled(result, truth) == (0, 0) and not codes(result) and result.layout == layout_of(job)
    )
    assert set(result.communicators.query("role != 'other'")["confidence"]) == {"high"}
