"""Roles that no single communicator's behaviour settles."""

import pytest
from helpers import AUTOGRAD, MAIN, analyze, roles_by_name, scripted, training


def why(result, role):
    return " ".join(result.communicators.query(f"role == '{role}'")["why"])


def test_four_blocking_buckets_on_a_lone_rank_are_dp():
    script = training(backward=[("AllReduce", AUTOGRAD, 1)], layers=4)
    assert roles_by_name(analyze(scripted("rank3", script))) == {"1": "dp"}


def test_a_group_that_tiles_the_ranks_alike_speaks_for_one_that_shows_too_little(tmp_path):
    for rank in range(4):
        group = 1 + rank // 2
        size = 2**20 if group == 1 else 1024  # too small to be sure of
        script = training(
            [("AllReduce", MAIN, group, size)], [("AllReduce", AUTOGRAD, group, size)]
        )
        scripted(f"rank{rank}", script, world=4)
    result = analyze(tmp_path)
    assert roles_by_name(result) == {"1": "tp", "2": "tp"} and "tile" in why(result, "tp")
    assert roles_by_name(analyze(["rank2.sqlite", "rank3.sqlite"])) == {"2": "unknown"}


def test_alike_groups_that_conflict_are_unknown(tmp_path):
    for rank in range(4):
        group = 1 + rank // 2
        forward = [("AllReduce", MAIN, group)] * (group == 1)
        scripted(f"rank{rank}", training(forward, [("AllReduce", AUTOGRAD, group)]), world=4)
    result = analyze(tmp_path)
    assert roles_by_name(result) == {"1": "unknown", "2": "unknown"}
    assert "conflicts" in why(result, "unknown")


def test_alike_groups_that_share_a_rank_lie_along_different_axes(tmp_path):
    """Ranks 0 and 1 reduce activations, and ranks 1 and 2 gradients."""
    for rank, groups in enumerate([{1}, {1, 2}, {2}]):
        forward = [("AllReduce", MAIN, 1)] * (1 in groups)
        backward = [("AllReduce", AUTOGRAD, group) for group in groups]
        scripted(f"rank{rank}", training(forward, backward), world=3)
    assert roles_by_name(analyze(tmp_path)) == {"1": "tp", "2": "dp"}


def test_gathers_share_the_job_of_the_reductions_over_the_same_ranks(tmp_path):
    script = training([("AllGather", MAIN, 1)], [("ReduceScatter", AUTOGRAD, 2)])
    for rank in range(4):
        scripted(f"rank{rank}", script, world=4)
    result = analyze(tmp_path)
    assert roles_by_name(result) == {"1": "dp", "2": "dp"} and result.layout == {"dp": 4}
    assert roles_by_name(analyze("rank0.sqlite")) == {"1": "unknown", "2": "dp"}


def pipeline_stage(rank, reduces_with):
    """Of two pipelines, 0 with 2 and 1 with 3. It reduces once a step, and sums the norm."""
    pipeline = 1 + rank % 2
    update = [("AllReduce", MAIN, reduces_with), ("AllReduce", MAIN, pipeline, 4)]
    script = training([("Send", MAIN, pipeline)], [("Recv", MAIN, pipeline)], update, layers=1)
    return scripted(f"rank{rank}", script, world=4)


@pytest.mark.parametrize(
    ("groups", "role", "layout"),
    [((3, 3, 4, 4), "dp", {"pp": 2, "dp": 2}), ((3, 4, 3, 4), "pp", {"pp": 2})],
)
def test_members_tell_gradients_from_tied_embeddings(groups, role, layout):
    files = [pipeline_stage(rank, group) for rank, group in enumerate(groups)]
    result = analyze(files)
    roles = roles_by_name(result)
    assert (roles["3"], roles["4"], result.layout) == (role, role, layout)
    assert (roles["1/p2p"], roles["1/collectives"]) == ("pp", "other")
    alone = analyze(files[0])
    assert roles_by_name(alone)["3"] == "unknown" and "DP or PP" in why(alone, "unknown")


@pytest.mark.parametrize(("micro", "role"), [(2, "tp"), (1, "unknown")])
def test_without_ids_the_backward_half_of_tp_is_not_dp(micro, role):
    forward, backward = ("AllReduce", MAIN, 1, 0, 7), ("AllReduce", AUTOGRAD, 1, 0, 20)
    result = analyze(scripted("rank0", training([forward], [backward], micro=micro), ids=False))
    assert roles_by_name(result) == {
        "rank0/stream7/collectives": "tp",
        "rank0/stream20/collectives": role,
    }


def test_without_ids_gradients_on_the_compute_stream_are_not_tp():
    forward, backward = (("AllReduce", thread, 1, 0, 7) for thread in (MAIN, AUTOGRAD))
    script = training([forward], [backward], update=[("AllReduce", MAIN, 2, 0, 7)])
    table = analyze(scripted("rank0", script, ids=False)).communicators
    assert dict(zip(table["role"], table["kernels"])) == {"tp": 18, "dp": 3}
