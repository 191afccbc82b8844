import pytest
from helpers import ALL_REDUCE, MS, analyze, calls_export


@pytest.fixture
def four_ranks(tmp_path):
    """Each all-reduce moves 8 MB in 1 ms."""
    size = {"Message size [bytes]": 8 * 10**6}
    calls = [(t, t + MS, "ncclAllReduce", size) for t in range(MS, 50 * MS, 10 * MS)]
    return [calls_export(rank, ALL_REDUCE, calls, env=["WORLD_SIZE=4"]) for rank in range(4)]


def test_bandwidth_needs_all_members(four_ranks):
    result = analyze(four_ranks)
    assert result.bandwidth[["algbw_gb_s", "busbw_gb_s"]].to_numpy().tolist() == [[8, 12]]
    assert result.metrics["bus_bandwidth"] == 12
    assert analyze(four_ranks[:3]).bandwidth["busbw_gb_s"].isna().tolist() == [True]


def test_only_kernels_within_the_window_count(four_ranks):
    (row,) = analyze(four_ranks, start="15ms", end="35ms").communicators.itertuples()
    assert (row.kernels, row.duration_ns, row.bytes) == (8, 8 * MS, 64 * 10**6)


@pytest.mark.parametrize("operation", ["Gather", "Scatter"])
def test_a_gathers_payload_is_one_ranks_part(operation):
    size = {"Message size [bytes]": 2 * 10**6}
    calls = [(t, t + MS, f"nccl{operation}", size) for t in range(MS, 50 * MS, 10 * MS)]
    files = [calls_export(rank, "ncclDevKernel_SendRecv", calls) for rank in range(4)]
    (row,) = analyze(files).bandwidth.itertuples()
    assert (row.operation, row.bytes) == (operation.lower(), 8 * 10**6)
    assert (row.algbw_gb_s, row.busbw_gb_s) == (8, 6)
