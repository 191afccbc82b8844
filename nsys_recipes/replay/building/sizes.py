"""Read a job's sizes from the grids of kernels whose thread blocks each take a known amount."""

import re
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, which_names
from ...common.vocabulary import CLASSES, LABELS
from ...label.rank import LabelledRank

# PyTorch, Apex and Transformer Engine update so many elements of a tensor in each thread block.
_ELEMENTS_OF_A_BLOCK = 65_536

# Kernels that pass over each of Adam's parameters once: the fused one, or else the square root.
_ONCE_FOR_EACH_PARAMETER = (
    re.compile(r"multi_tensor_apply.*adam", re.IGNORECASE),
    re.compile(r"multi_tensor_apply.*sqrt", re.IGNORECASE),
)
_SIXTEEN_BITS = re.compile(r"Functor\w*<(c10::BFloat16|c10::Half|__nv_bfloat16|__half)")

# PyTorch's LayerNorm and RMSNorm give each token a thread block.
_BLOCK_FOR_EACH_TOKEN = re.compile("vectorized_layer_norm_kernel")

# The larger half of a layer's matrix products fill the GPU.
_PERCENT_THAT_FILL_THE_GPU = 60

_PP, _GEMM = LABELS.index("pp"), CLASSES.index("gemm")


class Sizes(NamedTuple):
    """What one rank's kernels show of the job. Each is 0 if they do not show it."""

    parameters: int  # that its optimizer updates
    parameter_bytes: int  # of each of those
    tokens: int  # of a micro-batch, that it normalises
    exchange_share: float  # of its multiprocessors, that a send or a receive holds


def _exchange_share(rank: LabelledRank, step: slice) -> float:
    """Estimate the part of the multiprocessors that a send or a receive holds, or return 0.

    A process may have only some of its GPU's. Its matrix products then show how many, as on recent
    GPUs they launch one thread block for each.
    """
    kernels = rank.trace.kernels.take(step)
    exchanges = kernels.blocks[(rank.label[step] == _PP) & (kernels.blocks > 0)]
    products = kernels.blocks[(rank.purposes.kernel_class[step] == _GEMM) & (kernels.blocks > 0)]
    multiprocessors = rank.trace.origin.gpu.multiprocessors
    if not (len(exchanges) and len(products) and multiprocessors):
        return 0
    available = min(multiprocessors, np.percentile(products, _PERCENT_THAT_FILL_THE_GPU))
    return float(np.median(exchanges) / available)


def read_sizes(rank: LabelledRank, step_bounds: Array) -> Sizes:
    """Read the sizes from the last step between `step_bounds`."""
    step = slice(*np.searchsorted(rank.trace.kernels.start, step_bounds[-2:]))
    kernels, names = rank.trace.kernels.take(step), rank.trace.kernel_names
    share = _exchange_share(rank, step)

    def launches_of(pattern: re.Pattern[str]) -> Array:
        return np.flatnonzero(
            which_names(names, pattern.search)[kernels.name] & (kernels.blocks > 0)
        )

    norms = launches_of(_BLOCK_FOR_EACH_TOKEN)
    tokens = int(kernels.blocks[norms].min()) if len(norms) else 0
    updates = next(filter(len, map(launches_of, _ONCE_FOR_EACH_PARAMETER)), None)
    if updates is None:
        return Sizes(0, 0, tokens, share)
    largest = kernels.name[updates[kernels.blocks[updates].argmax()]]
    parameters = int(kernels.blocks[updates].sum(dtype=np.int64)) * _ELEMENTS_OF_A_BLOCK
    return Sizes(parameters, 2 if _SIXTEEN_BITS.search(names[largest]) else 4, tokens, share)
