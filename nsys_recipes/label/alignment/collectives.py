"""Find each collective of one member among those of another, once their clocks agree."""

import numpy as np

from ...common.arrays import Array
from ...common.decisions import at_least, note
from ...trace.model import NONE, waits_for_all
from .pairings import FOR_MEMBERSHIP, Pairings, middle, scatter, shifts_by_clocks
from .sequences import Sequence, by_number, must_run_together, same_call
from .single_waits import single_waits

# Each run of lost records changes the shift. A sequence with more runs is not worth matching.
_MOST_CHANGES_OF_SHIFT = 6

# Where calls follow each other closely, the nearest end can be a neighbour's. So these shifts
# around the one with most votes are tried too.
_AROUND_THE_VOTE = np.arange(-2, 3)

# A shift competes if it fits this part of what the best one fits: at the edges, a wrong shift can
# fit one or two more.
_ABOUT_AS_MANY = 0.8

# A constant distance between ends may be the clocks' error, so it only breaks near ties.
_WEIGHT_OF_CONSTANT_DISTANCE = 0.05

# Sequences of the same calls match almost throughout the time that both cover.
_LEAST_MATCHED_SHARE = 0.8

# This part must run together before the order alone is trusted with the rest.
_LEAST_SHARE_BY_TIME = 0.5


def _unsteadiness_ns(pairings: Pairings) -> float:
    """Score a shift by how its pairs' ends scatter, and slightly by how far apart they are."""
    distance_ns = pairings.end_distance_ns
    constant_ns = _WEIGHT_OF_CONSTANT_DISTANCE * abs(middle(distance_ns))
    # The pairs already fit, so as for membership none is an outlier, and every distance counts.
    return float(scatter(distance_ns, FOR_MEMBERSHIP) + constant_ns)


class _Matcher:
    """A search for the kernels of `a` in `b`, one shift at a time."""

    def __init__(self, a: Sequence, b: Sequence, slack_ns: int) -> None:
        self.found = np.full(len(a), NONE)  # indices into `b`
        self._a = a
        self._b = b
        self._slack_ns = slack_ns
        self._is_free = np.ones(len(b), bool)
        self._sorted_ends = np.maximum.accumulate(b.end)
        b_has_begun = a.end >= b.start[0] - slack_ns
        b_goes_on = a.start <= self._sorted_ends[-1] + slack_ns
        self.expected = np.flatnonzero(b_has_begun & b_goes_on)

    def _fitting(self, shift: int, may_run_apart: Array) -> Pairings:
        """Pair the unmatched kernels that can be matched at a shift."""
        pairs = Pairings.at_shift(self._a, self._b, np.flatnonzero(self.found == NONE), shift)
        times_fit = pairs.run_together(self._slack_ns) | may_run_apart[pairs.in_a]
        return pairs.take(self._is_free[pairs.in_b] & pairs.same_call & times_fit)

    def match_best_shift(self, may_run_apart: Array) -> bool:
        """Match the kernels that fit the likeliest shift. Returns False if none does.

        Each unmatched kernel votes for the shift to the nearest end. Of the shifts that fit about
        equally many, the right one has the steadiest ends.
        """
        voters = self.expected[self.found[self.expected] == NONE]
        if not len(voters):
            return False
        votes = shifts_by_clocks(self._a, voters, self._sorted_ends)
        shifts, counts = np.unique(votes, return_counts=True)
        tried = shifts[counts.argmax()] + _AROUND_THE_VOTE
        fitting = [self._fitting(shift, may_run_apart) for shift in tried.tolist()]
        most = max(len(pairs.in_a) for pairs in fitting)
        if not most:
            return False
        contenders = [pairs for pairs in fitting if len(pairs.in_a) >= _ABOUT_AS_MANY * most]
        best = min(contenders, key=_unsteadiness_ns) if len(contenders) > 1 else contenders[0]
        self.found[best.in_a] = best.in_b
        self._is_free[best.in_b] = False
        return True

    def match_by_order(self, may_run_apart: Array) -> None:
        """Match the kernels that may run apart, where their matched neighbours have one shift."""
        matched = np.flatnonzero(self.found != NONE)
        in_a = np.flatnonzero((self.found == NONE) & may_run_apart)
        if not len(matched) or not len(in_a):
            return
        shifts = self.found[matched] - matched
        after = np.searchsorted(matched, in_a)
        shift = shifts[(after - 1).clip(0)]
        in_b = in_a + shift
        fits = (shift == shifts[after.clip(max=len(matched) - 1)]) & (in_b >= 0)
        fits &= in_b < len(self._b)
        in_a, in_b = in_a[fits], in_b[fits]
        fits = self._is_free[in_b] & same_call(self._a, in_a, self._b, in_b)
        self.found[in_a[fits]] = in_b[fits]

    def share_found(self, could_match: int) -> float:
        """Return the part of `could_match` kernels that have a partner so far."""
        return float((self.found != NONE).sum() / could_match) if could_match else 1


def align(a: Sequence, b: Sequence, slack_ns: int) -> Array:
    """Find each kernel of `a` in `b`. Returns its index there, or NONE.

    The clocks may be off by `slack_ns`. If too few kernels fit, only single waits are matched.
    """
    partner = np.full(len(a), NONE)
    if not len(a) or not len(b):
        return partner
    if (found := by_number(a, b)) is not None:
        note("matched by the profiler's sequence numbers")
        return found
    matcher = _Matcher(a, b, slack_ns)
    # The members of a broadcast need not run together. Only the main shift is trusted with those.
    may_run_apart = ~waits_for_all(a.op)
    for _ in range(_MOST_CHANGES_OF_SHIFT):
        if not matcher.match_best_shift(may_run_apart):
            break
        may_run_apart = np.zeros(len(a), bool)

    of_b_during_a = int(((b.end >= a.start[0]) & (b.start <= a.end.max())).sum())
    could_match = min(len(matcher.expected), of_b_during_a)
    by_time = matcher.share_found(could_match)
    if at_least("share of the calls that run together", by_time, _LEAST_SHARE_BY_TIME):
        matcher.match_by_order(~must_run_together(a.op))
    matched = matcher.share_found(could_match)
    is_enough = at_least("share of the calls that are matched", matched, _LEAST_MATCHED_SHARE)
    if is_enough:
        return matcher.found
    if pairs := single_waits(a, b):
        partner[pairs.in_a] = pairs.in_b
    return partner


def rows_of_partners(reference: Sequence, other: Sequence, slack_ns: int) -> Array:
    """For each collective of `reference`, return the `row` of the same one in `other`, or NONE."""
    return np.asarray(np.append(other.row, NONE)[align(reference, other, slack_ns)], np.int32)


def on_all_members(rows: Array) -> Array:
    """Keep the collectives that were found on every member. `rows` is members x collectives."""
    return np.asarray(rows[:, (rows != NONE).all(axis=0)])
