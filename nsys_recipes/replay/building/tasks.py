"""A rank's kernels, copies and whole graphs in the replayed steps, as one table."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from ...common.arrays import Array, Rows, groups, joined_rows, which_names
from ...common.vocabulary import COMPUTE, GRAPH
from ...label.rank import LabelledRank
from ...label.work_kinds import work_kinds
from ...trace.model import NEVER, NONE, Events, Op, launch_times, unrecorded
from ..graph import BEGIN, COPIES, COPY, PAGEABLE_COPIES, WHOLE_GRAPH

# Stand-ins for the stream of tasks that have none.
WHOLE_GRAPHS, HOST, BEGINNING = -2, -3, -4


class Sort(IntEnum):
    """The sorts of task that the search for dependencies tells apart."""

    PLAIN = 0
    COMMUNICATION = 1
    IN_A_GRAPH = 2  # the streams and events of a CUDA graph are not recorded
    WAITS_FOR_ALL = 3  # these three are blocking calls: for the device, a stream, or one task
    WAITS_FOR_A_STREAM = 4
    WAITS_FOR_ONE = 5


@dataclass(frozen=True, eq=False, repr=False)
class Tasks(Events):
    """A rank's tasks, sorted by launch.

    A blocking call is launched as it begins. It both starts and ends when it returns.
    """

    launch: Array
    stream: Array
    sort: Array  # a Sort
    part: Array  # index into NODE_PARTS
    phase: Array
    step: Array
    kind: Array  # its row of the rank's table of kinds, or NONE
    communicates: Array
    gathers: Array
    opens_pass: Array
    call: Array  # its row among the rank's communication kernels, or NONE

    @classmethod
    def of(cls, start: Array, end: Array, launch: Array, **given: Array | int) -> "Tasks":
        """Make tasks. Other columns can be given as one value for all, and default to 0 or NONE."""
        usual = {"sort": 0, "phase": 0, "step": 0, "kind": NONE, "call": NONE}
        columns = {
            name: np.broadcast_to(values, len(start)).astype(np.int32)
            for name, values in (usual | given).items()
        }
        for name in ("communicates", "gathers", "opens_pass"):
            columns[name] = columns.get(name, np.zeros(len(start))).astype(bool)
        return cls(start, end, launch, **columns)


def _kernels(rank: LabelledRank, rows: Array, cuts: Array) -> tuple[Tasks, Rows]:
    """Make tasks of those kernels, and the table of their kinds."""
    trace = rank.trace
    kernels = trace.kernels.take(rows)
    kind, kinds = work_kinds(rank, rows)
    is_call = rank.communicates[rows]
    call = unrecorded(len(rows)).astype(np.int32)
    call[is_call] = np.searchsorted(np.flatnonzero(rank.communicates), rows[is_call])
    communicates = is_call | (rank.label[rows] != COMPUTE)
    gathers = which_names(trace.short_names, lambda name: Op.named_in(name) == Op.ALL_GATHER)
    sort = np.select(
        [kernels.in_graph, communicates],
        [Sort.IN_A_GRAPH, Sort.COMMUNICATION],
    )
    tasks = Tasks.of(
        *kernels.spans,
        kernels.launch,
        stream=kernels.stream,
        sort=sort,
        part=rank.label[rows],
        phase=rank.purposes.phase[rows],
        kind=kind,
        communicates=communicates,
        gathers=communicates & gathers[kernels.name],
        opens_pass=np.isin(rows, cuts),
        call=call,
    )
    return tasks, kinds


def _with_other_kinds(kinds: Rows, names: list[str]) -> Rows:
    """Add kinds that are no kernels, and so have nothing but a name."""
    added = {
        column: np.full(len(names), "" if values.dtype == object else False, values.dtype)
        for column, values in kinds.items()
    }
    return joined_rows([kinds, added | {"name": np.array(names, object)}])


def _launch_returns(rank: LabelledRank, tasks: Tasks) -> Array:
    """Return each task's launch time, moved to the return of the call if that was slow.

    A slow launch, as of a large graph, is the host's time. Its work begins by its return.
    """
    calls = rank.trace.cuda_calls
    calls = calls.take(~calls.blocks.astype(bool))
    if not len(calls):
        return tasks.launch
    call = np.searchsorted(calls.start, tasks.launch).clip(max=len(calls) - 1)
    returns = np.where(calls.start[call] == tasks.launch, calls.end[call], tasks.launch)
    # All kernels of a graph count as launched when the first starts, if that is sooner.
    first_start = calls.end.copy()
    is_slow = returns != tasks.launch
    np.minimum.at(first_start, call[is_slow], tasks.start[is_slow])
    return np.where(is_slow, first_start[call], tasks.launch)


def _in_stream_order(tasks: Tasks, launch: Array, first_ns: int) -> Tasks:
    """Make each stream a strict queue, whose tasks are launched in order and before they start.

    Kernels can overlap their predecessors (programmatic dependent launch), and clocks can be a
    little off. A launch that is not recorded goes with the latest of the tasks that start earlier.
    """
    start, end = tasks.start.copy(), tasks.end.copy()
    earliest_ns = launch.min(where=launch > NEVER, initial=first_ns)
    launch = np.minimum(launch_times(launch).clip(earliest_ns), start)
    for rows in groups(tasks.stream).values():
        end[rows] = np.maximum.accumulate(end[rows])
        start[rows[1:]] = np.maximum(start[rows[1:]], end[rows[:-1]])
        launch[rows] = np.maximum.accumulate(launch[rows])
    return replace(tasks, start=start, end=end, launch=launch)


def gpu_tasks(rank: LabelledRank, step_bounds: Array, cuts: Array) -> tuple[Tasks, Rows]:
    """Make tasks of the GPU work that ends within the steps, and the table of their kinds.

    The first task only marks the beginning.
    """
    trace = rank.trace
    low_ns, high_ns = step_bounds[[0, -1]]

    def within(events: Events) -> Array:
        return np.flatnonzero((events.end > low_ns) & (events.end <= high_ns))

    kernels, kinds = _kernels(rank, within(trace.kernels), cuts)
    copies = trace.copies.take(within(trace.copies))
    graphs = trace.graphs.take(within(trace.graphs))
    kind = len(kinds["name"])
    kinds = _with_other_kinds(kinds, [COPIES, PAGEABLE_COPIES, WHOLE_GRAPH])
    of_copies = Tasks.of(
        *copies.spans, copies.launch, stream=copies.stream, part=COPY, kind=kind + copies.is_staged
    )
    of_graphs = Tasks.of(
        *graphs.spans,
        graphs.launch,
        stream=WHOLE_GRAPHS,
        sort=Sort.IN_A_GRAPH,
        part=GRAPH,
        kind=kind + 2,
    )
    tasks = Tasks.concat([kernels, of_copies, of_graphs])
    tasks = tasks.take(np.argsort(tasks.start, kind="stable"))
    tasks = _in_stream_order(tasks, _launch_returns(rank, tasks), low_ns)
    step = (np.searchsorted(step_bounds, tasks.end) - 1).astype(np.int32)
    tasks = replace(tasks, step=step).take(np.argsort(tasks.launch, kind="stable"))

    begin_time = np.array([low_ns])
    first_launch = np.array([tasks.launch.min(initial=low_ns)])
    beginning = Tasks.of(begin_time, begin_time, first_launch, stream=BEGINNING, part=BEGIN)
    return Tasks.concat([beginning, tasks]), kinds
