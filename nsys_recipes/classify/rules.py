"""From behaviour to a role. The first rule that holds decides; if none does, the role is unknown."""

from collections.abc import Callable
from typing import NamedTuple

from ..model import Op
from .behaviour import Behaviour

# Sharded weights are gathered for the forward and again for the backward pass. Sequence parallelism reaches 1.5.
_GATHERS_TWICE = 1.8


class Rule(NamedTuple):
    role: str
    why: str
    holds: Callable[[Behaviour], bool]


def housekeeping(b: Behaviour) -> bool:
    return b.tiny


def around_attention(b: Behaviour) -> bool:
    # A collective in the background can land beside attention by chance, at the same point of every layer.
    return b.at_attention >= 0.75 and (b.op != Op.ALL_REDUCE or (b.blocking >= 0.5 and b.interleaved >= 0.2))


def one_way_between_neighbours(b: Behaviour) -> bool:
    return b.op == Op.SEND_RECV and bool(b.one_way) and b.peers <= 2 and b.interleaved > 0 and b.at_attention < 0.5


def around_experts(b: Behaviour) -> bool:
    exchange = b.op in (Op.ALL_TO_ALL, Op.SEND_RECV)
    return exchange and b.around_experts >= 0.3 and (b.op == Op.ALL_TO_ALL or b.around_layers >= 0.2)


def between_layer_stacks(b: Behaviour) -> bool:
    return b.op == Op.SEND_RECV and b.around_layers >= 0.9 and b.at_attention < 0.25 and b.blocking >= 0.5


def beside_fsdp_copies(b: Behaviour) -> bool:
    return b.op == Op.ALL_REDUCE and b.gathers > 0 and b.at_fsdp_copy >= 0.9


def in_every_layer(b: Behaviour) -> bool:
    # Training reduces at least twice a layer, so fewer than four calls a step could as well be buckets.
    often = b.per_step is None or b.per_step >= 4 or not b.training
    regular = b.reductions >= 4 and b.interleaved >= 0.5 and b.uneven < 0.15
    return (
        b.op == Op.ALL_REDUCE and often and regular and b.blocking >= 0.4 and b.gathers < _GATHERS_TWICE * b.reductions
    )


def absent_from_forward(b: Behaviour) -> bool:
    # The forward pass is a third of a step, or a quarter with recomputation.
    late = b.reductions > 0 and b.quiet is not None and b.quiet >= 0.24 and (b.training or b.blocking < 0.4)
    return b.op == Op.ALL_REDUCE and late and (b.sized or (b.per_step or 0) > 1)


def sharded_weights(b: Behaviour) -> bool:
    # FSDP gives its gathers a stream of their own, so without IDs they come without the reductions.
    twice = 0 < _GATHERS_TWICE * b.reductions <= b.gathers
    sharded = b.gathers > 0 and (twice or b.blocking < (0.25 if b.reductions else 0.5))
    return b.op == Op.ALL_REDUCE and b.training and sharded and b.at_attention < 0.75


def in_bursts_under_backward(b: Behaviour) -> bool:
    return b.op == Op.ALL_REDUCE and b.training and b.reductions >= 4 and b.uneven >= 0.2 and b.blocking < 0.25


def after_optimizer(b: Behaviour) -> bool:
    return b.op == Op.ALL_REDUCE and b.gathers > 0 and b.reductions == 0 and b.after_optimizer >= 0.9


RULES = (
    Rule("other", "only messages of a few bytes (loss, norm or barrier)", housekeeping),
    Rule("cp", "it sits next to the attention kernels", around_attention),
    Rule("pp", "one-way sends and receives with one or two peers", one_way_between_neighbours),
    Rule("ep", "exchanges before and after bare matrix products (experts)", around_experts),
    Rule("pp", "compute waits for exchanges between whole stacks of layers", between_layer_stacks),
    Rule("dp", "gathers and reductions next to FSDP's copy kernels", beside_fsdp_copies),
    Rule("tp", "compute waits for reductions spread evenly through the layers", in_every_layer),
    Rule("dp", "reductions in one part of the step only, as for gradients", absent_from_forward),
    Rule("dp", "gathers in the background or twice per reduction, as for sharded weights", sharded_weights),
    Rule("dp", "bursts of reductions in the background, as for gradient buckets", in_bursts_under_backward),
    Rule("dp", "gathers right after the optimizer, as for a sharded one", after_optimizer),
)


def judge(behaviour: Behaviour) -> Rule | None:
    return next((rule for rule in RULES if rule.holds(behaviour)), None)
