"""Run twice the micro-batches in a step, so that the pipeline fills and drains half as often.

The evidence is a bubble. This doubles the global batch, so the gain is that for as many
samples as now, and the finding comes after the fixes that leave the training as it is. It is
ruled out if a slow host or a slow stage makes the bubble, and dropped if another schedule is
advised.
"""

from collections.abc import Iterator

from ....bundle.summary import Finding
from ....common.text import plural
from ....replay.planning.fitting import Fitting
from ....replay.ranges import REPLAYED
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal

FIX = Fix(
    "more-micro-batches",
    "Run twice as many.",
    {
        "megatron": "double --global-batch-size",
        "torchtitan": "double --training.local_batch_size",
        "deepspeed": 'double "gradient_accumulation_steps"',
        "pytorch": "double n_microbatches, and the batch",
    },
    REPLAYED,
)


def _has_a_slow_host(run: Diagnosis) -> bool:
    """Say whether a host is a straggler, or else delays its stage for longer than stages wait."""
    delay_ns = run.by_rank["empty_ns"].max() - run.by_rank["empty_ns"].min()
    is_named = any(each.cause == "host" for each in run.causes.stragglers or ())
    return is_named or bool(delay_ns > run.waiting_ns("pp"))


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it for a pipeline whose schedule is modelled."""
    has_a_slow_part = _has_a_slow_host(run) or any(run.faults("slow-stage")) or run.causes.late_peer
    if run.pipeline is None or has_a_slow_part:
        return
    recorded = run.pipeline.recorded
    count, cost_ns = recorded.schedule.micro_batches, run.waiting_ns("pp")
    doubled = recorded._replace(schedule=recorded.schedule._replace(micro_batches=2 * count))
    if doubled.schedule.flaw or Fitting(run.pipeline).of(doubled).fits is False:
        return
    finding = Finding(
        "pp",
        cost_ns,
        round(run.facts.step_ns / 2),
        f"With {plural(count, 'micro-batch')}, the bubble takes {run.part_of('pp', cost_ns)}.",
        scenario=f"micro-batches={2 * count}, for half of that step",
        evidence={"bubble_ns": cost_ns, "micro_batches": count},
        caveat="That is for as many samples: the global batch doubles, and updates halve.",
        basis=run.basis("pp"),
    )
    yield Proposal(
        finding,
        FIX,
        setup=doubled,
        covers=("pp",),
        changes_the_batch=True,
    )
