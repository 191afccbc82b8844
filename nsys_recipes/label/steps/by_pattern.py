"""Steps from the order of kernels alone: the longest exact repetition of their names."""

import math
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...common.decisions import at_least, at_most
from ...trace.model import NEVER, Kernels, Trace
from ..kernels.kinds import Kinds, Trait
from ..kernels.phases import Phase, Program
from .found import ITERATIONS_OF_A_LONG_LOOP, FoundSteps, Steps, doubted

# A repetition must cover this part of the sequence. The rest is for start-up and a cut-off step.
_LEAST_COVERAGE = 0.7

# The search's effort: how many rare names are tried as anchors, and how many distances for each.
# A name that occurs up to that many times a step still gives the step's length.
_MOST_ANCHORS = 12
_MOST_DISTANCES = 8

# Distinct names in one step. With fewer, what repeats is a loop over one kernel or, for
# communication, the gather and scatter of one layer.
_FEWEST_COMPUTE_NAMES = 2
_FEWEST_COMMUNICATION_NAMES = 3

# A run of kernels counts as a long loop if at most this part of them lies outside the loop.
_OUTSIDE_THE_LOOP = 0.01

# A program that is nothing but such a loop has these iterations for its steps, if they are so many.
_KERNELS_OF_A_SHORT_LOOP = 2
_FEWEST_ITERATIONS = 20

# Three graphs are the fewest that have two gaps to compare.
_FEWEST_GRAPHS = 3

_BY_KERNELS = "the repeating pattern of kernels"


class Repetition(NamedTuple):
    """An exact repetition: `times` copies of a run of `length` symbols, from index `first` on."""

    first: int
    length: int
    times: int


