"""What each kernel of a rank is for: its range, operator, phase and class."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, Rows, batches, combinations, which_names
from ...common.vocabulary import CLASSES
from ...trace.intervals import containing, union
from ...trace.model import NONE, Columns, Kernels, Trace, at
from ...trace.scratch import Scratch, Stored
from . import framework_names as names
from .classes import class_of
from .kinds import Trait
from .open_ranges import innermost_open
from .phases import Phase, Program, phases_by_scope
from .range_tree import RangeTree, TreeRows, nearest


@dataclass(frozen=True, eq=False, repr=False)
class Purposes(Columns):
    """What each of a trace's kernels is for."""

    range_row: Array  # of the innermost range around its launch, or NONE
    operator_row: Array  # of the innermost operator that issued it, or NONE
    phase: Array  # index into PHASES
    kernel_class: Array  # index into CLASSES
    communicates: Array  # by its name


def _launch_rows(trace: Trace, tree: RangeTree, kernels: Kernels) -> tuple[Array, Array]:
    """Find `range_row` and `operator_row` for some of the trace's kernels.

    A graph's kernel is in the range of the graph's launch, but of the operator that made it.
    """
    in_graph = kernels.in_graph
    range_row = tree.rows_at(np.where(in_graph, tree.main_thread, kernels.thread), kernels.launch)
    rows = np.where(at(trace.ranges.thread, range_row) == kernels.thread, range_row, NONE)
    replayed = kernels.take(in_graph)
    rows[in_graph] = innermost_open(trace.ranges, replayed.thread, replayed.issued)
    return range_row, at(tree.rows.inner_operator, rows)


def _rows(trace: Trace, tree: RangeTree) -> tuple[Array, Array]:
    kernels = trace.kernels
    range_row = np.full(len(kernels), NONE, np.int32)
    operator_row = np.full(len(kernels), NONE, np.int32)
    for part in batches(len(kernels) if len(trace.ranges) else 0):
        range_row[part], operator_row[part] = _launch_rows(trace, tree, kernels.take(part))
    return range_row, operator_row


def _classes(trace: Trace, operator_row: Array) -> Array:
    kernel_class = np.zeros(len(operator_row), np.int8)
    operators = [*trace.range_names, ""]
    for part in batches(len(operator_row)):
        name, operator = trace.kernels.name[part], at(trace.ranges.name, operator_row[part])
        code, example = combinations(name, operator)
        pairs = zip(name[example].tolist(), operator[example].tolist())
        words = [class_of(trace.kernel_names[own], operators[outer]) for own, outer in pairs]
        kernel_class[part] = np.array(list(map(CLASSES.index, words)), np.int8)[code]
    return kernel_class


def _of_program(trace: Trace, program: Program) -> Array:
    """XLA runs parts of the update amid the backward pass, so there only a scope tells a phase."""
    if (by_scope := phases_by_scope(trace)) is not None:
        return by_scope
    phase = np.zeros(len(trace.kernels), np.int8)
    phase[program.row] = program.phase
    return phase


def _phases(trace: Trace, program: Program, range_row: Array, serves: bool) -> Array:
    """As the program shows them. PyTorch's range around an update also holds for any optimizer.

    With no sign of training, a server's kernels run forward, and so do recorded operators.
    """
    phase, ranges = _of_program(trace, program), trace.ranges
    is_update = which_names(trace.range_names, names.OPTIMIZER_RANGE.search)[ranges.name]
    is_node = which_names(trace.range_names, names.AUTOGRAD_RANGE.search)[ranges.name]
    trains = phase.any() or is_update.any() or is_node.any()
    trains = trains or program.kinds.having(Trait.BACKWARD | Trait.OPTIMIZER).any()
    has_operators = any(name.startswith("aten::") for name in trace.range_names)
    if not trains and (serves or has_operators):
        phase[:] = Phase.FORWARD

    # With a closure, both passes run inside that range, and it tells nothing.
    updates = union(ranges.start[is_update], ranges.end[is_update])
    if is_update.any() and (containing(updates, ranges.start[is_node]) == NONE).all():
        phase[at(nearest(ranges.parent, is_update), range_row) != NONE] = Phase.OPTIMIZER
    return phase


def find_purposes(trace: Trace, tree: RangeTree, program: Program, serves: bool) -> Purposes:
    """Label each kernel. `serves` says that the steps are forward passes.

    A flag can still make any kernel count as compute, so none gets the class `communication` yet.
    """
    range_row, operator_row = _rows(trace, tree)
    phase = _phases(trace, program, range_row, serves)
    communicates = program.kinds.communicates[trace.kernels.name]
    return Purposes(range_row, operator_row, phase, _classes(trace, operator_row), communicates)


class StoredPurposes(NamedTuple):
    """Handles to a rank's purposes, and to the tree of ranges that they point into."""

    purposes: Stored[Purposes]
    main_thread: int
    tree_rows: Stored[TreeRows]
    paths: Stored[Rows]  # the folded ones, and then the numbered ones
    folded_paths: int

    @classmethod
    def of(cls, purposes: Purposes, tree: RangeTree, scratch: Scratch) -> "StoredPurposes":
        """Store both."""
        paths = scratch.put_rows({"path": np.append(tree.paths, tree.numbered_paths)})
        tree_rows = scratch.put(tree.rows)
        return cls(scratch.put(purposes), tree.main_thread, tree_rows, paths, len(tree.paths))

    def tree(self, trace: Trace) -> RangeTree:
        """Read the tree back, for the trace that it was made of."""
        paths, numbered_paths = np.split(self.paths.read()["path"], [self.folded_paths])
        return RangeTree(trace, self.main_thread, self.tree_rows.read(), paths, numbered_paths)
