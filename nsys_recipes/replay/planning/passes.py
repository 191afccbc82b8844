"""Find the recorded passes among a graph's nodes, and measure them in a replay."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ...common.arrays import Array, starts_run
from ...common.pass_orders import Pass, Schedule, running_order
from ...common.vocabulary import ARITHMETIC_CLASSES
from ..changes.factors import of_roles
from ..engine import Durations, Times
from ..graph import (
    BACKWARD_PHASE,
    BLOCKING_CALL,
    FORWARD_PHASE,
    NO_SET,
    Graph,
    Unpredictable,
)
from ..schedules.timing import time_under

# A pipeline whose busiest rank has this part of the most work can stand for the job as well.
_ABOUT_AS_BUSY = 0.9


def _one_of_each_stage(graph: Graph, stages: int, work_ns: Array) -> pd.DataFrame:
    """Choose a row of `ranks` for each recorded stage. Also gives the `pipeline` that it is of.

    They are of the pipeline with the busiest rank, or of one that is about as busy and has more
    recorded stages. Other pipelines fill in what that lacks.
    """
    ranks = graph.ranks
    stage = ranks.stage if stages > 1 else np.zeros(len(ranks.stage), int)
    if (stage == NO_SET).any():
        raise Unpredictable("the ranks' pipeline stages are not known; --layout can tell them")
    table = pd.DataFrame({"row": np.arange(len(stage)), "stage": stage, "work_ns": work_ns})
    # Where pipelines are not told apart, each stage has its ranks in the same order.
    in_order = table.groupby([stage, ranks.pipeline]).cumcount()
    table["pipeline"] = table.groupby([ranks.pipeline, in_order]).ngroup()
    by_pipeline = table.groupby("pipeline")["work_ns"]
    table = table.assign(stages=by_pipeline.transform("size"), most_ns=by_pipeline.transform("max"))
    table["is_busy"] = table["most_ns"] >= _ABOUT_AS_BUSY * table["most_ns"].max()
    table = table.sort_values(["is_busy", "stages", "most_ns", "pipeline"], ascending=False)
    return table.drop_duplicates("stage").set_index("stage").sort_index()


def _like_stages(schedule: Schedule, recorded_stages: list[int]) -> Array:
    """Map each virtual stage to itself, or if it was not recorded, to the one that stands in.

    That is the nearest one that has neither the embedding nor the head. Failing that, it is the
    first, as the embedding takes less time than the head.
    """
    last = schedule.virtual_stages - 1
    recorded = [each for each in range(last + 1) if schedule.stage_of(each) in recorded_stages]
    return np.array(
        [
            min(recorded, key=lambda each: (each != own, each == last, each == 0, abs(each - own)))
            for own in range(last + 1)
        ]
    )


def _stretches(graph: Graph, is_exchange: Array) -> tuple[Array, Array]:
    """Return the nodes that lie in a pass of a step that counts, and the number of each one's pass.

    A pass does arithmetic, and ends with a send, a receive or the next one's mark `opens_pass`.
    Without a pipeline and in older bundles, there are no marks, and it ends with its phase.
    """
    nodes, contents = graph.nodes, graph.contents
    in_pass = np.isin(nodes.phase, (FORWARD_PHASE, BACKWARD_PHASE)) & (nodes.part < BLOCKING_CALL)
    in_pass &= graph.steps.counts[nodes.step] & ~of_roles(graph, ["pp", "dp", "other"])
    rows = np.flatnonzero(in_pass)
    divider = np.cumsum(nodes.opens_pass) if nodes.opens_pass.any() else nodes.phase
    keys = (nodes.rank, nodes.step, divider, np.cumsum(is_exchange))
    stretch = np.cumsum(np.any([starts_run(key[rows]) for key in keys], axis=0)) - 1

    multiplies = np.zeros(len(nodes.rank), bool)
    is_arithmetic = np.isin(graph.kinds.kernel_class, ARITHMETIC_CLASSES)
    multiplies[contents.node[is_arithmetic[contents.kind]]] = True
    is_pass = np.bincount(stretch, multiplies[rows])[stretch] > 0
    return rows[is_pass], np.cumsum(starts_run(stretch[is_pass])) - 1


class PassTimes(NamedTuple):
    """The times of each of one pipeline's passes in a replay."""

    start: Array
    end: Array
    beside_ns: Array  # how long a send or a receive runs beside it


