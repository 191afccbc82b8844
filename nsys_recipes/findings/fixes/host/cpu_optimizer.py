"""Update the weights on the GPU, rather than on the CPU.

The evidence is a GPU that is empty during an optimizer's update which is named after the CPU, or
which launches no kernel. An update that is merely slow to launch its kernels is not this. Without
ranges, the sign is a round trip: the gradients go to the host, which pauses and sends weights back,
and no kernel is an optimizer's. With the fix, those copies go too.
"""

from collections.abc import Iterator
from dataclasses import replace

from ....common.text import size
from ....common.vocabulary import Activity
from ....replay.changes.factors import with_kinds
from ....replay.changes.host import without_activities
from ....replay.engine import Durations
from ....replay.predictor import Predictor
from ....replay.ranges import REPLAYED
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal
from . import pauses

FIX = Fix(
    "cpu-optimizer",
    "Keep the optimizer on the GPU if it fits, or give it more cores.",
    {
        "megatron": "drop --optimizer-cpu-offload",
        "torchtitan": "drop --training.enable_cpu_offload",
        "deepspeed": '"offload_optimizer": {"device": "none"}',
        "pytorch": "AdamW(fused=True)",
    },
    REPLAYED,
)

_UPDATE = pauses.Cause((Activity.OPTIMIZER,), "the optimizer on the CPU")
_ROUND_TRIP = (Activity.OPTIMIZER, Activity.READBACK, Activity.PAGEABLE)

# Gradients and weights can differ in their formats, and so in their bytes by this factor.
_MOST_UNEQUAL = 2.5

# With fewer bytes a step, they are a batch or a result. A model of 5 million weights has so many.
_LEAST_BYTES = 10e6

# The host's pause after the copies takes this part of a step. Offloaded activations need none.
_LEAST_PAUSE = 0.05


def _bytes_per_step(run: Diagnosis) -> tuple[float, float]:
    """Return what a rank copies to the host in a step, and what it copies to the GPU."""
    totals = run.measured.signs[["to_host_bytes", "to_gpu_bytes"]].sum()
    to_host, to_gpu = totals / len(run.measured.analysed_steps)
    return to_host, to_gpu


def makes_a_round_trip(run: Diagnosis) -> bool:
    """Say whether the gradients go to the host, and updated weights come back."""
    less, more = sorted(_bytes_per_step(run))
    if less < _LEAST_BYTES or more > _MOST_UNEQUAL * less or not run.trains:
        return False
    least_ns = _LEAST_PAUSE * run.facts.step_ns
    if pauses.lost_by_step(run, _UPDATE.activities).mean() >= least_ns:
        return True
    updates_on_the_gpu = (run.measured.work_kinds["kernel_class"] == "optimizer").any()
    pause_ns = pauses.lost_by_step(run, [Activity.READBACK]).mean()
    return bool(not updates_on_the_gpu and pause_ns >= least_ns)


def _without_the_round_trip(predictor: Predictor, case: Durations) -> Durations:
    graph = predictor.graph
    case = with_kinds(graph, case, ~graph.kinds.is_copy)
    return without_activities(graph, case, _ROUND_TRIP)


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it wherever a GPU waits for the optimizer on the CPU."""
    if not makes_a_round_trip(run):
        yield from pauses.wherever_it_shows(run, FIX, _UPDATE)
        return
    to_host, to_gpu = _bytes_per_step(run)
    cost_ns = pauses.lost_by_step(run, _ROUND_TRIP).mean() + run.mean["copy_ns"]
    text = (
        f"The GPU waits {run.facts.amount(cost_ns)} for {_UPDATE.words} and its copies. "
        f"It fetches {size(to_host)} and returns {size(to_gpu)}."
    )
    finding = replace(
        pauses.of_hosts(run, cost_ns, text),
        place=run.time_lost.place(_ROUND_TRIP),
        scenario="no time for the update and its copies",
    )
    yield Proposal(finding, FIX, _without_the_round_trip, covers=("empty",))
