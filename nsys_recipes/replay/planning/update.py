"""What a step does once: reduce the gradients, update the parameters, and gather them again.

All of it grows with a stage's parameters. DP's transfer also grows with the ring, and a sharded
optimizer's work shrinks with it.

                              gathers                      reduces
    Megatron                  before the passes            after them
    with overlap; DDP         under a first forward pass   under the last backward pass
    FSDP                      under each forward pass      under each backward pass
    FSDP in a pipeline        before a chunk's first pass  after a chunk's last pass
"""

from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ..changes.data_parallel import SHARE_THAT_HIDES, early_reductions
from ..changes.factors import of_roles
from ..engine import Durations
from ..graph import BACKWARD_PHASE, BLOCKING_CALL, FORWARD_PHASE, Unpredictable
from . import supposed
from .costs import Costs
from .job import Job
from .links import Links
from .passes import Passes
from .setups import Setup, by_stage, stages_of
from .tensor_parallel import ring_share

_BYTES_OF_A_GATHERED_PARAMETER = 2
_BYTES_THAT_FSDP_REDUCES = 4  # in torchtitan, unless told otherwise

# With two micro-batches that each reduce, half of the reducing is early.
_LEAST_EARLY_SHARE = 0.25

# Where DP is added, these frameworks are given a sharded optimizer.
_SHARDING = ("megatron", "torchtitan")


class UpdateTimes(NamedTuple):
    """The update's part of `StepCosts`, and what it supposes."""

    ready_ns: Array
    gather_ns: Array
    reduce_ns: Array
    supposition: str | None


class _Transfer(NamedTuple):
    """One round of DP's calls. Arrays are stages x supposed cases."""

    reduce_ns: Array
    gather_ns: Array
    supposition: str | None


def _less_hidden(transfer_ns: Array, pass_ns: Array) -> Array:
    return np.asarray(transfer_ns - SHARE_THAT_HIDES * np.minimum(transfer_ns, pass_ns))


