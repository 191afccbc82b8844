"""The dependency graph of some consecutive steps, as a bundle stores it.

A *task* is a kernel, a copy, a whole CUDA graph or a blocking call. A *node* is a communication
kernel, a blocking call, or a run of other tasks on one stream with no edge into or out of its
middle. Each rank's nodes are in the order of their launches, after one that only marks its start.

Bundles hold these columns and the positions in NODE_PARTS, so both may only be added to.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TypeVar

import numpy as np
import pandas as pd

from ..bundle.tables import GRAPH_TABLES
from ..common.arrays import Array
from ..common.vocabulary import LABELS

NODE_PARTS = (*LABELS, "copy", "block", "begin")
COPY, BLOCK, BEGIN = map(NODE_PARTS.index, ("copy", "block", "begin"))

NO_SET = -1  # in place of a stage or a set of peers

T = TypeVar("T")


class Unpredictable(Exception):
    """Its text says why, as a clause that can follow "No prediction: "."""


@dataclass(frozen=True, eq=False, repr=False)
class Ranks:
    """A row for each rank."""

    number: Array
    stage: Array
    peers: Array  # equal for ranks that do the same work
    begin_ns: Array  # when its first node is launched, on the graph's clock
    shift_ns: Array  # from that clock to the timeline


@dataclass(frozen=True, eq=False, repr=False)
class Nodes:
    """A row for each node, by rank."""

    rank: Array  # a row of `Ranks`
    step: Array  # in which it ends, counted from the first of the graph
    part: Array  # index into NODE_PARTS
    phase: Array  # index into PHASES
    tasks: Array  # how many it holds
    communicates: Array  # it is one kernel, whose start others may wait for
    opaque: Array  # its work may be waiting: it is unmatched, or a graph that was traced whole
    work_ns: Array  # its tasks' durations; of a matched kernel, the transfer
    host_ns: Array  # the host's own time from this node's launch, or its return, to the next launch


@dataclass(frozen=True, eq=False, repr=False)
class Edges:
    """Within a rank. An edge is as long as its two shares, its latency and its slack together.

    It leads to the end of its target, or to the start of one that communicates.
    """

    source: Array
    target: Array
    from_host: Array  # it leaves the source's launch, rather than its end
    host_share: Array  # of the source's `host_ns`
    work_share: Array  # of the target's `work_ns`
    latency_ns: Array
    slack_ns: Array  # recorded, but explained by nothing


@dataclass(frozen=True, eq=False, repr=False)
class CallMembers:
    """A row for each member of a collective, and for both ends of a message."""

    meeting: Array
    node: Array
    waits: Array  # its transfer only begins once all of the meeting have started


@dataclass(frozen=True, eq=False, repr=False)
class Contents:
    """A row for each node and kind of task in it."""

    node: Array
    kind: Array  # a row of `Kinds`
    count: Array
    share: Array  # of the node's `work_ns`


@dataclass(frozen=True, eq=False, repr=False)
class Kinds:
    """A row for each name and class."""

    name: Array
    kernel_class: Array  # empty for what is no kernel


@dataclass(frozen=True, eq=False, repr=False)
class StepsOfGraph:
    """A row for each step."""

    number: Array
    counts: Array  # whether the figures are means over it


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Each field is stored as the table `replay_FIELD`."""

    ranks: Ranks
    steps: StepsOfGraph
    nodes: Nodes
    edges: Edges
    meetings: CallMembers
    contents: Contents
    kinds: Kinds

    @classmethod
    def of(cls, tables: Mapping[str, pd.DataFrame]) -> "Graph":
        """From a result's tables, which must have it."""
        parts = [
            from_frame(getattr(field, "type"), tables[name])  # noqa: B009
            for field, name in zip(fields(cls), GRAPH_TABLES)
        ]
        return cls(*parts)

    def tables(self) -> dict[str, pd.DataFrame]:
        """They share its memory."""
        return {
            name: pd.DataFrame(vars(getattr(self, field.name)), copy=False)
            for field, name in zip(fields(self), GRAPH_TABLES)
        }

    def nodes_of(self, rank: int) -> slice:
        """For a row of `ranks`."""
        first, stop = np.searchsorted(self.nodes.rank, np.array([rank, rank + 1], np.int32))
        return slice(int(first), int(stop))

    def main_kinds(self) -> Array:
        """For each node, the row of `kinds` that has most of its work, or -1."""
        contents = self.contents
        largest = np.zeros(len(self.nodes.rank), contents.share.dtype)
        np.maximum.at(largest, contents.node, contents.share)
        rows = np.flatnonzero(contents.share == largest[contents.node])
        kind = np.full(len(largest), -1, np.int32)
        kind[contents.node[rows]] = contents.kind[rows]
        return kind


def from_frame(kind: type[T], frame: pd.DataFrame) -> T:
    """One of the tables above. Further columns are passed over."""
    return kind(**{name: frame[name].to_numpy() for name in kind.__annotations__})
