"""Make one node of each run of tasks on a stream that nothing else waits for or holds up.

The host still matters within a run, as it launches each task. The run ends no sooner than any
launch plus all the work from there on. Which launch *binds* (sets that end) depends on how fast
host and GPU are, so a run keeps an edge from each launch that binds at one of a few such ratios.
"""

from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, Rows, pair_key, split_key, starts_run, sums
from ...common.vocabulary import COMPUTE, GRAPH
from ...trace.model import NEVER, NONE, at
from ..graph import BEGIN, BLOCKING_CALL, COPY
from .dependencies import Dependencies
from .host import Host
from .tasks import Tasks

# Factors on the host's time, against the GPU's. A run's first and last launch are always kept.
_HOST_FACTORS = (0.25, 0.5, 1, 2, 4)


class _Delays(NamedTuple):
    """The delays by which each task starts later than it could."""

    ready: Array  # when the last of what it depends on ends
    launch_ns: Array  # latency after its launch
    further_ns: Array  # latency after `ready`, beyond the usual
    slack_ns: Array  # what is too long for a latency
    usual_gap_ns: int

    @classmethod
    def of(cls, tasks: Tasks, host: Host, dependencies: Dependencies) -> "_Delays":
        """Split each task's recorded delay into latency and slack.

        Latency belongs to the edge that binds. Slack has no known cause, so it delays all edges.
        """
        limits = host.limits
        most_ns = limits.most_latency if host.explains_latency else 0
        ready = at(tasks.end, dependencies.previous, NEVER)
        np.maximum.at(ready, dependencies.target, tasks.end[dependencies.source])
        launched = np.minimum(tasks.launch + limits.usual_launch, tasks.start)
        freed = np.minimum(ready + limits.usual_gap, tasks.start)
        late_ns = tasks.start - np.maximum(launched, freed)
        latency_ns = np.where(tasks.part == BEGIN, late_ns, late_ns.clip(max=most_ns))
        launch_binds = launched > freed
        launch_ns = launched - tasks.launch + latency_ns * launch_binds
        return cls(
            ready, launch_ns, latency_ns * ~launch_binds, late_ns - latency_ns, limits.usual_gap
        )

    def after(self, tasks: Tasks, source: Array, target: Array) -> Array:
        """Return the latency from the end of each source to the start of its target."""
        end = tasks.end[source]
        usual_ns = (tasks.start[target] - end).clip(0, self.usual_gap_ns)
        return np.asarray(usual_ns + self.further_ns[target] * (end == self.ready[target]))


def _opens_a_run(tasks: Tasks, host: Host, dependencies: Dependencies) -> Array:
    """Return a mask of the tasks that begin a run.

    A run has no dependency into or out of its middle. It also ends with a step, a phase, a pass and
    each call to communicate, so that ranks can be compared by those; and with a pause of the host,
    so that a fix can take that out.
    """
    previous = dependencies.previous
    stands_alone = tasks.communicates | ~np.isin(tasks.part, (COMPUTE, COPY))
    closes = stands_alone.copy()
    closes[dependencies.source] = True
    opens = stands_alone | closes[previous] | tasks.opens_pass
    opens[dependencies.target] = True
    _, pause_ns = host.pauses(tasks.launch)
    opens[1:] |= pause_ns[:-1] > 0
    for column in (tasks.step, tasks.phase, np.cumsum(tasks.communicates)):
        opens |= column != column[previous]
    return opens


class _Runs:
    """The runs of a rank's tasks.

    It holds the tasks sorted by stream, where each run is contiguous. A *position* is an index into
    that order.
    """

    def __init__(self, tasks: Tasks, opens: Array) -> None:
        self.first_tasks = np.flatnonzero(opens)  # by node
        self.task = np.argsort(tasks.stream, kind="stable")  # by position
        self._first = np.flatnonzero(opens[self.task])  # by run
        self._last = np.append(self._first[1:], len(tasks)) - 1
        self._run = np.cumsum(opens[self.task]) - 1  # by position
        self.node = np.empty(len(tasks), np.int32)  # by task
        self.node[self.task] = (np.cumsum(opens) - 1)[self.task[self._first]][self._run]

    def rest(self, values: Array) -> Array:
        """Sum for each task the values of the later tasks in its run."""
        so_far = np.cumsum(values[self.task])
        rest = np.empty_like(so_far)
        rest[self.task] = so_far[self._last][self._run] - so_far
        return rest

    def highest(self, values: Array) -> Array:
        """Find in each run the first task with the highest value."""
        values = values[self.task]
        positions = np.flatnonzero(values == np.maximum.reduceat(values, self._first)[self._run])
        return np.asarray(self.task[positions[starts_run(self._run[positions])]])

    @property
    def last_tasks(self) -> Array:
        """The last task of each run, in no particular order."""
        return np.asarray(self.task[self._last])