class Update:
    """The update of one job in one case. `recorded` is its set-up."""

    def __init__(self, job: Job, passes: Passes, case: Durations, recorded: Setup) -> None:
        self._job, self._passes, self._recorded = job, passes, recorded
        graph = passes.graph
        nodes = graph.nodes
        calls = of_roles(graph, ["dp"])
        in_passes = np.isin(nodes.phase, (FORWARD_PHASE, BACKWARD_PHASE))
        updates = ~in_passes & (nodes.part < BLOCKING_CALL) & ~of_roles(graph, ["dp", "pp"])

        def by_stage_ns(mask: Array) -> Array:
            return passes.sum_by_stage(case.work_ns * mask)[:, None]

        def is_overlapped(mask: Array) -> bool:
            return bool(2 * by_stage_ns(mask & in_passes).sum() > by_stage_ns(mask).sum())

        reductions, gathers = calls & ~nodes.gathers, calls & nodes.gathers
        self._reduce_ns, self._gather_ns = by_stage_ns(reductions), by_stage_ns(gathers)
        self._optimizer_ns = by_stage_ns(updates)
        self.has_dp = recorded.dp * job.size("cp") > 1
        framework = job.assumed_framework
        if self.has_dp:
            self.shards_optimizer = bool(gathers.any())
            self._hides_reduce, self._hides_gather = map(is_overlapped, (reductions, gathers))
        else:
            self.shards_optimizer = framework in _SHARDING
            self._hides_reduce = self._hides_gather = framework != "megatron"
        is_fsdp = framework == "torchtitan" or (framework != "megatron" and self._hides_gather)
        self.shards_weights = self.shards_optimizer and is_fsdp
        early_ns = by_stage_ns(early_reductions(graph)).sum()
        self.reduces_each_micro_batch = bool(
            recorded.schedule.chunks == 1 and early_ns > _LEAST_EARLY_SHARE * self._reduce_ns.sum()
        )

    def parameters(self) -> Array | None:
        """Return each recorded stage's parameters on one rank, or None if they are unknown."""
        updated = self._passes.graph.ranks.parameters[self._passes.ranks]
        return updated * self.shards(self._recorded) if updated.all() else None

    def shards(self, setup: Setup) -> int:
        """Return among how many ranks a set-up shares out the optimizer's state."""
        return setup.dp * self._job.size("cp") if self.shards_optimizer else 1

    def parameters_of_a_layer(self, costs: Costs) -> float | None:
        """Return a layer's parameters on all of its TP ranks, or None if they are unknown."""
        total, counted = self._job.given.model_parameters, self.parameters()
        if total is None and counted is not None:
            total = counted.sum() * self._recorded.tp
        return total and float(total / costs.weights(self._recorded).sum())

    def _rounds(self, setup: Setup) -> int:
        """Count how often DP communicates in a step.

        A job keeps to what its capture shows. Where that shows nothing, FSDP communicates in each
        micro-batch, but only once in a pipeline.
        """
        recorded, has_stages = self._recorded.schedule, setup.schedule.stages > 1
        is_shown = (recorded.stages > 1) == has_stages
        is_shown &= has_stages or (self.has_dp and recorded.micro_batches > 1)
        repeats = self.reduces_each_micro_batch
        if self.shards_weights and not is_shown:
            repeats = not has_stages
        return setup.schedule.micro_batches if repeats else 1

    def share_overlapped(self, setup: Setup) -> float:
        """Return the part of a set-up's micro-batches beside whose passes DP communicates."""
        is_exposed = not self._hides_reduce or (self.shards_weights and setup.schedule.stages > 1)
        if is_exposed or setup.dp * self._job.size("cp") == 1:
            return 0
        return self._rounds(setup) / setup.schedule.micro_batches

    def _moved(self, recorded_ns: Array, costs: Costs, setup: Setup) -> Array:
        """Scale a time of each recorded stage to the parameters of a set-up's stages."""
        if setup.layers is None:
            return recorded_ns
        before, after = (costs.weights(each)[:, None] for each in (self._recorded, setup))
        if len(before) == len(after):
            return np.asarray(recorded_ns * after / before)
        return np.asarray(recorded_ns.sum() / before.sum() * after)

    def _added_dp(self, costs: Costs, links: Links, setup: Setup) -> _Transfer:
        parameters = self.parameters_of_a_layer(costs)
        if parameters is None:
            raise Unpredictable(
                "no kernel shows how many parameters DP would reduce; give --model-parameters"
            )
        speed = links.speed("dp", setup)
        sent = ring_share(setup.dp) * parameters / setup.tp * costs.weights(setup)[:, None]
        byte_ns = sent / speed.bytes_per_ns
        reduce_ns = (
            _BYTES_THAT_FSDP_REDUCES if self.shards_weights else supposed.GRADIENT_BYTES
        ) * byte_ns
        if not self.shards_optimizer:  # an all-reduce goes round twice
            return _Transfer(2 * reduce_ns, 0 * reduce_ns, speed.supposition)
        return _Transfer(reduce_ns, _BYTES_OF_A_GATHERED_PARAMETER * byte_ns, speed.supposition)

    def _transfer(self, costs: Costs, links: Links, setup: Setup) -> _Transfer:
        """Estimate one round of reducing and of gathering, and say what that supposes."""
        before, after = (each.dp * self._job.size("cp") for each in (self._recorded, setup))
        if not self.has_dp and after > 1:
            return self._added_dp(costs, links, setup)
        factor, supposition = links.slowdown("dp", setup) if after > 1 else (supposed.SURE, None)
        if after != before:
            factor = factor * (ring_share(after) / ring_share(before)) ** supposed.POWER_OF_THE_RING
        if setup != self._recorded:
            factor = factor * supposed.TRANSFER_OF_A_RERUN
        factor = factor / self._rounds(self._recorded)
        reduce_ns, gather_ns = (
            self._moved(ns, costs, setup) for ns in (self._reduce_ns, self._gather_ns)
        )
        return _Transfer(factor * reduce_ns, factor * gather_ns, supposition)

    def transfer_ns(self, costs: Costs, links: Links, setup: Setup) -> float:
        """Return DP's likely transfer in a step, on the stage that has most."""
        reduce_ns, gather_ns, _ = self._transfer(costs, links, setup)
        return self._rounds(setup) * float((reduce_ns + gather_ns)[:, supposed.LIKELY].max())

    def _by_chunk(self, stage_ns: Array, costs: Costs, setup: Setup) -> Array:
        """Share a time of each stage among its chunks, by their parameters."""
        stage = stages_of(setup.schedule)
        if setup.schedule.chunks == 1:
            return stage_ns
        weights = costs.chunk_weights(setup) if setup.layers else np.ones(len(stage))
        return np.asarray(
            stage_ns[stage] * (weights / by_stage(setup.schedule, weights)[stage])[:, None]
        )

    def times(self, costs: Costs, links: Links, setup: Setup, with_dp: bool = True) -> UpdateTimes:
        """Estimate the update in a set-up. What overlaps hides under one micro-batch's pass.

        Overlapped gathers begin with a chunk's first pass, so each stage's delays the next. In
        PyTorch's pipelines, FSDP overlaps nothing, but that it gathers several chunks in advance.
        It reduces after each chunk's last pass.
        """
        schedule = setup.schedule
        transfer, work, rounds = (
            self._transfer(costs, links, setup),
            costs.work(setup),
            self._rounds(setup),
        )
        stage = stages_of(schedule)
        share = self.shards(self._recorded) / self.shards(setup)
        ready_ns = (share * self._moved(self._optimizer_ns, costs, setup))[stage] * supposed.SURE
        if not with_dp:
            return UpdateTimes(ready_ns, 0 * ready_ns, 0 * ready_ns, None)
        gather_ns = self._by_chunk(transfer.gather_ns, costs, setup)
        in_pytorchs_pipeline = self.shards_weights and schedule.stages > 1

        if in_pytorchs_pipeline and schedule.chunks > 1:
            is_gathered_before = np.tril(stage[:, None] == stage)
            ready_ns, gather_ns = ready_ns + is_gathered_before @ gather_ns, 0 * gather_ns
        elif self._hides_gather or self.shards_weights:
            gather_ns = rounds * _less_hidden(gather_ns, (not in_pytorchs_pipeline) * work.forward)
        else:
            ready_ns, gather_ns = ready_ns + transfer.gather_ns[stage], 0 * gather_ns

        if in_pytorchs_pipeline:
            reduce_ns = self._by_chunk(transfer.reduce_ns, costs, setup)
        else:
            hides = self._hides_reduce or self.shards_weights
            exposed_ns = _less_hidden(transfer.reduce_ns, hides * by_stage(schedule, work.backward))
            reduce_ns = np.zeros_like(gather_ns)
            reduce_ns[: schedule.stages] = rounds * exposed_ns  # the first chunks finish last
        return UpdateTimes(ready_ns, gather_ns, reduce_ns, transfer.supposition)
