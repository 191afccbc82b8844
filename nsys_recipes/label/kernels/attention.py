"""Find attention that is not fused, and so runs as matrix products around a softmax.

forward     product, (scale, mask,) softmax, (dropout,) product
backward    product, product, (dropout,) softmax's gradient, (mask, scale,) product, product
"""

import re

import numpy as np

from ...common.arrays import Array, ranges_of, which_names
from ...common.vocabulary import CLASSES
from ...trace.model import Trace
from .classes import is_helper

# Masks, casts and dropout make at most so many kernels between attention's two products.
_MOST_KERNELS_BETWEEN = 16

# The softmax passes over all the scores, so it takes at least this part of either product. That of
# an experts' router takes far less.
_LEAST_SHARE_OF_A_PRODUCT = 0.1

_SOFTMAX = re.compile("(?<!log)(?<!log_)softmax", re.IGNORECASE)
_BACKWARD = re.compile("backward", re.IGNORECASE)

# Beside one of these, a softmax is that of a loss, a router or the choice of the next token.
_RULES_IT_OUT = re.compile(
    r"log_?softmax|nll_loss|entropy|topk|sort|argmax|multinomial|_?layer_?norm|rms_?norm|rsqrt",
    re.IGNORECASE,
)


def find_unfused_attention(trace: Trace, kernel_class: Array, phase: Array) -> Array:
    """Return a mask of the kernels that a fused attention kernel would replace."""
    is_unfused = np.zeros(len(kernel_class), bool)
    is_softmax = which_names(trace.kernel_names, _SOFTMAX.search)
    if not is_softmax.any():
        return is_unfused
    rows = np.flatnonzero(kernel_class != CLASSES.index("communication"))
    name, own_class = trace.kernels.name[rows], kernel_class[rows]
    duration = trace.kernels.duration[rows]

    is_product = own_class == CLASSES.index("gemm")
    products = np.flatnonzero(is_product & ~which_names(trace.kernel_names, is_helper)[name])
    softmax = np.flatnonzero(is_softmax[name] & (own_class == CLASSES.index("reduction")))
    reach = np.where(which_names(trace.kernel_names, _BACKWARD.search)[name[softmax]], 2, 1)
    following = np.searchsorted(products, softmax)
    is_enclosed = (following >= reach) & (following + reach <= len(products))
    softmax, reach, following = (each[is_enclosed] for each in (softmax, reach, following))

    before, after = products[following - 1], products[following]
    objections = np.cumsum(which_names(trace.kernel_names, _RULES_IT_OUT.search)[name])
    longer_product_ns = np.maximum(duration[before], duration[after])
    holds = after - before <= _MOST_KERNELS_BETWEEN
    holds &= phase[rows[before]] == phase[rows[after]]
    holds &= objections[after] == objections[before]
    holds &= duration[softmax] >= _LEAST_SHARE_OF_A_PRODUCT * longer_product_ns
    first, last = products[following - reach], products[following + reach - 1]
    is_unfused[rows[ranges_of(first[holds], last[holds] + 1)]] = True
    return is_unfused
