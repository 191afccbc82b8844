"""Find what a host does when it is not launching work.

A host usually gets from one launch to the next in some microseconds. A far longer stretch with no
launch and no call to CUDA is a *pause*. Ranges, Python frames and system calls say what it is for:

    launches   | | | |                      | | |       |                | |
    evidence           DataLoader.__next__               copy to the host
    activity           loader                            readback
"""

import re
from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array, distinct, which_names
from ...common.vocabulary import Activity
from ...trace import python_frames
from ...trace.intervals import Spans, containing, join, last_at_or_before, union
from ...trace.model import NEVER, CopyKind, CudaCalls, Events, Frames, Ranges, Trace, at
from ..kernels import framework_names as names

# Pauses are measured in quick intervals between launches: the lower quartile, about 10 µs. A
# stretch of so many is a pause if there is evidence of its cause, and of so many even without.
_SHORT_PAUSE = 15
_LONG_PAUSE = 100

# An optimizer goes through all parameters to launch one kernel for them. That is launching too.
_LONG_PAUSE_IN_AN_OPTIMIZER = 1000

# A job that replays whole steps as CUDA graphs has no quick launches. No launch takes this long.
_MOST_QUICK_INTERVAL_NS = 200_000

_ALLOCATES = re.compile(
    r"(cu|cuda|hip)(Malloc|Free|Mem(Alloc|Free|Create|Release|Map|Unmap|SetAccess|PoolTrimTo))"
    r"(Async|_v\d+)?$"
)
_IS_PLANNED_BY_SHAPE = re.compile("cudnn.*(sdpa|compute_dot_do)")
_OF_MPI = re.compile("MPI_")


@dataclass(frozen=True, eq=False, repr=False)
class Activities(Events):
    """The sorted, disjoint stretches of time in which a host does something else than launch."""

    activity: Array  # an Activity

    def at(self, times: Array) -> Array:
        """Return the `Activity` at each time."""
        return at(self.activity, containing(self.spans, times), Activity.LAUNCHING)


def _named(table: Ranges | Frames, texts: list[str], pattern: re.Pattern[str]) -> Spans:
    matches = which_names(texts, pattern.search)
    return table.take(matches[table.name] if matches.any() else slice(0)).spans


def _updates_on_the_cpu(trace: Trace, updates: Spans) -> Spans:
    """Find the optimizer's updates that are named after the CPU, or that launch no kernel."""
    named = _named(trace.ranges, trace.range_names, names.CPU_OPTIMIZER_RANGE)
    start, end = updates
    launches = np.sort(np.append(trace.kernels.issued, trace.kernels.launch)) if len(start) else end
    launches_none = np.searchsorted(launches, start) == np.searchsorted(launches, end)
    return join(named, Spans(start[launches_none], end[launches_none]))


def _evidence(trace: Trace, updates: Spans) -> dict[Activity, Spans]:
    """Find where ranges, Python frames and system calls name an activity.

    `updates` are the optimizer's ranges.
    """

    def ranges(pattern: re.Pattern[str]) -> Spans:
        return _named(trace.ranges, trace.range_names, pattern)

    def frames(pattern: re.Pattern[str]) -> Spans:
        return _named(trace.frames, trace.frame_names, pattern)

    in_mpi = _named(trace.system_calls, trace.system_call_names, _OF_MPI)
    return {
        Activity.MESSAGES: join(in_mpi, ranges(names.GLOO_RANGE)),
        Activity.OPTIMIZER: _updates_on_the_cpu(trace, updates),
        Activity.LOADER: join(ranges(names.LOADER_RANGE), frames(python_frames.IN_THE_LOADER)),
        Activity.COLLECTOR: join(
            ranges(names.COLLECTOR_RANGE), frames(python_frames.COLLECTS_GARBAGE)
        ),
    }


