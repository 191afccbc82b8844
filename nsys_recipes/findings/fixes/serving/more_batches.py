"""Keep a batch in flight for each stage of a server's pipeline.

The evidence is stages that take turns: their passes together are no longer than the step. With the
fix, the other stages' passes run beside the longest one. What else the step holds, such as the
messages and the scheduler, is taken to stay.
"""

from collections.abc import Iterator

from ....bundle.summary import Finding
from ....common.text import ms_range
from ....replay.ranges import Gain
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal

FIX = Fix(
    "more-batches",
    "Keep a batch in flight for each stage.",
    {
        "vllm": "send more requests at once than --max-num-seqs, which limits one batch",
        "sglang": "send more requests at once than --pp-max-micro-batch-size",
    },
)

# Two batches in two stages make the passes add up to nearly twice the step.
_MOST_PASSES_IN_A_STEP = 1.1


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it for a server whose pipeline works on one batch at a time."""
    facts, steps = run.facts, run.served
    if steps.empty or facts.stage_count == 1:
        return
    pass_ns = steps["pass_ns"].groupby(steps["rank"].map(facts.stages)).mean()
    all_passes_ns = pass_ns.mean() * facts.stage_count
    if not all_passes_ns <= _MOST_PASSES_IN_A_STEP * facts.step_ns:
        return
    bubble_ns = round(facts.step_ns - pass_ns.mean())
    text = (
        f"The stages take turns on one batch, so the bubble takes {facts.amount(bubble_ns)}. "
        f"Each works for {ms_range(pass_ns.min(), pass_ns.max())}."
    )
    finding = Finding(
        "pp",
        bubble_ns,
        round(facts.step_ns - pass_ns.max()),
        text,
        scenario=f"{facts.stage_count} batches of this size in flight",
        evidence={"bubble_ns": bubble_ns, "passes_over_step": all_passes_ns / facts.step_ns},
        caveat="That is throughput, from more batches of this size. No request gets quicker.",
    )
    gain = Gain(round(min(all_passes_ns, facts.step_ns) - pass_ns.max()))
    yield Proposal(finding, FIX, gain=gain, covers=("pp", "empty"))
