import pandas as pd
import pytest
from helpers import ALL_REDUCE, GEMM, MS, analyze, codes, export, sql

from benchmarks.synthetic import KERNEL, RUNTIME

OLD_SEND_RECV = "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t"


def payload(identity, size=4096, **more):
    return {"NCCL communicator ID": identity, "Message size [bytes]": size} | more


def test_a_launch_at_group_end_takes_the_groups_calls():
    big = 2**64 - 5
    ranges = [
        ("ncclGroupEnd", 0, 1),  # the capture began inside a group
        ("ncclAllReduce", 2, 3, payload(1)),  # launched nothing
        *(("ncclGroupStart", t, t + 1) for t in (4, 6)),
        ("ncclSend", 8, 9, payload(big, **{"Peer rank": 1})),
        ("ncclGroupEnd", 10, 11),
        ("ncclRecv", 12, 13, payload(big, 9000, **{"Peer rank": 1})),
        ("ncclAllReduce", 14, 25, payload(2), 2),  # on another thread
        ("ncclGroupEnd", 15, 30),
        ("megatron.core.pipeline_parallel.p2p_communication.send_forward_recv_backward", 4, 31),
    ]
    table = analyze(export("r", [("ncclDevKernel_SendRecv", 20, 40)], ranges)).communicators
    assert table[["name", "role", "bytes", "confidence"]].to_numpy().tolist() == [
        [f"{big:x}", "pp", 9000, "high"]
    ]


def test_split_payloads_are_the_parents():
    init = {"No. of ranks": 64, "Rank": 9}
    ranges = [("ncclCommSplit", 0, 1, payload(5, **init)), ("ncclAllReduce", 9, 11, payload(5))]
    ranges += [
        ("ncclCommInitRankConfig", 2, 3, payload(6, **init)),
        ("ncclAllReduce", 19, 21, payload(6)),
    ]
    result = analyze(export("r", [(ALL_REDUCE, 10, 15), (ALL_REDUCE, 20, 25)], ranges))
    assert result.communicators["size"].tolist() == [pd.NA, 64]
    assert result.ranks[["rank", "rank_source"]].to_numpy().tolist() == [[9, "NCCL init"]]


@pytest.mark.parametrize("key", ["Message size [bytes]", "Peer rank"])
def test_a_damaged_payload_overflows_nothing(key):
    ranges = [("ncclAllReduce", 9, 11, payload(5) | {key: 1 - 2**64})]
    assert analyze(export("r", [(ALL_REDUCE, 10, 15)], ranges)).communicators["kernels"][0] == 1


def test_one_process_on_two_gpus_has_no_message_sizes():
    ranges = [
        ("ncclGroupStart", 0, 1),
        *(("ncclAllReduce", t, t + 1, payload(5)) for t in (2, 4)),
        ("ncclGroupEnd", 6, 20),
    ]
    table = analyze(
        export("r", [(ALL_REDUCE, 10 + gpu, 30, 7, 1, gpu) for gpu in (0, 1)], ranges)
    ).communicators
    assert table["members"].tolist() == ["0-1"] and table["bytes"].isna().all()


def operations(path):
    table = analyze(path).communicators
    return sorted(zip(table["operations"], table["kernels"]))


def test_a_new_thread_launches_for_a_non_blocking_communicator():
    ranges = [
        ("ncclAllReduce", 10, 12, payload(1, 1000)),
        ("ncclGroupStart", 30, 31),
        ("ncclAllReduce", 32, 33, payload(2, 2000), 2),
        ("ncclAllReduce", 59, 61, payload(3, 3000)),  # this one blocks
    ]
    kernels = [(ALL_REDUCE, start, start + 5, start) for start in (20, 40, 60, 80)]
    launches = {
        "start": [20, 40, 60, 80],
        "correlationId": [1, 2, 3, 4],
        "globalTid": [2**24 + thread for thread in (7, 8, 1, 9)],
    }
    table = analyze(export("r", kernels, ranges, **{RUNTIME: launches})).communicators
    assert dict(zip(table["streams"], table["bytes"].fillna(0))) == {
        "20": 1000,
        "40": 2000,
        "60": 3000,
        "80": 0,
    }


def test_a_call_on_a_group_of_one_is_not_the_next_kernels():
    ranges = [
        ("ncclCommInitRank", 0, 1, payload(1, **{"No. of ranks": 1, "Rank": 0})),
        ("ncclAllReduce", 2, 3, payload(1)),
        ("ncclRecv", 4, 5, payload(2, 777, **{"Peer rank": 0})),
    ]
    table = analyze(export("r", [("ncclDevKernel_SendRecv", 9, 20)], ranges)).communicators
    assert table["bytes"].tolist() == [777]


def test_pytorchs_range_names_an_old_kernels_operation():
    kernels = [(OLD_SEND_RECV, start, start + 5, start) for start in (10, 20, 30)]
    ranges = [("nccl:all_reduce", 9, 11), ("nccl:all_to_all", 19, 21), ("nccl:send 0->1", 29, 31)]
    found = operations(export("r", kernels, ranges))
    assert found == [("all_reduce", 1), ("all_to_all", 1), ("send_recv", 1)]


@pytest.mark.parametrize(("blocks", "operation"), [(16, "send_recv"), (1, "unknown")])
def test_old_send_recv_is_real_if_large_collectives_have_names(blocks, operation):
    kernels = [("ncclKernel_AllReduce_RING_LL_Sum_half", 0, 5, 20), (OLD_SEND_RECV, 10, 15, 21)]
    path = export("r", kernels)
    sql(path, f"ALTER TABLE {KERNEL} ADD gridX DEFAULT 16")
    sql(path, f"UPDATE {KERNEL} SET gridX = {blocks} WHERE streamId = 20")
    assert operations(path) == [("all_reduce", 1), (operation, 1)]


def test_an_all_to_all_of_two_beside_a_pipeline():
    ranges = [("ncclGroupStart", 0, 1)]
    for place, (name, peer, size) in enumerate(
        [("Send", 0, 0), ("Recv", 0, 0), ("Send", 1, 600), ("Recv", 1, 900)]
    ):
        ranges.append(
            (f"nccl{name}", 2 + place, 2 + place, payload(1, size, **{"Peer rank": peer}))
        )
    ranges += [("ncclGroupEnd", 8, 11), ("ncclSend", 29, 31, payload(2, **{"Peer rank": 1}))]
    kernels = [("ncclDevKernel_SendRecv", start, start + 5, start) for start in (10, 30)]
    assert operations(export("r", kernels, ranges)) == [("all_to_all", 1), ("send_recv", 1)]


def test_calls_without_a_kernel_get_a_warning():
    ranges = [("ncclAllReduce", MS - 1, MS + 1, payload(1))]
    ranges += [("ncclAllGather", t * MS, t * MS + 9, payload(1, 2**20)) for t in (3, 4, 5)]
    ranges += [("ncclAllGather", 6 * MS, 6 * MS + 9, payload(2))]  # may be a group of one
    ranges += [("ncclAllGather", 20 * MS, 21 * MS, payload(1))]  # the capture has stopped
    kernels = [(ALL_REDUCE, MS, 2 * MS), (GEMM, 9 * MS, 10 * MS)]
    warnings = analyze(export("r", kernels, ranges)).warnings
    (message,) = (each["message"] for each in warnings if each["code"] == "copy-engine")
    assert message.startswith("3 calls to NCCL (3.15 MB) on rank 0")
    assert "copy-engine" not in codes(analyze(export("s", kernels, ranges[:1] + ranges[4:])))
