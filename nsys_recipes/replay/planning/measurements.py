"""Measure a job's passes, links and update in one replay, and turn those into a set-up's costs."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...common.pass_orders import Kind, Schedule
from ...common.vocabulary import PARALLELISMS
from ..changes.factors import of_roles, without_calls
from ..changes.host import without_waits_for_exchanges
from ..engine import Durations, Engine, Times
from ..graph import BACKWARD_PHASE, FORWARD_PHASE, Graph, Unpredictable
from ..schedules.actions import Runtime
from ..schedules.timing import StepCosts
from ..stand_ins import StandIns
from . import supposed
from .costs import Costs, compute_share, loss_beside_exchanges, recomputed_share
from .hosts import Hosts
from .job import Job
from .links import Links, Messages
from .passes import Passes
from .runtimes import find_runtime, framework_like
from .setups import Layers, Setup, by_stage, stages_of
from .tensor_parallel import has_sequence_parallelism, with_lower_tp
from .update import Update

# A transformer's layer has about 12 h² parameters, and passes on h values of 2 bytes for a token.
_PARAMETERS_PER_SQUARED_WIDTH = 12
_BYTES_OF_AN_ACTIVATION = 2


class _Variant(NamedTuple):
    """What changes the passes themselves, and so takes a replay of the recorded graph."""

    tp: int
    without_synchronising: bool  # though the recorded hosts wait for each exchange


class _Measured(NamedTuple):
    """The measurements in one variant."""

    costs: Costs
    links: Links
    update: Update
    hosts: Hosts
    loss_beside: Array  # as in StepCosts


class CostsOfSetup(NamedTuple):
    """A set-up's costs, with what they suppose in sentences."""

    costs: StepCosts
    suppositions: tuple[str, ...]


def _recorded_passes(job: Job, graph: Graph, case: Durations) -> Passes:
    if job.schedule is None:
        lacking = "schedule" if of_roles(graph, ["pp"]).any() else "micro-batches"
        raise Unpredictable(f"the order of its passes does not show the job's {lacking}")
    return Passes(graph, job.schedule, case)


