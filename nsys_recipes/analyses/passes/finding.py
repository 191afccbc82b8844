"""Find a rank's passes: when each micro-batch's forward, backward and weight passes ran.

All of this goes by the order of launches. The arithmetic kernels tell where the passes are
(label/passes), and the small kernels between two passes then go to one or the other.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...common.arrays import BATCH_ROWS, Array, Rows, joined_rows, ranges_of, starts_run
from ...common.pass_orders import Schedule
from ...common.vocabulary import COMPUTE, LABELS
from ...label.kernels.classes import IS_ARITHMETIC
from ...label.kernels.phases import Phase
from ...label.passes.recognition import Place, first_kernels, fit_stretches, stretches_of
from ...label.rank import LabelledRank
from ...trace.intervals import containing
from ...trace.model import NONE, launch_times

_PP = LABELS.index("pp")
_NO_CUTS = np.zeros(0, np.int64)


class RankPasses(NamedTuple):
    """One rank's passes. Which schedule they follow is only settled with the other stages."""

    rows: Rows  # step, is_forward, start_ns, end_ns, and `number` within a step that fits
    schedules: tuple[Schedule, ...]  # those that most of its steps fit
    cuts: Array  # the rows of the kernels that begin a pass, if the passes fit a schedule


class _Program(NamedTuple):
    """The kernels that compute in the passes of some steps, in the order of their launches."""

    row: Array
    step: Array  # index into the rank's steps
    phase: Array
    exchanges: Array  # how many of the pipeline's sends and receives were launched before it
    launch: Array
    arithmetic: Array  # the positions of the arithmetic kernels

    @classmethod
    def of(cls, rank: LabelledRank, part: slice) -> "_Program":
        """Order the kernels in those rows. Streams without arithmetic only serve communication."""
        kernels = rank.trace.kernels
        launch = launch_times(kernels.launch[part])
        by_launch = np.argsort(launch, kind="stable")
        row = by_launch + part.start
        label, phase, stream = rank.label[row], rank.purposes.phase[row], kernels.stream[row]
        step = containing(rank.window.steps.spans, kernels.start[part])[by_launch]
        is_arithmetic = IS_ARITHMETIC[rank.purposes.kernel_class[row]]
        kept = (label == COMPUTE) & (step != NONE)
        kept &= (phase == Phase.FORWARD) | (phase == Phase.BACKWARD)
        kept &= np.isin(stream, np.unique(stream[is_arithmetic]))
        return cls(
            row=row[kept],
            step=step[kept],
            phase=phase[kept],
            exchanges=np.cumsum(label == _PP)[kept],
            launch=launch[by_launch[kept]],
            arithmetic=np.flatnonzero(is_arithmetic[kept]),
        )

    def stretches(self) -> Array:
        """Return where each stretch begins, as an index into `arithmetic`."""
        keys = (self.step, self.phase, self.exchanges)
        return np.flatnonzero(np.any([starts_run(key[self.arithmetic]) for key in keys], axis=0))

    def openers(self, firsts: Array, thread: Array) -> Array:
        """Find the position of each pass's first kernel, given its first arithmetic one.

        Of the kernels since the arithmetic of the pass before, that is the one after the last
        send, receive or end of a step, else where the thread or the phase changes. What still ties
        is settled by the longest pause between launches.
        """
        stop = self.arithmetic[firsts] + 1
        start = np.where(firsts > 0, self.arithmetic[firsts - 1] + 1, 0)
        lengths = stop - start
        own_pass = np.repeat(np.arange(len(firsts)), lengths)
        position = ranges_of(start, stop)

        def changes(values: Array) -> Array:
            return np.asarray((values[position] != values[position - 1]) | (position == 0))

        weakest_first = (
            self.launch[position] - self.launch[position - 1],
            changes(self.phase),
            changes(thread),
            (changes(self.exchanges) | changes(self.step)) * (position + 1),  # the latest wins
        )
        best_last = np.lexsort((*weakest_first, own_pass))
        return np.asarray(position[best_last[np.cumsum(lengths) - 1]])


def _parts(rank: LabelledRank) -> Iterator[slice]:
    """Cut the rows of the kernels in steps into batches of whole steps."""
    starts, steps = rank.trace.kernels.start, rank.window.steps
    firsts = np.searchsorted(starts, steps.start)
    edges = np.append(
        firsts[starts_run(firsts // BATCH_ROWS)], np.searchsorted(starts, steps.end[-1:])
    )
    return (slice(first, stop) for first, stop in pairwise(edges.tolist()))


def _fitted(
    program: _Program, stretches: Array, place: Place, fits: dict[int, tuple[Schedule, ...]]
) -> Array:
    """Cut each step's stretches into passes, and note in `fits` which schedules each step fits."""
    opening = program.arithmetic[stretches]
    is_forward, exchanges = program.phase[opening] == Phase.FORWARD, program.exchanges[opening]
    lengths = np.diff(stretches, append=len(program.arithmetic))
    step = program.step[opening]
    firsts = []
    for first, stop in pairwise([*np.flatnonzero(starts_run(step)).tolist(), len(step)]):
        own = slice(first, stop)
        fit = fit_stretches(place, stretches_of(is_forward[own], exchanges[own], lengths[own]))
        fits[int(step[first])] = fit.schedules
        firsts.append(stretches[first] + first_kernels(fit))
    return np.concatenate(firsts)


def find_passes(rank: LabelledRank, place: Place | None) -> RankPasses:
    """Find the passes in a rank's steps. Without steps or phases, there are none.

    Without its `place` in a pipeline, each stretch is a pass.
    """
    kernels = rank.trace.kernels
    fits: dict[int, tuple[Schedule, ...]] = {}
    parts, cuts = [], []
    for part in _parts(rank):
        program = _Program.of(rank, part)
        if not len(program.arithmetic):
            continue
        stretches = program.stretches()
        firsts = _fitted(program, stretches, place, fits) if place else stretches
        openers = program.openers(firsts, kernels.thread[program.row])
        cuts.append(program.row[openers])
        opening = program.arithmetic[firsts]
        in_step = program.step == np.repeat(
            program.step[opening], np.diff([0, *openers[1:], len(program.row)])
        )
        parts.append(
            {
                "step": program.step[opening],
                "is_forward": program.phase[opening] == Phase.FORWARD,
                "start_ns": kernels.start[program.row[openers]] + rank.shift_ns,
                "end_ns": np.maximum.reduceat(kernels.end[program.row] * in_step, openers)
                + rank.shift_ns,
            }
        )
    if not parts:
        return RankPasses({}, (), _NO_CUTS)

    rows = joined_rows(parts)
    # Where two threads launch, the order on the GPU can differ by a kernel.
    start_ns, end_ns = rows["start_ns"], rows["end_ns"]
    start_ns[1:] = start_ns[1:].clip(np.minimum(end_ns[:-1], end_ns[1:]))
    step = rows["step"]
    ((usual, _),) = Counter(fits.values()).most_common(1) or [((), 0)]
    fitting_steps = [index for index, own in fits.items() if own and own == usual]
    number = np.arange(len(step)) - np.searchsorted(step, step)
    rows["number"] = np.where(np.isin(step, fitting_steps), number, NONE)
    rows["step"] = rank.window.step_numbers[step]
    return RankPasses(rows, usual, np.concatenate(cuts) if usual else _NO_CUTS)
