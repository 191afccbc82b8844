"""Predict gains, as parts of the step that the headline gives.

The replay covers only some of the steady steps. So what it gives is the *proportion* by which a
change shortens them, and the gain is that proportion of the headline's step.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..common.arrays import Array
from ..common.decisions import at_most, note
from .changes.host import with_launching, with_pauses
from .engine import Durations, Times
from .planning.job import Job
from .planning.model import Model
from .planning.supposed import LIKELY
from .ranges import Gain
from .recording import MOST_UNEXPLAINED, Recording

# The parts of their launching time that hosts may need without a profiler. Between these, the step
# is taken to be linear. Even with Python's stacks, a profiler slows launches at most 5 times.
_UNPROFILED_SHARES = (0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1)

# Where the step does not tell that part, it is taken to be at most this.
_USUAL_UNPROFILED_SHARE = 0.5
_AS_GOOD_AS_EQUAL = 0.03

# The same for the hosts' pauses, which a profiler slows far less.
_UNPROFILED_SHARES_OF_PAUSES = (0.5, 0.75, 1)

# Even if all that it supposes holds, a modelled step can be off by this part.
_ERROR_OF_A_MODELLED_STEP = 0.045

# A gain can be off by these parts of it, if ranks are missing, and if no pipeline is whole.
_DOUBT_OF_REPLICAS = 0.15
_DOUBT_OF_STAGES = 0.3


class Basis(NamedTuple):
    """The measurements beside the graph that predictions rest on."""

    step_ns: int  # the headline's
    unprofiled_step_ns: int | None
    job: Job


def _with_shorter_pauses(recording: Recording, case: Durations, wanted_ns: float) -> Durations:
    """Shorten the hosts' pauses until the step is as long as wanted, if they can explain that."""
    shares = _UNPROFILED_SHARES_OF_PAUSES
    cases = [with_pauses(recording.graph, case, share) for share in shares]
    steps_ns = [times.step_ns for times in recording.engine.replay_all(cases)]
    share = float(np.interp(wanted_ns, steps_ns, shares, left=1))
    return with_pauses(recording.graph, case, share)


def _unprofiled(recording: Recording, share_of_step: float) -> Durations:
    """Shorten the hosts' launching until the step takes that share of its recorded length.

    If quicker hosts would give the same step, they do not set its pace, and may have time to spare.
    What launching cannot explain is put down to their pauses.
    """
    cases = [with_launching(recording.case, share) for share in _UNPROFILED_SHARES]
    steps_ns = [times.step_ns for times in recording.engine.replay_all(cases)]
    wanted_ns = share_of_step * recording.times.step_ns
    share = float(np.interp(wanted_ns, steps_ns, _UNPROFILED_SHARES))
    if steps_ns[0] >= (1 - _AS_GOOD_AS_EQUAL) * wanted_ns:
        share = min(share, _USUAL_UNPROFILED_SHARE)
    note(f"without the profiler, launching is taken to need {share:.0%} of its recorded time")
    case = with_launching(recording.case, share)
    if steps_ns[0] > (1 + _AS_GOOD_AS_EQUAL) * wanted_ns:
        return _with_shorter_pauses(recording, case, wanted_ns)
    return case


class Predictor:
    """A predictor of gains for one job.

    `case` and `times` are the job as it runs now, and `step_ns` is the step that gains are taken
    from. With an unprofiled step, all three are without the profiler's cost.
    """

    def __init__(self, recording: Recording, basis: Basis) -> None:
        self.graph, self.engine = recording.graph, recording.engine
        self.job = basis.job
        self.step_ns = basis.unprofiled_step_ns or basis.step_ns
        self.case, self.times = recording.case, recording.times
        self._recording = recording
        if self.step_ns < basis.step_ns:
            self.case = _unprofiled(recording, self.step_ns / basis.step_ns)
            self.times = self.engine.replay(self.case)
        # From the replay's times to the step's.
        self.scale = self.step_ns / self._whole_ns(self.case, self.times)

    def _whole_ns(self, case: Durations, times: Times) -> float:
        """Return a replayed step with its waiting for the ranks that were not recorded."""
        return times.step_ns + self._recording.stand_ins.waiting_in(case).ns

    def _widened(self, gain: Gain) -> Gain:
        """Widen a gain's range for the ranks that were not recorded."""
        ranks = self.graph.ranks
        if len(ranks.number) == self.job.world_size:
            return gain
        recorded = pd.Series(ranks.stage).groupby(ranks.pipeline).nunique().max()
        doubt = _DOUBT_OF_REPLICAS if recorded >= self.job.size("pp") else _DOUBT_OF_STAGES
        less_ns, more_ns = (math.hypot(ns, doubt * gain.ns) for ns in (gain.less_ns, gain.more_ns))
        return gain._replace(less_ns=less_ns, more_ns=more_ns)

    @cached_property
    def model(self) -> Model:
        """The model of the job's schedule and layout. Raises Unpredictable if none fits."""
        return Model(self.job, self.engine, self._recording.stand_ins, self.case, self.times)

    def model_in(self, case: Durations) -> Model:
        """Fit that model to other durations."""
        if case is self.case:
            return self.model
        times = self.engine.replay(case)
        return Model(self.job, self.engine, self._recording.stand_ins, case, times)

    def gain_of(self, replayed_step_ns: float) -> Gain:
        """Convert the length of a replayed step into a gain."""
        return Gain(self.step_ns - round(self.scale * replayed_step_ns))

    def modelled_gain(self, steps_ns: Array) -> Gain:
        """Convert a modelled step, which has a length for each supposed case, into a gain."""
        likely_ns = steps_ns[LIKELY]
        error_ns = _ERROR_OF_A_MODELLED_STEP * likely_ns
        gain = self.gain_of(likely_ns)._replace(
            less_ns=self.scale * math.hypot(steps_ns.max() - likely_ns, error_ns),
            more_ns=self.scale * math.hypot(likely_ns - steps_ns.min(), error_ns),
        )
        return self._widened(gain)

    def _replayed_gain(self, case: Durations, times: Times) -> Gain:
        """Measure a case's gain and its spread.

        Shorter durations cannot lose time. They can seem to, if the step that leads in shrinks more
        than the last one does.
        """
        by_step_ns = np.diff(self.times.step_ends - times.step_ends)[self.graph.steps.counts]
        spread_ns = self.scale * by_step_ns.std() / np.sqrt(max(len(by_step_ns) - 1, 1))
        gain_ns = self.gain_of(self._whole_ns(case, times)).ns
        if (case.work_ns <= self.case.work_ns).all() and (case.host_ns <= self.case.host_ns).all():
            gain_ns = max(gain_ns, 0)
        return self._widened(Gain(gain_ns, float(spread_ns)))

    def gains(self, cases: Sequence[Durations]) -> list[Gain | None]:
        """Return the gain in each case, or None where much slack limits it."""
        gains = list(map(self._replayed_gain, cases, self.engine.replay_all(cases)))
        if not self._recording.has_much_slack:
            return list(gains)
        at_best = self.engine.replay_all([case._replace(keeps_slack=False) for case in cases])
        held_back_ns = [
            self.gain_of(self._whole_ns(case, best)).ns - own.ns
            for case, best, own in zip(cases, at_best, gains)
        ]
        most_ns = MOST_UNEXPLAINED * self.step_ns
        return [
            gain if at_most("gain in ns that slack holds back", ns, most_ns) else None
            for gain, ns in zip(gains, held_back_ns)
        ]
