"""Compare a rank's endpoints that have no communicator ID, to find those that may be TP's.

Without IDs, TP's communicator can look like several endpoints (*siblings*), of which only one shows
that it is TP. Blocking calls run on the caller's stream. Those that overlap the backward pass run
on the communicator's own, and alone they look like the reduction of gradients.
"""

from ...common.decisions import at_least, at_most
from ...trace.model import Op
from .behaviour import Behaviour

# The embedding is reduced only in the forward pass, and the head only in the backward one. So their
# counts differ by a small factor, or by three to two on a stage with one layer.
_ABOUT_EQUAL = 1.15
_ROUGHLY_EQUAL = 1.5

# FSDP packs its gradients before each reduction. Only a few of TP's calls can lie next to that.
_AT_FSDP_COPY = 0.9

# A projection lies between TP's calls and attention. This part of the calls next to it are CP's.
_SOME_AT_ATTENTION = 0.1


def _mirrors(seen: Behaviour, tp: Behaviour) -> bool:
    """Say whether `seen` has about as many backward calls as `tp` has forward calls.

    The match must be closer if `tp` has its own backward calls, as they may be recomputation's, or
    all there are.
    """
    lacks_backward = _ABOUT_EQUAL * tp.backward_calls < tp.forward_calls
    factor = _ROUGHLY_EQUAL if lacks_backward else _ABOUT_EQUAL
    fewer, more = sorted((seen.backward_calls, tp.forward_calls))
    return seen.ops <= tp.ops and at_most(
        "the greater of its backward and a sibling's forward calls", more, factor * fewer
    )


def _may_sum_norms(seen: Behaviour, tp: Behaviour) -> bool:
    """Say whether `seen` may be the all-reduce of the norms' gradients over TP.

    Sequence parallelism runs that after the backward pass.
    """
    after_backward = seen.ops == {Op.ALL_REDUCE} and not seen.backward_calls
    return after_backward and Op.REDUCE_SCATTER in tp.ops


def beside_siblings(seen: Behaviour, siblings: list[Behaviour]) -> Behaviour:
    """Fill in `may_be_tp`, `mirrors_forward` and `may_be_mixed` of an endpoint without an ID.

    `siblings` are the behaviours of the rank's endpoints that have no ID.
    """
    if seen.reductions and seen.forward_calls:
        is_mixed = at_least(
            "share of calls next to attention", seen.at_attention, _SOME_AT_ATTENTION
        )
        return seen._replace(may_be_mixed=is_mixed)
    if seen.runs_in_forward or seen.tiny:
        return seen
    if at_least("share of calls next to FSDP's copies", seen.at_fsdp_copy, _AT_FSDP_COPY):
        return seen
    like_tp = [each for each in siblings if each.reductions and each.forward_calls]
    mirrors_forward = any(_mirrors(seen, tp) for tp in like_tp)
    for_each_micro_batch = seen.in_every_pass and any(seen.ops <= tp.ops for tp in like_tp)
    may_sum_norms = any(_may_sum_norms(seen, tp) for tp in like_tp)
    return seen._replace(
        may_be_tp=mirrors_forward or for_each_micro_batch or may_sum_norms,
        mirrors_forward=mirrors_forward,
        may_be_mixed=may_sum_norms and (seen.per_step or 0) > 1,
    )
