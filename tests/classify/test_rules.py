import pytest

from nsys_recipes.classify import rules
from nsys_recipes.classify.behaviour import Behaviour
from nsys_recipes.model import Op

TP = Behaviour(reductions=64, per_step=16, blocking=1, interleaved=1, longest_stretch=0.08)

P2P = Behaviour(Op.SEND_RECV, blocking=1, interleaved=1)


@pytest.mark.parametrize(
    ("rule", "behaviour", "spoiled"),
    [
        (rules.housekeeping, Behaviour(tiny=True), {"tiny": False}),
        (rules.around_attention, TP._replace(at_attention=1), {"blocking": 0}),
        (rules.one_way_between_neighbours, P2P._replace(one_way=0.4, peers=2), {"peers": 7}),
        (
            rules.around_experts,
            P2P._replace(around_experts=0.5, around_layers=0.5),
            {"around_layers": 0},
        ),
        (rules.between_layer_stacks, P2P._replace(around_layers=1), {"blocking": 0}),
        (rules.beside_fsdp_copies, TP._replace(gathers=64, at_fsdp_copy=1), {"at_fsdp_copy": 0.5}),
        (rules.in_every_layer, TP, {"gathers": 128}),
        (
            rules.absent_from_forward,
            Behaviour(reductions=4, per_step=1, longest_stretch=1),
            {"sized": False},
        ),
        (
            rules.sharded_weights,
            Behaviour(reductions=32, gathers=64, longest_stretch=0.1),
            {"training": False},
        ),
        (rules.in_bursts_under_backward, Behaviour(reductions=32, uneven=0.4), {"blocking": 1}),
        (
            rules.after_optimizer,
            Behaviour(gathers=8, after_optimizer=1, blocking=1),
            {"after_optimizer": 0.2},
        ),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_each_rule_alone(rule, behaviour, spoiled):
    assert rules.judge(behaviour).holds is rule
    assert not rule(behaviour._replace(**spoiled))


def test_fsdp_gathers_on_a_stream_of_their_own():
    assert rules.judge(Behaviour(gathers=32, blocking=0.4)).role == "dp"
    assert rules.judge(Behaviour(gathers=32, blocking=1)) is None
