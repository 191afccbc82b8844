"""Replay the step as CUDA graphs, as the host cannot launch its kernels quickly enough.

The evidence is a GPU that is empty while the host goes from launch to launch with no pause. It is
ruled out if the job uses graphs already, and in training with shapes that change: with uneven
data, or with experts. A profiler slows every launch, so what it adds to the step does not count.
Without --unprofiled-step that is unknown, and the gain is doubtful.
"""

from collections.abc import Iterator
from dataclasses import replace

from ....analyses.host.wording import where_empty
from ....common.text import ms, ms_range
from ....common.vocabulary import Activity
from ....replay.changes.host import with_launching
from ....replay.ranges import Error, Gain
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal
from . import pauses

FIX = Fix(
    "launch-less",
    "Use CUDA graphs.",
    {
        "megatron": "--cuda-graph-impl transformer_engine",
        "vllm": "drop --enforce-eager",
        "sglang": "drop --disable-decode-cuda-graph (before 1.0, --disable-cuda-graph)",
        "pytorch": 'torch.compile(model, mode="reduce-overhead"), or torch.cuda.graph',
    },
    Error(0.7, 1.2),
)
_FOR_ONE_HOST = Fix(FIX.name, "Give that host free cores, and look at what only it does there.")

# With less, the profiler's own cost is the likelier cause.
_SMALLEST_COST = 0.05

# What is left of launching: the graphs themselves, and what stays outside them.
_SHARE_LEFT = 0.02

# Little may be left of the gain without the profiler.
_ERROR_UNDER_A_PROFILER = Error(0.2, 1.1)


def _is_ruled_out(run: Diagnosis) -> bool:
    shapes_change = run.trains and (run.has_experts or run.causes.imbalance is not None)
    return bool(shapes_change or run.job.cuda_graphs or run.job.framework == "jax")


def _outside_the_pass_ns(run: Diagnosis) -> float:
    """Return a server's launching between two passes, which no graph of the pass replaces.

    It is without the profiler's part, if that is known.
    """
    if run.served.empty:
        return 0
    gap_ns = run.served.groupby("rank")["gap_ns"].mean().max()
    other_ns = run.time_lost.by_step(set(Activity) - {Activity.LAUNCHING}).max().mean()
    return max(float(gap_ns - other_ns), 0) * (1 - (run.profiler_ns or 0) / run.facts.step_ns)


def _text(run: Diagnosis, cost_ns: float) -> str:
    kernels = run.measured.work_kinds["count"].sum() / len(run.measured.analysed_steps)
    launching = f"for the host to launch its {kernels:,.0f} kernels"
    if run.profiler_ns:
        unprofiled = run.facts._replace(step_ns=run.facts.step_ns - run.profiler_ns)
        return f"Without the profiler, the GPU waits {unprofiled.amount(cost_ns)} {launching}."
    text = f"The GPU waits {run.facts.amount(cost_ns)} {launching}."
    if run.host_bound:
        host_ns, gpu_ns = run.host_bound
        needed = ms_range(host_ns.min(), host_ns.max())
        text += f" The job is host-bound: launching {ms(gpu_ns)} of GPU work takes {needed}."
    return text


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it if launching keeps the GPUs waiting, or one of them."""
    for finding in pauses.late_hosts(run, [Activity.LAUNCHING]):
        text = finding.text + where_empty(run.measured, finding.ranks)
        if run.host_bound:
            text += " All hosts are slow, so fixing this alone may gain little."
        yield run.for_stragglers(replace(finding, text=text), _FOR_ONE_HOST)

    cost_ns = pauses.lost_by_step(run, [Activity.LAUNCHING]).mean()
    if run.host_bound:  # the others then wait for the slowest in communication
        cost_ns = run.time_lost.by_step([Activity.LAUNCHING]).max().mean()
    outside_ns = _outside_the_pass_ns(run)
    cost_ns -= outside_ns + (run.profiler_ns or 0)
    if not cost_ns >= _SMALLEST_COST * run.facts.step_ns or _is_ruled_out(run):
        return
    finding = replace(
        pauses.of_hosts(run, cost_ns, _text(run, cost_ns)), scenario="no time for launches"
    )
    caveat = "The shapes must not change from step to step."
    if run.profiler_ns is None:
        caveat = f"Some is the profiler's cost: give --unprofiled-step. {caveat}"
    yield Proposal(
        replace(finding, caveat=caveat),
        FIX,
        lambda _, case: with_launching(case, _SHARE_LEFT),
        gain=Gain(round(cost_ns)) if outside_ns else None,
        covers=("empty",),
        error=_ERROR_UNDER_A_PROFILER if run.profiler_ns is None else None,
        is_no_fault=not run.host_bound,  # every eager job waits for some launches
    )
