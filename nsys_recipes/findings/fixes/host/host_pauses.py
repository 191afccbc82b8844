"""Make all hosts pause in the same step, and seldom.

The evidence is a long pause that strikes another rank each time, while all others wait for it.
Python's garbage collector does that, but a capture seldom shows it, so the advice says "if". Where
the trace names the collector, one rank is enough.
"""

from collections.abc import Iterator
from dataclasses import replace

from ....analyses.host.time_lost import SPORADIC
from ....common.vocabulary import Activity
from ....replay.changes.host import without_activities
from ....replay.ranges import REPLAYED
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal
from . import pauses

FIX = Fix(
    "host-pauses",
    "Collect garbage on all ranks in the same step.",
    {
        "megatron": "--manual-gc --manual-gc-interval 100",
        "torchtitan": "drop --training.gc_debug",
        "pytorch": "gc.disable(), gc.collect() every 100 steps",
    },
    REPLAYED,
)

_IF_IT_IS_THE_COLLECTOR = replace(
    FIX, remedy="If that is the collector, run it on all ranks at once."
)

_COLLECTOR = pauses.Cause((Activity.COLLECTOR,), "the garbage collector")
_ANY_PAUSE = pauses.Cause(SPORADIC, "a pause of its host")

# Shorter pauses than this part of the usual one have other causes, and stay.
_LEAST_SHARE_OF_A_PAUSE = 0.25

# Stalls within this factor of each other may have one cause.
_ABOUT_AS_LONG = 2


def stalls_move(run: Diagnosis) -> bool:
    """Say whether single hosts stall the job for about as long, and not always the same."""
    stalls = run.causes.stalls
    alike = (each for each in stalls if _ABOUT_AS_LONG * each.length_ns >= stalls[0].length_ns)
    return len({each.ranks for each in alike if each.cause == "host" and each.ranks}) > 1


def _moving(run: Diagnosis, cost_ns: float) -> Proposal:
    place = run.time_lost.place(SPORADIC)
    text = (
        f"A different host pauses each time, and all others wait: {run.facts.amount(cost_ns)}. "
        f"Python's garbage collector does that, and so does a slow batch."
    )
    finding = replace(pauses.of_hosts(run, cost_ns, text), kind="empty", place=place)
    least_ns = _LEAST_SHARE_OF_A_PAUSE * cost_ns
    return Proposal(
        replace(finding, scenario="no such pauses"),
        FIX if pauses.lost_by_step(run, _COLLECTOR.activities).any() else _IF_IT_IS_THE_COLLECTOR,
        lambda predictor, case: without_activities(predictor.graph, case, SPORADIC, least_ns),
        covers=("empty",),
        replayed_share=pauses.replayed_share(run, pauses.lost_by_step(run, SPORADIC)),
    )


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it for pauses that move between ranks, and for the garbage collector."""
    yield from pauses.for_stragglers(run, FIX, _COLLECTOR)
    if stalls_move(run):
        yield from pauses.for_stalls(run, _IF_IT_IS_THE_COLLECTOR, _ANY_PAUSE)
    else:
        yield from pauses.for_stalls(run, FIX, _COLLECTOR)
    if cost_ns := run.time_lost.moving_pause_ns:
        yield _moving(run, cost_ns)
    else:
        yield from pauses.for_all_ranks(run, FIX, _COLLECTOR)
