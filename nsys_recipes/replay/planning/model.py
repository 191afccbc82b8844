"""Predict the step of a set-up that no recorded step shows.

The schedule's actions are replayed with the measured costs, once as recorded and once as changed.
Only the difference counts. It is added to the replayed step, so what the model lacks stays as it
was.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...common.arrays import Array
from ...common.decisions import above
from ...common.pass_orders import Kind, Schedule
from ..engine import Durations, Engine, Times
from ..graph import Unpredictable
from ..schedules.timing import StepGraph, Timed
from ..stand_ins import StandIns
from . import supposed
from .job import Job
from .measurements import Measurements
from .setups import Setup, by_stage

# The model must give the recorded pipeline's length to within this.
_MOST_MODEL_ERROR = 0.1

# A step also has gaps that the model lacks, and the head makes the last stage longer than the rest.
_MOST_ERROR_WITH_STAND_INS = 0.15


class Prediction(NamedTuple):
    """A predicted step, on the replay's clock."""

    step_ns: Array  # for each supposed case
    suppositions: tuple[str, ...]  # in sentences


class Model(Measurements):
    """The model of a job, fitted to one replay. Raises Unpredictable if it does not fit."""

    def __init__(
        self, job: Job, engine: Engine, stand_ins: StandIns, case: Durations, times: Times
    ) -> None:
        super().__init__(job, engine, stand_ins, case, times)
        self._waiting = stand_ins.waiting_in(case)
        self._step_ns = times.step_ns + self._waiting.ns
        self._last_graph: tuple[Schedule, StepGraph] | None = None
        is_whole = self.passes.is_one_pipeline
        self._pace = self._fitted_pace() if is_whole else self._pace_of_the_step()

    def _graph_of(self, schedule: Schedule) -> StepGraph:
        """Compile a schedule. The last one is kept, as searches try many splits of the layers."""
        if self._last_graph is None or self._last_graph[0] != schedule:
            graph = StepGraph(schedule, self.runtime_for(schedule), self.links.sends_are_buffered)
            self._last_graph = schedule, graph
        return self._last_graph[1]

    def _fitted_pace(self) -> float:
        """Find the factor on the model's passes with which they take as long as in the replay.

        That is judged between the last stage's first and last pass, which grows with the
        micro-batches. With only one, it is judged on the whole of the first stage.
        """
        schedule, graph = self.recorded.schedule, self._graph_of(self.recorded.schedule)
        has_several = schedule.micro_batches > 1
        stage = schedule.stages - 1 if has_several else 0

        def span_ns(start: Array, end: Array, passes: pd.DataFrame, steps: int) -> float:
            by_step = np.flatnonzero(passes["stage"] == stage).reshape(steps, -1)
            first, last = by_step[:, 0], by_step[:, -1]
            return float(
                np.mean(start[last] - end[first] if has_several else end[last] - start[first])
            )

        costs, _ = self.step_costs(self.recorded, pace=1, with_dp=not self._has_dp_in_passes)
        start, end, _ = graph.replay(costs)
        modelled_ns = span_ns(start[:, supposed.LIKELY], end[:, supposed.LIKELY], graph.passes, 1)
        replayed_ns = span_ns(
            self._times.start, self._times.end, self.passes.table, self.passes.steps
        )
        error = abs(modelled_ns / replayed_ns - 1)
        if above(f"error of the model of {schedule.title}", error, _MOST_MODEL_ERROR):
            raise Unpredictable(
                f"a model of {schedule.title} is {error:.0%} off the recorded pipeline, so "
                "something else sets its pace"
            )
        return float(replayed_ns / modelled_ns)

    def _pace_of_the_step(self) -> float:
        """Find that factor by the whole step, as no recorded pipeline shows all its stages."""
        costs, _ = self.step_costs(self.recorded, pace=1)
        modelled_ns = self._graph_of(self.recorded.schedule).replay(costs).step_ns[supposed.LIKELY]
        pace = float((self._step_ns - self._waiting.late_ns) / modelled_ns)
        if above("error of the model with stand-ins", abs(pace - 1), _MOST_ERROR_WITH_STAND_INS):
            raise Unpredictable(
                f"with stages like the recorded ones, the step would be {1 / pace:.0%} of what it "
                "is; record all stages of one pipeline"
            )
        return pace

    def _pace_in(self, setup: Setup) -> float | Array:
        """Carry the fitted factor over. Under another schedule, it may hold or not."""
        if setup.schedule.name == self.recorded.schedule.name or not self.passes.is_one_pipeline:
            return self._pace
        return supposed.supposed(math.sqrt(self._pace), *sorted((1, self._pace)))

    def _timed(self, setup: Setup, with_dp: bool = True) -> Timed:
        costs, _ = self.step_costs(setup, self._pace_in(setup), with_dp)
        return self._graph_of(setup.schedule).replay(costs)

    @cached_property
    def _unmodelled_ns(self) -> Array:
        return np.asarray(self._step_ns - self._timed(self.recorded).step_ns)

    @cached_property
    def _unmodelled_for_dp_ns(self) -> Array:
        """The part of `_unmodelled_ns` that is gone without DP's calls."""
        replayed_ns = self._replay(self._without_dp(self._case)).step_ns + self._waiting.late_ns
        modelled_ns = self._timed(self.recorded, with_dp=False).step_ns
        return np.asarray(self._unmodelled_ns - (replayed_ns - modelled_ns))

    def _unmodelled_in(self, setup: Setup) -> Array:
        """Return what the model lacks of a step. DP's part of that goes with DP's transfer."""
        layouts = {(each.tp, each.dp, each.schedule.stages) for each in (setup, self.recorded)}
        before_ns = self.dp_transfer_ns(self.recorded)
        if len(layouts) == 1 or not before_ns:
            return self._unmodelled_ns
        growth = self.dp_transfer_ns(setup) / before_ns
        return np.asarray(self._unmodelled_ns + (growth - 1) * self._unmodelled_for_dp_ns)

    def predict(self, setup: Setup) -> Prediction:
        """Predict the step of a set-up. Raises Unpredictable if it needs what is not known."""
        unmodelled_ns = self._unmodelled_in(setup)
        costs, suppositions = self.step_costs(setup, self._pace_in(setup))
        timed = self._graph_of(setup.schedule).replay(costs)
        return Prediction(timed.step_ns + unmodelled_ns, suppositions)

    def likely_ns(self, setup: Setup) -> float:
        """Predict the likely step of a set-up."""
        return float(self.predict(setup).step_ns[supposed.LIKELY])

    def least_ns(self, setup: Setup) -> float:
        """Bound a set-up's step from below, without a replay.

        Each stage must wait for the first micro-batch and do its work. Unless it then has weight
        passes left, the last micro-batch must still go back through the stages before it.
        """
        schedule = setup.schedule
        costs, _ = self.step_costs(setup, self._pace_in(setup))
        passes_ns = costs.pass_ns[:, Kind.FORWARD] + costs.pass_ns[:, Kind.BACKWARD]
        of_chunks_ns = schedule.micro_batches * passes_ns + costs.gather_ns
        on_the_way_ns = costs.pass_ns[:, Kind.FORWARD] if schedule.splits_backward else passes_ns
        first_chunks = slice(schedule.stages)
        before_ns = np.cumsum(on_the_way_ns[first_chunks], axis=0) - on_the_way_ns[first_chunks]
        ends_ns = costs.ready_ns[0] + before_ns + by_stage(schedule, of_chunks_ns)
        ends_ns += costs.reduce_ns[0] * (not schedule.splits_backward)
        return float((ends_ns.max(axis=0) + self._unmodelled_in(setup))[supposed.LIKELY])

    def chart(self, setup: Setup, scale: float) -> pd.DataFrame:
        """List a set-up's passes for the table `advised_passes`, with `scale` on their times."""
        timed = self._timed(setup)
        table = self._graph_of(setup.schedule).passes
        start, end = timed.start[:, supposed.LIKELY], timed.end[:, supposed.LIKELY]
        return table[["stage", "chunk", "micro_batch"]].assign(
            kind=[Kind(each).word for each in table["kind"]],
            start_ns=np.rint(scale * (start - start.min())).astype(np.int64),
            end_ns=np.rint(scale * (end - start.min())).astype(np.int64),
        )
