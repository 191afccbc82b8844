import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from helpers import JOB, MS, SAMPLE, all_reduces, analyze, calls_export, shared

from benchmarks.synthetic import KERNEL, write_job


def test_a_row_for_each_call_in_the_order_of_time():
    all_reduces(0, [(1, 10 * MS, 31 * MS), (1, 49 * MS, 52 * MS)], [(0, MS)])
    all_reduces(1, [(1, 30 * MS, 32 * MS), (1, 40 * MS, 52 * MS)], [(0, MS)])
    all_reduces(2, [(1, 25 * MS, 33 * MS), (1, 50 * MS, 52 * MS)], [(0, MS)])
    calls = analyze(".").collectives
    ranks = ["members", "last_rank", "waiting_rank"]
    assert calls[ranks].to_numpy().tolist() == [[3, 1, 0], [3, 2, 1]]
    times = ["start_ns", "end_ns", "late_ns", "wait_ns", "longest_wait_ns", "transfer_ns"]
    assert (calls[times] / MS).to_numpy().tolist() == [
        [10, 33, 5, 25, 20, 2],
        [40, 52, 1, 11, 10, 2],
    ]
    assert calls["bytes"].isna().all() and set(calls["operation"]) == {"all_reduce"}
    assert len(analyze(".", start="35ms").collectives) == 1


def test_a_kernel_with_two_peers_waits_in_one_of_its_calls():
    def message(start, name, peer, size):
        return start * MS, 40 * MS, name, {"Peer rank": peer, "Message size [bytes]": size}

    def group(start, *messages):
        opening, closing = (
            (start * MS, 40 * MS, f"ncclGroup{edge}", {}) for edge in ("Start", "End")
        )
        return [opening, *(message(start, *each) for each in messages), closing]

    kernel = "ncclDevKernel_SendRecv"
    calls_export(0, kernel, group(20, ("ncclSend", 1, 100), ("ncclRecv", 1, 50)))
    calls_export(
        1, kernel, group(10, ("ncclRecv", 0, 100), ("ncclSend", 0, 50), ("ncclSend", 2, 7))
    )
    calls_export(2, kernel, group(30, ("ncclRecv", 1, 7)))
    calls = analyze(".").collectives
    columns = ["bytes", "last_rank", "wait_ns"]
    assert calls[columns].to_numpy().tolist() == [[150, 0, 0], [7, 2, 20 * MS]]


@pytest.mark.parametrize("more", [{}, {"cp": 2, "dp": 1}, {"pp": 4, "tp": 1}])
def test_the_calls_add_up_to_the_true_waits(more, tmp_path):
    job = replace(JOB, slow_gpu={1: 1.2}, **more)
    truth = write_job(job, tmp_path / "in")
    calls = analyze("in").collectives
    assert calls.groupby("role")["wait_ns"].sum().to_dict() == (
        truth[truth["role"] != ""].groupby("role")["wait"].sum().to_dict()
    )
    assert sorted(calls["step"].unique()) == list(range(job.steps))


def test_a_wait_is_found_in_its_own_report(sample):
    call = sample.collectives.nlargest(1, "longest_wait_ns").iloc[0]
    with closing(sqlite3.connect(SAMPLE / f"rank{call['waiting_rank']}.sqlite")) as report:
        query = f"SELECT end - start FROM {KERNEL} WHERE start = ?"
        ((duration,),) = report.execute(query, [int(call["report_ns"])])
    assert 0 < duration - call["longest_wait_ns"] < 50 * MS
    zero_ns = sample.ranks.set_index("rank")["zero_ns"][call["waiting_rank"]]
    assert call["report_ns"] + zero_ns == call["start_ns"]


@pytest.mark.parametrize("name", ["megatron_tp2_pp2_dp2", "megatron_pp4_dp2_slow_gpu5"])
def test_a_real_frameworks_kernels_are_each_in_a_call(name, newest_nsys):
    result = analyze(shared(f"frameworks/{name}"), nsys_path=newest_nsys)
    by_name = result.collectives.groupby("communicator")["members"].sum()
    assert by_name.to_dict() == result.communicators.set_index("name")["matched"].to_dict()
