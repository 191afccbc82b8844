"""One rank's kernels, copies and graphs in one table, with all that is said of each when drawn."""

from dataclasses import dataclass

import numpy as np

from ...analyses.communication.call_table import CallTable
from ...bundle.drawing import COLOUR_CODES, FIRST_ROLE_CODE
from ...common.arrays import Array, batches
from ...common.vocabulary import COMPUTE
from ...label.rank import LabelledRank
from ...trace.intervals import Spans, containing, covered
from ...trace.model import COPY_WORDS, GRAPH_NAME, NONE, CopyKind, Events, at


@dataclass(frozen=True, eq=False, repr=False)
class Work(Events):
    """What runs on a GPU. Times are on the timeline."""

    stream: Array  # NONE for a graph
    name: Array  # index into Scene.names
    ink: Array  # index into COLOUR_CODES
    path: Array  # index into the tree's paths
    operator: Array  # index into Trace.range_names, or NONE
    row: Array  # among the communication kernels, or NONE


def touching(events: Spans, stretches: Spans) -> Array:
    """The rows that run in a union. One of no length counts where it starts."""
    starts_inside = containing(stretches, events.start) != NONE
    return np.flatnonzero(starts_inside | (covered(stretches, *events) > 0))


class Scene:
    """One rank, ready to be drawn."""

    def __init__(self, rank: LabelledRank, table: CallTable) -> None:
        self.rank = rank
        self.trace = trace = rank.trace
        self.tree = rank.tree
        # The calls that its kernels are in, and for each of those some of its columns.
        self.memberships, self.calls = table.of_rank(rank.number)
        others = [*(COPY_WORDS[kind] for kind in CopyKind), GRAPH_NAME]
        self.names = [*rank.names.telling[rank.names.code], *others]
        self.full_names = [*trace.kernel_names, *others]
        self._communicating = np.flatnonzero(rank.communicates)

    def _work(self, events: Events, range_row: Array, **columns: Array | int) -> Work:
        """A column can be given as the value for all rows. One that is not given is NONE."""
        shift_ns = self.rank.shift_ns
        columns = dict.fromkeys(("stream", "operator", "row"), NONE) | columns
        return Work(
            start=events.start + shift_ns,
            end=events.end + shift_ns,
            path=self.tree.path_at(range_row),
            **{name: np.broadcast_to(values, len(events)) for name, values in columns.items()},
        )

    def kernels(self, rows: Array) -> Work:
        """Those of the trace's kernels."""
        kernels, label = self.trace.kernels.take(rows), self.rank.label[rows]
        purposes = self.rank.purposes.take(rows)
        place = np.searchsorted(self._communicating, rows)
        communicates = np.append(self._communicating, NONE)[place] == rows
        return self._work(
            kernels,
            purposes.range_row,
            stream=kernels.stream,
            name=kernels.name,
            ink=np.where(label == COMPUTE, COLOUR_CODES.index("compute"), FIRST_ROLE_CODE + label),
            operator=at(self.trace.ranges.name, purposes.operator_row),
            row=np.where(communicates, place, NONE),
        )

    def copies_and_graphs(self, stretches: Spans) -> Work:
        """Those that run in a union, which is in the rank's own time."""
        copies = self.trace.copies.take(touching(self.trace.copies.spans, stretches))
        graphs = self.trace.graphs.take(touching(self.trace.graphs.spans, stretches))
        on_main = np.full(len(graphs), self.tree.main_thread)
        of_copies = self._work(
            copies,
            self.tree.rows_at(copies.thread, copies.launch),
            stream=copies.stream,
            name=len(self.trace.kernel_names) + copies.kind.astype(np.int64),
            ink=COLOUR_CODES.index("copy"),
        )
        of_graphs = self._work(
            graphs,
            self.tree.rows_at(on_main, graphs.launch),
            name=len(self.names) - 1,
            ink=COLOUR_CODES.index("graph"),
        )
        return Work.concat([of_copies, of_graphs])

    def work(self, stretches: Spans) -> Work:
        """All that runs in a union, which is in the rank's own time. It is sorted by start."""
        rows = touching(self.trace.kernels.spans, stretches)
        parts = [self.kernels(rows[part]) for part in batches(len(rows))]
        work = Work.concat([*parts, self.copies_and_graphs(stretches)])
        return work.take(np.argsort(work.start, kind="stable"))
