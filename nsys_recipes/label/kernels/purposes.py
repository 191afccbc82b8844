"""What each kernel of a rank is for: its range, operator, phase and class."""

from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, batches, combinations, which_names
from ...common.vocabulary import CLASSES
from ...trace.intervals import containing, union
from ...trace.model import NONE, Kernels, Trace, at
from . import framework_names as names
from .classes import class_of
from .kinds import Kinds, Trait
from .open_ranges import innermost_open
from .phases import Phase, phases_by_scope, read_program
from .range_tree import RangeTree, nearest


class Purposes(NamedTuple):
    """Each array has a value for each kernel."""

    tree: RangeTree
    range_row: Array  # of the innermost range around its launch, or NONE
    operator_row: Array  # of the innermost operator that issued it, or NONE
    phase: Array  # index into PHASES
    kernel_class: Array  # index into CLASSES


def launch_rows(trace: Trace, tree: RangeTree, kernels: Kernels) -> tuple[Array, Array]:
    """For some of the trace's kernels, `range_row` and `operator_row`.

    A graph's kernel is in the range of the graph's launch, but of the operator that made it.
    """
    in_graph = kernels.in_graph
    range_row = tree.rows_at(np.where(in_graph, tree.main_thread, kernels.thread), kernels.launch)
    if not tree.has_operators:
        return range_row, np.full(len(kernels), NONE)
    rows = np.where(at(trace.ranges.thread, range_row) == kernels.thread, range_row, NONE)
    replayed = kernels.take(in_graph)
    rows[in_graph] = innermost_open(trace.ranges, replayed.thread, replayed.issued)
    return range_row, at(tree.inner_operator, rows)


def _rows(trace: Trace, tree: RangeTree) -> tuple[Array, Array]:
    kernels = trace.kernels
    range_row = np.full(len(kernels), NONE, np.int32)
    operator_row = np.full(len(kernels), NONE, np.int32)
    for part in batches(len(kernels) if len(trace.ranges) else 0):
        range_row[part], operator_row[part] = launch_rows(trace, tree, kernels.take(part))
    return range_row, operator_row


def _classes(trace: Trace, operator_row: Array, communicates: Array) -> Array:
    kernel_class = np.zeros(len(operator_row), np.int8)
    operators = [*trace.range_names, ""]
    for part in batches(len(operator_row)):
        name, operator = trace.kernels.name[part], at(trace.ranges.name, operator_row[part])
        code, example = combinations(name, operator)
        pairs = zip(name[example].tolist(), operator[example].tolist())
        words = [class_of(trace.kernel_names[own], operators[outer]) for own, outer in pairs]
        kernel_class[part] = np.array(list(map(CLASSES.index, words)), np.int8)[code]
    kernel_class[communicates] = CLASSES.index("communication")
    return kernel_class


def _of_program(trace: Trace, kinds: Kinds) -> Array:
    """XLA runs parts of the update amid the backward pass, so there only a scope tells a phase."""
    if (by_scope := phases_by_scope(trace)) is not None:
        return by_scope
    program = read_program(trace, kinds)
    phase = np.zeros(len(trace.kernels), np.int8)
    phase[program.row] = program.phase
    return phase


def _phases(trace: Trace, kinds: Kinds, range_row: Array, serves: bool) -> Array:
    """As the program shows them. PyTorch's range around an update also holds for any optimizer.

    With no sign of training, a server's kernels run forward, and so do recorded operators.
    """
    phase, ranges = _of_program(trace, kinds), trace.ranges
    is_update = which_names(trace.range_names, names.OPTIMIZER_RANGE.search)[ranges.name]
    is_node = which_names(trace.range_names, names.AUTOGRAD_RANGE.search)[ranges.name]
    trains = phase.any() or is_update.any() or is_node.any()
    trains = trains or kinds.having(Trait.BACKWARD | Trait.OPTIMIZER).any()
    has_operators = any(name.startswith("aten::") for name in trace.range_names)
    if not trains and (serves or has_operators):
        phase[:] = Phase.FORWARD

    # With a closure, both passes run inside that range, and it tells nothing.
    updates = union(ranges.start[is_update], ranges.end[is_update])
    if is_update.any() and (containing(updates, ranges.start[is_node]) == NONE).all():
        phase[at(nearest(ranges.parent, is_update), range_row) != NONE] = Phase.OPTIMIZER
    return phase


def find_purposes(trace: Trace, kinds: Kinds, communicates: Array, serves: bool) -> Purposes:
    """`communicates` is for each kernel. `serves` says that the steps are forward passes."""
    tree = RangeTree(trace)
    range_row, operator_row = _rows(trace, tree)
    return Purposes(
        tree=tree,
        range_row=range_row,
        operator_row=operator_row,
        phase=_phases(trace, kinds, range_row, serves),
        kernel_class=_classes(trace, operator_row, communicates),
    )
