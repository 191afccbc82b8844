"""Steps from a point that the program passes once in each: an update, or the start of a pass.

Kernels between two such points may vary at will, as they do with experts or with a server's
batches. Where the capture begins with a step, all steps are cut at that same spot.
"""

import numpy as np

from ...common.arrays import Array
from ...common.decisions import above, at_most
from ...trace.model import NEVER, Kernels
from ..kernels.kinds import Trait
from ..kernels.phases import Program
from .found import Steps

# With this many times the kernels of the next step, the first includes start-up.
_MOST_GROWTH = 1.25

# Of a step. The gaps between queued kernels are far shorter.
_NOTABLE_WAIT = 0.02


def fixed_count_kernels(program: Program) -> Array:
    """The places of kernels that every step has equally many of: the norms, else the products.

    How many kernels attention and the products take depends on the batch, and on the experts' load.
    """
    norms = program.places(Trait.NORM)
    return norms if len(norms) else program.places(Trait.MATMUL)


def _common_ending(first: Array, second: Array) -> int:
    """How many names at their ends are equal."""
    length = min(len(first), len(second))
    differences = np.flatnonzero(np.flip(first)[:length] != np.flip(second)[:length])
    return int(differences[0]) if len(differences) else length


def _lead_in(program: Program, marks: Array, ends: Array) -> int | None:
    """The place at which a whole step begins before the first of `ends`, if one does.

    It must have as many marks as the next step. It begins with as much of what precedes the next
    step's first mark as the capture has. If start-up precedes that, all its names must be equal.
    """
    before_first, before_second = np.searchsorted(marks, ends[:2], side="right")
    if not before_first or before_second != 2 * before_first:
        return None
    names = program.name
    first_mark, next_mark = marks[0], marks[before_first]
    head = _common_ending(names[:first_mark], names[ends[0] + 1 : next_mark])
    first_step = names[first_mark : ends[0] + 1]
    next_step = names[next_mark : ends[1] + 1]
    if np.array_equal(first_step, next_step):
        return int(first_mark - head)
    begins_the_capture = first_mark <= next_mark - ends[0] - 1
    most = _MOST_GROWTH * len(next_step)
    if begins_the_capture and at_most("count of kernels in the first step", len(first_step), most):
        return 0
    return None


def _between_places(
    kernels: Kernels, program: Program, places: Array, goes_on: bool
) -> tuple[Steps, bool]:
    """From each place to the next, and whether the GPU waits for the host before those.

    If it does, a step begins where the work before it ended, as it does on the other ranks. The
    last place opens a step only if the program `goes_on`.
    """
    ends = kernels.end[program.row[: places[-1]]]
    ended = np.maximum.accumulate(np.maximum.reduceat(ends, np.append(0, places[:-1])))
    rows = program.row[places if goes_on else places[:-1]]
    started = np.append(kernels.start[rows], ended[len(rows) :])
    launch = np.append(kernels.launch[rows], np.full(len(places) - len(rows), NEVER))
    gap_ns = np.median((started - ended)[: len(rows)])
    notable_ns = _NOTABLE_WAIT * np.median(np.diff(ended))
    waits_for_host = above("the GPU's wait before a step in ns", gap_ns, notable_ns)
    # A kernel of another stream can start before the update is over.
    edges = ended if waits_for_host else np.maximum(started, kernels.start[program.row[places - 1]])
    return Steps.between(np.maximum.accumulate(edges), launch), waits_for_host


def steps_ending_at(kernels: Kernels, program: Program, ends: Array) -> tuple[Steps, bool]:
    """The steps, and whether the first is the stretch before the first of those places.

    There must be two places or more, with a mark of the fixed_count_kernels between each two.
    """
    marks = fixed_count_kernels(program)
    next_marks = marks[np.searchsorted(marks, ends[:-1], side="right")]
    lead_in = _lead_in(program, marks, ends)
    openers = ends[:-1] + 1
    if lead_in is not None:
        openers = np.maximum(openers, next_marks - (marks[0] - lead_in))
    # What follows an update, such as gathering the weights, ends the last step as it does others.
    closer = min(ends[-1] + int((openers - ends[:-1]).min()), len(program.row))

    places = np.append(openers, closer)
    steps, waits_for_host = _between_places(kernels, program, places, goes_on=closer <= marks[-1])
    # The capture does not show how long the GPU waited before its first kernel.
    if lead_in is None or waits_for_host or not len(steps):
        return steps, False
    first = kernels.take(program.row[lead_in : openers[0]])
    edges = np.array([first.start.min(), steps.start[0]])
    launch = np.array([first.launch[0], kernels.launch[program.row[openers[0]]]])
    return Steps.concat([Steps.between(edges, launch), steps]), True
