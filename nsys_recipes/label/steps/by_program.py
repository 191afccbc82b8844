"""Steps from what the kernels do: a training job's updates, or a server's forward passes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, groups
from ...common.decisions import above, at_least
from ...common.vocabulary import BY_UPDATES, FORWARD_PASS
from ...trace.model import Trace
from ..kernels.kinds import Trait
from ..kernels.phases import Program
from .by_pattern import steps_by_pattern
from .cycles import fixed_count_kernels, steps_ending_at
from .found import FoundSteps, doubted

# Two show that something recurs, and how much lies between.
_FEWEST_ENDS = 2

# A layer has up to six norms. A pass has those of all layers, and one before the head.
_FEWEST_NORMS_IN_A_PASS = 7
_MOST_NORMS_IN_A_PASS = 900

# Some stretches may differ: those of start-up, or of a pass that samples no token.
_EQUAL_SHARE = 0.9


def _found(trace: Trace, program: Program, ends: Array, source: str) -> FoundSteps | None:
    """Of places with no mark between them, the last ends the step."""
    marks = fixed_count_kernels(program)
    marks_so_far = np.searchsorted(marks, ends, side="right")
    ends = ends[np.diff(marks_so_far, append=len(marks) + 1) > 0]
    if not at_least(f"count of ends of a step by {source}", len(ends), _FEWEST_ENDS):
        return None
    steps, has_lead_in = steps_ending_at(trace.kernels, program, ends)
    return FoundSteps(steps, source, has_lead_in=has_lead_in) if len(steps) else None


def steps_by_updates(trace: Trace, program: Program) -> FoundSteps | None:
    """From one update of the weights to the next."""
    return _found(trace, program, program.updates, BY_UPDATES)


class _Cycle(NamedTuple):
    """How one kernel recurs."""

    is_of_tokens: bool
    norms: int  # between two of its occurrences
    norms_so_far: Array  # at each of those


def _cycles(program: Program, norms: Array) -> Iterator[_Cycle]:
    """Of the kernels that nearly always have the same, large count of norms between them."""
    is_of_tokens = program.kinds.having(Trait.TOKENS)
    is_rare = np.bincount(program.name) <= len(norms) // _FEWEST_NORMS_IN_A_PASS + 1
    places = np.flatnonzero((is_rare | is_of_tokens)[program.name])
    for name, rows in groups(program.name[places]).items():
        norms_so_far = np.unique(np.searchsorted(norms, places[rows], side="right"))
        between = np.diff(norms_so_far)
        if len(between) < _FEWEST_ENDS:
            continue
        usual = int(np.median(between))
        can_be_a_pass = _FEWEST_NORMS_IN_A_PASS <= usual <= _MOST_NORMS_IN_A_PASS
        what = f"share of a recurring kernel's cycles that hold {usual} norms"
        if can_be_a_pass and at_least(what, (between == usual).mean(), _EQUAL_SHARE):
            yield _Cycle(bool(is_of_tokens[name]), usual, norms_so_far)


def steps_by_passes(trace: Trace, program: Program) -> FoundSteps | None:
    """A forward pass is the shortest such cycle.

    A kernel of the layers has none, as the norm before the head breaks its count. One of the
    embedding or of sampling has, whichever kernels the prefill and the decoding choose.
    """
    is_training = program.has_phases or len(program.places(Trait.OPTIMIZER | Trait.BACKWARD))
    if is_training or len(trace.graphs):  # a graph that is traced whole hides its norms
        return None
    norms = program.places(Trait.NORM)
    cycles = list(_cycles(program, norms))
    if not cycles:
        return None
    shortest = min(cycle.norms for cycle in cycles)
    cycles = [cycle for cycle in cycles if cycle.norms == shortest]
    norms_so_far = max((cycle.norms_so_far for cycle in cycles), key=len)
    if norms_so_far[-1] + shortest == len(norms):  # the kernel opens the passes; the last is whole
        norms_so_far = np.append(norms_so_far, len(norms))
    ends = norms[norms_so_far[norms_so_far > 0] - 1]
    if any(cycle.is_of_tokens for cycle in cycles):
        found = _found(trace, program, ends, "the model's forward passes")
        return found and found._replace(unit=FORWARD_PASS)
    # An exact repetition is surer, unless it takes several of these cycles together.
    exact = steps_by_pattern(trace, program)
    if exact and above("count of exact repetitions", len(exact.steps), len(ends) / 2):
        return exact
    source = doubted("a recurring kernel", "a layer's", "embedding or sampling")
    return _found(trace, program, ends, source)
