"""How far a rank's host runs ahead of its GPU, and how much time it needs for a step."""

from collections.abc import Iterator

import numpy as np

from ...common.arrays import Rows, distinct
from ...label.rank import LabelledRank
from ...trace.intervals import Spans, containing, covered, join, split, union
from ...trace.model import NEVER
from ..clipping import HostClock
from ..registry import rank_analysis
from ..settings import Settings


def _host_figures(rank: LabelledRank) -> tuple[float, float]:
    """Return per step the host's own time, without its waits, and its number of blocking calls.

    A call that is slow while the GPU is busy waits for it, as a launch does when the queue is full.
    """
    trace, analysed = rank.trace, rank.window.analysed
    if not trace.origin.has_cuda_calls:
        return np.nan, np.nan
    clock = HostClock(trace)
    steps = Spans(clock.at(analysed.start), clock.at(analysed.end))
    calls = rank.launcher_calls
    busy = join(*(work.spans for work in trace.gpu_work), trace.copies.spans)
    _, in_calls = split(union(*calls.spans), distinct(*steps))
    in_steps = containing(steps, in_calls.start) >= 0
    waiting_ns = covered(busy, in_calls.start[in_steps], in_calls.end[in_steps]).sum()
    syncs = (containing(steps, calls.start[calls.blocks.astype(bool)]) >= 0).sum()
    count = len(analysed.start)
    return round(((steps.end - steps.start).sum() - waiting_ns) / count), syncs / count


@rank_analysis
def launches(rank: LabelledRank, settings: Settings) -> Iterator[tuple[str, Rows]]:
    """Measure the table `launches`, from the work that starts within the analysed steps.

    The *lead* is the time from a launch to the start of its work. A graph counts once for it.
    """
    trace, analysed = rank.trace, rank.window.analysed
    if not trace.has_launches or not len(analysed.start):
        return
    kernels, graphs = trace.gpu_work
    in_steps, whole_graphs = (containing(analysed, work.start) >= 0 for work in trace.gpu_work)
    replayed = in_steps & kernels.in_graph
    _, first_of_graph = np.unique(kernels.launch[replayed], return_index=True)
    counts = in_steps & ~replayed & (kernels.launch > NEVER)
    counts[np.flatnonzero(replayed)[first_of_graph]] = True
    leads = np.append(
        kernels.start[counts] - kernels.launch[counts],
        (graphs.start - graphs.launch)[whole_graphs & (graphs.launch > NEVER)],
    )
    duration = kernels.duration
    graphs_ns = graphs.duration[whole_graphs].sum()
    all_ns = duration[in_steps].sum() + graphs_ns
    host_ns, syncs = _host_figures(rank)
    row = {
        "lead_ns": np.median(leads).round() if len(leads) else np.nan,
        "in_graphs_share": (duration[replayed].sum() + graphs_ns) / all_ns if all_ns else np.nan,
        "host_ns": host_ns,
        "syncs": syncs,
    }
    yield "launches", {name: np.array([value], float) for name, value in row.items()}