class Passes:
    """The passes of one pipeline in the steps that count.

    Replicas do the same, so one stands for all: the one whose busiest stage has most work in
    `case`. `table` has a row for each recorded pass, stage after stage and step after step. Raises
    Unpredictable unless each of those steps follows the schedule.
    """

    def __init__(self, graph: Graph, schedule: Schedule, case: Durations) -> None:
        self.graph, self.schedule = graph, schedule
        self.steps = int(graph.steps.counts.sum())
        nodes, count = graph.nodes, len(graph.ranks.number)
        is_exchange = of_roles(graph, ["pp"])
        rows, number = _stretches(graph, is_exchange)
        work_ns = np.bincount(nodes.rank[rows], case.work_ns[rows], count)
        chosen = _one_of_each_stage(graph, schedule.stages, work_ns)
        self.recorded_stages: list[int] = chosen.index.tolist()
        self.has_all_stages = len(chosen) == schedule.stages
        self.is_one_pipeline = self.has_all_stages and chosen["pipeline"].nunique() == 1
        self.like = _like_stages(schedule, self.recorded_stages)  # by virtual stage
        self._like_stage = [schedule.stage_of(each) for each in self.like[: schedule.stages]]
        self.ranks = chosen["row"][self._like_stage].to_numpy()  # by stage

        stage_of_rank = np.full(count, NO_SET)
        stage_of_rank[chosen["row"]] = chosen.index
        # By node: its stage, if it is of this pipeline and in a step that counts.
        self.stage = np.where(graph.steps.counts[nodes.step], stage_of_rank[nodes.rank], NO_SET)
        self.exchanges = np.flatnonzero(is_exchange & (self.stage != NO_SET))
        own = np.flatnonzero(self.stage[rows] != NO_SET)
        own = own[np.argsort(self.stage[rows[own]], kind="stable")]
        self.nodes = rows[own]
        self._opens = np.flatnonzero(starts_run(number[own]))
        self.pass_of_node = np.cumsum(starts_run(number[own])) - 1  # for each of `nodes`
        self.table = self._named()

    def _named(self) -> pd.DataFrame:
        schedule = self.schedule
        table = pd.DataFrame(
            [
                (stage, step, schedule.virtual_stage(stage, each.chunk), *each)
                for stage in self.recorded_stages
                for step in range(self.steps)
                for each in running_order(schedule, stage)
            ],
            columns=["stage", "step", "virtual_stage", *Pass._fields],
        ).astype({"kind": int})
        if not np.array_equal(self.stage[self.nodes[self._opens]], table["stage"]):
            raise Unpredictable(
                f"not all replayed steps have {len(table) // self.steps} passes in order"
            )
        # The kernels of two passes that are joined can mingle, so neither tells what it costs.
        joins_next = table.pop("joins_next")
        return table.assign(is_joined=joins_next | joins_next.shift(fill_value=False))

    def sum_by_stage(self, values: Array) -> Array:
        """Sum a value of each node for each of the pipeline's stages, per step."""
        by_stage = np.bincount(self.stage - NO_SET, values, self.schedule.stages + 1)
        return np.asarray(by_stage[1:][self._like_stage] / self.steps)

    def share_beside(self, role: str, times: Times) -> float:
        """Return the part of one stage's compute in passes that runs beside a role's kernels."""
        nodes, is_first = self.graph.nodes, self.stage == self.recorded_stages[0]
        calls = np.flatnonzero(of_roles(self.graph, [role]) & is_first)
        own = self.nodes[is_first[self.nodes] & ~nodes.communicates[self.nodes]]
        end, work_ns = times.end[own], nodes.work_ns[own]
        beside_ns = time_under(times.start[calls], times.end[calls], end - work_ns, end)
        return float(beside_ns.sum() / max(work_ns.sum(), 1))

    def timed(self, case: Durations, times: Times) -> PassTimes:
        """Time the passes in a replay.

        One starts when the last thing that it could have waited for has ended, so it includes what
        the host needs to get going. A step's first pass may follow anything, and starts once it is
        launched and the work before it has ended.
        """
        first, table = self.nodes[self._opens], self.table
        apart_ns = times.end.max() + 1  # which lays the stages one after the other
        shift = table["stage"].to_numpy() * apart_ns
        exchange_shift = self.stage[self.exchanges] * apart_ns
        exchange_end = times.end[self.exchanges] + exchange_shift

        end = np.maximum.reduceat(times.end[self.nodes], self._opens) + shift
        first_kernel = times.end[first] - case.work_ns[first] + shift
        opens_a_step = starts_run(table["step"].to_numpy()) | starts_run(shift)
        launched = np.maximum(times.at_vertex[first], times.end[first - 1]) + shift
        ready = np.where(opens_a_step, launched, np.roll(end, 1))
        ended = np.append(-np.inf, np.sort(exchange_end))
        last_exchange = ended[np.searchsorted(ended, first_kernel, side="right") - 1]
        start = np.minimum(np.maximum(ready, last_exchange), first_kernel)
        exchange_start = times.start[self.exchanges] + exchange_shift
        beside_ns = time_under(exchange_start, exchange_end, start, end)
        return PassTimes(start - shift, end - shift, beside_ns)
