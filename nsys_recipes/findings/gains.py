"""Predict what each proposed fix gains: alone, or after another fix that hides it."""

from collections.abc import Sequence

from ..replay.engine import Durations
from ..replay.graph import NothingToChange, Unpredictable
from ..replay.planning.setups import Setup
from ..replay.predictor import Predictor
from ..replay.ranges import Gain
from .fixes.fix import Proposal

# A gain needs no correction if the replayed steps have its mean cost to within this part.
_ABOUT_AS_MUCH = 0.15

# With less than this part of that cost, they say nothing. The cost then stands in for the gain,
# with a spread of this part of it.
_LEAST_REPLAYED_SHARE = 0.25
_SPREAD_OF_A_COST = 0.3


def _for_the_mean_step(proposal: Proposal, gain: Gain, predictor: Predictor) -> Gain:
    """Correct the gain of a fix whose cost comes in bursts, which the replayed steps may miss."""
    share = proposal.replayed_share
    if abs(share - 1) <= _ABOUT_AS_MUCH:
        return gain
    if share < _LEAST_REPLAYED_SHARE:
        cost_ns = proposal.finding.cost_ns or 0
        return Gain(cost_ns, _SPREAD_OF_A_COST * cost_ns)
    return gain._replace(ns=round(gain.ns / predictor.scale / share))


class Gains:
    """A calculator of the gains of proposals, for a job that can be replayed."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def _case(self, made: Sequence[Proposal]) -> Durations:
        case = self._predictor.case
        for change in (each.change for each in made if each.change):
            case = change(self._predictor, case)
        return case

    def _modelled(self, setup: Setup, case: Durations) -> Gain:
        """Return the gain of another set-up, for as many samples as a step has now."""
        model = self._predictor.model_in(case)
        steps_ns = model.predict(setup).step_ns / model.batch_growth(setup)
        return self._predictor.modelled_gain(steps_ns)

    def together(self, sets: Sequence[Sequence[Proposal]]) -> list[Gain | None]:
        """Return the gain of making each set of fixes at once, or None where that is unknown.

        Cases are made a batch at a time, as each is as large as the graph.
        """
        predictor = self._predictor
        gains: list[Gain | None] = [None] * len(sets)
        batch: dict[int, Durations] = {}
        for index, made in enumerate(sets):
            setups = [each.setup for each in made if each.setup]
            try:
                if len(setups) == 1:
                    gains[index] = self._modelled(setups[0], self._case(made))
                elif not setups and all(each.change for each in made):
                    batch[index] = self._case(made)
            except Unpredictable as why:
                gains[index] = Gain(0) if isinstance(why, NothingToChange) else None
            if len(batch) == predictor.engine.cases_at_once or index == len(sets) - 1:
                for each, gain in zip(batch, predictor.gains(list(batch.values()))):
                    gains[each] = gain
                batch.clear()
        return gains

    def alone(self, proposals: Sequence[Proposal]) -> list[Gain | None]:
        """Return the gain of each fix by itself."""
        gains = self.together([[each] for each in proposals])
        return [
            gain and _for_the_mean_step(proposal, gain, self._predictor)
            for proposal, gain in zip(proposals, gains)
        ]

    def after(self, first: Proposal, proposals: Sequence[Proposal]) -> list[Gain | None]:
        """Return what each fix gains once `first` is made.

        That is applied last, so that a straggler copies peers which have the other fix already.
        """
        sets = [[first], *([each, first] for each in proposals)]
        of_first, *of_both = self.together(sets) if proposals else [None]
        return [of_first and both and both._replace(ns=both.ns - of_first.ns) for both in of_both]
