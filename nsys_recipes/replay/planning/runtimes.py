"""Tell whose code runs a job's schedule, from its framework and from how it sends and receives."""

from ..engine import Times
from ..schedules.actions import Exchange, Runtime, actions_of
from .job import Job
from .passes import Passes, PassTimes


def _has_several_streams(passes: Passes, times: Times) -> bool:
    """Say whether a stage's sends and receives ever run at the same time as each other."""
    earlier, later = passes.exchanges[:-1], passes.exchanges[1:]
    of_one_stage = passes.stage[earlier] == passes.stage[later]
    return bool((of_one_stage & (times.start[later] < times.end[earlier])).any())


def find_runtime(job: Job, passes: Passes, times: Times, pass_times: PassTimes) -> Runtime:
    """Find the runtime of the recorded schedule.

    Under 1F1B, only PyTorch's computes while it sends. With chunks, only Megatron's has several
    streams, and without overlap it needs the fewest kernels.
    """
    schedule, framework = passes.schedule, job.setup.framework
    if framework == "torchtitan" or not Runtime.MEGATRON.offers(schedule.name):
        return Runtime.PYTORCH
    if schedule.chunks == 1:
        is_pytorchs = schedule.stages == 1 or pass_times.beside_ns.any()
        return Runtime.PYTORCH if is_pytorchs and framework != "megatron" else Runtime.MEGATRON

    def misfit(runtime: Runtime) -> float:
        by_stage = actions_of(schedule, runtime)
        actions = (each for stage in passes.recorded_stages for each in by_stage[stage])
        kernels = sum(isinstance(each, Exchange) for each in actions)
        return abs(kernels - len(passes.exchanges) / passes.steps)

    is_megatrons = framework == "megatron" or _has_several_streams(passes, times)
    overlapping = Runtime.MEGATRON if is_megatrons else Runtime.PYTORCH
    return min((overlapping, Runtime.MEGATRON_WITHOUT_OVERLAP), key=misfit)


def framework_like(job: Job, runtime: Runtime) -> str | None:
    """Name the job's framework. A user's own script is taken for the one whose runtime it has."""
    if job.setup.framework not in (None, "pytorch") or job.size("pp") == 1:
        return job.setup.framework
    return "torchtitan" if runtime == Runtime.PYTORCH else "megatron"
