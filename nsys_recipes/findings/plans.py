"""Make a finding of the best plan, if it is surely faster than the job is now."""

from collections.abc import Sequence

from ..bundle.summary import Finding, WhatIf
from ..common.text import size
from ..common.vocabulary import ESTIMATED

# The fixes whose scenario is a set-up, and so has a pipeline chart.
_SCHEDULE, _LAYOUT = "change-schedule", "change-layout"
_WITH_A_SETUP = (_SCHEDULE, _LAYOUT, "balance-stages")

# Findings of these kinds say that something is wrong, and stay ahead of any plan.
_FAULTS = ("hang", "straggler", "imbalance", "slow-link", "stall", "host-bound", "late-peer")

# The evidence for a plan is how it compares with the others.
_QUERY = (
    "SELECT step_ns / 1e6 AS step_ms, gain_ns / 1e6 AS gain_ms, fits, scenario FROM plans "
    "ORDER BY step_ns"
)


def beats_the_step(plan: WhatIf) -> bool:
    """Say whether a plan's whole range is below the present step, and it is not too tight a fit."""
    if plan.step_ns is None or plan.step_high_ns is None or plan.gain_ns is None:
        return False
    may_not_fit = plan.peak_device_bytes is not None and not plan.fits
    return plan.step_high_ns < plan.step_ns + plan.gain_ns and not may_not_fit


def caveat_of(plan: WhatIf, recorded_bytes: float) -> str:
    """Say how much memory a plan needs, and what else to know of it."""
    memory = "Whether it fits in memory is unknown."
    if plan.peak_device_bytes is not None:
        memory = f"Memory: {size(recorded_bytes)} → {size(plan.peak_device_bytes)}."
    return f"{memory} {plan.caveat}" if plan.caveat else memory


def _finding(plan: WhatIf, recorded_bytes: float) -> Finding:
    step_ns, gain_ns = plan.step_ns or 0, plan.gain_ns or 0
    before_ns = step_ns + gain_ns
    changes_the_layout = plan.scenario.startswith("layout=")
    return Finding(
        "plan",
        cost_ns=gain_ns,
        ceiling_ns=before_ns - (plan.step_low_ns or 0),
        text=f"Another set-up is faster at the same global batch: {plan.scenario}.",
        gain_ns=gain_ns,
        scenario=plan.scenario,
        remedy=plan.meaning,
        fix=_LAYOUT if changes_the_layout else _SCHEDULE,
        setting=plan.setting,
        gain_low_ns=before_ns - (plan.step_high_ns or 0),
        gain_high_ns=before_ns - (plan.step_low_ns or 0),
        step_before_ns=before_ns,
        caveat=caveat_of(plan, recorded_bytes),
        basis=ESTIMATED,
        query=_QUERY,
    )


def with_best_plan(
    findings: Sequence[Finding], plans: Sequence[WhatIf], recorded_bytes: float, on_more_gpus: bool
) -> list[Finding]:
    """Put the fastest plan that beats the step among the findings, by its gain.

    It takes the place of an earlier plan. One that a finding advises already is not said twice.
    One on more GPUs comes after all gains that need none.
    """
    kept = [each for each in findings if each.kind != "plan"]
    best = next(filter(beats_the_step, plans), None)
    if best is None or any(each.scenario == best.scenario for each in kept):
        return kept
    finding = _finding(best, recorded_bytes)
    least_ahead_ns = 0 if on_more_gpus else finding.gain_ns or 0
    ahead = [
        index
        for index, each in enumerate(kept)
        if each.kind in _FAULTS or (each.gain_ns or 0) > least_ahead_ns
    ]
    kept.insert(max(ahead, default=-1) + 1, finding)
    return kept


def advised_scenario(findings: Sequence[Finding]) -> str | None:
    """Return the scenario of the first finding that advises another set-up, if any."""
    return next(
        (each.scenario for each in findings if each.fix in _WITH_A_SETUP and each.scenario), None
    )
