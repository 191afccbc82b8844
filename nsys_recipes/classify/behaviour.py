"""Measure how an endpoint's kernels sit among the compute kernels of their rank.

Distances are counted in matrix products, not in time, so neither waiting nor a slow GPU changes
them. A *stretch* is the compute between one call and the next.
"""

from typing import NamedTuple

import numpy as np

from ..common.arrays import Array
from ..intervals import Spans, containing, covered, union
from ..model import Kernels, Op, is_among
from .calls import Messages
from .kernels import Kinds, Trait

# Even kernels on one stream can overlap by a few microseconds.
_LAUNCH_OVERLAP_NS = 10_000

# A stretch is long from this many times the mean on. Layers of one model differ by less.
_LONG_STRETCH = 2


class Behaviour(NamedTuple):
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
    longest_stretch: float | None = None  # as a part of the step
    uneven: float = 0  # the part of the matrix products that lie in long stretches
    at_attention: float = 0  # no matrix product lies between it and an attention kernel
    at_fsdp_copy: float = 0
    after_optimizer: float = 0
    around_experts: float = 0  # of stretches with matrix products: those without norm or attention
    around_layers: float = 0  # and those with
    one_way: float | None = None  # it only sends or only receives
    peers: int = 0


def _share(flags: Array) -> float:
    return float(flags.mean()) if len(flags) else 0.0


def _unevenness(stretches: Array) -> float:
    """Stretches are taken in pairs, because the short and long halves of a layer alternate."""
    pairs = stretches[1:] + stretches[:-1]
    if not pairs.any():
        return 0
    return float(pairs[pairs > _LONG_STRETCH * pairs.mean()].sum() / pairs.sum())


def _one_way_share(messages: Messages) -> float | None:
    if not len(messages):
        return None
    sending = np.unique(messages.row[messages.sends])
    receiving = np.unique(messages.row[~messages.sends])
    return len(np.setxor1d(sending, receiving)) / len(np.union1d(sending, receiving))


class Surroundings:
    """When a rank's compute kernels of each trait start."""

    def __init__(self, kernels: Kernels, kinds: Kinds, steps: Spans) -> None:
        def starts(traits: Trait) -> Array:
            return np.asarray(kernels.start[kinds.having(traits)[kernels.name]])

        product_names = kinds.having(Trait.MATMUL)
        if not product_names.any():  # then any compute kernel serves as the yardstick
            product_names = ~kinds.communicates
        is_product = product_names[kernels.name]
        self.compute_streams = np.unique(kernels.stream[is_product])
        self._products = kernels.start[is_product]
        self._under_products = union(self._products, kernels.end[is_product])
        self._attention = starts(Trait.ATTENTION)
        self._layer_marks = starts(Trait.ATTENTION | Trait.NORM)
        self._fsdp_copies = starts(Trait.FSDP_COPY)
        self._optimizer = starts(Trait.OPTIMIZER)
        self._training = bool(kinds.having(Trait.BACKWARD | Trait.OPTIMIZER).any())
        self._steps = steps

    def _products_before(self, time: Array) -> Array:
        return np.asarray(np.searchsorted(self._products, time))

    def _beside(self, marks: Array, start: Array) -> Array:
        """Whether a mark lies between the same two matrix products as each start."""
        return np.isin(self._products_before(start), self._products_before(marks))

    def follows_optimizer(self, start: Array) -> Array:
        """Whether, at each moment, the optimizer has run and no layer has begun since."""
        if not len(self._optimizer):
            return np.zeros(len(start), bool)
        last = np.searchsorted(self._optimizer, start) - 1
        follows = last >= 0
        for marks in (self._products, self._layer_marks):
            marks_until_optimizer = np.searchsorted(marks, self._optimizer[last])
            follows &= np.searchsorted(marks, start) == marks_until_optimizer
        return np.asarray(follows)

    def _longest_stretch(self, position: Array) -> float:
        """A step's longest stretch over its length, both as medians over the steps.

        `position` counts the matrix products before each call. What precedes the first call and
        what follows the last make one stretch, as they would in a longer run.
        """
        step_starts = self._products_before(self._steps.start)
        step_ends = self._products_before(self._steps.end)
        wrapped = (position[0] - step_starts[0]) + (step_ends[-1] - position[-1])
        longest = np.sort(np.append(np.diff(position), wrapped))[-len(step_starts) :]
        step_length = max(float(np.median(step_ends - step_starts)), 1)
        return float(np.median(longest) / step_length)

    def measure(
        self,
        kind: Op,
        calls: Kernels,
        ops: Array,
        messages: Messages,
        sized: bool,
    ) -> Behaviour:
        """`calls` are an endpoint's kernels without the tiny ones, and `ops` their operations."""
        if not len(calls):
            return Behaviour(kind, tiny=True)
        in_steps = containing(self._steps, calls.start) >= 0
        has_steps = bool(in_steps.any())
        if has_steps:  # leave out start-up
            calls, ops = calls.take(in_steps), ops[in_steps]
        at_attention = _share(self._beside(self._attention, calls.start))

        # Gathers run throughout the step in both TP and FSDP. The reductions tell those apart.
        reduces = is_among(ops, (Op.ALL_REDUCE, Op.REDUCE_SCATTER))
        if reduces.any():
            calls = calls.take(reduces)
        position = self._products_before(calls.start)
        stretches = np.diff(position)
        marks_in_stretch = np.diff(np.searchsorted(self._layer_marks, calls.start))
        holds_layer = marks_in_stretch[stretches > 0] > 0
        hidden_ns = covered(self._under_products, calls.start, calls.end)
        return Behaviour(
            op=kind,
            sized=sized,
            training=self._training,
            reductions=int(reduces.sum()),
            gathers=int((ops == Op.ALL_GATHER).sum()),
            per_step=len(calls) / len(self._steps.start) if has_steps else None,
            blocking=_share(hidden_ns <= np.minimum(_LAUNCH_OVERLAP_NS, calls.duration // 2)),
            interleaved=_share(stretches > 0),
            longest_stretch=self._longest_stretch(position) if has_steps else None,
            uneven=_unevenness(stretches),
            at_attention=at_attention,
            at_fsdp_copy=_share(self._beside(self._fsdp_copies, calls.start)),
            after_optimizer=_share(self.follows_optimizer(calls.start)),
            around_experts=_share(~holds_layer),
            around_layers=_share(holds_layer),
            one_way=_one_way_share(messages),
            peers=len(np.unique(messages.peer)),
        )
