"""Judge by their times whether two sequences of kernels without IDs are the same collectives.

Members run each call together, and leave it together however they arrived. Ranks that merely keep
in step leave as far apart as they arrived.
"""

from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...common.decisions import at_least, below
from ...trace.model import waits_for_all
from .pairings import (
    FOR_MEMBERSHIP,
    Pairings,
    enough_pairs,
    middle,
    pairs_at,
    probes_among,
    scatter,
    shifts_by_clocks,
)
from .sequences import Sequence
from .single_waits import single_waits

# Over the same time, a sequence has this part of the other's calls even if it has lost records.
_LEAST_KEPT_SHARE = 0.9

# Captures begin and end some calls apart, so these shifts around each guess are tried too.
_AROUND_A_GUESS = np.arange(-8, 9)

# Ends show a common cause if they scatter by less than this part of what the starts do.
_ENDS_OVER_STARTS = 0.5


class Likeness(NamedTuple):
    """The fit between two sequences whose pairs all run together, given some clock offset."""

    pairs: int
    distance_ns: float  # between their ends, by the clocks as they are
    scatter_ns: float  # of that distance
    run_together: bool  # the pairs do so even without an offset
    end_together: bool  # their ends scatter much less than their starts


def _likely_shifts(a: Sequence, b: Sequence) -> Array:
    """List the shifts that pair the first calls, the last ones, or those that end together."""
    by_clocks = int(np.median(shifts_by_clocks(a, probes_among(len(a)), b.end)))
    shifts = np.unique(np.add.outer([0, len(b) - len(a), by_clocks], _AROUND_A_GUESS))
    return np.asarray(shifts[pairs_at(a, b, shifts) >= enough_pairs(a, b, FOR_MEMBERSHIP)])


def _best_of(pairings: Pairings) -> Likeness | None:
    """Pick the fitting shift with the steadiest ends. One that needs no offset goes first."""
    same_call = pairings.same_call
    # A broadcast's members need not run together, but something must show that these are members.
    may_run_apart = ~waits_for_all(pairings.a.op[pairings.in_a])
    may_run_apart &= not may_run_apart.all()

    def share_fitting(offset_ns: Array | int) -> Array:
        together = may_run_apart | pairings.run_together(FOR_MEMBERSHIP.slack_ns, offset_ns)
        return np.asarray((same_call & together).mean(axis=1))

    least = FOR_MEMBERSHIP.fitting_share
    end_distance_ns = pairings.end_distance_ns
    offset_ns = middle(end_distance_ns)
    share = share_fitting(0)
    run_together = at_least("share of the calls that run together", share.max(), least)
    if not run_together:
        share = share_fitting(offset_ns[:, None])
        if not at_least("share that would with a clock corrected", share.max(), least):
            return None

    possible = np.flatnonzero(share >= least)
    end_scatter_ns = scatter(end_distance_ns, FOR_MEMBERSHIP)
    best = possible[end_scatter_ns[possible].argmin()]
    ends_over_starts = end_scatter_ns[best] / scatter(
        pairings.start_distance_ns[best], FOR_MEMBERSHIP
    )
    return Likeness(
        pairs=int(pairings.in_a[best, -1] - pairings.in_a[best, 0]) + 1,
        distance_ns=float(abs(offset_ns[best])),
        scatter_ns=float(end_scatter_ns[best]),
        run_together=run_together,
        end_together=below("scatter of ends over starts", ends_over_starts, _ENDS_OVER_STARTS),
    )


def _by_nearest_ends(shorter: Sequence, longer: Sequence) -> Likeness | None:
    """Pair each call with the one that ends nearest. This survives lost records; a shift does not.

    It needs clocks that are right as they are.
    """
    in_both = np.flatnonzero((shorter.end >= longer.start[0]) & (shorter.start <= longer.end[-1]))
    of_longer = ((longer.end >= shorter.start[0]) & (longer.start <= shorter.end[-1])).sum()
    least = max(enough_pairs(shorter, longer, FOR_MEMBERSHIP), _LEAST_KEPT_SHARE * of_longer)
    if not at_least("count of calls in the time that both cover", len(in_both), least):
        return None
    probes = in_both[probes_among(len(in_both))]
    partners = probes + shifts_by_clocks(shorter, probes, longer.end)
    fit = _best_of(Pairings(shorter, longer, probes[None], partners[None]))
    return fit if fit and fit.run_together else None


def _by_single_waits(a: Sequence, b: Sequence) -> Likeness | None:
    if (pairs := single_waits(a, b)) is None:
        return None
    distance_ns = float(np.abs(pairs.end_distance_ns).max()) + 1
    return Likeness(len(pairs.in_a), distance_ns, distance_ns, run_together=True, end_together=True)


def likeness(a: Sequence, b: Sequence) -> Likeness | None:
    """Measure how well two sequences fit. Returns None if they cannot be the same collectives."""
    shifts = _likely_shifts(a, b)
    fit = _best_of(Pairings.probed(a, b, shifts)) if len(shifts) else None
    if fit is None and len(a) != len(b):
        shorter, longer = sorted((a, b), key=len)
        fit = _by_nearest_ends(shorter, longer)
    return fit or _by_single_waits(a, b)
