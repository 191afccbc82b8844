import pytest
from helpers import ALL_REDUCE, MS, analyze, calls_export

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job

TIMES = range(MS, 50 * MS, 10 * MS)


@pytest.mark.parametrize(("second_host", "share"), [("a", 1), ("b", 0)])
def test_nothing_is_matched_between_clocks_that_nothing_ties(second_host, share, tmp_path):
    for rank, (name, host) in enumerate([("ncclSend", "a"), ("ncclRecv", second_host)]):
        calls = [(t, t + MS, name, {"Peer rank": 1 - rank}) for t in TIMES]
        calls_export(rank, "ncclDevKernel_SendRecv", calls, host=host)
    assert analyze(tmp_path).summary["matched_share"] == share


@pytest.mark.parametrize(("second_size", "share"), [(2, 1), (4, 0)])
def test_nothing_is_matched_between_jobs(second_size, share, tmp_path):
    for rank, size in enumerate([2, second_size]):
        calls = [(t, t + MS, "ncclAllReduce", {}) for t in TIMES]
        calls_export(rank, ALL_REDUCE, calls, env=[f"WORLD_SIZE={size}"])
    assert analyze(tmp_path).summary["matched_share"] == share


@pytest.mark.parametrize(("name", "share"), [("ncclAlltoAll", 1), ("ncclAllReduce", 0)])
def test_only_an_all_to_all_may_differ_in_size(name, share, tmp_path):
    for rank in (0, 1):
        calls = [(t, t + MS, name, {"Message size [bytes]": 4096 << rank}) for t in TIMES]
        calls_export(rank, "ncclDevKernel_Generic", calls)
    assert analyze(tmp_path).summary["matched_share"] == share


@pytest.mark.parametrize("ranks", [(0, 1), (1, 2), (2, 3)])
def test_two_stages_of_a_longer_pipeline_find_each_other(ranks, tmp_path):
    write_job(job := Job(pp=4, layers=2, steps=2), tmp_path, ranks=ranks)
    (pipeline,) = analyze(tmp_path).communicators.query("role == 'pp'").itertuples()
    # Each micro-batch crosses the link twice, and a kernel can carry a message each way.
    assert 2 * job.micro * job.steps <= pipeline.matched <= 4 * job.micro * job.steps
