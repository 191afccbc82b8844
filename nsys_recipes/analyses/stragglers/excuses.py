"""Set aside the ranks that stand out from their peers, and yet are no stragglers.

Some do extra work by design. Of others, too few steps were recorded to tell a fault from noise.
"""

import math
from collections.abc import Sequence

import pandas as pd

from ...bundle.summary import Straggler
from ...common.arrays import as_floats
from ...common.decisions import below, deciding
from ...common.vocabulary import Activity
from ..facts import RunFacts
from ..host.time_lost import TimeLost
from ..host.wording import hosts_set_the_pace
from ..tables import Measured
from .reasons import SLOWER

# Loading and sending out a batch takes no more than this part of a step, unless it is the loader.
_MOST_BY_DESIGN = 0.1

# Any host can lose this part of a step once or twice in a row.
_STUMBLE = 0.15

# Where a host needs so many times as long as its GPU, every change in its pace shows.
_FAR_SLOWER = 2

# A busy host's pace can be off by this part for so many steps in a row, and by more in one or two.
_NOISE_OF_A_HOST = 0.5
_STEPS_OF_A_SLOW_SPELL = 8
_NOISE_IN_FEW_STEPS = 1

# Nobody would swap a GPU for less than this part of a step.
_SMALLEST_COST = 0.01

_Pace = tuple[pd.Series, float] | None  # the result of `hosts_set_the_pace`


def by_design(
    stragglers: Sequence[Straggler], peer_sets: list[list[int]], facts: RunFacts, lost: TimeLost
) -> set[int]:
    """Find the ranks whose extra work is that of a TP group's first rank, which loads the data.

    All first ranks of a stage must have it, and no others. If there is just one, the work must be
    the loader's, or little.
    """
    extra_ns = {each.rank: each.cost_ns for each in stragglers if each.kind != SLOWER}
    excused: set[int] = set()
    for peers in peer_sets:
        first_of = {rank: facts.batches[rank] for rank in peers}  # the lowest with its batch
        firsts = {first for rank, first in first_of.items() if first != rank}
        if not firsts or firsts != extra_ns.keys() & peers:
            continue
        is_little = max(map(extra_ns.__getitem__, firsts)) < _MOST_BY_DESIGN * facts.step_ns
        if len(firsts) > 1 or is_little or lost.main_activity(firsts) == Activity.LOADER:
            excused |= firsts
    return excused


def _is_as_busy_as_the_rest(straggler: Straggler, pace: _Pace, facts: RunFacts) -> bool:
    """Say whether all hosts set the pace, and this one needs about as long as the others.

    Whichever is then a little slower has all the empty time, as the other GPUs wait in their calls.
    """
    if pace is None:
        return False
    host_ns, gpu_ns = pace
    if host_ns.min() < _FAR_SLOWER * gpu_ns:
        return False
    spells = max(straggler.steps / _STEPS_OF_A_SLOW_SPELL, 1)
    noise = _NOISE_IN_FEW_STEPS if facts.has_few_steps else _NOISE_OF_A_HOST / math.sqrt(spells)
    excess = host_ns[straggler.rank] / max(host_ns.drop(straggler.rank).median(), 1) - 1
    return below("its host's excess", excess, noise)


def _may_be_noise(straggler: Straggler, pace: _Pace, facts: RunFacts) -> bool:
    """Say whether a healthy rank could stand out as much, over so few steps."""
    share = straggler.cost_ns / facts.step_ns
    with deciding(f"Whether the excess of rank {straggler.rank} may be noise"):
        if straggler.cause == "gpu":
            return below("its share of a step", share, _SMALLEST_COST)
        if facts.has_few_steps and below("its share of a step", share, _STUMBLE):
            return True
        return _is_as_busy_as_the_rest(straggler, pace, facts)


def within_noise(stragglers: Sequence[Straggler], measured: Measured, facts: RunFacts) -> set[int]:
    """Find the ranks that stand out no more than a healthy one could."""
    pace = None
    if any(each.cause != "gpu" for each in stragglers):
        by_rank = as_floats(measured.analysed_steps).fillna(0).groupby("rank").mean()
        pace = hosts_set_the_pace(measured, by_rank)
    return {each.rank for each in stragglers if _may_be_noise(each, pace, facts)}
