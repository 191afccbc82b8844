"""Turn a scenario into the set-up that it asks for, and a set-up back into a scenario."""

from ...common import scenarios
from ...common.pass_orders import Schedule, usual_chunks
from ...common.scenarios import Scenario
from ...common.text import plural
from ...common.vocabulary import INTERLEAVED, ONE_F_ONE_B, title
from ..graph import Unpredictable
from .model import Model
from .setups import Setup, carried_over, stages_of, typed_layers
from .splits import even_layers

# A capture shows nothing of how these would do at another size.
_FIXED_ROLES = ("ep", "cp")


def _replicas(sizes: dict[str, int]) -> int:
    """Count a layout's replicas. As in the headline, CP and EP lie within DP."""
    within = sizes.get("cp", 1)
    replicas, rest = divmod(sizes.get("dp", within), within)
    if rest:
        raise Unpredictable(f"CP lies within DP, so DP must be a multiple of {within}")
    return replicas


def require_all_stages(model: Model) -> None:
    """Refuse to move layers between stages that were not all recorded."""
    if not model.passes.has_all_stages:
        raise Unpredictable("the other stages' layers are not known; record a rank of each stage")


def require_layout(model: Model, sizes: dict[str, int]) -> None:
    """Refuse a layout whose step would be a guess."""
    job, recorded = model.job, model.recorded
    require_all_stages(model)
    if unknown := [role for role in model.roles if role not in job.layout]:
        raise Unpredictable(f"the size of {title(unknown[0])} is not known; --layout can tell it")
    for role in _FIXED_ROLES:
        if sizes.get(role, 1) != job.size(role):
            raise Unpredictable(
                f"a change of {title(role)} is not modelled, and the job has {role}{job.size(role)}"
            )
    tp, dp = sizes.get("tp", 1), _replicas(sizes)
    if job.size("ep") > 1 and (tp, dp) != (recorded.tp, recorded.dp):
        raise Unpredictable(
            f"with EP only PP can change, and the job has tp{recorded.tp}-dp{recorded.dp}"
        )
    if recorded.tp % tp:
        raise Unpredictable(
            f"TP can only be lowered from {recorded.tp} by a whole factor, as the capture does not "
            "show how smaller kernels would do; record the highest TP that you consider"
        )


def _schedule(model: Model, scenario: Scenario, stages: int, dp: int) -> Schedule:
    recorded = model.recorded.schedule
    global_batch = model.recorded.global_batch
    if global_batch % dp and not scenario.micro_batches:
        batches = plural(global_batch, "micro-batch")
        raise Unpredictable(f"the global batch of {batches} does not divide among {dp} replicas")
    name = scenario.schedule or (recorded.name if stages > 1 else ONE_F_ONE_B)
    if scenario.chunks and not scenario.schedule:
        has_chunks = usual_chunks(name) > 1
        if has_chunks != (scenario.chunks > 1):
            name = ONE_F_ONE_B if has_chunks else INTERLEAVED
    chunks = scenario.chunks or (recorded.chunks if name == recorded.name else usual_chunks(name))
    return Schedule(name, stages, chunks, scenario.micro_batches or global_batch // dp)


def _recomputes_and_splits(setup: Setup) -> bool:
    return bool(setup.recomputed) and setup.schedule.splits_backward


def require_runnable(model: Model, setup: Setup) -> None:
    """Raise Unpredictable if the framework would refuse a set-up, or it is not modelled."""
    schedule, recorded = setup.schedule, model.recorded
    if flaw := schedule.flaw:
        raise Unpredictable(flaw)
    # Under 1F1B, a user's own script may well run sizes that PyTorch refuses.
    is_a_frameworks = model.job.setup.framework in ("megatron", "torchtitan") or schedule.chunks > 1
    flaw = model.runtime_for(schedule).flaw_of(schedule)
    if flaw and is_a_frameworks and schedule != recorded.schedule:
        raise Unpredictable(flaw)
    if setup.layers and min(setup.layers) < 1:
        layers = plural(sum(setup.layers), "layer")
        raise Unpredictable(f"{layers} cannot fill {schedule.virtual_stages} parts of a pipeline")
    if _recomputes_and_splits(setup) != _recomputes_and_splits(recorded):
        remedy = "add recompute=none, or name another schedule"
        if _recomputes_and_splits(recorded):
            remedy = "record without one of the two"
        raise Unpredictable(
            "with recomputation, a weight pass can repeat the forward pass once more, which is not "
            f"modelled; {remedy}"
        )


def with_layers_carried_over(model: Model, setup: Setup) -> Setup:
    """Give a set-up the layers that the job's settings would, if its virtual stages are new."""
    recorded = model.recorded.schedule
    if stages_of(setup.schedule).tolist() == stages_of(recorded).tolist():
        return setup
    return setup._replace(layers=carried_over(model.costs.layers, recorded, setup.schedule))


def setup_for(model: Model, scenario: Scenario) -> Setup:
    """Work out the set-up that a scenario asks for. Raises Unpredictable if there is none."""
    setup = model.recorded
    stages = setup.schedule.stages
    if scenario.layout is not None:
        sizes = dict(scenario.layout)
        require_layout(model, sizes)
        stages = sizes.get("pp", 1)
        setup = setup._replace(tp=sizes.get("tp", 1), dp=_replicas(sizes))
    if scenario.recomputes is not None:
        setup = setup._replace(recomputed=float(scenario.recomputes))
    setup = setup._replace(schedule=_schedule(model, scenario, stages, setup.dp))
    require_runnable(model, setup)
    if scenario.layers or scenario.balances:
        require_all_stages(model)
    if scenario.layers:
        total = sum(model.costs.layers)
        setup = setup._replace(layers=typed_layers(scenario.layers, total, setup.schedule))
    elif scenario.balances:
        setup = setup._replace(layers=even_layers(model, setup))
    else:
        setup = with_layers_carried_over(model, setup)
    require_runnable(model, setup)
    return setup


def sizes_of(model: Model, setup: Setup) -> dict[str, int]:
    """Return the sizes of a set-up's layout that are not 1."""
    sizes = {"tp": setup.tp, "pp": setup.schedule.stages, "dp": setup.dp * model.job.size("cp")}
    sizes |= {role: model.job.size(role) for role in _FIXED_ROLES}
    return {role: size for role, size in sizes.items() if size > 1}


def scenario_of(model: Model, setup: Setup) -> str:
    """Write the scenario that asks for a set-up with the recorded global batch."""
    recorded, schedule = model.recorded, setup.schedule
    changes = []
    if sizes_of(model, setup) != sizes_of(model, recorded) or schedule.stages == 1:
        changes.append(scenarios.of_layout(sizes_of(model, setup)))
    if schedule.stages > 1:
        changes.append(f"schedule={schedule.name}")
    is_recorded = schedule.name == recorded.schedule.name
    if schedule.chunks != (
        recorded.schedule.chunks if is_recorded else usual_chunks(schedule.name)
    ):
        changes += [f"chunks={schedule.chunks}"] * (schedule.stages > 1)
    if setup.recomputed != recorded.recomputed:
        changes.append(f"recompute={'full' if setup.recomputed else 'none'}")
    usual = with_layers_carried_over(model, setup._replace(layers=None))
    if setup.layers and setup.layers != model.layers_of(usual):
        changes.append(scenarios.of_layers(setup.layers))
    return ",".join(changes)
