import pandas as pd
from helpers import ALL_REDUCE, analyze, export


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
