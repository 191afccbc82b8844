from dataclasses import replace
from unittest.mock import patch

import pytest
from helpers import (
    ALL_REDUCE,
    GEMM,
    JOB,
    MS,
    all_reduces,
    analyze,
    calls_export,
    export,
    found_waits,
    job_of,
    run_job,
    shared,
    true_waits,
)

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job
from nsys_recipes.label.groups.communicators import by_identity
from nsys_recipes.label.matching.matches import match_job
from nsys_recipes.label.matching.waits import split_waits
from nsys_recipes.options import Options
from nsys_recipes.parallel.executor import Executor
from nsys_recipes.trace.scratch import Scratch


def waits_of(path):
    """With a batch for each rank, so that every chain leads from one block to another."""
    job, scratch, executor = job_of(path), Scratch(path), Executor(Options(mode="none"))
    with patch("nsys_recipes.parallel.executor._LEAST_BATCH_SIZE", 1):
        matched = match_job(job, by_identity(job), scratch, executor)
        waits = split_waits(job, matched, scratch, executor)
    return {rank: stored.read().in_trace_order() for rank, stored in waits.by_rank.items()}


@pytest.mark.parametrize(
    "job",
    [
        replace(JOB, pp=4, micro=6),
        Job(cp=4, dp=2, ep=2, layers=2),
        Job(dp=4, sharding="weights", jitter=0.2),
    ],
)
def test_wait_and_bandwidth_are_exact(job, tmp_path):
    truth = write_job(job, tmp_path, ranks_per_host=99)
    result = analyze(tmp_path)
    assert found_waits(result) == true_waits(truth)
    assert result.summary["matched_share"] == 1
    large = result.bandwidth.query("bytes > 1e6")
    assert len(large) and large["busbw_gb_s"].tolist() == pytest.approx(
        [job.bus_gb_s] * len(large), rel=1e-3
    )
    bubbles = (
        truth.query("role == 'pp'").groupby("stage")["wait"].sum()
        / job.steps
        / (job.world / job.pp)
    )
    assert [b["bubble_ns"] for b in result.summary["bubble"]] == pytest.approx(
        bubbles.tolist(), rel=1e-3
    )


def test_a_buffered_send_is_no_wait_no_clock_and_no_bandwidth(tmp_path):
    for rank, (call, delay) in enumerate([("ncclSend", 0), ("ncclRecv", 3 * MS)]):
        times = [delay + 10 * MS * i for i in range(1, 7)]
        kernels = [
            (GEMM, 0, 1),
            *(("ncclDevKernel_SendRecv", t, t + MS, 20) for t in times),
            (GEMM, 99 * MS, 100 * MS),
        ]
        fields = {"NCCL communicator ID": 9, "Message size [bytes]": 2**20, "Peer rank": 1 - rank}
        for folder, host in (("one", "a"), ("two", "ab"[rank])):
            export(
                f"{folder}/rank{rank}",
                kernels,
                [(call, t - 1, t + 1, fields) for t in times],
                host=host,
            )
    result = analyze("one", pp_streams=20)
    assert found_waits(result) == {(0, "pp"): 0, (1, "pp"): 0} and result.bandwidth.empty
    assert [rank["clock_offset_ns"] for rank in analyze("two").summary["ranks"]] == [0, None]


@pytest.mark.parametrize(
    ("kernel", "calls"),
    [("SendRecv", ("ncclSend", "ncclRecv")), ("Broadcast", ("ncclBroadcast", "ncclBroadcast"))],
)
def test_a_send_that_is_stuck_behind_an_earlier_one_waits(kernel, calls, tmp_path):
    """Of the two sends that run apart, the second ends 1 ms after the first receive starts."""
    together = [(start, start + 1) for start in (1, 4, 9, 40, 44, 50, 57)]
    apart = [[(13, 14), (15, 21)], [(20, 21), (25, 26)]]
    for rank, (call, times) in enumerate(zip(calls, apart)):
        fields = {"Peer rank": 1 - rank} if kernel == "SendRecv" else {}
        own = [(start * MS, end * MS, call, fields) for start, end in sorted(together + times)]
        calls_export(rank, f"ncclDevKernel_{kernel}", own)
    expected = [0, 0, 0, 0, 5 * MS, 0, 0, 0, 0]
    result = analyze(tmp_path, pp_streams=20)
    assert found_waits(result) == {(0, "pp"): 5 * MS, (1, "pp"): 0}
    table = result.collectives
    assert table["cause_rank"].dropna().tolist() == [1]
    assert table["wait_ns"].tolist() == expected and set(table["transfer_ns"]) == {MS}


@pytest.mark.parametrize("name", ["frameworks/megatron_pp4_long_stage", "changes/titan_zbv"])
def test_no_real_send_passes_for_a_long_transfer(name, newest_nsys):
    result = analyze(shared(name), nsys_path=newest_nsys)
    sends = result.events().query("role == 'pp'")
    transfer_ns = sends["end_ns"] - sends["start_ns"] - sends["wait_ns"]
    assert transfer_ns.max() < 2 * transfer_ns.median()
    assert result.collectives.query("role == 'pp'")["wait_ns"].sum() == sends["wait_ns"].sum()
    replay = result.summary["replay"]
    assert replay["step_ns"] == pytest.approx(replay["measured_step_ns"], rel=1e-3)


