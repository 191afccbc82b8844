"""The views that are sentences: the headline, findings, verdicts and warnings."""

from ..common.text import ms, percent, plural, some
from ..common.vocabulary import NS_PER_MS, title
from ..results.outcome import ComparisonData, Outcome, RunData
from ..results.summary import RunEntry
from .views import UNKNOWN, Card, Findings, Headline, Note, Verdicts, Warnings

# With more of the time inside graphs that were traced whole, communication there could matter.
_MOST_GRAPH_SHARE = 0.05

# With less of the overlap measured, its slowdown says nothing of the rest.
_LEAST_OVERLAP_COVERAGE = 0.1

# How many runs of a sweep get a sentence and a waterfall of their own.
MOST_COMPARED_RUNS = 5


def layout_text(layout: dict[str, int]) -> str:
    """Such as "TP 2 × DP 4 (EP 4 within)". The factors multiply to the ranks.

    DP's size includes CP, and EP shares out ranks that are already counted.
    """
    words = {role: f"{title(role)} {count}" for role, count in layout.items()}
    inner = ("cp", "ep") if "dp" in words else ("ep",)
    factors = " × ".join(text for role, text in words.items() if role not in inner)
    within = " and ".join(words[role] for role in inner if role in words)
    return f"{factors} ({within} within)" if factors and within else factors or within or UNKNOWN


def _straggler_text(run: RunData) -> str:
    stragglers = run.record.stragglers
    if stragglers is None:
        return UNKNOWN
    if stragglers:
        return f"rank {stragglers[0].rank} ({stragglers[0].cause})"
    return "none found" if run.record.world_size == len(run.ranks) else "none of those recorded"


def headline(run: RunData) -> Headline:
    """The job's size, layout and pace, and its two main problems."""
    ranks, world_size = len(run.ranks), run.record.world_size
    facts = {
        "Ranks": f"{ranks:,}" if world_size in (None, ranks) else f"{ranks:,} of {world_size:,}",
        "Layout": layout_text(run.layout),
    }
    if run.steps.empty:
        facts["Window"] = ms(run.ranks["window_ns"].median())
    else:
        facts["Step"] = f"{ms(run.steps['window_ns'].median())} × {run.steps['step'].nunique()}"
    total = run.periods[["window_ns", "communicate_ns", "graph_ns"]].sum()
    is_hidden = total["graph_ns"] > _MOST_GRAPH_SHARE * total["window_ns"]
    exposed = percent(total["communicate_ns"], total["window_ns"])
    facts["Exposed communication"] = UNKNOWN if is_hidden else exposed
    facts["Straggler"] = _straggler_text(run)
    return Headline(facts)


def basis(run: RunData) -> Note:
    """What the figures rest on."""
    record = run.record
    clauses = [f"steps come from {record.step_source}"] if record.step_source else []
    clauses.append(f"rank numbers from {some(run.ranks['rank_source'].unique().tolist())}")
    if record.matched_share is not None:
        share = f"{record.matched_share:.1%}"
        clauses.append(f"{share} of communication kernels are matched between ranks")
    if record.clock_residual_ns is not None:
        clauses.append(f"clocks agree to {ms(record.clock_residual_ns)}")
    text = "; ".join(clauses)
    return Note(f"{text[0].upper()}{text[1:]}.")


def findings(run: RunData) -> Findings:
    """Each with its cost, and the most that mending it could gain."""
    per = "" if run.steps.empty else " per step"
    cards = []
    for finding in run.record.findings:
        gain = UNKNOWN if finding.ceiling_ns is None else ms(finding.ceiling_ns) + per
        ceiling = f"Ceiling on the gain: {gain}."
        cards.append(Card(finding.kind, ms(finding.cost_ns), finding.text, ceiling))
    return Findings(cards)


def overlap(run: RunData) -> Note:
    """Whether running beside communication slows compute."""
    effect = run.record.overlap
    if effect is None or effect.coverage < _LEAST_OVERLAP_COVERAGE:
        return Note(
            "Whether overlap slows compute is unknown: too few kernels ran both alone and beside "
            "communication."
        )
    return Note(
        f"Beside communication, {plural(effect.kernels, 'kernel')} ran {effect.slowdown:.2f} times "
        f"as long as the same kernels alone. That costs {ms(max(effect.cost_ns, 0))}, against "
        f"{ms(effect.hidden_ns)} of communication hidden. These kernels make up "
        f"{effect.coverage:.0%} of the overlap."
    )


def warnings(outcome: Outcome) -> Warnings:
    """Of a run or of a comparison."""
    return Warnings(outcome.record.warnings, outcome.SUMMARY_FILE)


def _verdict(baseline: RunEntry, run: RunEntry, period: str) -> str:
    change_ms = run.change_ms or 0
    direction = "more" if change_ms > 0 else "less"
    text = (
        f"{run.run} takes {ms(run.step_ms * NS_PER_MS)} per {period} against "
        f"{ms(baseline.step_ms * NS_PER_MS)} for {baseline.run}: {ms(abs(change_ms) * NS_PER_MS)} "
        f"{direction} ({percent(abs(change_ms), baseline.step_ms)})."
    )
    if run.noise_ms is None:
        return f"{text} Whether that exceeds noise is unknown: it takes two steps in each run."
    relation = "exceeds" if run.exceeds_noise else "is within"
    return f"{text} That {relation} the step-to-step noise of ±{ms(run.noise_ms * NS_PER_MS)}."


def verdicts(comparison: ComparisonData) -> Verdicts:
    """How each of the first runs differs from the baseline."""
    baseline, *others = comparison.record.runs
    period = comparison.record.basis
    return Verdicts([_verdict(baseline, run, period) for run in others[:MOST_COMPARED_RUNS]])