def _candidate_lengths(symbols: Array) -> list[int]:
    """List the lengths that the repeating run may have.

    They are the distances between occurrences of the rarest symbols, in the middle of the sequence
    and at its end.
    """
    counts = np.bincount(symbols)
    rarest_first = np.argsort(counts, kind="stable")
    # Symbols that occur equally often mostly belong together, so one of them is enough.
    anchors = {counts[symbol]: symbol for symbol in rarest_first if counts[symbol] > 1}
    lengths = {1}
    for symbol in list(anchors.values())[:_MOST_ANCHORS]:
        indices = np.flatnonzero(symbols == symbol)
        indices = indices[np.append(True, np.diff(indices) > 1)]  # a run counts once
        middle = max(len(indices) // 2 - 1, 0)
        lengths.update((indices[middle + 1 :][:_MOST_DISTANCES] - indices[middle]).tolist())
        lengths.update((indices[-1] - indices[:-1][-_MOST_DISTANCES:]).tolist())
    return sorted(lengths)


def repetition(symbols: Array) -> Repetition | None:
    """Find the exact repetition that covers most of a sequence, or None if it covers too little.

    Of equal ones, that with the shortest run wins.

    For each candidate length, the sequence is compared with itself shifted by that length. The
    longest stretch without a difference is the repetition, less its last copy.
    """
    best = None
    coverage_to_beat = 0
    for length in _candidate_lengths(symbols):
        differences = np.flatnonzero(symbols[length:] != symbols[:-length])
        bounds = np.concatenate([[-1], differences, [len(symbols) - length]])
        longest = int(np.diff(bounds).argmax())
        first = int(bounds[longest]) + 1
        equal = int(bounds[longest + 1]) - first
        if equal >= length and equal + length > coverage_to_beat:
            coverage_to_beat = equal + length
            best = Repetition(first, length, equal // length + 1)
            if coverage_to_beat == len(symbols):
                break
    least = math.floor(_LEAST_COVERAGE * len(symbols))
    is_enough = at_least("count of kernels in an exact repetition", coverage_to_beat, least)
    return best if is_enough else None


def _by_graphs(trace: Trace) -> FoundSteps | None:
    """Make a step of each CUDA graph, if equally many kernels lie between the graphs.

    This is for graphs that are traced whole, which hide their kernels.
    """
    graphs = trace.graphs
    kernels_between = np.diff(np.searchsorted(trace.kernels.start, graphs.start))
    are_enough = at_least("count of whole graphs", len(graphs), _FEWEST_GRAPHS)
    if not are_enough or (kernels_between != kernels_between[0]).any():
        return None
    return FoundSteps(Steps.between(graphs.start, graphs.launch), "the repeating CUDA graph")


def _is_a_long_loop(names: Array, is_optimizer: Array) -> bool:
    """Say whether this run of kernels is a long loop of many steps, rather than one step.

    A loop that ends with an optimizer update is a step.
    """
    is_outside = np.bincount(names)[names] < ITERATIONS_OF_A_LONG_LOOP
    is_loop = at_most(
        "share of its kernels outside an inner loop", is_outside.mean(), _OUTSIDE_THE_LOOP
    )
    return is_loop and not is_optimizer[names[is_outside]].any()


def _repeating_steps(kernels: Kernels, rows: Array, fewest_names: int, kinds: Kinds) -> Steps:
    """Find the steps in which the kernels at `rows` repeat. There may be none.

    If what repeats is itself a long loop, the steps are sought again inside each copy of it.
    """
    names = kernels.name[rows]
    found = repetition(names)
    if not found:
        return Steps.empty()
    run = names[found.first :][: found.length]
    if _is_a_long_loop(run, kinds.having(Trait.OPTIMIZER)):
        loops = np.split(rows[found.first :][: found.length * found.times], found.times)
        parts = [
            _repeating_steps(kernels.take(slice(loop[-1] + 1)), loop, fewest_names, kinds)
            for loop in loops
        ]
        return Steps.concat(parts)
    if not at_least("count of names in what repeats", len(np.unique(run)), fewest_names):
        return Steps.empty()
    openers = rows[found.first :: found.length][: found.times + 1]
    edges, launch = kernels.start[openers], kernels.launch[openers]
    if len(openers) == found.times:  # nothing follows the last step
        edges = np.append(edges, kernels.end[rows[-1] :].max())
        launch = np.append(launch, NEVER)
    return Steps.between(edges, launch)


def _on_busiest_stream(kernels: Kernels, computes: Array) -> Array:
    """Return the rows of the kernels on the stream that has the most compute kernels.

    Only within a stream is the order of kernels the same in every step.
    """
    streams, counts = np.unique(kernels.stream[computes], return_counts=True)
    if not len(streams):
        return np.zeros(0, int)
    return np.flatnonzero(kernels.stream == streams[counts.argmax()])


def _short_loop(kernels: Kernels, program: Program) -> FoundSteps | None:
    """Find the iterations of a program that launches the same one or two kernels over and over."""
    found = repetition(program.name)
    if found is None or found.length > _KERNELS_OF_A_SHORT_LOOP:
        return None
    if not at_least("count of iterations of a short loop", found.times, _FEWEST_ITERATIONS):
        return None
    rows = program.row[found.first :][: found.length * found.times]
    openers = rows[:: found.length]
    edges = np.append(np.maximum.accumulate(kernels.start[openers]), kernels.end[rows].max())
    steps = Steps.between(edges, np.append(kernels.launch[openers], NEVER))
    return FoundSteps(steps, "a loop over one or two kernels")


def _holds_both_passes(kernels: Kernels, program: Program, steps: Steps) -> bool:
    in_first_step = (kernels.start >= steps.start[0]) & (kernels.start < steps.end[0])
    phases = program.phase[in_first_step[program.row]]
    return bool((phases == Phase.FORWARD).any() and (phases == Phase.BACKWARD).any())


def steps_by_pattern(trace: Trace, program: Program) -> FoundSteps | None:
    """Find steps as a repeating sequence of kernel names, or of CUDA graphs traced whole.

    The busiest compute stream is tried first, then the communication kernels, and then all.
    """
    if len(trace.graphs):
        return _by_graphs(trace)
    kernels, kinds = trace.kernels, program.kinds
    computes = ~kinds.communicates[kernels.name]
    optimizer = kernels.start[kinds.having(Trait.OPTIMIZER)[kernels.name]]
    for rows, fewest_names in (
        (_on_busiest_stream(kernels, computes), _FEWEST_COMPUTE_NAMES),
        (np.flatnonzero(~computes), _FEWEST_COMMUNICATION_NAMES),
    ):
        steps = _repeating_steps(kernels, rows, fewest_names, kinds)
        if not len(steps):
            continue
        if not len(optimizer):
            part = "micro-batch" if _holds_both_passes(kernels, program, steps) else "layer"
            return FoundSteps(steps, doubted(_BY_KERNELS, f"a {part}", "optimizer"))
        # What repeats without the optimizer is a layer or a micro-batch. The last repetition does
        # not count, as the optimizer follows the last of those too.
        all_but_last_end = steps.end[max(len(steps) - 2, 0)]
        if ((optimizer >= steps.start[0]) & (optimizer < all_but_last_end)).any():
            return FoundSteps(steps, _BY_KERNELS)
    return None if len(optimizer) else _short_loop(kernels, program)
