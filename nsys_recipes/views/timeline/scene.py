"""One rank's kernels, copies and graphs in one table, with all that is said of each when drawn."""

from dataclasses import dataclass

import numpy as np

from ...analyses.communication.call_table import CallTable
from ...bundle.drawing import COLOUR_CODES, FIRST_ROLE_CODE
from ...common.arrays import Array, batches
from ...common.vocabulary import COMPUTE, PHASES, ROLES
from ...label.rank import LabelledRank
from ...trace.intervals import Spans, containing, covered
from ...trace.model import COPY_WORDS, GRAPH_NAME, NONE, CopyKind, Events, at


@dataclass(frozen=True, eq=False, repr=False)
class Work(Events):
    """Kernels, copies and graphs that run on a GPU. Times are on the common timeline."""

    stream: Array  # NONE for a graph
    name: Array  # index into Scene.names
    colour_code: Array  # index into COLOUR_CODES
    path: Array  # index into the tree's paths
    operator: Array  # index into Trace.range_names, or NONE
    phase: Array  # index into PHASES
    row: Array  # index among the rank's communication kernels, or NONE


def touching(events: Spans, stretches: Spans) -> Array:
    """Find the rows of the events that run within the stretches, which are sorted and disjoint.

    An event of no length counts where it starts.
    """
    starts_inside = containing(stretches, events.start) != NONE
    return np.flatnonzero(starts_inside | (covered(stretches, *events) > 0))


class Scene:
    """One labelled rank with the names and matched calls that are needed to draw it."""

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
        """Build the table of these events, shifted onto the common timeline.

        A column can be given as one value for all rows. One that is not given is NONE or unknown.
        """
        shift_ns = self.rank.shift_ns
        unknown = {"stream": NONE, "operator": NONE, "phase": PHASES.index("unknown"), "row": NONE}
        columns = unknown | columns
        return Work(
            start=events.start + shift_ns,
            end=events.end + shift_ns,
            path=self.tree.path_at(range_row),
            **{name: np.broadcast_to(values, len(events)) for name, values in columns.items()},
        )

    def kernels(self, rows: Array) -> Work:
        """Tabulate the trace's kernels at these rows."""
        kernels, label = self.trace.kernels.take(rows), self.rank.label[rows]
        purposes = self.rank.purposes.take(rows)
        position = np.searchsorted(self._communicating, rows)
        communicates = np.append(self._communicating, NONE)[position] == rows
        return self._work(
            kernels,
            purposes.range_row,
            stream=kernels.stream,
            name=kernels.name,
            colour_code=np.where(
                label == COMPUTE, COLOUR_CODES.index("compute"), FIRST_ROLE_CODE + label
            ),
            operator=at(self.trace.ranges.name, purposes.operator_row),
            # A pipeline's send or receive lies between two passes, and belongs to neither.
            phase=np.where(label == ROLES.index("pp"), PHASES.index("unknown"), purposes.phase),
            row=np.where(communicates, position, NONE),
        )

    def copies_and_graphs(self, stretches: Spans) -> Work:
        """Tabulate the copies and graphs within disjoint stretches of the rank's own time."""
        copies = self.trace.copies.take(touching(self.trace.copies.spans, stretches))
        graphs = self.trace.graphs.take(touching(self.trace.graphs.spans, stretches))
        on_main = np.full(len(graphs), self.tree.main_thread)
        of_copies = self._work(
            copies,
            self.tree.rows_at(copies.thread, copies.launch),
            stream=copies.stream,
            name=len(self.trace.kernel_names) + copies.kind.astype(np.int64),
            colour_code=COLOUR_CODES.index("copy"),
        )
        of_graphs = self._work(
            graphs,
            self.tree.rows_at(on_main, graphs.launch),
            name=len(self.names) - 1,
            colour_code=COLOUR_CODES.index("graph"),
        )
        return Work.concat([of_copies, of_graphs])

    def work(self, stretches: Spans) -> Work:
        """Tabulate all that runs within disjoint stretches of the rank's own time, by start."""
        rows = touching(self.trace.kernels.spans, stretches)
        parts = [self.kernels(rows[part]) for part in batches(len(rows))]
        work = Work.concat([*parts, self.copies_and_graphs(stretches)])
        return work.take(np.argsort(work.start, kind="stable"))
