"""Move layers off a pipeline stage that computes far longer than the others.

The evidence is in analyses/pipeline/slow_stages.py. The model of the schedule then finds the best
split, which need not be even. If it finds none that gains, the fix is ruled out.
"""

from collections.abc import Iterator
from dataclasses import replace

from ....bundle.summary import Finding
from ....common import scenarios
from ....common.text import plural
from ....common.vocabulary import ESTIMATED
from ....replay.graph import Unpredictable
from ....replay.planning.from_scenarios import require_all_stages
from ....replay.planning.model import Model
from ....replay.planning.settings import setting_of
from ....replay.planning.splits import best_layers, even_layers
from ....replay.ranges import Error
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

# From one stage alone, more layers look just like a slower GPU.
_IF_IT_HAS_MORE = "If it has more layers than the others, move some."

# The recorded split, worked out anew from its layers, gives the same step to within this factor.
_NO_BETTER = 1.001


def _with_best_split(finding: Finding, model: Model) -> Proposal:
    require_all_stages(model)
    recorded = model.recorded
    best = recorded._replace(layers=best_layers(model, recorded))
    if model.layers_of(best) == model.layers_of(recorded):
        batches = plural(recorded.schedule.micro_batches, "micro-batch")
        text = f"{finding.text} With {batches}, no move of a layer was found to gain."
        return Proposal(replace(finding, text=text))
    before, after = (", ".join(map(str, model.layers_of(each))) for each in (recorded, best))
    even = recorded._replace(layers=even_layers(model, recorded))
    is_even_worse = model.likely_ns(even) > _NO_BETTER * model.likely_ns(recorded)
    finding = replace(
        finding,
        scenario=scenarios.of_layers(model.layers_of(best)),
        remedy=f"Split the layers {after}, not {before}.",
        setting=setting_of(model, best),
        caveat="An even split would be slower." if is_even_worse else None,
    )
    return Proposal(finding, FIX, setup=best)


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it for a slow stage."""
    for finding in run.faults("slow-stage"):
        if finding.basis == ESTIMATED:
            yield Proposal(replace(finding, remedy=_IF_IT_HAS_MORE), FIX)
            continue
        try:
            modelled = run.pipeline and _with_best_split(finding, run.pipeline)
        except Unpredictable:  # the layers are not known
            modelled = None
        yield modelled or Proposal(finding, FIX)