@pytest.mark.parametrize("job", [Job(cp=6, layers=2), Job(pp=4, micro=12, layers=2)])
def test_blame_is_passed_on_within_a_ring_or_a_pipeline(job):
    calls = run_job(replace(job, slow_gpu={2: 1.4}, steps=3)).collectives
    of_rank_0 = calls.query("role in ('cp', 'pp') and waiting_rank == 0")
    by_cause = of_rank_0.groupby("cause_rank")["longest_wait_ns"].sum()
    assert by_cause.get(1, 0) < 0.01 * by_cause.sum() and by_cause[2] > 0.5 * by_cause.sum()


def test_communicators_that_start_in_opposite_order(tmp_path):
    for rank in (0, 1):
        calls = [
            (c, 10 * MS * i + MS * (c == 1 + rank), 10 * MS * i + (2 + c) * MS)
            for i in range(1, 5)
            for c in (1, 2)
        ]
        ranges = [
            ("ncclAllReduce", start - 1, start + 1, {"NCCL communicator ID": c})
            for c, start, _ in calls
        ]
        export(f"rank{rank}", [(ALL_REDUCE, start, end, 20 + c) for c, start, end in calls], ranges)
    waits = found_waits(analyze(tmp_path, tp_streams=21, dp_streams=22))
    assert waits == {(0, "tp"): 0, (0, "dp"): 4 * MS, (1, "tp"): 4 * MS, (1, "dp"): 0}


@pytest.mark.parametrize(("own_wait", "culprit"), [(8, 2), (5, 2), (4, 1)])
def test_blame_is_passed_on_by_a_rank_that_mostly_waited_itself(own_wait, culprit, tmp_path):
    """Rank 0 waits 10 ms for rank 1, which has just waited for rank 2 in another communicator."""
    all_reduces(0, [(1, 0, 11 * MS)])
    all_reduces(1, [(2, (9 - own_wait) * MS, 9 * MS + 500), (1, 10 * MS, 11 * MS)])
    all_reduces(2, [(2, 9 * MS, 9 * MS + 500)])
    waits = waits_of(tmp_path)
    assert (waits[0].wait_ns.tolist(), waits[0].cause.tolist()) == ([10 * MS], [culprit])
    assert (waits[1].wait_ns.tolist(), waits[1].cause.tolist()) == ([own_wait * MS, 0], [2, -1])


def test_waiting_before_the_previous_call_is_no_excuse(tmp_path):
    all_reduces(0, [(1, 20 * MS, 21 * MS), (1, 30 * MS, 41 * MS)])
    all_reduces(1, [(2, 0, 16 * MS), (1, 20 * MS, 21 * MS), (1, 40 * MS, 41 * MS)])
    all_reduces(2, [(2, 15 * MS, 16 * MS)])
    waits = waits_of(tmp_path)
    assert waits[0].cause.tolist() == [-1, 1]


def test_blame_follows_a_long_chain(tmp_path):
    """Rank r shares communicator r + 1 with the next rank, and the last rank is late."""
    for rank in range(6):
        meets_next = [(rank + 1, 0, (105 - rank) * MS)] if rank < 5 else []
        meets_previous = [(rank, (105 - rank) * MS + 10, (106 - rank) * MS)] if rank else []
        all_reduces(rank, meets_next + meets_previous)
    waits = waits_of(tmp_path)
    assert [waits[rank].cause[0] for rank in range(5)] == [5] * 5


def test_a_wait_is_unknown_while_one_of_its_peers_is(tmp_path):
    def message(start, name, peer):
        return start, 5 * MS, name, {"Peer rank": peer}

    calls_export(0, "ncclDevKernel_SendRecv", [message(3 * MS, "ncclSend", 1)])
    both = [message(MS, "ncclRecv", 0), message(MS, "ncclSend", 2)]
    calls_export(1, "ncclDevKernel_SendRecv", both)
    assert found_waits(analyze(tmp_path, pp_streams=20)) == {(0, "pp"): 0, (1, "pp"): None}


def test_the_root_of_a_broadcast_that_ended_first_waited_for_nobody(tmp_path):
    for rank, start in enumerate([MS, 3 * MS]):
        times = range(start, 50 * MS, 10 * MS)
        calls_export(
            rank, "ncclDevKernel_Broadcast", [(t, t + MS, "ncclBroadcast", {}) for t in times]
        )
    assert found_waits(analyze(tmp_path, dp_streams=20)) == {(0, "dp"): 0, (1, "dp"): 0}


def test_a_receiver_that_ends_early_waited_for_the_root_alone(tmp_path):
    for rank, (start, end) in enumerate([(2, 3), (1, 3), (5, 6)]):
        times = range(0, 50 * MS, 10 * MS)
        calls = [(t + start * MS, t + end * MS, "ncclBroadcast", {}) for t in times]
        calls_export(rank, "ncclDevKernel_Broadcast", calls)
    result = analyze(tmp_path, dp_streams=20)
    assert found_waits(result) == {(0, "dp"): 0, (1, "dp"): 5 * MS, (2, "dp"): 0}
    assert result.summary["matched_share"] == 1


def test_members_of_an_uneven_all_to_all_need_not_meet(tmp_path):
    for rank in range(2):
        starts = [(10 * call + 1 + rank * (3 if call % 4 == 1 else 1)) * MS for call in range(8)]
        calls = [(start, start + 2 * MS, "ncclAlltoAll", {}) for start in starts]
        calls_export(rank, "ncclDevKernel_SendRecv", calls)
    result = analyze(tmp_path, ep_streams=20)
    assert result.summary["matched_share"] == 1
    assert found_waits(result) == {(0, "ep"): 6 * MS, (1, "ep"): 0}
