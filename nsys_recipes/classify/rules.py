"""From behaviour to a role. The first rule that holds decides; if none does, the role is unknown.

Each threshold is what the kind of parallelism gives in theory, with a margin for the calls at the
edges of a model, such as those of the embedding and the loss.
"""

from collections.abc import Callable
from typing import NamedTuple

from ..model import Op
from .behaviour import Behaviour

# Shares of an endpoint's calls, where theory says all or none.
_NEARLY_ALL = 0.9
_MOST = 0.75
_HALF = 0.5
_FEW = 0.25

# CP exchanges come in bursts around each attention kernel, so only some have a product after them.
_CP_INTERLEAVED = 0.2

# Dispatch and combine alternate, so about half of the stretches are experts and half the rest of
# a layer. Dense layers and the backward pass shift that.
_EP_AROUND_EXPERTS = 0.3
_EP_AROUND_LAYERS = 0.2

# A pipeline stage has one neighbour on each side.
_PP_PEERS = 2

# TP's forward reductions block, and its backward ones may overlap: half, less a margin.
_TP_BLOCKING = 0.4

# Training reduces at least twice a layer under TP. Fewer calls could as well be gradient buckets.
_FEWEST_REDUCTIONS = 4

# Layers are alike, so under TP only the head makes a long stretch. Gradient buckets leave the whole
# forward pass without a call. Between these two shares, neither rule holds.
_EVEN = 0.15
_UNEVEN = 0.2

# The forward pass is a third of a step, or a quarter with recomputation.
_FORWARD_SHARE = 0.24

# Sharded weights are gathered for the forward and again for the backward pass, so twice for each
# reduction. Sequence parallelism reaches 1.5.
_GATHERS_TWICE = 1.8


class Rule(NamedTuple):
    """`why` is shown to the user as the evidence."""

    role: str
    why: str
    holds: Callable[[Behaviour], bool]


def housekeeping(seen: Behaviour) -> bool:
    """Losses, norms and barriers belong to no kind of parallelism."""
    return seen.tiny


def around_attention(seen: Behaviour) -> bool:
    """CP exchanges keys and values, or heads, right at the attention kernels.

    A collective in the background can land there by chance, at the same point of every layer. So
    collectives must also block.
    """
    if seen.at_attention < _MOST:
        return False
    blocks_in_layers = seen.blocking >= _HALF and seen.interleaved >= _CP_INTERLEAVED
    return seen.op != Op.ALL_REDUCE or blocks_in_layers


def one_way_between_neighbours(seen: Behaviour) -> bool:
    """A pipeline fills and drains by one-way messages. CP's ring always goes both ways."""
    return (
        seen.op == Op.SEND_RECV
        and bool(seen.one_way)
        and seen.peers <= _PP_PEERS
        and seen.interleaved > 0
        and seen.at_attention < _HALF
    )


def around_experts(seen: Behaviour) -> bool:
    """Between dispatch and combine lie matrix products, but no norm and no attention."""
    if seen.around_experts < _EP_AROUND_EXPERTS:
        return False
    if seen.op == Op.SEND_RECV:  # without calls, an all-to-all has this kernel too
        return seen.around_layers >= _EP_AROUND_LAYERS
    return seen.op == Op.ALL_TO_ALL


def between_layer_stacks(seen: Behaviour) -> bool:
    """A pipeline whose calls are not recorded: whole layers lie between its exchanges."""
    return (
        seen.op == Op.SEND_RECV
        and seen.around_layers >= _NEARLY_ALL
        and seen.at_attention < _FEW
        and seen.blocking >= _HALF
    )


def beside_fsdp_copies(seen: Behaviour) -> bool:
    """FSDP2 packs and unpacks its buffers with kernels of its own."""
    return seen.op == Op.ALL_REDUCE and seen.gathers > 0 and seen.at_fsdp_copy >= _NEARLY_ALL


def in_every_layer(seen: Behaviour) -> bool:
    """TP reduces activations at even distances, and the next product needs the result."""
    is_often = seen.per_step is None or seen.per_step >= _FEWEST_REDUCTIONS or not seen.training
    return (
        seen.op == Op.ALL_REDUCE
        and is_often
        and seen.reductions >= _FEWEST_REDUCTIONS
        and seen.interleaved >= _HALF
        and seen.uneven < _EVEN
        and seen.blocking >= _TP_BLOCKING
        and seen.gathers < _GATHERS_TWICE * seen.reductions
    )


def absent_from_forward(seen: Behaviour) -> bool:
    """There are no gradients to reduce during the forward pass."""
    could_be_a_loss = not seen.sized and (seen.per_step or 0) <= 1
    return (
        seen.op == Op.ALL_REDUCE
        and seen.reductions > 0
        and (seen.longest_stretch or 0) >= _FORWARD_SHARE
        and (seen.training or seen.blocking < _TP_BLOCKING)
        and not could_be_a_loss
    )


def sharded_weights(seen: Behaviour) -> bool:
    """FSDP prefetches its gathers.

    They have a stream of their own, so without communicator IDs they come without the reductions.
    """
    gathers_twice = 0 < _GATHERS_TWICE * seen.reductions <= seen.gathers
    in_background = seen.blocking < (_FEW if seen.reductions else _HALF)
    return (
        seen.op == Op.ALL_REDUCE
        and seen.training
        and seen.gathers > 0
        and (gathers_twice or in_background)
        and seen.at_attention < _MOST
    )


def in_bursts_under_backward(seen: Behaviour) -> bool:
    """Gradient buckets, where no steps were found to measure the forward pass against."""
    return (
        seen.op == Op.ALL_REDUCE
        and seen.training
        and seen.reductions >= _FEWEST_REDUCTIONS
        and seen.uneven >= _UNEVEN
        and seen.blocking < _FEW
    )


def after_optimizer(seen: Behaviour) -> bool:
    """A sharded optimizer gathers the weights that it has just updated."""
    return (
        seen.op == Op.ALL_REDUCE
        and seen.gathers > 0
        and seen.reductions == 0
        and seen.after_optimizer >= _NEARLY_ALL
    )


RULES = (
    Rule("other", "only messages of a few bytes (loss, norm or barrier)", housekeeping),
    Rule("cp", "it sits next to the attention kernels", around_attention),
    Rule("pp", "one-way sends and receives with one or two peers", one_way_between_neighbours),
    Rule("ep", "exchanges before and after bare matrix products (experts)", around_experts),
    Rule("pp", "compute waits for exchanges between whole stacks of layers", between_layer_stacks),
    Rule("dp", "gathers and reductions next to FSDP's copy kernels", beside_fsdp_copies),
    Rule("tp", "compute waits for reductions spread evenly through the layers", in_every_layer),
    Rule("dp", "reductions in one part of the step only, as for gradients", absent_from_forward),
    Rule(
        "dp",
        "gathers in the background or twice per reduction, as for sharded weights",
        sharded_weights,
    ),
    Rule(
        "dp",
        "bursts of reductions in the background, as for gradient buckets",
        in_bursts_under_backward,
    ),
    Rule("dp", "gathers right after the optimizer, as for a sharded one", after_optimizer),
)


def judge(behaviour: Behaviour) -> Rule | None:
    """The first rule that holds."""
    return next((rule for rule in RULES if rule.holds(behaviour)), None)
