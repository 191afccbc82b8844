"""The parts of Empty that each step and sub-range has: copies, and time with nothing launched."""

import numpy as np

from ...common.arrays import Array, Rows
from ...trace.intervals import Spans, covered, join, union
from ...trace.model import CopyKind, Trace, launch_times


def divide_empty(trace: Trace, over: Spans) -> Rows:
    """Measure in each span how much of Empty is under copies, and how much has no work pending.

    Work is pending from its launch to its end. The rest of Empty is work that was launched but does
    not run yet.
    """
    copies = trace.copies
    busy = join(*(work.spans for work in trace.gpu_work))
    busy_ns = covered(busy, *over)

    def empty_under(rows: Array) -> Array:
        if not rows.any():
            return np.zeros(len(over.start), np.int64)
        cover = union(copies.start[rows], copies.end[rows])
        return np.asarray(covered(join(busy, cover), *over) - busy_ns)

    peer_copy_ns = empty_under(copies.kind == CopyKind.BETWEEN_GPUS)
    any_copy_ns = empty_under(np.ones(len(copies), bool))
    pending = [
        union(np.minimum(launch_times(work.launch), work.start), work.end)
        for work in trace.gpu_work
    ]
    return {
        "peer_copy_ns": peer_copy_ns,
        "copy_ns": any_copy_ns - peer_copy_ns,
        "starved_ns": over.end - over.start - covered(join(copies.spans, *pending), *over),
    }
