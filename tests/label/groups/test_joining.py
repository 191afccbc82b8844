"""Members without communicator IDs."""

from dataclasses import replace

import pytest
from helpers import ALL_REDUCE, GEMM, MS, analyze, codes, export, found_waits, sql, true_waits

from benchmarks.simulate import Job
from benchmarks.synthetic import KERNEL, write_job

JOB = Job(tp=2, dp=4, layers=3, micro=2, steps=4, jitter=0.05, end_jitter_ns=2000)


@pytest.mark.parametrize("error_ns", [0, 700_000, 3 * 10**9])
def test_members_are_found_across_hosts(error_ns, tmp_path):
    errors = {1: error_ns, 2: -error_ns, 3: error_ns // 3}
    truth = write_job(JOB, tmp_path, nvtx=False, ranks_per_host=2, clock_error_ns=errors)
    result = analyze(tmp_path)
    assert result.layout == {"tp": 2, "dp": 4} and result.summary["matched_share"] > 0.95
    true, found = true_waits(truth), found_waits(result)
    for key in [(rank, role) for rank in range(8) for role in ("tp", "dp")]:
        assert found[key] == pytest.approx(true[key], rel=0.1, abs=50_000)


def test_a_lost_record_does_not_part_the_members(tmp_path):
    write_job(JOB, tmp_path, nvtx=False, form="sqlite")
    on_tp_stream = f"SELECT rowid FROM {KERNEL} WHERE streamId = 24"
    sql("rank2.sqlite", f"DELETE FROM {KERNEL} WHERE rowid = ({on_tp_stream} LIMIT 1 OFFSET 40)")
    result = analyze(tmp_path)
    assert result.layout == {"tp": 2, "dp": 4} and result.summary["matched_share"] > 0.95


def test_where_timing_may_have_erred_there_is_no_size_but_a_warning(tmp_path):
    write_job(replace(JOB, ep=2), tmp_path, nvtx=False)
    result = analyze(tmp_path)
    assert result.layout == {} and "members-by-timing" in codes(result)
    assert "members-by-timing" not in codes(analyze(tmp_path, layout="tp=2,dp=4,ep=2"))


def unexplained(rank, ranges=(), epoch=0, world=4):
    """Short gathers that say nothing of their role. Rank 1 arrives 0.2 ms late at every other."""
    kernels = []
    for call in range(12):
        end = (call * 10 + call * call % 7 + 5) * MS
        length = 300_000 - 200_000 * (rank == 1 and call % 2)
        kernels += [(GEMM, end - 3 * MS, end - 2 * MS), ("ncclAllGather", end - length, end, 20)]
    return export(f"rank{rank}", kernels, ranges, [f"WORLD_SIZE={world}"], epoch)


def test_reports_of_one_host_whose_clocks_differ_by_a_millisecond():
    result = analyze([unexplained(rank, epoch=rank * 450_000) for rank in range(4)])
    assert result.summary["matched_share"] == 1
    assert result.ranks["clock_offset_ns"].tolist() == [0, -450_000, -900_000, -1_350_000]
    assert list(found_waits(result).values()) == [1_200_000, 0, 1_200_000, 1_200_000]


def test_a_layout_of_one_axis_gives_the_members_and_the_role():
    result = analyze([unexplained(rank, world=64) for rank in range(3)], layout="dp=64")
    (row,) = result.communicators.itertuples()
    assert (row.role, row.size, row.members_by, row.matched) == ("dp", 64, "layout", 36)


@pytest.mark.parametrize(
    ("more", "size"),
    [((), 64), ([("ncclCommSplit", 6, 7)], None), ([("ncclAllGather", 0, 1)], None)],
)
def test_an_init_payload_gives_the_size_if_no_other_can_be_meant(more, size):
    def init(rank):
        return [("ncclCommInitRank", 3, 4, {"No. of ranks": 64, "Rank": rank}), *more]

    result = analyze([unexplained(rank, init(rank), world=64) for rank in range(3)])
    assert result.communicators["size"].astype(object).fillna(0).tolist() == [size or 0]
    assert result.summary["matched_share"] == 1


def test_with_nothing_matched_the_straggler_is_unknown():
    files = []
    for rank in range(2):
        starts = [(10 * call + call * call * (rank + 1) % 5) * MS for call in range(1, 9)]
        kernels = [(ALL_REDUCE, start, start + 1000, 20) for start in starts]
        files.append(export(f"rank{rank}", [(GEMM, 0, MS), *kernels], env=["WORLD_SIZE=3"]))
    result = analyze(files)
    assert result.summary["matched_share"] == 0 and result.stragglers is None