def _of_calls(trace: Trace, calls: CudaCalls, launches: Array) -> Array:
    """Give each blocking or slow call to CUDA its activity.

    PyTorch copies by launching the copy and then waiting for the stream. So a call belongs to a
    copy if it launches that, or if it blocks with no other launch since.
    """
    copies = trace.copies
    last_launch = at(launches, last_at_or_before(launches, calls.start), NEVER)
    may_be_of_a_copy = calls.blocks.astype(bool) | (last_launch == calls.start)

    def is_of(are_wanted: Array) -> Array:
        return np.asarray(may_be_of_a_copy & np.isin(last_launch, copies.launch[are_wanted]))

    first_that_holds = {
        Activity.ALLOCATOR: which_names(trace.cuda_call_names, _ALLOCATES.match)[calls.name],
        Activity.READBACK: is_of(copies.kind == CopyKind.TO_HOST),
        Activity.PAGEABLE: is_of(copies.pageable.astype(bool)),
    }
    return np.select(list(first_that_holds.values()), list(first_that_holds), Activity.LAUNCHING)


def _quiet_stretches(launches: Array, calls: CudaCalls) -> Spans:
    """Find the stretches between launches that are in no call to CUDA."""
    start = np.sort(np.append(launches, calls.start), kind="stable")
    end = np.sort(np.append(launches, calls.end), kind="stable")
    return Spans(end[:-1], start[1:])


def _precedes_a_planned_kernel(trace: Trace, times: Array) -> Array:
    """Say for each time whether the next kernel is one that cuDNN plans anew for each shape."""
    kernels = trace.kernels
    is_planned = which_names(trace.kernel_names, _IS_PLANNED_BY_SHAPE.search)
    if not is_planned.any():
        return np.zeros(len(times), bool)
    order = np.argsort(kernels.launch, kind="stable")
    following = np.searchsorted(kernels.launch[order], times)
    return np.asarray(np.append(is_planned[kernels.name[order]], False)[following])


def _painted(layers: list[tuple[Activity, Spans]]) -> Activities:
    """Lay unions of time over each other. Where they overlap, the later in the list counts."""
    edges = distinct(*(side for _, spans in layers for side in spans))
    activity = np.full(max(len(edges) - 1, 0), Activity.LAUNCHING, np.int8)
    for each, spans in layers:
        activity[containing(spans, edges[:-1]) >= 0] = each
    return Activities(edges[:-1], edges[1:], activity).take(activity != Activity.LAUNCHING)


def find_activities(trace: Trace, calls: CudaCalls) -> Activities:
    """Find a host's activities. `calls` are those of the threads that launch work."""
    launches = distinct(trace.kernels.launch, trace.graphs.launch, trace.copies.launch)
    launches = launches[launches > NEVER]
    if len(launches) <= 1:
        return Activities.empty()
    quick_ns = min(np.percentile(np.diff(launches), 25), _MOST_QUICK_INTERVAL_NS)
    start, end = _quiet_stretches(launches, calls)
    is_pause = end - start >= _SHORT_PAUSE * quick_ns
    start, end = start[is_pause], end[is_pause]
    # A capture often begins with a pause, as for its first batch.
    pauses = Spans(np.append(NEVER, start), np.append(launches[0], end))

    of_calls = _of_calls(trace, calls, launches)
    updates = _named(trace.ranges, trace.range_names, names.OPTIMIZER_RANGE)
    in_an_update = containing(union(*updates), (start + end) // 2) >= 0
    least_long = np.where(in_an_update, _LONG_PAUSE_IN_AN_OPTIMIZER, _LONG_PAUSE)
    is_long = end - start >= least_long * quick_ns
    follows_a_readback = np.isin(start, calls.end[of_calls == Activity.READBACK])
    plans = is_long & _precedes_a_planned_kernel(trace, end)
    layers = [
        (Activity.CODE, Spans(start[is_long], end[is_long])),
        (Activity.PLANNING, Spans(start[plans], end[plans])),
        (Activity.READBACK, Spans(start[follows_a_readback], end[follows_a_readback])),
    ]
    for activity, spans in _evidence(trace, updates).items():
        both = np.append(spans.start, pauses.start), np.append(spans.end, pauses.end)
        layers.append((activity, union(*both, depth=2)))
    for activity in (Activity.ALLOCATOR, Activity.READBACK, Activity.PAGEABLE):
        layers.append((activity, union(*calls.take(of_calls == activity).spans)))
    return _painted(layers)
