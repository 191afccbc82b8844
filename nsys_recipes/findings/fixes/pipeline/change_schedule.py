"""Run the pipeline under another of its framework's schedules.

Each is replayed with the recorded passes, and with its sends as that framework makes them. The
fastest that fits is advised, if its whole range beats the present step.
"""

from collections.abc import Iterator

from ....bundle.summary import Finding
from ....replay.entries import planned_entry
from ....replay.planning.fitting import Fitting
from ....replay.planning.planner import best_schedule
from ....replay.ranges import PLANNED
from ...plans import beats_the_step, caveat_of
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal

FIX = Fix("change-schedule", "Use another schedule.", error=PLANNED)

# In these the schedule is a setting. So it is in any job with weight passes, which are PyTorch's.
_FRAMEWORKS = ("megatron", "torchtitan")


def _better_schedule(run: Diagnosis) -> Proposal | None:
    """Propose the best other schedule, or return None if none is surely faster."""
    model, predictor = run.pipeline, run.predictor
    if model is None or predictor is None:
        return None
    if run.job.framework not in _FRAMEWORKS and not model.recorded.schedule.splits_backward:
        return None
    fitting = Fitting(model)
    setup = best_schedule(fitting)
    if setup is None or not beats_the_step(entry := planned_entry(predictor, fitting, setup)):
        return None
    cost_ns, schedule = round(run.mean["pp_exposed_ns"]), setup.schedule
    chunks = f", with {schedule.chunks} chunks on each rank" if schedule.chunks > 1 else ""
    finding = Finding(
        "pp",
        cost_ns,
        max(round(run.facts.room_ns), entry.gain_ns or 0),
        f"Under {model.recorded.schedule.title}, the pipeline's bubble and its sends take "
        f"{run.facts.amount(cost_ns)}.",
        scenario=entry.scenario,
        remedy=f"Run {schedule.title}{chunks}.",
        setting=entry.setting,
        evidence={"bubble_ns": run.waiting_ns("pp"), "exposed_ns": cost_ns},
        caveat=caveat_of(entry, model.job.peak_bytes.max()),
    )
    return Proposal(finding, FIX, setup=setup, covers=("pp",))


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it if another schedule is surely faster."""
    if proposal := _better_schedule(run):
        yield proposal
