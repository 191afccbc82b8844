"""One rank's part of the dependency graph. replay/graph.py says what that is."""

from typing import NamedTuple

from ...common.arrays import Array, Rows
from ...label.rank import LabelledRank
from ...trace.model import at
from ...trace.scratch import Scratch, Stored
from .contraction import contract
from .dependencies import find_dependencies
from .host import with_host
from .sizes import Sizes, read_sizes
from .tasks import gpu_tasks


class RankGraph(NamedTuple):
    """One rank's graph. Its nodes and kinds are numbered from 0 until the ranks are joined."""

    nodes: Stored[Rows]
    edges: Stored[Rows]
    contents: Stored[Rows]
    kinds: Rows
    begin_ns: int  # when its first node is launched, in its own time
    has_events: bool  # whether the edges between its streams are recorded
    sizes: Sizes


def rank_graph(rank: LabelledRank, step_bounds: Array, cuts: Array, scratch: Scratch) -> RankGraph:
    """Build the graph of the steps between `step_bounds`, which are in the rank's own time.

    `cuts` are the rows of the kernels that begin a pass of a pipeline.
    """
    on_gpu, kinds = gpu_tasks(rank, step_bounds, cuts)
    tasks, host = with_host(rank, on_gpu)
    dependencies = find_dependencies(rank.trace, tasks, host.limits)
    nodes, edges, contents = contract(tasks, host, dependencies)
    nodes["sent_bytes"] = at(rank.calls.size, nodes["call"]).astype("f4")
    nodes["messages"] = at(rank.calls.messages, nodes["call"], 0)
    nodes["unseen_ns"] = at(rank.unseen_wait_ns, nodes["call"]).astype("f4")
    return RankGraph(
        nodes=scratch.put_rows(nodes),
        edges=scratch.put_rows(edges),
        contents=scratch.put_rows(contents),
        kinds=kinds,
        begin_ns=int(tasks.launch[0]),
        has_events=dependencies.are_recorded,
        sizes=read_sizes(rank, step_bounds),
    )