def _contents(tasks: Tasks, node: Array, work_ns: Array) -> Rows:
    """Make the rows of `Contents`: each node's tasks, counted and timed by kind."""
    rows = np.flatnonzero(tasks.kind != NONE)
    keys, which = np.unique(pair_key(node[rows], tasks.kind[rows]), return_inverse=True)
    nodes, kinds = split_key(keys)
    return {
        "node": nodes.astype(np.int32),
        "kind": kinds.astype(np.int32),
        "count": np.bincount(which).astype(np.int32),
        "share": (np.bincount(which, tasks.duration[rows]) / work_ns[nodes].clip(1)).astype("f4"),
    }


def _edges(
    tasks: Tasks,
    runs: _Runs,
    dependencies: Dependencies,
    delays: _Delays,
    own_time: Array,
    nodes: Rows,
) -> Rows:
    """Make the rows of `Edges`: those from other tasks, and then those from the host's launches.

    Each edge enters a run at some task, and its length includes all that follows in that run.
    """
    previous, node = dependencies.previous, runs.node
    duration = np.where(tasks.communicates, 0, tasks.duration)
    work_ns = duration + runs.rest(duration)
    gaps_ns = runs.rest(delays.after(tasks, previous, np.arange(len(tasks))))
    slack_ns = delays.slack_ns + runs.rest(delays.slack_ns)

    is_fed = np.zeros(len(tasks), bool)
    is_fed[runs.first_tasks] = is_fed[runs.last_tasks] = True
    after_launch_ns = delays.launch_ns + work_ns + gaps_ns + slack_ns
    launched = tasks.launch - tasks.launch[0]
    is_fed[runs.highest(launched + after_launch_ns)] = True
    for factor in _HOST_FACTORS:
        is_fed[runs.highest(factor * (own_time - own_time[0]) + after_launch_ns)] = True
    fed = np.flatnonzero(is_fed)
    anchor = np.searchsorted(runs.first_tasks, fed, side="right") - 1
    host_ns = own_time[fed] - own_time[runs.first_tasks[anchor]]
    # A blocking call follows from its launch, but the host only goes on from its return.
    is_blocking = tasks.part[fed] == BLOCKING_CALL
    anchor -= is_blocking
    host_share = np.where(is_blocking, 1, host_ns / nodes["host_ns"][anchor].clip(1))

    followers = runs.first_tasks[previous[runs.first_tasks] != NONE]
    source = np.append(dependencies.source, previous[followers])
    target = np.append(dependencies.target, followers)
    entered = np.append(target, fed)
    latency_ns = np.append(delays.after(tasks, source, target), delays.launch_ns[fed])
    return {
        "source": np.append(node[source], anchor).astype(np.int32),
        "target": node[entered],
        "from_host": np.arange(len(entered)) >= len(target),
        "host_share": np.append(np.zeros(len(target)), host_share).astype("f4"),
        "work_share": (work_ns[entered] / nodes["work_ns"][node[entered]].clip(1)).astype("f4"),
        "latency_ns": (latency_ns + gaps_ns[entered]).astype("f4"),
        "slack_ns": slack_ns[entered].astype("f4"),
    }


def contract(tasks: Tasks, host: Host, dependencies: Dependencies) -> tuple[Rows, Rows, Rows]:
    """Return the rank's nodes, edges and contents. A node's `work_ns` still has its waiting."""
    runs = _Runs(tasks, _opens_a_run(tasks, host, dependencies))
    first = tasks.take(runs.first_tasks)
    count = len(first)
    own_time = host.own_time(tasks.launch)
    work_ns = sums(runs.node, tasks.duration, count)
    mostly_copies = 2 * sums(runs.node, tasks.duration * (tasks.part == COPY), count) > work_ns
    part = np.where(first.part == COPY, COMPUTE, first.part)
    activity, pause_ns = host.pauses(first.launch)
    is_blocking = first.part == BLOCKING_CALL
    nodes = {
        "step": first.step,
        "part": np.where(mostly_copies, COPY, part).astype(np.int8),
        "phase": first.phase.astype(np.int8),
        "tasks": np.bincount(runs.node).astype(np.int32),
        "communicates": first.communicates,
        "opaque": first.communicates | (first.part == GRAPH),
        "work_ns": work_ns,
        "host_ns": np.diff(own_time[runs.first_tasks], append=own_time[-1]),
        "pause_ns": pause_ns,
        "activity": activity,
        "blocks_for": (host.activities.at(first.launch) * is_blocking).astype(np.int8),
        "gathers": first.gathers,
        "opens_pass": first.opens_pass,
        "call": first.call,
    }
    delays = _Delays.of(tasks, host, dependencies)
    edges = _edges(tasks, runs, dependencies, delays, own_time, nodes)
    return nodes, edges, _contents(tasks, runs.node, work_ns)
