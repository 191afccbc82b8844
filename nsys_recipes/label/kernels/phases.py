"""Assign each kernel its phase: the forward pass, the backward pass or the optimizer.

Some kernels show their phase, and the others take that of the last such kernel before them. All of
this goes by the order of launches, which is the program's own. On the GPU, a kernel of another
stream may run much later. Steps, roles, the tables and the replay all use this one assignment.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, starts_run, which_names
from ...common.decisions import above
from ...trace.intervals import containing, last_at_or_before, union
from ...trace.model import NEVER, NONE, Trace, at, launch_times
from . import framework_names as names
from .kinds import Kinds, Trait
from .open_ranges import enclosing_name
from .range_tree import nearest

# The forward pass has a third of a step's layer kernels, or a quarter with recomputation. If other
# threads launch less than this part, the supposed backward thread runs both passes.
_LEAST_FORWARD_SHARE = 0.05

_OF_A_LAYER = Trait.MATMUL | Trait.ATTENTION | Trait.NORM


class Phase(IntEnum):
    """The part of a training step that a kernel belongs to.

    The optimizer phase begins when the last backward pass ends, and lasts until the next forward
    pass.
    """

    UNKNOWN = 0
    FORWARD = 1
    BACKWARD = 2
    OPTIMIZER = 3


class Program(NamedTuple):
    """A rank's kernels in launch order. A kernel's *position* is its index in that order.

    `row`, `name`, `phase` and `is_guessed` are indexed by position.
    """

    row: Array  # the kernel's row in Trace.kernels
    name: Array  # index into Trace.kernel_names and `kinds`
    kinds: Kinds
    phase: Array  # a Phase
    has_phases: bool  # whether the forward and backward passes can be told apart
    is_guessed: Array  # outside XLA's scopes, where neighbouring kernels can mislead
    updates: Array  # the position of the last kernel of each optimizer update

    def positions(self, traits: Trait) -> Array:
        """Return the positions of the kernels that have any of these traits."""
        return np.flatnonzero(self.kinds.having(traits)[self.name])


def _marks(forward: Array, backward: Array) -> Array:
    """Turn two masks into *marks*: each kernel's phase where it shows one, else UNKNOWN."""
    marks = np.zeros(len(forward), np.int8)
    marks[forward] = Phase.FORWARD
    marks[backward] = Phase.BACKWARD
    return marks


def _by_names(trace: Trace, kinds: Kinds) -> Array:
    """Mark the kernels whose names show their phase.

    Attention and norms have kernels of their own for each pass. Matrix products do not.
    """
    of_names = _marks(kinds.having(Trait.ATTENTION | Trait.NORM), kinds.having(Trait.BACKWARD))
    return np.asarray(of_names[trace.kernels.name])


def _backward_threads(trace: Trace, by_names: Array) -> list[int]:
    """Find the threads that run the backward pass.

    Their names or autograd's ranges show them. Failing that, it is the thread that launches the
    most kernels with names of the backward pass.
    """
    named = [
        thread for thread, name in trace.thread_names.items() if names.BACKWARD_THREAD.search(name)
    ]
    is_of_autograd = which_names(trace.range_names, names.AUTOGRAD_RANGE.search)
    named += np.unique(trace.ranges.thread[is_of_autograd[trace.ranges.name]]).tolist()
    if named:
        return named
    launching = trace.kernels.thread[by_names == Phase.BACKWARD]
    threads, counts = np.unique(launching, return_counts=True)
    return [int(threads[counts.argmax()])] if len(threads) else []


def _by_threads(trace: Trace, kinds: Kinds) -> Array:
    """Mark the kernels' phases by the threads that launch them.

    PyTorch runs the backward pass, recomputation included, on a thread of its own. Where the trace
    does not show such a thread, the kernels' names are used.
    """
    kernels = trace.kernels
    by_names = _by_names(trace, kinds)
    # For a graph's kernel, `issued` is its capture, and the thread is the one that captured it.
    thread_is_known = kernels.issued > NEVER
    backward = thread_is_known & np.isin(kernels.thread, _backward_threads(trace, by_names))
    of_a_layer = thread_is_known & kinds.having(_OF_A_LAYER)[kernels.name]
    forward = of_a_layer & ~backward
    if not backward.any():
        return by_names
    share = forward.sum() / max(of_a_layer.sum(), 1)
    if not above("share of layer kernels off the backward thread", share, _LEAST_FORWARD_SHARE):
        return by_names
    return np.where(thread_is_known, _marks(forward, backward), by_names)


def _by_scopes(trace: Trace) -> Array | None:
    """Mark the kernels' phases by JAX's scopes, which XLA's ranges carry.

    Returns None if no kernel is in such a scope. A kernel outside them is marked UNKNOWN.
    """
    if not any(map(names.DIFFERENTIATED_SCOPE.search, trace.range_names)):
        return None
    scope = enclosing_name(trace, trace.kernels, names.DIFFERENTIATED_SCOPE)
    if (scope == NONE).all():
        return None
    is_backward = which_names(trace.range_names, names.BACKWARD_SCOPE.search)
    return _marks(scope != NONE, (scope != NONE) & is_backward[scope])


