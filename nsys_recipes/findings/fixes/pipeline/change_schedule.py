"""Interleave a 1F1B pipeline's stages, which halves its bubble and overlaps its sends.

The evidence is a bubble under 1F1B. It is only advised for Megatron: under PyTorch's own schedules,
interleaving was measured to be slower. Megatron needs equally many layers in each chunk, and a
number of micro-batches that the stages divide.
"""

from collections.abc import Iterator

from ....bundle.summary import Finding
from ....replay.graph import Unpredictable
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal

_CHUNKS = 2

FIX = Fix(
    "change-schedule",
    "Interleave the stages.",
    {"megatron": f"--num-virtual-stages-per-pipeline-rank {_CHUNKS}"},
)


def can_interleave(run: Diagnosis) -> bool:
    """Say whether the job is a 1F1B pipeline of Megatron's, whose sizes allow two chunks."""
    if run.pipeline is None or run.job.framework != "megatron":
        return False
    try:
        layers = run.pipeline.layers.number
    except Unpredictable:
        return False
    has_even_chunks = len(set(layers)) == 1 and layers[0] % _CHUNKS == 0
    return has_even_chunks and run.pipeline.micro_batches % len(layers) == 0


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it for a pipeline that Megatron could interleave."""
    if not can_interleave(run):
        return
    cost_ns = round(run.mean["pp_exposed_ns"])
    finding = Finding(
        "pp",
        cost_ns,
        round(run.facts.room_ns),
        f"Under 1F1B, the pipeline's bubble and its sends take {run.facts.amount(cost_ns)}.",
        scenario=f"{_CHUNKS} interleaved chunks on each rank",
        evidence={"bubble_ns": round(run.mean["pp_exposed_wait_ns"]), "exposed_ns": cost_ns},
        caveat="It keeps more activations.",
    )
    yield Proposal(
        finding, FIX, reschedule=lambda model: model.interleaved_step_ns(_CHUNKS), covers=("pp",)
    )
