"""The dependency graph of some consecutive steps, as a bundle stores it.

A *task* is a kernel, a copy, a whole CUDA graph or a blocking call (a CUDA call in which the host
waits for the GPU). A *node*, in the replay, is not a machine. It is a communication kernel, a
blocking call, or a run of other tasks on one stream with no edge into or out of its middle. Each
rank's nodes are in the order of their launches, after one that only marks its start. A *matched
call* is a collective, or a send and its receive, whose kernels were found on the ranks involved.

Bundles hold these columns and the positions in NODE_PARTS, so both may only be added to.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TypeVar

import numpy as np
import pandas as pd

from ..bundle.tables import GRAPH_TABLES
from ..common.arrays import Array
from ..common.vocabulary import LABELS, PHASES

# What a node can be. Those before BLOCKING_CALL run on the GPU.
NODE_PARTS = (*LABELS, "copy", "block", "begin")
COPY, BLOCKING_CALL, BEGIN = map(NODE_PARTS.index, ("copy", "block", "begin"))

FORWARD_PHASE, BACKWARD_PHASE, OPTIMIZER_PHASE = map(
    PHASES.index, ("forward", "backward", "optimizer")
)

# The names of the kinds of task that are no kernels.
COPIES = "(copies and memsets)"
PAGEABLE_COPIES = "(copies from pageable memory)"
WHOLE_GRAPH = "(a whole CUDA graph)"

NO_SET = -1  # for a rank whose stage, or set of peers, is not known

T = TypeVar("T")


class Unpredictable(Exception):
    """A refusal to predict. Its text says why, as a clause that can follow "No prediction: "."""


class NothingToChange(Unpredictable):
    """A refusal because the job already is as the change would make it."""


@dataclass(frozen=True, eq=False, repr=False)
class Ranks:
    """The graph's table with a row for each rank."""

    number: Array
    stage: Array
    peers: Array  # equal for ranks that do the same work
    begin_ns: Array  # when its first node is launched, on the graph's clock
    shift_ns: Array  # from that clock to the timeline
    parameters: Array  # that its optimizer updates; this and the rest are 0 if unknown
    parameter_bytes: Array  # of each of those
    tokens: Array  # of a micro-batch
    pipeline: Array  # equal for the ranks of one pipeline, where that is known
    exchange_share: Array  # of its multiprocessors, that a send or a receive holds


@dataclass(frozen=True, eq=False, repr=False)
class Nodes:
    """The graph's table with a row for each node, sorted by rank."""

    rank: Array  # a row of `Ranks`
    step: Array  # the step in which it ends, counted from the first of the graph
    part: Array  # index into NODE_PARTS
    phase: Array  # index into PHASES
    tasks: Array  # how many it holds
    communicates: Array  # it is one kernel, whose start others may wait for
    opaque: Array  # its work may be waiting: it is unmatched, or a graph that was traced whole
    work_ns: Array  # its tasks' durations; of a matched kernel, the transfer
    host_ns: Array  # the host's own time from this node's launch, or its return, to the next launch
    pause_ns: Array  # of that, the time in `activity`
    activity: Array  # the host's main Activity then, other than launching
    blocks_for: Array  # of a blocking call: the Activity that it is part of
    gathers: Array  # it is an all-gather
    sent_bytes: Array  # of a communication kernel, its call's size; negative if that is unknown
    messages: Array  # of a communication kernel, how many sends and receives it carries out
    opens_pass: Array  # it begins a pass of a pipeline's schedule
    unseen_ns: Array  # beside its work, its estimated wait for ranks that were not recorded


@dataclass(frozen=True, eq=False, repr=False)
class Edges:
    """The graph's table with a row for each dependency between two nodes of one rank.

    An edge is as long as its two shares, its latency and its slack together.

    It leads to the end of its target, or to the start of a target that communicates.
    """

    source: Array
    target: Array
    from_host: Array  # it leaves the source's launch, rather than its end
    host_share: Array  # of the source's `host_ns`
    work_share: Array  # of the target's `work_ns`
    latency_ns: Array
    slack_ns: Array  # delay that was recorded, but that no dependency explains


