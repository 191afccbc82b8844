import json
from dataclasses import replace

import pandas as pd
import pytest
from helpers import ALL_REDUCE, DEMO, GEMM, analyze, codes, export, states

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job
from nsys_recipes import RecipeError
from nsys_recipes.classify import rules
from nsys_recipes.classify.behaviour import Behaviour
from nsys_recipes.model import Op

JOBS = {
    "3d": Job(tp=4, pp=3, dp=2, layers=3, micro=5),
    "dp fastest": Job(tp=2, pp=2, dp=3, order="dp-pp-cp-tp", layers=2, micro=2),
    "sequence parallel, sharded optimizer": Job(tp=2, pp=2, dp=2, sequence_parallel=True, sharding="optimizer"),
    "the same inline": Job(tp=2, dp=4, sequence_parallel=True, sharding="optimizer", inline=True, micro=1),
    "fsdp": Job(dp=8, sharding="weights", layers=6, micro=1),
    "fsdp, tp, accumulation": Job(tp=2, dp=2, sharding="weights", layers=8, sequence_parallel=True),
    "ddp": Job(dp=3, layers=12, micro=1),
    "ddp without overlap": Job(tp=2, dp=2, overlap=False, micro=2),
    "one layer": Job(tp=2, pp=4, layers=1, micro=8),
    "experts": Job(tp=2, pp=2, dp=4, ep=4, layers=2, inline=True),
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
    found = {(r["rank"], role): v["kernels"] for r in result.summary["ranks"] for role, v in r["roles"].items()}
    wrong = sum(max(count - true.get(key, 0), 0) for key, count in found.items() if key[1] != "unknown")
    return wrong, sum(count for key, count in found.items() if key[1] == "unknown")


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
        assert labelled(alone, truth)[0] == 0 and alone.layout == {}
        assert labelled(alone, truth)[1] <= job.steps * job.tied_embeddings


@pytest.mark.parametrize("name", JOBS)
def test_generated_jobs_without_nvtx(name, tmp_path):
    truth = write_job(job := replace(JOBS[name], steps=3), tmp_path, nvtx=False)
    result = analyze(tmp_path)
    wrong, unknown = labelled(result, truth)
    assert wrong == 0 and unknown <= 0.05 * (truth["role"] != "").sum()
    assert result.layout.items() <= layout_of(job).items()
    assert result.ranks["steps"].tolist() == [3] * job.world
    assert not result.stragglers


TP = Behaviour(reductions=64, per_step=16, blocking=1, interleaved=1, quiet=0.08)
P2P = Behaviour(Op.SEND_RECV, blocking=1, interleaved=1)


@pytest.mark.parametrize(
    ("rule", "behaviour", "spoiled"),
    [
        (rules.housekeeping, Behaviour(tiny=True), {"tiny": False}),
        (rules.around_attention, replace(TP, at_attention=1), {"blocking": 0}),
        (rules.one_way_between_neighbours, replace(P2P, one_way=0.4, peers=2), {"peers": 7}),
        (rules.around_experts, replace(P2P, around_experts=0.5, around_layers=0.5), {"around_layers": 0}),
        (rules.between_layer_stacks, replace(P2P, around_layers=1), {"blocking": 0}),
        (rules.beside_fsdp_copies, replace(TP, gathers=64, at_fsdp_copy=1), {"at_fsdp_copy": 0.5}),
        (rules.in_every_layer, TP, {"gathers": 128}),
        (rules.absent_from_forward, Behaviour(reductions=4, per_step=1, quiet=1), {"sized": False}),
        (rules.sharded_weights, Behaviour(reductions=32, gathers=64, quiet=0.1), {"training": False}),
        (rules.in_bursts_under_backward, Behaviour(reductions=32, uneven=0.4), {"blocking": 1}),
        (rules.after_optimizer, Behaviour(gathers=8, after_optimizer=1, blocking=1), {"after_optimizer": 0.2}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_each_rule_alone(rule, behaviour, spoiled):
    assert rules.judge(behaviour).holds is rule
    assert not rule(replace(behaviour, **spoiled))


def test_old_nccl_calls_everything_send_recv():
    kernels = []
    for step in range(4):
        at = step * 10_000_000
        kernels += [
            (name, at + i * 500_000, at + i * 500_000 + 400_000) for i, name in enumerate([GEMM, "layer_norm"] * 9)
        ]
        buckets = range(at + 5_000_000, at + 9_000_000, 1_000_000)
        kernels += [("ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t", t, t + 300_000, 20) for t in buckets]
    assert list(analyze(export("r", kernels)).summary["ranks"][0]["roles"]) == ["unknown"]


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
    assert table[["name", "role", "bytes", "confidence"]].to_numpy().tolist() == [[f"{big:x}", "pp", 9000, "high"]]


def test_split_payloads_are_the_parents():
    init = {"No. of ranks": 64, "Rank": 9}
    ranges = [("ncclCommSplit", 0, 1, payload(5, **init)), ("ncclAllReduce", 9, 11, payload(5))]
    ranges += [("ncclCommInitRankConfig", 2, 3, payload(6, **init)), ("ncclAllReduce", 19, 21, payload(6))]
    result = analyze(export("r", [(ALL_REDUCE, 10, 15), (ALL_REDUCE, 20, 25)], ranges))
    assert result.communicators["size"].tolist() == [pd.NA, 64]
    assert result.ranks[["rank", "rank_source"]].to_numpy().tolist() == [[9, "NCCL init"]]


def test_stream_flags():
    kernels = [(GEMM, 0, 10, 7), (ALL_REDUCE, 10, 30, 7), ("copy", 30, 60, 8), (ALL_REDUCE, 60, 100, 9)]
    path = export("r", kernels)
    roles = analyze(path, tp_streams=7, compute_streams=7, dp_streams="8,9", ep_streams="0:9").summary["ranks"][0][
        "roles"
    ]
    assert {role: roles[role]["total_ns"] for role in roles} == {"tp": 20, "dp": 30, "ep": 40}
    assert states(analyze(path, compute_streams="7 9")) == {"compute": 80, "communicate": 20}
    assert "no-such-stream" in codes(analyze(path, pp_streams=99))
    with pytest.raises(RecipeError, match="both --dp-streams and --tp-streams"):
        analyze(path, tp_streams=7, dp_streams=7)


def test_override_by_communicator(demo):
    name = demo.communicators.query("role == 'tp'")["name"].iloc[0]
    for spelling in (name[:6], str(int(name, 16))):
        result = analyze(DEMO, comm_role={spelling: "cp"})
        assert result.ranks["cp_total_ns"].tolist() == [*demo.ranks["tp_total_ns"][:2], *[0] * 6]
        assert result.communicators.set_index("name").loc[name, "confidence"] == "given"
    with pytest.raises(RecipeError, match=f"There are: .*{name}"):
        analyze(DEMO, comm_role="nobody=tp")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"layout": "tp=2,pp=2,dp=4"}, "makes 16 ranks, but the job has 8"),
        ({"layout": "tp=4,pp=2"}, "has ranks 0-3 there, but the TP communicator"),
        ({"layout": "tp=2,pp=2,dp=2", "rank_order": "dp-tp-pp"}, "but the trace says TP"),
    ],
)
def test_a_contradicted_layout(options, words, demo):
    result = analyze(DEMO, **options)
    assert [w["code"] for w in result.warnings] == ["layout-contradiction"]
    assert words in result.warnings[0]["message"]
    assert result.layout == demo.layout


