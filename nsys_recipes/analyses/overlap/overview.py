"""A rank's overview rows for the page's timeline: its window, and more finely the typical step."""

import numpy as np

from ...bundle.drawing import COLOUR_CODES, FIRST_ROLE_CODE, FIRST_WAITING_CODE
from ...common.arrays import Array, Rows
from ...common.vocabulary import COMPUTE, GRAPH, ROLES
from ...label.work import LabelledWork
from ...trace.intervals import last_at_or_before
from ..settings import Settings
from .sweep import RankSweep


def _colours(sweep: RankSweep) -> Array:
    """Return two colour codes for each set of tracks, as 2 x sets.

    The first is for what computes, and the second for the first role that communicates.
    """
    present = sweep.present
    computing = np.select(
        [present[:, COMPUTE], present[:, GRAPH]],
        [COLOUR_CODES.index("compute"), COLOUR_CODES.index("graph")],
    )
    roles = present[:, : len(ROLES)]
    role = roles.argmax(axis=1)
    waits = sweep.waiting[np.arange(len(role)), role]
    communicating = role + np.where(waits, FIRST_WAITING_CODE, FIRST_ROLE_CODE)
    return np.array([computing, communicating * roles.any(axis=1)], np.uint8)


def overview_rows(rank: LabelledWork, sweep: RankSweep, settings: Settings) -> Rows:
    """Sample what runs in the middle of equal intervals, which keeps the shares unbiased."""
    typical = tuple(rank.in_own_time(np.array(settings.typical)).tolist())
    stretches = [each for each in dict.fromkeys([rank.extent, typical]) if each[0] < each[1]]
    colours = _colours(sweep)
    middles = (np.arange(settings.overview_samples) + 0.5) / settings.overview_samples
    samples = np.empty(len(stretches), object)
    for row, (low_ns, high_ns) in enumerate(stretches):
        times = low_ns + (middles * (high_ns - low_ns)).astype(np.int64)
        sets = sweep.swept.sets[last_at_or_before(sweep.swept.edges, times)]
        samples[row] = colours[:, sets].tobytes()
    start, end = np.array(stretches, np.int64).reshape(-1, 2).T + rank.shift_ns
    return {"start_ns": start, "end_ns": end, "samples": samples}