@dataclass(frozen=True, eq=False, repr=False)
class CallMembers:
    """The graph's table with a row for each member of a collective, and each send and receive."""

    meeting: Array  # the number of the matched call; bundles store the column under this name
    node: Array
    waits: Array  # its transfer only begins once all members of the call have started


@dataclass(frozen=True, eq=False, repr=False)
class Contents:
    """The graph's table with a row for each node and each kind of task in it."""

    node: Array
    kind: Array  # a row of `Kinds`
    count: Array
    share: Array  # of the node's `work_ns`


@dataclass(frozen=True, eq=False, repr=False)
class Kinds:
    """The graph's table with a row for each kind of task. Tasks of a kind agree in all these."""

    name: Array
    kernel_class: Array  # empty for what is no kernel
    number_format: Array  # in which it multiplies, such as bf16; or empty
    author: Array  # EAGER, INDUCTOR or empty
    in_unfused_attention: Array

    @property
    def is_copy(self) -> Array:
        """A mask of the kinds that are copies or memsets."""
        return np.isin(self.name, (COPIES, PAGEABLE_COPIES))


@dataclass(frozen=True, eq=False, repr=False)
class StepsOfGraph:
    """The graph's table with a row for each replayed step."""

    number: Array
    counts: Array  # whether it counts towards the mean step, unlike one that only leads in


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A job's dependency graph. Each field is stored as the table `replay_FIELD`."""

    ranks: Ranks
    steps: StepsOfGraph
    nodes: Nodes
    edges: Edges
    meetings: CallMembers  # the matched calls; the name is that of the table `replay_meetings`
    contents: Contents
    kinds: Kinds

    @classmethod
    def of(cls, tables: Mapping[str, pd.DataFrame]) -> "Graph":
        """Read the graph from a result's tables, which must include the graph's."""
        parts = [
            from_frame(getattr(field, "type"), tables[name])  # noqa: B009
            for field, name in zip(fields(cls), GRAPH_TABLES)
        ]
        return cls(*parts)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the graph as the tables that a bundle stores. They share its memory."""
        return {
            name: pd.DataFrame(vars(getattr(self, field.name)), copy=False)
            for field, name in zip(fields(self), GRAPH_TABLES)
        }

    def nodes_of(self, rank: int) -> slice:
        """Return the rows of `nodes` that belong to a row of `ranks`."""
        first, stop = np.searchsorted(self.nodes.rank, np.array([rank, rank + 1], np.int32))
        return slice(int(first), int(stop))

    def rank_steps(self) -> Array:
        """Number each node's rank and step together, in ascending order.

        A node that was launched after one of a later step counts for that step.
        """
        rank_step = self.nodes.rank.astype(np.int64) * len(self.steps.number) + self.nodes.step
        return np.maximum.accumulate(rank_step)

    def main_kinds(self) -> Array:
        """Find for each node the row of `kinds` that has most of its work, or -1."""
        contents = self.contents
        largest = np.zeros(len(self.nodes.rank), contents.share.dtype)
        np.maximum.at(largest, contents.node, contents.share)
        rows = np.flatnonzero(contents.share == largest[contents.node])
        kind = np.full(len(largest), -1, np.int32)
        kind[contents.node[rows]] = contents.kind[rows]
        return kind


def from_frame(kind: type[T], frame: pd.DataFrame) -> T:
    """Convert a data frame into one of the table classes above, ignoring further columns.

    A column that an older bundle lacks reads as zeros.
    """
    zeros = np.zeros(len(frame), bool)
    names = kind.__annotations__
    return kind(**{name: frame[name].to_numpy() if name in frame else zeros for name in names})
