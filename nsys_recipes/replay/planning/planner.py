"""Search for the fastest set-ups that fit, at the recorded global batch.

Candidates are replayed in the order of a quick lower bound on their step, until that bound is
beyond the best ones found. Each replay is of one pipeline, however many replicas the job has.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from ...common.arrays import divisors
from ...common.pass_orders import Schedule, usual_chunks
from ...common.text import plural
from ...common.vocabulary import INTERLEAVED, INTERLEAVED_ZERO_BUBBLE, SCHEDULE_TITLES
from ..graph import Unpredictable
from .fitting import Fitting
from .from_scenarios import (
    require_all_stages,
    require_layout,
    require_runnable,
    sizes_of,
    with_layers_carried_over,
)
from .model import Model
from .setups import Setup
from .splits import best_layers

# More chunks gain little, and no rerun has checked them. Nor is it known that an unrecorded stage
# has the layers for them.
_MOST_CHUNKS = 4

# The search stops once it has looked at so many passes, which takes about half a minute.
_PASSES_OF_A_PLAN = 1_000_000

# The search for a schedule, which every analysis makes, stops after about a second.
_PASSES_OF_A_FINDING = 30_000

_PLANS = 5

# Only in these is a pipeline a setting, rather than other code.
_CAN_ADD_A_PIPELINE = ("megatron", "torchtitan")
_WITH_ONLY_THEIR_OWN_SCHEDULE = ("deepspeed", "jax")


def _schedules(model: Model, stages: int, micro_batches: int) -> Iterator[Schedule]:
    """Yield the schedules that the job's framework offers. PyTorch splits no compiled pass."""
    job, recorded = model.job.setup, model.recorded.schedule
    for name in SCHEDULE_TITLES:
        counts = {usual_chunks(name)}
        if name in (INTERLEAVED, INTERLEAVED_ZERO_BUBBLE):
            most = _MOST_CHUNKS if model.passes.has_all_stages else usual_chunks(name)
            counts = {*range(usual_chunks(name), most + 1), recorded.chunks}
        for chunks in sorted(counts):
            schedule = Schedule(name, stages, chunks, micro_batches)
            is_offered = model.runtime.offers(name) and not (
                schedule.splits_backward and job.compiled
            )
            is_offered = is_offered and job.framework not in _WITH_ONLY_THEIR_OWN_SCHEDULE
            if is_offered or name == recorded.name:
                yield schedule


def _other_schedules(model: Model) -> Iterator[Setup]:
    """Yield the set-ups that differ from the recorded one only in their schedule."""
    recorded = model.recorded
    for schedule in _schedules(model, recorded.schedule.stages, recorded.schedule.micro_batches):
        if schedule != recorded.schedule:
            yield recorded._replace(schedule=schedule)


def _all_setups(model: Model, gpus: int) -> Iterator[Setup]:
    """Yield the set-ups on so many GPUs, with the recorded global batch."""
    recorded = model.recorded
    global_batch = recorded.global_batch
    may_have_stages = (
        recorded.schedule.stages > 1 or model.job.setup.framework in _CAN_ADD_A_PIPELINE
    )
    for tp in divisors(recorded.tp):
        for dp in divisors(global_batch):
            stages, rest = divmod(gpus, tp * dp * model.job.size("cp"))
            if rest or not stages or (stages > 1 and not may_have_stages):
                continue
            for schedule in _schedules(model, stages, global_batch // dp):
                for recomputed in dict.fromkeys((recorded.recomputed, 0, 1)):
                    yield Setup(schedule, tp, dp, recomputed)


def _with_bound(model: Model, setup: Setup) -> tuple[float, Setup]:
    """Give a set-up its layers and its lower bound. Raises Unpredictable if it cannot be run."""
    if sizes_of(model, setup) != sizes_of(model, model.recorded):
        require_layout(model, sizes_of(model, setup))
    require_runnable(model, setup)
    setup = with_layers_carried_over(model, setup)
    require_runnable(model, setup)
    return model.least_ns(setup), setup


def _by_bound(model: Model, setups: Iterable[Setup]) -> list[tuple[float, Setup]]:
    """Sort the set-ups by their bounds. If none can be predicted, raise Unpredictable."""
    bounded, refusals = [], []
    for setup in setups:
        try:
            bounded.append(_with_bound(model, setup))
        except Unpredictable as why:
            refusals.append(why)
    if refusals and not bounded:
        raise Unpredictable(f"every set-up is refused, such as this one: {refusals[0]}")
    return sorted(bounded, key=lambda each: each[0])


def _passes(setup: Setup) -> int:
    schedule = setup.schedule
    return (2 + schedule.splits_backward) * schedule.virtual_stages * schedule.micro_batches


def _fastest(
    fitting: Fitting, setups: Iterable[Setup], count: int, most_passes: int
) -> list[Setup]:
    """Find up to `count` of the set-ups that may fit, the fastest first."""
    model = fitting.model
    found: list[tuple[float, Setup]] = []
    known_to_fit: set[tuple[Schedule, int, int]] = set()  # these need no more recomputation to fit
    for least_ns, setup in _by_bound(model, setups):
        if most_passes < 0 or (len(found) == count and least_ns >= found[-1][0]):
            break
        shape = setup.schedule, setup.tp, setup.dp
        if shape in known_to_fit and setup != model.recorded:
            continue
        most_passes -= _passes(setup)
        if fitting.may_fit(setup):
            known_to_fit.add(shape)
            found.append((model.likely_ns(setup), setup))
            found = sorted(found, key=lambda each: each[0])[:count]
    return [setup for _, setup in found]


def _with_best_layers(fitting: Fitting, setup: Setup) -> Setup:
    """Move a set-up's layers to where they give the shortest step, if that still fits."""
    with suppress(Unpredictable):
        require_all_stages(fitting.model)
        layers = best_layers(fitting.model, setup)
        moved = setup._replace(layers=layers)
        if layers != fitting.model.layers_of(setup) and fitting.may_fit(moved):
            return moved
    return setup


def best_schedule(fitting: Fitting) -> Setup | None:
    """Find the fastest other schedule for the recorded layout, or None if none can be run."""
    with suppress(Unpredictable):
        setups = _other_schedules(fitting.model)
        return next(iter(_fastest(fitting, setups, 1, _PASSES_OF_A_FINDING)), None)
    return None


def plan(fitting: Fitting, gpus: int) -> list[Setup]:
    """Find the fastest set-ups on so many GPUs. Raises Unpredictable if none can be predicted.

    On the job's own GPUs, none that is slower than the recorded one is listed.
    """
    model = fitting.model
    setups = list(_all_setups(model, gpus))
    if not setups:
        batch = plural(model.recorded.global_batch, "micro-batch")
        raise Unpredictable(
            f"no layout of {plural(gpus, 'GPU')} divides the global batch of {batch}"
        )
    fastest = _fastest(fitting, setups, _PLANS, _PASSES_OF_A_PLAN)
    if not fastest:
        known = "fit" if fitting.is_recorded else "need no more memory, which was not recorded"
        raise Unpredictable(f"no layout of {plural(gpus, 'GPU')} is predicted to {known}")
    plans = sorted((_with_best_layers(fitting, each) for each in fastest), key=model.likely_ns)
    if gpus != model.gpus(model.recorded):
        return plans
    now_ns = model.likely_ns(model.recorded)
    return [each for each in plans if model.likely_ns(each) <= now_ns] or [model.recorded]
