"""Outline one of a rank's steps, by which its place in a pipeline can be tested later.

A stage runs as many forward passes ahead as it has stages after it, or more under interleaving. So
one rank shows its pipeline's depth, even if no other was recorded.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array, starts_run
from ...trace.intervals import Spans
from ...trace.model import NONE, Columns, Op, Trace
from ..endpoints.endpoints import FoundTraffic
from ..kernels.classes import IS_ARITHMETIC
from ..kernels.phases import Phase, Program
from ..kernels.purposes import Purposes
from .recognition import Place, fit_stretches, stretches_of


@dataclass(frozen=True, eq=False, repr=False)
class Outline(Columns):
    """One step in the order of its launches, as runs of arithmetic kernels and of exchanges."""

    endpoint: Array  # of a run of sends and receives, or NONE for arithmetic
    is_forward: Array
    kernels: Array

    def passes_at(
        self, place: Place, pipeline_endpoints: Collection[int], stage_by_peers: int | None
    ) -> int | None:
        """Count the step's passes if the rank is at that place, or return None if it cannot be.

        Only the first stage can begin a step before it has received anything, and with one chunk it
        always does. `stage_by_peers` is the position between the rank's two peers, if it has two.
        """
        computes = self.endpoint == NONE
        exchanges = np.cumsum(np.isin(self.endpoint, list(pipeline_endpoints)))[computes]
        fit = fit_stretches(
            place, stretches_of(self.is_forward[computes], exchanges, self.kernels[computes])
        )
        begins_alone = exchanges[0] == 0
        if any(schedule.chunks > 1 for schedule in fit.schedules):
            has_its_peers = stage_by_peers is None or stage_by_peers + 1 < place.stages
            fits = has_its_peers and (place.stage == 0 or not begins_alone)
        else:
            fits = begins_alone == (place.stage == 0) and stage_by_peers in (None, place.stage)
        return len(fit.kernels) if fits and fit.schedules else None


def outline_of(
    trace: Trace, program: Program, purposes: Purposes, traffic: FoundTraffic, steps: Spans
) -> Outline | None:
    """Outline a rank's middle step. Returns None unless it has passes, and sends or receives."""
    exchanges = np.array([each.behaviour.op == Op.SEND_RECV for each in traffic.endpoints])
    if not (exchanges.any() and program.has_phases and len(steps.start)):
        return None
    middle = len(steps.start) // 2
    first, stop = np.searchsorted(trace.kernels.start, [steps.start[middle], steps.end[middle]])
    rows = program.row[(program.row >= first) & (program.row < stop)]

    endpoint = np.full(len(rows), NONE)
    communicates, phase = purposes.communicates[rows], purposes.phase[rows]
    call = np.searchsorted(np.flatnonzero(purposes.communicates), rows[communicates])
    endpoint[communicates] = traffic.collectives.endpoint[call]
    computes = ~communicates & IS_ARITHMETIC[purposes.kernel_class[rows]]
    computes &= (phase == Phase.FORWARD) | (phase == Phase.BACKWARD)
    if not computes.any():
        return None
    kept = computes | (communicates & exchanges[endpoint])
    endpoint, is_forward = endpoint[kept], phase[kept] == Phase.FORWARD
    opens = np.flatnonzero(starts_run(endpoint) | starts_run(is_forward))
    return Outline(endpoint[opens], is_forward[opens], np.diff(opens, append=len(endpoint)))
