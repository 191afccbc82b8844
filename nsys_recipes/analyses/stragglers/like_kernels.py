"""Time a pipelined rank's *like kernels*: those that do the same work wherever they run.

Stages differ in their number of layers, but not in the layers. So kernels are alike if they agree
in name and grid, and in their place within the layer. The place is needed because the grid of a
matrix product often follows only the GPU. The grids of the kernels around it follow its data.

    norm[4096]  gemm  gelu[32768]  gemm  add[8192]      two products of one name, but not alike

Attention is left out. Its time depends on the mask, which can differ between layers.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ...common.arrays import Array, Rows, combinations, quantiles, sums, which_names
from ...common.vocabulary import CLASSES, COMPUTE, LABELS
from ...label.kernels.classes import IS_ARITHMETIC, is_helper
from ...label.rank import LabelledRank
from ...trace.intervals import containing, covered, union
from ...trace.model import NONE, Kernels
from ..registry import rank_analysis
from ..settings import Settings

# The first so many compute kernels are enough to time them.
_MOST_SAMPLES = 200_000

# A quartile of fewer durations is not worth comparing.
_FEWEST_SAMPLES = 5

# Whatever else uses the GPU only adds time, while a slow GPU is slow even at its best.
QUICK_QUANTILE = 0.25

# A layer has a few dozen kernels. So many of the products, and of the others, are kept.
_MOST_KINDS = 40

# Kernels of one stream overlap by microseconds. One that shares more than this part of its time
# with other compute ran beside another stream, and its duration says little of the GPU.
_MOST_SHARED = 0.25

_ATTENTION = CLASSES.index("attention")


def _hashed(*columns: Array) -> Array:
    """Give each combination of the columns' values a number that is the same on every rank."""
    hashed = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashed = pd.util.hash_array(hashed) ^ pd.util.hash_array(column)
    return hashed


def _kinds(kernels: Kernels, names: list[str], is_arithmetic: Array) -> Array:
    """Number the kernels so that like ones agree.

    A kernel's place is given by the nearest *sized* kernels before and after it on its stream, and
    for arithmetic by its distance from the one before. Sized are all that do no arithmetic. So they
    stay alike on a GPU for which cuBLAS picks other kernels.
    """
    order = np.argsort(kernels.stream, kind="stable")
    name = pd.util.hash_array(np.array(names, object), categorize=False)[kernels.name]
    shape, is_sized = _hashed(name, kernels.blocks)[order], ~is_arithmetic[order]
    rows = np.arange(len(order))
    sized = np.concatenate([rows[:1], rows[is_sized], rows[-1:]])
    before = sized[np.searchsorted(rows[is_sized], rows, side="left")]
    after = sized[np.searchsorted(rows[is_sized], rows, side="right") + 1]
    kind = np.empty_like(shape)
    kind[order] = _hashed(shape, shape[before], shape[after], np.where(is_sized, 0, rows - before))
    return kind


def _shares_the_gpu(kernels: Kernels) -> Array:
    """Mark the kernels that ran beside others of the same table."""
    with_earlier_ns = np.append(kernels.start[:1], np.maximum.accumulate(kernels.end)[:-1])
    with_earlier_ns = with_earlier_ns - kernels.start
    with_next_ns = kernels.end - np.append(kernels.start[1:], kernels.end[-1:])
    return np.asarray(np.maximum(with_earlier_ns, with_next_ns) > _MOST_SHARED * kernels.duration)


def _costliest(
    kind: Array, multiplies: Array, duration_ns: Array, is_alone: Array, total_ns: int
) -> Rows:
    """Sum up the costliest kinds of kernels. A duration is NaN where it has too few samples."""
    code, first = combinations(kind)

    def quick_ns(counts: Array) -> Array:
        has_enough = np.bincount(code[counts], minlength=len(first)) >= _FEWEST_SAMPLES
        quartile = quantiles(code[counts], duration_ns[counts], len(first), QUICK_QUANTILE)
        return np.where(has_enough, quartile, np.nan)

    table = {
        "multiplies": multiplies[first],
        "kind": kind[first],
        "alone_ns": quick_ns(is_alone),
        "beside_ns": quick_ns(~is_alone),
        "share": sums(code, duration_ns, len(first)) / total_ns,
    }
    timed = np.flatnonzero(~np.isnan(np.fmax(table["alone_ns"], table["beside_ns"])))
    timed = timed[np.argsort(-table["share"][timed], kind="stable")]
    is_product = table["multiplies"][timed]
    kept = np.append(timed[is_product][:_MOST_KINDS], timed[~is_product][:_MOST_KINDS])
    return {name: column[kept] for name, column in table.items()}


@rank_analysis
def like_kernels(rank: LabelledRank, settings: Settings) -> Iterator[tuple[str, Rows]]:
    """Measure each kind of like kernels in the analysed steps, if the rank is in a pipeline.

    The columns are `kind`, whether it `multiplies` matrices, its `share` of the rank's compute, and
    the lower quartile of its durations: `alone_ns`, and `beside_ns` communication.
    `arithmetic_share` is the share of all the rank's arithmetic, with attention.
    """
    if not (rank.label == LABELS.index("pp")).any():
        return
    trace, computes = rank.trace, rank.label == COMPUTE
    counts = computes & ~which_names(trace.kernel_names, is_helper)[trace.kernels.name]
    counts &= containing(rank.window.analysed, trace.kernels.start) != NONE
    rows = np.flatnonzero(counts)[:_MOST_SAMPLES]
    kernels, kernel_class = trace.kernels.take(rows), rank.purposes.kernel_class[rows]
    has_grids = (kernels.blocks > 1).any()
    if not has_grids or not kernels.duration.any():
        return

    communication = union(trace.kernels.start[~computes], trace.kernels.end[~computes])
    is_alone = covered(communication, *kernels.spans) == 0
    is_arithmetic = IS_ARITHMETIC[kernel_class]
    kind = _kinds(kernels, trace.kernel_names, is_arithmetic)
    tells = (kernel_class != _ATTENTION) & (kernels.duration > 0) & ~_shares_the_gpu(kernels)
    duration_ns, total_ns = kernels.duration, int(kernels.duration.sum())
    table = _costliest(
        kind[tells], is_arithmetic[tells], duration_ns[tells], is_alone[tells], total_ns
    )
    if kinds := len(table["kind"]):
        share = duration_ns[is_arithmetic].sum() / total_ns
        yield "like_kernels", table | {"arithmetic_share": np.full(kinds, share)}
