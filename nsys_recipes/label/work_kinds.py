"""Sort kernels into *kinds*: those that any fix or scenario would treat alike."""

import numpy as np

from ..common.arrays import Array, Rows, combinations
from ..common.vocabulary import ARITHMETIC_CLASSES, CLASSES
from .kernels.kernel_names import arithmetic_format, author_of
from .rank import LabelledRank


def work_kinds(rank: LabelledRank, rows: Array) -> tuple[Array, Rows]:
    """Return the kind of each of those kernels, and the kinds, as `replay.graph.Kinds` has them."""
    name, kernel_class = rank.trace.kernels.name[rows], rank.purposes.kernel_class[rows]
    in_attention = rank.unfused_attention[rows]
    kind, example = combinations(name, kernel_class, in_attention)
    full_names = [rank.trace.kernel_names[index] for index in name[example]]
    classes = np.array(CLASSES, object)[kernel_class[example]]
    formats = [
        arithmetic_format(full_name) or "" if own_class in ARITHMETIC_CLASSES else ""
        for full_name, own_class in zip(full_names, classes)
    ]
    return kind, {
        "name": rank.names.telling[rank.names.code[name[example]]],
        "kernel_class": classes,
        "number_format": np.array(formats, object),
        "author": np.array(list(map(author_of, full_names)), object),
        "in_unfused_attention": in_attention[example],
    }
