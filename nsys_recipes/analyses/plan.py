"""What the coordinator tells a worker of a rank: all that only the whole job could decide."""

from typing import NamedTuple

import numpy as np

from ..common.arrays import Array
from ..common.vocabulary import FORWARD_PASS
from ..label.groups.flags import stream_labels
from ..label.groups.roles import Roles
from ..label.matching.waits import Waited, Waits
from ..label.ranks.job import Job
from ..label.steps.found import SERVING_KINDS
from ..label.timeline.timeline import Extent, RankWindow, Timeline
from ..options import Options
from ..replay.building.steps import Replayed
from ..trace.intervals import Spans, spans
from ..trace.scratch import Stored


class _Budget(NamedTuple):
    """Rows for all ranks together, which keeps the page small however many there are."""

    total: int
    least_per_rank: int  # below which a figure shows nothing
    most_per_rank: int  # beyond which a screen shows no more

    def per_rank(self, ranks: int) -> int:
        return min(max(self.total // ranks, self.least_per_rank), self.most_per_rank)


_TIME_SLICES = _Budget(total=48_000, least_per_rank=40, most_per_rank=200)
_TIMELINE_SEGMENTS = _Budget(total=600_000, least_per_rank=100, most_per_rank=8_000)
_STRIP_SAMPLES = _Budget(total=1_200_000, least_per_rank=100, most_per_rank=20_000)
_MEMORY_SAMPLES = _Budget(total=100_000, least_per_rank=100, most_per_rank=4_000)
_NAMED_ROWS = _Budget(total=200_000, least_per_rank=300, most_per_rank=10_000)


class Plan(NamedTuple):
    """Apart from those in `window` and `replayed`, times are on the timeline."""

    rank: int
    window: RankWindow
    subranges: tuple[tuple[int, int], ...]
    slice_edges: Array  # for the table over_time
    shown: Extent  # for the table timeline
    most_segments: int  # likewise
    strip_samples: int  # in each strip of the page's timeline; 0 if no page is made
    most_samples: int  # for the table memory
    most_named_rows: int  # for each of the tables of ranges, operators and idle time
    serves: bool  # its steps are forward passes
    peak_tflops: float | None  # from the flag
    stream_labels: dict[int, str]  # from the flags
    communicators: list[str]  # by endpoint
    roles: list[str]  # by endpoint
    waited: Stored[Waited]  # its communication kernels
    replayed: Array | None  # the edges of the steps to replay, in its own time

    def in_own_time(self, moments: Array) -> Array:
        """Moments on the timeline as the rank's report counts them, kept within its window."""
        return np.asarray((moments - self.window.shift_ns).clip(*self.window.extent))

    @property
    def ranges(self) -> Spans:
        """The window and then the sub-ranges, in the rank's own time."""
        low_ns, high_ns = self.window.extent
        start, end = map(self.in_own_time, spans(self.subranges))
        return Spans(np.append(low_ns, start), np.append(high_ns, end))


def make_plans(
    job: Job,
    roles: Roles,
    waits: Waits,
    timeline: Timeline,
    replayed: Replayed | None,
    options: Options,
    makes_page: bool,
) -> list[Plan]:
    """One for each rank of the job, in its order."""
    communicator_of = {
        (member.rank.number, member.endpoint_index): communicator
        for communicator in roles.communicators
        for member in communicator.members
    }
    low_ns, high_ns = timeline.extent
    slices = _TIME_SLICES.per_rank(len(job.ranks))
    slice_edges = low_ns + np.linspace(0, high_ns - low_ns, slices + 1).round().astype(np.int64)
    plans = []
    for rank in job.ranks:
        endpoints = range(len(rank.traffic.endpoints))
        communicators = [communicator_of[rank.number, index] for index in endpoints]
        plan = Plan(
            rank=rank.number,
            window=timeline.windows[rank.number],
            subranges=options.subtimerange,
            slice_edges=slice_edges,
            shown=timeline.typical,
            most_segments=_TIMELINE_SEGMENTS.per_rank(len(job.ranks)),
            strip_samples=_STRIP_SAMPLES.per_rank(len(job.ranks)) if makes_page else 0,
            most_samples=_MEMORY_SAMPLES.per_rank(len(job.ranks)),
            most_named_rows=_NAMED_ROWS.per_rank(len(job.ranks)),
            serves=rank.step_unit == FORWARD_PASS
            or bool(np.isin(rank.steps.kind, SERVING_KINDS).any()),
            peak_tflops=options.peak_tflops,
            stream_labels=stream_labels(options, rank.number),
            communicators=[communicator.name for communicator in communicators],
            roles=[communicator.role for communicator in communicators],
            waited=waits.by_rank[rank.number],
            replayed=replayed.edges[rank.number] if replayed else None,
        )
        plans.append(plan)
    return plans
