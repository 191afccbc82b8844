"""Whether each kernel belongs to the forward pass, the backward pass or the optimizer.

Some kernels show their phase, and the others take that of the last such kernel before them. All of
this goes by the order of launches, which is the program's own. On the GPU, a kernel of another
stream may run much later.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, starts_run, which_names
from ...trace.intervals import last_at_or_before
from ...trace.model import NEVER, NONE, Trace, launch_times
from . import framework_names as names
from .kinds import Kinds, Trait
from .open_ranges import enclosing_name

# The forward pass has a third of a step's layer kernels, or a quarter with recomputation. If other
# threads launch less than this part, the supposed backward thread runs both passes.
_LEAST_FORWARD_SHARE = 0.05

_OF_A_LAYER = Trait.MATMUL | Trait.ATTENTION | Trait.NORM


class Phase(IntEnum):
    """The optimizer's begins when the last backward pass ends, and lasts until the next forward."""

    UNKNOWN = 0
    FORWARD = 1
    BACKWARD = 2
    OPTIMIZER = 3


class Program(NamedTuple):
    """A rank's kernels in the order of their launches. A *place* is a position in that order."""

    row: Array  # among the trace's kernels
    name: Array
    kinds: Kinds
    phase: Array
    updates: Array  # the place of the last kernel of each optimizer update

    @property
    def has_phases(self) -> bool:
        """Whether any kernel's phase is known."""
        return bool(self.phase.any())

    def places(self, traits: Trait) -> Array:
        """Of the kernels that have any of those traits."""
        return np.flatnonzero(self.kinds.having(traits)[self.name])


def _marks(forward: Array, backward: Array) -> Array:
    """Each kernel's phase where it shows one, else UNKNOWN."""
    marks = np.zeros(len(forward), np.int8)
    marks[forward] = Phase.FORWARD
    marks[backward] = Phase.BACKWARD
    return marks


def _by_names(trace: Trace, kinds: Kinds) -> Array:
    """Attention and norms have kernels of their own for each pass. Matrix products do not."""
    of_names = _marks(kinds.having(Trait.ATTENTION | Trait.NORM), kinds.having(Trait.BACKWARD))
    return np.asarray(of_names[trace.kernels.name])


def _backward_threads(trace: Trace, by_names: Array) -> list[int]:
    """By their names or autograd's ranges; else the one that launches most backward kernels."""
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
    """PyTorch runs the backward pass, recomputation included, on a thread of its own.

    Where that does not show, the kernels' names must do.
    """
    kernels = trace.kernels
    by_names = _by_names(trace, kinds)
    thread_is_known = kernels.issued > NEVER
    backward = thread_is_known & np.isin(kernels.thread, _backward_threads(trace, by_names))
    of_a_layer = thread_is_known & kinds.having(_OF_A_LAYER)[kernels.name]
    forward = of_a_layer & ~backward
    if not backward.any() or forward.sum() <= _LEAST_FORWARD_SHARE * of_a_layer.sum():
        return by_names
    return np.where(thread_is_known, _marks(forward, backward), by_names)


def phases_by_scope(trace: Trace) -> Array | None:
    """XLA's ranges carry JAX's scopes. None without those; UNKNOWN for a kernel outside them."""
    if not any(map(names.DIFFERENTIATED_SCOPE.search, trace.range_names)):
        return None
    scope = enclosing_name(trace, trace.kernels, names.DIFFERENTIATED_SCOPE)
    if (scope == NONE).all():
        return None
    is_backward = which_names(trace.range_names, names.BACKWARD_SCOPE.search)
    return _marks(scope != NONE, (scope != NONE) & is_backward[scope])


def _mark_updates(marks: Array, is_optimizer: Array) -> Array:
    """Mark each update from the end of its backward pass on, and return its last kernel's place.

    An update is a run of the optimizer's kernels with no backward kernel between them. Other
    kernels may be: Muon multiplies matrices.
    """
    backward = np.flatnonzero(marks == Phase.BACKWARD)
    optimizer = np.flatnonzero(is_optimizer & (marks != Phase.BACKWARD))
    last_backward = last_at_or_before(backward, optimizer)
    is_last = np.flip(starts_run(np.flip(last_backward)))
    begins = np.append(backward, NONE)[last_backward[is_last]] + 1
    for first, last in zip(begins.tolist(), optimizer[is_last].tolist()):
        marks[first : last + 1] = Phase.OPTIMIZER
    return optimizer[is_last]


def _carried_forward(marks: Array) -> Array:
    """Each kernel with the last mark so far. Those before the first mark take that one."""
    marked = np.flatnonzero(marks)
    changes = marked[starts_run(marks[marked])]
    lengths = np.diff([0, *changes[1:], len(marks)])
    return np.repeat(marks[changes], lengths)


def read_program(trace: Trace, kinds: Kinds) -> Program:
    """Order the kernels, and find their phases."""
    row = np.argsort(launch_times(trace.kernels.launch), kind="stable").astype(np.int32)
    name = trace.kernels.name[row]
    by_scopes = phases_by_scope(trace)
    marks = (_by_threads(trace, kinds) if by_scopes is None else by_scopes)[row]
    if not ((marks == Phase.FORWARD).any() and (marks == Phase.BACKWARD).any()):
        # Graphs can hide a whole pass. A scope then still speaks for its own kernels.
        phase = np.zeros(len(row), np.int8) if by_scopes is None else marks
        return Program(row, name, kinds, phase, updates=row[:0])
    updates = _mark_updates(marks, kinds.having(Trait.OPTIMIZER)[name])
    phase = _carried_forward(marks)
    # An optimizer that runs within the backward pass ends no step: no forward pass follows it.
    forward = np.flatnonzero(starts_run(phase) & (phase == Phase.FORWARD))
    is_followed = np.diff(np.searchsorted(forward, updates), append=len(row)) > 0
    return Program(row, name, kinds, phase, updates[is_followed])
