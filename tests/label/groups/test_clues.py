import pytest

from nsys_recipes.label.endpoints.behaviour import Behaviour
from nsys_recipes.label.groups.clues import clues_in, open_case
from nsys_recipes.trace.model import Op

# As a rule of thumb would see it, this is TP: blocking reductions, evenly through the layers.
EVEN = Behaviour(
    ops=frozenset({Op.ALL_REDUCE}),
    reductions=64,
    per_step=16,
    blocking=1,
    interleaved=1,
    longest_stretch=0.08,
)
TP = EVEN._replace(forward=0.5, forward_calls=32, backward_calls=32)
GRADIENTS = EVEN._replace(forward=0, backward_calls=64)
GATHERS = Behaviour(ops=frozenset({Op.ALL_GATHER}), gathers=32, blocking=1, interleaved=1)
P2P = Behaviour(Op.SEND_RECV, blocking=1, interleaved=1)
ANY_COLLECTIVE = "dp ep other tp"


@pytest.mark.parametrize(
    ("seen", "roles"),
    [
        (Behaviour(tiny=True), "other"),
        (Behaviour(tiny=True, may_be_larger=True), "cp dp ep other pp tp"),
        (TP, "tp"),
        (TP._replace(largest_bytes=1024), ANY_COLLECTIVE),
        (TP._replace(interleaved=0), ANY_COLLECTIVE),
        (TP._replace(only_around_experts=True), "ep tp"),
        (GRADIENTS, "dp"),
        (GRADIENTS._replace(forward=0.1, forward_calls=6), ANY_COLLECTIVE),
        (GRADIENTS._replace(per_step=1, backward_calls=0), "dp pp"),
        (GRADIENTS._replace(per_step=1, sized=False), ANY_COLLECTIVE),
        (GRADIENTS._replace(at_attention=1), "cp"),
        (GRADIENTS._replace(at_attention=1, blocking=0), "dp"),
        (GRADIENTS._replace(may_be_tp=True), "dp tp"),
        (GRADIENTS._replace(may_be_tp=True, mirrors_forward=True, in_every_pass=True), "tp"),
        (GRADIENTS._replace(may_be_tp=True, may_be_mixed=True), ""),
        (EVEN._replace(training=False), "tp"),
        (EVEN._replace(uneven=0.5), ANY_COLLECTIVE),
        (EVEN._replace(longest_stretch=0.4), "dp"),
        (EVEN._replace(longest_stretch=0.4, blocking=0, training=False), ANY_COLLECTIVE),
        (GATHERS, ANY_COLLECTIVE),
        (GATHERS._replace(at_fsdp_copy=1), "dp"),
        (GATHERS._replace(after_optimizer=1), "dp"),
        (GATHERS._replace(blocking=0.4), "dp"),
        (GATHERS._replace(blocking=0.4, training=False), ANY_COLLECTIVE),
        (GATHERS._replace(recurring_sizes=5), "dp"),
        (P2P._replace(one_way=0.4, peers=2), "pp"),
        (P2P._replace(one_way=0.4, peers=7), "ep other pp"),
        (P2P._replace(around_layers=1), "pp"),
        (P2P._replace(around_layers=1, blocking=0), "ep other pp"),
        (P2P._replace(around_layers=1, blocking=0, forward=0.5), "pp"),
        (P2P._replace(at_attention=1, around_layers=1), "cp"),
        (P2P._replace(around_experts=0.5, around_layers=0.5), "ep"),
        (P2P._replace(op=Op.ALL_TO_ALL, around_experts=1), "ep other"),
    ],
)
def test_the_roles_that_a_behaviour_leaves(seen, roles):
    case = open_case(seen.op).given(clues_in(seen))
    assert " ".join(sorted(case.roles)) == roles
    assert case.role == (roles if len(roles.split()) == 1 else None)
