"""Run attention in one fused kernel, so that its scores never go through memory.

The evidence is attention that runs as products around a softmax: see label/kernels/attention.py.
The fused kernel does the same arithmetic, so its time is supposed from that of the products. All
that runs between them goes.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from ....common.arrays import Array
from ....common.text import ms
from ....replay.ranges import Error
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal
from .speeding import change_by, of_kernels, time_ns

FIX = Fix(
    "fused-attention",
    "Fuse it.",
    {
        "megatron": "--transformer-impl transformer_engine --attention-backend flash",
        "vllm": "--attention-backend FLASH_ATTN",
        "sglang": "--attention-backend flashinfer",
        "pytorch": 'F.scaled_dot_product_attention, or attn_implementation="sdpa"',
    },
    Error(0.6, 1.2),
)

# The fused kernels' time over that of the products that they replace. They do 7/6 of the FLOPs,
# or half of that if causal.
_OF_THE_PRODUCTS = 0.7

# FlashAttention needs 16 bits. The kernel for floats took 1.5 times as long as FP32's products on
# an H200. It is no quicker if TF32 is allowed, while the products are, so fusing then gains little.
_OF_WIDE_PRODUCTS = {"fp32": 1.5, "tf32": 4.0}

_SMALLEST_COST = 0.02


def _shares_left(kinds: pd.DataFrame) -> Array:
    of_products = kinds["number_format"].map(_OF_WIDE_PRODUCTS).fillna(_OF_THE_PRODUCTS)
    left = np.where(kinds["kernel_class"] == "gemm", of_products, 0)
    return np.where(kinds["in_unfused_attention"], left, 1)


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it if unfused attention takes a notable part of the step."""
    kinds = run.measured.work_kinds
    cost_ns = time_ns(run, kinds["in_unfused_attention"])
    if cost_ns < _SMALLEST_COST * run.facts.step_ns:
        return
    products_ns = time_ns(run, kinds["in_unfused_attention"] & (kinds["kernel_class"] == "gemm"))
    text = (
        f"Attention is not fused, and takes {run.facts.amount(cost_ns)}. Only {ms(products_ns)} of "
        "that is its matrix products."
    )
    finding = replace(
        of_kernels(run, cost_ns, text, _shares_left),
        scenario="attention in the time of a fused kernel",
        evidence={"attention_ns": round(cost_ns), "products_ns": round(products_ns)},
    )
    yield Proposal(finding, FIX, change_by(_shares_left))