@pytest.mark.parametrize("name", ["3d", "dp fastest", "experts", "ring", "ulysses", "tied embeddings"])
def test_a_true_layout_confirms(name, tmp_path):
    truth = write_job(job := replace(JOBS[name], steps=2), tmp_path)
    sizes = {role: getattr(job, role) for role in ("tp", "pp", "dp", "ep", "cp")}
    result = analyze(tmp_path, layout=sizes, rank_order=job.order)
    assert labelled(result, truth) == (0, 0) and not codes(result) and result.layout == layout_of(job)
    assert set(result.communicators.query("role != 'other'")["confidence"]) == {"high"}


def test_layout_from_the_recorded_command_with_rank_0_alone(tmp_path):
    command = "pretrain_gpt.py --tensor-model-parallel-size 2 --pipeline-model-parallel-size=3 --tp 9 --key s3cret"
    write_job(Job(tp=2, pp=3, dp=4, steps=2), tmp_path, ranks=(0,), command=command)
    result = analyze(tmp_path)
    assert result.layout == {"tp": 2, "pp": 3, "dp": 4}
    assert result.stragglers is None and "s3cret" not in json.dumps(result.summary)
    assert result.summary["ranks"][0]["roles"]["tp"]["wait_ns"] is None


def test_fsdp_gathers_on_a_stream_of_their_own():
    assert rules.judge(Behaviour(gathers=32, blocking=0.4)).role == "dp"
    assert rules.judge(Behaviour(gathers=32, blocking=1)) is None


def test_one_process_on_two_gpus_has_no_message_sizes():
    ranges = [
        ("ncclGroupStart", 0, 1),
        *(("ncclAllReduce", t, t + 1, payload(5)) for t in (2, 4)),
        ("ncclGroupEnd", 6, 20),
    ]
    table = analyze(export("r", [(ALL_REDUCE, 10 + gpu, 30, 7, 1, gpu) for gpu in (0, 1)], ranges)).communicators
    assert table["members"].tolist() == ["0-1"] and table["bytes"].isna().all()
