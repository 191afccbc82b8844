"""Handle gradient accumulation: join ranges of micro-batches into steps of one update each."""

from dataclasses import replace

import numpy as np

from ...common.arrays import Array
from ...common.decisions import above
from .content import count_within
from .found import Steps


def are_micro_batches(ranges: Steps, update_times: Array) -> bool:
    """Say whether the ranges are micro-batches, that is, whether an update takes several.

    The median count is used, as an optimizer may skip an update now and then.
    """
    updating = np.flatnonzero(count_within(ranges, update_times))
    if len(updating) == 1:
        return len(ranges) > 1
    return len(updating) > 1 and above(
        "count of ranges for an update", np.median(np.diff(updating)), 1
    )


def joined(micro_batches: Steps, update_times: Array) -> Steps:
    """Join micro-batches into steps that each end with an optimizer update.

    The micro-batches up to the first update make a step only if they are as many as the later steps
    have. With a single update that count is unknown, and there is no step.
    """
    last = np.flatnonzero(count_within(micro_batches, update_times))
    if len(last) == 1:
        return Steps.empty()
    first = np.append(0, last[:-1] + 1)
    if last[0] + 1 < np.median(np.diff(last)):
        first, last = first[1:], last[1:]
    host_ns_so_far = np.append(0, np.cumsum(micro_batches.host_ns))
    return replace(
        micro_batches.take(first),
        end=micro_batches.end[last],
        host_ns=host_ns_so_far[last + 1] - host_ns_so_far[first],
    )


def without_unfinished(ranges: Steps, update_times: Array) -> Steps:
    """Drop the last range if it is the only one without an optimizer update.

    The capture or the job then ended before that update.
    """
    has_update = count_within(ranges, update_times) > 0
    is_unfinished = len(ranges) > 1 and has_update[:-1].all() and not has_update[-1]
    return ranges.take(slice(-1)) if is_unfinished else ranges
