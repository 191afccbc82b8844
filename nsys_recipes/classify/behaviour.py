"""Measure how a channel's kernels sit among the compute kernels of their rank.

Distances are counted in matrix products, not in time, so neither waiting nor a slow GPU changes them.
"""

from dataclasses import dataclass

import numpy as np

from ..intervals import Array, Spans, containing, covered, union
from ..model import Kernels, Op
from .calls import Messages
from .kernels import Kinds, Trait

_LAUNCH_OVERLAP_NS = 10_000  # kernels on one stream can overlap by a few microseconds


@dataclass(frozen=True)
class Behaviour:
    """Fields that are fractions count calls, unless they say otherwise."""

    op: Op = Op.ALL_REDUCE  # ALL_REDUCE for all collectives, else SEND_RECV, ALL_TO_ALL or UNKNOWN
    tiny: bool = False  # nothing but messages of a few bytes
    sized: bool = True  # whether tiny messages could be told from others
    training: bool = True  # the rank runs backward or optimizer kernels
    reductions: int = 0
    gathers: int = 0
    per_step: float | None = None  # reductions, or else calls
    blocking: float = 0  # no matrix product runs beside it
    interleaved: float = 0  # a matrix product lies between it and the next
    quiet: float | None = None  # the longest stretch without a call, as a part of the step
    uneven: float = 0  # the part of the matrix products in stretches over twice the usual length
    at_attention: float = 0  # no matrix product lies between it and an attention kernel
    at_fsdp_copy: float = 0
    after_optimizer: float = 0
    around_experts: float = 0  # stretches with matrix products but no norm or attention
    around_layers: float = 0  # stretches with matrix products and a norm or attention
    one_way: float | None = None  # it only sends or only receives
    peers: int = 0


def _share(flags: Array) -> float:
    return float(flags.mean()) if len(flags) else 0.0


class Surroundings:
    """When a rank's compute kernels of each trait start."""

    def __init__(self, kernels: Kernels, kinds: Kinds, steps: Spans) -> None:
        def starts(names: Array) -> Array:
            return np.asarray(kernels.start[names[kernels.name]])

        products = kinds.having(Trait.MATMUL)
        work = (products if products.any() else ~kinds.communicates)[kernels.name]
        self.work = kernels.start[work]
        self.streams = np.unique(kernels.stream[work])
        self.busy = union(self.work, kernels.end[work])
        self.attention = starts(kinds.having(Trait.ATTENTION))
        self.layer = starts(kinds.having(Trait.ATTENTION | Trait.NORM))
        self.fsdp = starts(kinds.having(Trait.FSDP_COPY))
        self.optimizer = starts(kinds.having(Trait.OPTIMIZER))
        self.training = bool(kinds.having(Trait.BACKWARD | Trait.OPTIMIZER).any())
        self.steps = steps

    def _beside(self, marks: Array, start: Array) -> Array:
        """Whether a mark lies between the same two matrix products as each start."""
        return np.isin(np.searchsorted(self.work, start), np.searchsorted(self.work, marks))

    def follows_optimizer(self, start: Array) -> Array:
        """No layer has begun since the optimizer ran."""
        if not len(self.optimizer):
            return np.zeros(len(start), bool)
        last = np.searchsorted(self.optimizer, start) - 1
        calm = [np.searchsorted(m, start) == np.searchsorted(m, self.optimizer[last]) for m in (self.work, self.layer)]
        return np.asarray((last >= 0) & calm[0] & calm[1])

    def measure(self, op: Op, calls: Kernels, ops: Array, messages: Messages, sized: bool) -> Behaviour:
        """`calls` are a channel's kernels without the tiny ones, and `ops` their operations."""
        if not len(calls):
            return Behaviour(op, tiny=True)
        in_steps = containing(self.steps, calls.start) >= 0
        stepped = bool(in_steps.any())
        if stepped:
            calls, ops = calls.take(in_steps), ops[in_steps]
        reduces, gathers = np.isin(ops, (Op.ALL_REDUCE, Op.REDUCE_SCATTER)), ops == Op.ALL_GATHER
        at_attention = _share(self._beside(self.attention, calls.start))
        # Gathers run throughout the step in both TP and FSDP. Where the reductions fall tells them apart.
        if reduces.any():
            calls = calls.take(reduces)
        place = np.searchsorted(self.work, calls.start)
        gaps = np.diff(place)
        layers = np.diff(np.searchsorted(self.layer, calls.start))[gaps > 0] > 0
        pairs = gaps[1:] + gaps[:-1]  # in pairs, because short and long halves of a layer alternate
        quiet = None
        if stepped:
            first, last = (np.searchsorted(self.work, edge) for edge in self.steps)
            around = place[0] - first[0] + last[-1] - place[-1]
            longest = np.sort(np.r_[gaps, around])[-len(first) :]
            quiet = float(np.median(longest) / max(float(np.median(last - first)), 1))
        sending, receiving = np.unique(messages.row[messages.sends]), np.unique(messages.row[~messages.sends])
        rows = np.union1d(sending, receiving)
        beside = covered(self.busy, calls.start, calls.end)
        return Behaviour(
            op=op,
            sized=sized,
            training=self.training,
            reductions=int(reduces.sum()),
            gathers=int(gathers.sum()),
            per_step=len(calls) / len(self.steps.start) if stepped else None,
            blocking=_share(beside <= np.minimum(_LAUNCH_OVERLAP_NS, (calls.end - calls.start) // 2)),
            interleaved=_share(gaps > 0),
            quiet=quiet,
            uneven=float(pairs[pairs > 2 * pairs.mean()].sum() / pairs.sum()) if pairs.any() else 0,
            at_attention=at_attention,
            at_fsdp_copy=_share(self._beside(self.fsdp, calls.start)),
            after_optimizer=_share(self.follows_optimizer(calls.start)),
            around_experts=_share(~layers),
            around_layers=_share(layers),
            one_way=len(np.setxor1d(sending, receiving)) / len(rows) if len(rows) else None,
            peers=len(np.unique(messages.peer)),
        )
