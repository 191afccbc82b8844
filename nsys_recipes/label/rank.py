"""What each kernel counts as: compute, or communication of some role."""

import numpy as np

from ..analyses.plan import Plan
from ..common.arrays import Array
from ..common.vocabulary import COMPUTE, LABELS
from ..trace.model import Kernels


def label_kernels(kernels: Kernels, communicates: Array, endpoint: Array, plan: Plan) -> Array:
    """An index into LABELS for each: by its name and communicator, unless its stream has a flag.

    A flag labels the stream's kernels of the flag's own kind, or all of them if it has none such.
    So --tp-streams on a stream that also computes leaves its compute kernels alone.
    `endpoint` has a value for each communication kernel.
    """
    label = np.full(len(kernels), COMPUTE, np.int8)
    label_of_endpoint = np.array([LABELS.index(role) for role in plan.roles], np.int8)
    label[communicates] = label_of_endpoint[endpoint]
    for stream, given in plan.stream_labels.items():
        on_stream = kernels.stream == stream
        of_its_kind = on_stream & (communicates == (given != "compute"))
        label[of_its_kind if of_its_kind.any() else on_stream] = LABELS.index(given)
    return label