def _recorded_setup(job: Job, passes: Passes, as_recorded: Durations) -> Setup:
    in_a_replica = job.size("tp") * job.size("cp") * job.size("pp")
    replicas = max((job.world_size or len(passes.graph.ranks.number)) // in_a_replica, 1)
    recomputed = recomputed_share(passes, as_recorded) if job.setup.recompute else 0
    return Setup(passes.schedule, job.size("tp"), replicas, recomputed)


class Measurements:
    """What one replay of a job shows. Raises Unpredictable if its passes cannot be told."""

    def __init__(
        self, job: Job, engine: Engine, stand_ins: StandIns, case: Durations, times: Times
    ) -> None:
        self.graph = engine.graph
        self._replay, self._case = stand_ins.replay_with_bubble, case
        times = self._replay(case) if stand_ins.recorded.bubble_ns else times
        self.passes = _recorded_passes(job, self.graph, case)
        self.recorded = _recorded_setup(job, self.passes, engine.recorded())
        self.runtime = find_runtime(job, self.passes, times, self.passes.timed(case, times))
        self.job = job = job._replace(assumed_framework=framework_like(job, self.runtime))
        self._update = Update(job, self.passes, case, self.recorded)
        without_dp = self._without_dp_in_passes(case)
        self._has_dp_in_passes = without_dp is not case
        own_times = self._replay(without_dp) if self._has_dp_in_passes else times
        self._times = self.passes.timed(without_dp, own_times)
        pass_ns = self._times.end - self._times.start
        self._computing = compute_share(self.passes, case, pass_ns)
        self._loss = loss_beside_exchanges(self.passes, self._times, self._computing)
        self._beside_dp = self.passes.share_beside("dp", times) if self._has_dp_in_passes else 0
        as_recorded = self._measure(case, pass_ns)
        self._variants = {self._variant_of(self.recorded): as_recorded}
        self.costs, self.links, self.update, *_ = as_recorded

    @cached_property
    def roles(self) -> list[str]:
        """The parallelisms that communicate in the graph."""
        return [role for role in PARALLELISMS if of_roles(self.graph, [role]).any()]

    @cached_property
    def has_sequence_parallelism(self) -> bool:
        """Whether TP splits the activations between the layers too."""
        return has_sequence_parallelism(self.graph)

    def _without_dp(self, case: Durations) -> Durations:
        return without_calls(case, of_roles(self.graph, ["dp"]))

    def _without_dp_in_passes(self, case: Durations) -> Durations:
        """Take DP's calls out, unless they only hold up a step's first and last pass."""
        schedule = self.recorded.schedule
        phases = self.graph.nodes.phase[of_roles(self.graph, ["dp"])]
        is_amid = schedule.micro_batches == 1 or schedule.chunks > 1
        is_amid = is_amid or self._update.reduces_each_micro_batch
        is_in_passes = np.isin(phases, (FORWARD_PHASE, BACKWARD_PHASE)).any()
        return self._without_dp(case) if is_amid and is_in_passes else case

    def _measure(self, case: Durations, pass_ns: Array) -> _Measured:
        """Measure a case in which the passes take `pass_ns`, beside exchanges as they were."""
        start, end, beside_ns = self._times
        alone = 1 - self._computing * self._loss * (beside_ns / (end - start).clip(1))[:, None]
        loss = self._loss * compute_share(self.passes, case, pass_ns)
        parts = self.job, self.passes, case, self.recorded
        costs = Costs(*parts, pass_ns[:, None] * alone)
        hosts = Hosts(self.passes, case, float(pass_ns.sum()))
        return _Measured(costs, Links(*parts), Update(*parts), hosts, loss)

    def _synchronises(self, setup: Setup) -> bool:
        return self.runtime_for(setup.schedule).synchronises(setup.schedule)

    def _variant_of(self, setup: Setup) -> _Variant:
        stops = self._synchronises(self.recorded) and not self._synchronises(setup)
        return _Variant(setup.tp, without_synchronising=stops)

    def _measured_for(self, setup: Setup) -> _Measured:
        """Measure the passes of a set-up's variant. In that replay, the hosts count too."""
        variant = self._variant_of(setup)
        if variant not in self._variants:
            case = self._case
            if variant.tp != self.recorded.tp:
                case = with_lower_tp(self.graph, case, self.recorded.tp, variant.tp)
            if variant.without_synchronising:
                case = without_waits_for_exchanges(self.graph, case)
            without_dp = self._without_dp_in_passes(case)
            times = self.passes.timed(without_dp, self._replay(without_dp))
            self._variants[variant] = self._measure(case, times.end - times.start)
        return self._variants[variant]

    def runtime_for(self, schedule: Schedule) -> Runtime:
        """Return the job's own runtime, or PyTorch's for a schedule that it lacks."""
        return self.runtime if self.runtime.offers(schedule.name) else Runtime.PYTORCH

    def message_bytes(self, setup: Setup) -> float | None:
        """Estimate what a stage sends for a micro-batch in a set-up, or return None.

        Without a pipeline, TP's calls show that; and without TP, the tokens and the parameters do.
        """
        recorded_tp, nodes = self.recorded.tp, self.graph.nodes
        size = self.links.message_bytes
        if size is None and len(calls := self.links.large_calls("tp")):
            size = float(np.median(nodes.sent_bytes[calls]))
        if size is not None:
            return size * recorded_tp / setup.tp if self.has_sequence_parallelism else size
        tokens = float(self.graph.ranks.tokens.max())
        if per_step := self.job.given.tokens_per_step:
            tokens = per_step / (self.recorded.dp * self.recorded.schedule.micro_batches)
        parameters = self.update.parameters_of_a_layer(self.costs)
        if not (tokens and parameters):
            return None
        width = math.sqrt(parameters / _PARAMETERS_PER_SQUARED_WIDTH)
        return tokens * width * _BYTES_OF_AN_ACTIVATION

    def _messages(self, setup: Setup, links: Links) -> tuple[Messages, str | None]:
        if self.recorded.schedule.stages > 1 or setup.schedule.stages == 1:
            return links.messages(setup, size=None)
        if (size := self.message_bytes(setup)) is None:
            raise Unpredictable(
                "no kernel shows how much a stage would send; give --tokens-per-step and "
                "--model-parameters"
            )
        return self.links.messages(setup, size)

    def _factor_on_passes(self, setup: Setup) -> Array:
        """Say how a set-up's layout changes the time of the same work."""
        factor = supposed.SURE
        if setup.tp != self.recorded.tp:
            factor = factor * supposed.LARGER_KERNELS
        if self.gpus(setup) > self.gpus(self.recorded):
            factor = factor * supposed.MORE_GPUS
        if self.update.share_overlapped(self.recorded) == 1:
            freed = self._beside_dp * (1 - self.update.share_overlapped(setup))
            factor = factor * (1 - freed * self._computing * (1 - 1 / self.job.slowdown))
        return factor

    def step_costs(self, setup: Setup, pace: float | Array, with_dp: bool = True) -> CostsOfSetup:
        """Return a set-up's costs, with the factor `pace` on its passes and its sends."""
        costs, links, update, hosts, loss = self._measured_for(setup)
        messages, of_pp = self._messages(setup, links)
        once = update.times(costs, links if update.has_dp else self.links, setup, with_dp)
        pass_ns = pace * costs.pass_ns(setup) * self._factor_on_passes(setup)
        if self._synchronises(setup) and not self._synchronises(self.recorded):
            pass_ns = pass_ns + hosts.restart_ns
        schedule, recorded = setup.schedule, self.recorded.schedule
        if (schedule.name, schedule.virtual_stages) != (recorded.name, recorded.virtual_stages):
            load_ns = by_stage(schedule, pass_ns[:, Kind.FORWARD] + pass_ns[:, Kind.BACKWARD])
            pass_ns = pass_ns * hosts.slowdown(schedule, load_ns)[stages_of(schedule), None]
        step_costs = StepCosts(
            pass_ns=pass_ns,
            ready_ns=once.ready_ns,
            gather_ns=once.gather_ns,
            reduce_ns=once.reduce_ns,
            one_message_ns=pace * messages.one_ns,
            further_message_ns=pace * messages.further_ns,
            loss_beside=loss,
        )
        return CostsOfSetup(step_costs, tuple(filter(None, (of_pp, once.supposition))))

    def dp_transfer_ns(self, setup: Setup) -> float:
        """Return DP's likely transfer in a set-up's step, on the stage that has most."""
        costs, links, update, *_ = self._measured_for(setup)
        return update.transfer_ns(costs, links, setup)

    def load_ns(self, setup: Setup) -> Array:
        """Return what one micro-batch takes on each stage of a set-up."""
        work = self._measured_for(setup).costs.work(setup)
        return by_stage(setup.schedule, (work.forward + work.backward)[:, supposed.LIKELY])

    def gpus(self, setup: Setup) -> int:
        """Count a set-up's GPUs."""
        return setup.tp * self.job.size("cp") * setup.dp * setup.schedule.stages

    def batch_growth(self, setup: Setup) -> float:
        """Return a set-up's global batch over the recorded one."""
        return setup.global_batch / self.recorded.global_batch

    def layers_of(self, setup: Setup) -> Layers:
        """Return a set-up's layers. Raises Unpredictable if they cannot be counted."""
        return setup.layers or self.costs.layers
