"""What another schedule asks of the hosts. Where they cannot keep up, they set the pace.

Each pass costs its host some time beside its launches, so more chunks cost more. A split backward
pass costs far more, as PyTorch then walks autograd's graph in Python.
"""

import numpy as np

from ...common.arrays import Array
from ...common.pass_orders import Schedule
from ..engine import Durations
from . import supposed
from .passes import Passes


def _for_splitting(schedule: Schedule) -> Array:
    return np.asarray(1 + schedule.split_share * supposed.HOST_TIME_TO_SPLIT)


class Hosts:
    """The hosts' time in one case, in which the recorded `passes` take `pass_ns` in all."""

    def __init__(self, passes: Passes, case: Durations, pass_ns: float) -> None:
        recorded, nodes = passes.schedule, passes.graph.nodes
        in_passes = passes.nodes
        host_ns = float(case.host_ns[in_passes].sum() + case.host_ns[passes.exchanges].sum())
        self._launch_ns = host_ns / nodes.tasks[in_passes].sum()
        self._pass_ns = supposed.LAUNCHES_OF_A_PASS * self._launch_ns
        chunks = len(passes.recorded_stages) * recorded.chunks
        directions = 2 * chunks * recorded.micro_batches * passes.steps
        in_layers_ns = (host_ns - directions * self._pass_ns).clip(0) / _for_splitting(recorded)
        self._per_gpu_ns = in_layers_ns / pass_ns
        self._recorded_load = host_ns / pass_ns

    @property
    def restart_ns(self) -> Array:
        """The gap with which a pass would begin if the host waited for each exchange.

        A host loses only the lead that it has, and one that is always busy has none.
        """
        lead = max(1 - self._recorded_load, 0)
        return np.asarray(lead * supposed.LAUNCHES_OF_A_RESTART * self._launch_ns)

    def slowdown(self, schedule: Schedule, load_ns: Array) -> Array:
        """Say how many times as long each stage takes because of its host.

        `load_ns` is one micro-batch's time on each stage, as stages x supposed cases.
        """
        host_ns = self._per_gpu_ns * load_ns * _for_splitting(schedule)
        host_ns += 2 * schedule.chunks * self._pass_ns
        return np.asarray(np.maximum(host_ns / load_ns / max(self._recorded_load, 1), 1))
