"""A rank's kernels by phase and class."""

from collections.abc import Iterator

import numpy as np

from ...common.arrays import Rows, batches, sums
from ...common.vocabulary import CLASSES, PHASES
from ...label.rank import LabelledRank
from ..clipping import Clipped
from ..registry import rank_analysis
from ..settings import Settings


@rank_analysis
def classes(rank: LabelledRank, settings: Settings) -> Iterator[tuple[str, Rows]]:
    """Sum a rank's kernels by phase and class, for the table `classes`.

    It also gives each kernel name's time in each class, for the table `kernels`.
    """
    kernels, purposes = rank.trace.kernels, rank.purposes
    names = rank.names
    totals = np.zeros((3, len(PHASES) * len(CLASSES)), np.int64)
    by_name = np.zeros((2, len(names.telling) * len(CLASSES)), np.int64)
    for part in batches(len(kernels)):
        clipped = Clipped.of(kernels.take(part).spans, rank.window)
        kernel_class = purposes.kernel_class[part]
        key = purposes.phase[part].astype(np.intp) * len(CLASSES) + kernel_class
        totals += [sums(key, values, totals.shape[1]) for values in clipped]
        key = names.code[kernels.name[part]] * len(CLASSES) + kernel_class
        by_name += [
            sums(key, each, by_name.shape[1]) for each in (clipped.counts, clipped.window_ns)
        ]

    used = np.flatnonzero(totals[0])
    phase, kernel_class = np.divmod(used, len(CLASSES))
    rows = {
        "phase": np.array(PHASES, object)[phase],
        "class": np.array(CLASSES, object)[kernel_class],
    }
    yield "classes", rows | dict(zip(("count", "duration_ns", "step_ns"), totals[:, used]))

    used = np.flatnonzero(by_name[0])
    name, kernel_class = np.divmod(used, len(CLASSES))
    rows = {"name": names.telling[name], "class": np.array(CLASSES, object)[kernel_class]}
    yield "name_classes", rows | {"duration_ns": by_name[1, used]}
