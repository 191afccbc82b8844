"""Which findings came and went between two runs."""

from collections.abc import Sequence

from ...bundle.outcome import RunData
from ...bundle.summary import Finding
from ...common.vocabulary import ROLES
from .blind_spots import are_different_parts, why_unseen

# A finding needs a gain of 1% of a step, so one near that comes and goes by chance. It takes this
# part of a step to count here.
_LEAST_SHARE = 0.02

# These count whatever their size.
_ALWAYS = ("hang", "stall", "memory")

# A cost can enter or leave the findings only because others did. So it counts only if its part of
# the step, which is the sum of these columns, changed by at least half as much.
_COMPUTE = ["compute_ns", "overlap_ns"]
_COLUMNS = {role: [f"{role}_exposed_ns"] for role in ROLES} | {
    "compute": _COMPUTE,
    "overlap": _COMPUTE,
    "empty": ["empty_ns"],
    "host-bound": ["empty_ns"],
    "graph": ["graph_ns"],
}
_LEAST_CHANGE = 0.5

# Prefills also stand out once decoding is quicker. They count if they take so many times as long.
_LONGER_PREFILLS = 1.1

# What a fix leaves is often a finding of the same kind, without a fix. Below this part of the cost
# it is taken for such a remainder.
_REMAINDER_SHARE = 0.25


def _is_remainder(finding: Finding, other: Finding) -> bool:
    """Say whether a finding without a fix is small enough to be what another's fix left."""
    if finding.fix or not other.fix or finding.cost_ns is None or other.cost_ns is None:
        return False
    return finding.cost_ns < _REMAINDER_SHARE * other.cost_ns


def _is_same(first: Finding, second: Finding) -> bool:
    """Say whether two findings are about the same thing. Either may lack its fix or its ranks."""
    if _is_remainder(first, second) or _is_remainder(second, first):
        return False
    fixes_agree = first.fix == second.fix or None in (first.fix, second.fix)
    ranks_agree = not (first.ranks and second.ranks) or bool({*first.ranks} & {*second.ranks})
    is_one_kind = first.kind == second.kind or (first.fix is not None and first.fix == second.fix)
    return is_one_kind and fixes_agree and ranks_agree


def _has(run: RunData, finding: Finding) -> bool:
    return any(_is_same(finding, each) for each in run.record.findings)


def _could_show(run: RunData, finding: Finding, owner: RunData) -> bool:
    """Say whether a run's capture could show a finding that another run, its owner, has."""
    is_a_mean_over_ranks = finding.kind in _COLUMNS and not finding.ranks
    depends_on_ranks = is_a_mean_over_ranks or finding.kind == "late-peer"
    if depends_on_ranks and are_different_parts(run, owner):
        return False
    return not why_unseen(run, finding.kind, finding.ranks)


def _lacks(run: RunData, finding: Finding, owner: RunData) -> bool:
    """Say whether a run could show another's finding, and does not."""
    return not _has(run, finding) and _could_show(run, finding, owner)


def _notable(run: RunData) -> list[Finding]:
    """List a run's findings that are too large to be chance. A plan is about another run."""
    least_ns = _LEAST_SHARE * run.mean_step_ns
    return [
        each
        for each in run.record.findings
        if each.kind != "plan"
        and (each.kind in _ALWAYS or (each.gain_ns or each.cost_ns or 0) >= least_ns)
    ]


def _longest_kind_ns(run: RunData) -> int:
    return max((each.median_ns for each in run.record.step_kinds), default=0)


def _has_more(run: RunData, other: RunData, kind: str, amount_ns: int | None) -> bool:
    """Say whether a run has about that much more than another of what a kind of cost is about."""
    if kind == "prefill":
        return _longest_kind_ns(run) > _LONGER_PREFILLS * _longest_kind_ns(other)
    if kind not in _COLUMNS:
        return True
    own_ns, others_ns = (each.analysed_steps[_COLUMNS[kind]].mean().sum() for each in (run, other))
    return bool(own_ns - others_ns >= _LEAST_CHANGE * (amount_ns or 0))


def came(baselines: Sequence[RunData], run: RunData) -> tuple[Finding, ...]:
    """List the run's findings that no baseline has."""
    return tuple(
        each
        for each in _notable(run)
        if all(_lacks(before, each, run) for before in baselines)
        and _has_more(run, baselines[0], each.kind, each.cost_ns)
    )


def uncompared(baselines: Sequence[RunData], run: RunData) -> tuple[Finding, ...]:
    """List the run's findings that no baseline has, but that one of them could not have shown."""
    return tuple(
        each
        for each in _notable(run)
        if not any(_has(before, each) for before in baselines)
        and not all(_could_show(before, each, run) for before in baselines)
    )


def went(baselines: Sequence[RunData], run: RunData) -> tuple[Finding, ...]:
    """List the findings of the first baseline that all others have, and that the run lacks."""
    return tuple(
        each
        for each in _notable(baselines[0])
        if all(_has(before, each) for before in baselines)
        and _lacks(run, each, baselines[0])
        and _has_more(baselines[0], run, each.kind, each.gain_ns or each.cost_ns)
    )
