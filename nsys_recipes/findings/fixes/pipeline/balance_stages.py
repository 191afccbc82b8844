"""Move layers off a pipeline stage that computes far longer than the others.

The evidence is in analyses/pipeline/slow_stages.py. The model of the schedule then finds the best
split, which need not be even. If it finds none that gains, the fix is ruled out.
"""

from collections.abc import Iterator
from dataclasses import replace

from ....bundle.summary import Finding
from ....common import scenarios
from ....common.text import plural
from ....replay.graph import Unpredictable
from ....replay.ranges import Error
from ....replay.schedules.pipeline import Pipeline
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal

FIX = Fix(
    "balance-stages",
    "Move layers off that stage; how many is unknown.",
    {
        "megatron": "--pipeline-model-parallel-layout",
        "torchtitan": "--parallelism.module_fqns_per_model_part",
        "deepspeed": "PipelineModule's partition_method",
        "vllm": "VLLM_PP_LAYER_PARTITION",
        "sglang": "SGLANG_PP_LAYER_PARTITION",
    },
    Error(0.65, 1.15),
)


def _megatron_setting(layers: list[int]) -> str:
    """Spell a split for Megatron. Its simpler flags serve where the middle stages are equal."""
    first, *middle, last = layers
    if len(set(middle)) > 1:
        stages = "|".join(f"t*{count}" for count in layers)
        return f'{FIX.settings["megatron"]} "E{stages},L"'
    first_flag = f"--decoder-first-pipeline-num-layers {first}"
    if set(middle) <= {last}:
        return first_flag
    return f"{first_flag} --decoder-last-pipeline-num-layers {last}"


def _with_best_split(finding: Finding, pipeline: Pipeline, framework: str | None) -> Proposal:
    recorded, best = pipeline.layers.number, pipeline.best_layers()
    if (best == recorded).all():
        batches = plural(pipeline.micro_batches, "micro-batch")
        text = f"{finding.text} With {batches}, no move of a layer was found to gain."
        return Proposal(replace(finding, text=text))
    before, after = (", ".join(map(str, each)) for each in (recorded, best))
    is_even_worse = pipeline.step_ns(layers=pipeline.even_layers()) > pipeline.step_ns()
    finding = replace(
        finding,
        scenario=scenarios.of_layers(best.tolist()),
        remedy=f"Split the layers {after}, not {before}.",
        setting=_megatron_setting(best.tolist()) if framework == "megatron" else None,
        caveat="An even split would be slower." if is_even_worse else None,
    )
    return Proposal(finding, FIX, reschedule=lambda model: model.step_ns(layers=best))


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it for a slow stage."""
    for finding in run.faults("slow-stage"):
        try:
            modelled = run.pipeline and _with_best_split(finding, run.pipeline, run.job.framework)
        except Unpredictable:  # the layers cannot be counted
            modelled = None
        yield modelled or Proposal(finding, FIX)