def _mark_updates(marks: Array, is_optimizer: Array) -> Array:
    """Mark each optimizer update in `marks`, and return the position of each one's last kernel.

    An update is a run of the optimizer's kernels with no backward kernel between them. Other
    kernels may lie between, as Muon multiplies matrices. It is marked from the end of its backward
    pass on.
    """
    backward = np.flatnonzero(marks == Phase.BACKWARD)
    optimizer = np.flatnonzero(is_optimizer & (marks != Phase.BACKWARD))
    last_backward = last_at_or_before(backward, optimizer)
    is_last = np.diff(last_backward, append=len(marks)) != 0  # of those after one backward pass
    # An update with no backward kernel before it has the index NONE, and so begins at 0.
    begins = np.append(backward, NONE)[last_backward[is_last]] + 1
    for first, last in zip(begins.tolist(), optimizer[is_last].tolist()):
        marks[first : last + 1] = Phase.OPTIMIZER
    return np.asarray(optimizer[is_last])


def _carried_forward(marks: Array) -> Array:
    """Give each kernel the latest mark so far. Kernels before the first mark take that one."""
    marked = np.flatnonzero(marks)
    changes = marked[starts_run(marks[marked])]
    lengths = np.diff([0, *changes[1:], len(marks)])
    return np.repeat(marks[changes], lengths)


def _in_optimizer_range(trace: Trace, range_row: Array) -> Array:
    """Return a mask of the kernels inside PyTorch's range around an optimizer update.

    Every optimizer has that range. With a closure, both passes run inside it, so it tells nothing
    and the mask is all false.
    """
    ranges = trace.ranges
    is_update = which_names(trace.range_names, names.OPTIMIZER_RANGE.search)[ranges.name]
    is_node = which_names(trace.range_names, names.AUTOGRAD_RANGE.search)[ranges.name]
    updates = union(ranges.start[is_update], ranges.end[is_update])
    if not is_update.any() or (containing(updates, ranges.start[is_node]) != NONE).any():
        return np.zeros(len(range_row), bool)
    return np.asarray(at(nearest(ranges.parent, is_update), range_row) != NONE)


def _spread(marks: Array, is_optimizer: Array) -> tuple[Array, Array]:
    """Give every kernel a phase from the marks of both passes. Also returns `Program.updates`."""
    marks = marks.copy()
    updates = _mark_updates(marks, is_optimizer)
    phase = _carried_forward(marks)
    # An optimizer that runs within the backward pass ends no step: no forward pass follows it.
    forward = np.flatnonzero(starts_run(phase) & (phase == Phase.FORWARD))
    passes_before = np.searchsorted(forward, updates)
    is_followed = np.diff(passes_before, append=len(marks)) > 0  # the last update always counts
    return phase, updates[is_followed]


def read_program(trace: Trace, kinds: Kinds, range_row: Array) -> Program:
    """Order a trace's kernels by their launches, and find their phases.

    `range_row` has the innermost range around each kernel's launch, or NONE.
    """
    row = np.argsort(launch_times(trace.kernels.launch), kind="stable").astype(np.int32)
    name = trace.kernels.name[row]
    by_scopes = _by_scopes(trace)
    marks = (_by_threads(trace, kinds) if by_scopes is None else by_scopes)[row]

    phase, updates = np.zeros(len(row), np.int8), row[:0]
    if (marks == Phase.FORWARD).any() and (marks == Phase.BACKWARD).any():
        phase, updates = _spread(marks, kinds.having(Trait.OPTIMIZER)[name])
    is_guessed = np.zeros(len(row), bool)
    if by_scopes is not None:
        # A scope speaks for its own kernels, even where graphs hide the other pass. It says little
        # of those around it, as XLA runs parts of the update amid the backward pass.
        is_guessed = marks == Phase.UNKNOWN
        phase = np.where(is_guessed, phase, marks)
    has_phases = bool(phase.any())
    phase[_in_optimizer_range(trace, range_row)[row]] = Phase.OPTIMIZER
    return Program(row, name, kinds, phase, has_phases, is_guessed, updates)


def _is_inference(trace: Trace, program: Program, serves: bool) -> bool:
    """Say whether the rank runs inference.

    It must have a server's steps or recorded PyTorch operators, and no sign of training.
    """
    training_ranges = (names.OPTIMIZER_RANGE, names.AUTOGRAD_RANGE)
    used = [trace.range_names[index] for index in np.flatnonzero(np.bincount(trace.ranges.name))]
    trains = (
        program.has_phases
        or program.kinds.having(Trait.BACKWARD | Trait.OPTIMIZER).any()
        or any(pattern.search(name) for pattern in training_ranges for name in used)
    )
    has_operators = any(name.startswith("aten::") for name in trace.range_names)
    return not trains and (serves or has_operators)


def phases_to_report(trace: Trace, program: Program, serves: bool) -> Array:
    """Return the program's phases in the order of the trace's kernels, without `is_guessed` ones.

    Inference is all forward. `serves` says that the steps are a server's forward passes.
    """
    if _is_inference(trace, program, serves):
        return np.full(len(program.row), Phase.FORWARD, np.int8)
    phase = np.empty(len(program.row), np.int8)
    phase[program.row] = program.phase * ~program.is_guessed
    return phase
