"""The views that are sentences: the headline, findings, verdicts and warnings."""

from ..bundle.outcome import ComparisonData, Outcome, RunData
from ..common.text import ms, percent, plural, rank_list, some
from ..common.vocabulary import WITHHELD, title
from .advice import findings, setup
from .differences import differences
from .elements import UNKNOWN, Headline, Note, View, Warnings
from .titles import varied_columns

# Notebooks call every view in sentences through this module.
__all__ = ["differences", "findings", "setup"]

# With a larger share of the time in CUDA graphs that were traced whole, the communication inside
# them could matter, so exposed communication is reported as unknown.
_MOST_GRAPH_SHARE = 0.05

# With a smaller share of the overlap measured, its slowdown says nothing of the rest.
_LEAST_OVERLAP_COVERAGE = 0.1


def layout_text(layout: dict[str, int]) -> str:
    """Format a layout as in "TP 2 × DP 4 (EP 4 within)". The factors multiply to the world size.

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
        worst = stragglers[0]
        together = (each.ranks for each in run.record.findings if each.kind == "straggler")
        ranks = next((ranks for ranks in together if worst.rank in ranks), (worst.rank,))
        return f"{rank_list(ranks)} ({worst.cause})"
    return "none found" if run.record.world_size == len(run.ranks) else "none of those recorded"


def headline(run: RunData) -> Headline:
    """Sum up the job's size, layout and step time, and its main problems."""
    ranks, world_size = len(run.ranks), run.record.world_size
    facts = {
        "Ranks": f"{ranks:,}" if world_size in (None, ranks) else f"{ranks:,} of {world_size:,}",
        "Layout": layout_text(run.layout) + ", inferred" * bool(run.record.inferred_roles),
    }
    if run.steps.empty:
        facts["Window"] = ms(run.ranks["window_ns"].median())
    else:
        steady = run.steady_steps
        kinds = run.record.step_kinds
        name = f"{kinds[0].kind.capitalize()} step" if len(kinds) > 1 else "Step"
        facts[name] = f"{ms(run.mean_step_ns)} × {steady['step'].nunique()}"
        if unprofiled_ns := run.record.unprofiled_step_ns:
            facts[name] += f" ({ms(unprofiled_ns)} unprofiled)"
    total = run.analysed_steps[["window_ns", "communicate_ns", "graph_ns"]].sum()
    is_hidden = total["graph_ns"] > _MOST_GRAPH_SHARE * total["window_ns"]
    exposed = percent(total["communicate_ns"], total["window_ns"])
    facts["Exposed communication"] = UNKNOWN if is_hidden else exposed
    facts["Straggler"] = _straggler_text(run)
    for hang in (each for each in run.record.findings if each.kind == "hang"):
        facts["Hang"] = f"at {rank_list(hang.ranks)}" if hang.ranks else "yes"
    return Headline(facts)


def basis(run: RunData) -> Note:
    """Say what the numbers rest on: the steps, the rank numbers, the matching and the clocks."""
    record = run.record
    clauses = [f"steps come from {record.step_source}"] if record.step_source else []
    if not run.steps.empty:
        steady, total = (steps["step"].nunique() for steps in (run.steady_steps, run.steps))
        of_all = "all of them" if steady == total else f"the {steady:,} steady ones of {total:,}"
        clauses[-1] += f", and figures are means over {of_all}"
        if warm_up := run.steps.loc[run.steps["warm_up"].fillna(False), "step"].nunique():
            clauses[-1] += f" ({warm_up:,} warm up or capture CUDA graphs)"
    clauses.append(f"rank numbers from {some(run.ranks['rank_source'].unique().tolist())}")
    if record.matched_share is not None:
        share = f"{record.matched_share:.1%}"
        clauses.append(f"{share} of communication kernels are matched between ranks")
    if record.clock_residual_ns is not None:
        clauses.append(f"clocks agree to {ms(record.clock_residual_ns)}")
    if (drift_ppm := run.ranks["clock_drift_ppm"].abs().max()) > 0:
        clauses[-1] += f" after a drift of up to {drift_ppm:.1f} ppm"
    text = "; ".join(clauses)
    return Note(f"{text[0].upper()}{text[1:]}.")


def not_recorded(run: RunData) -> list[View]:
    """List on one line what the capture lacks, each with the option that records it."""
    lacking = run.record.not_recorded or {}
    phrases = [f"{name} ({option})" for name, option in lacking.items()]
    return [Note(f"Not recorded: {', '.join(phrases)}.")] if phrases else []


def no_prediction(run: RunData) -> list[View]:
    """Say why the findings have no predicted gains, or else what those suppose of other ranks."""
    replay = run.record.replay
    if replay and replay.reason:
        return [Note(f"No prediction: {replay.reason}.")]
    return [Note(f"Gains suppose that {replay.stand_ins}.")] if replay and replay.stand_ins else []


def _can_predict(run: RunData) -> bool:
    return bool(run.record.replay and not run.record.replay.reason)


def may_plan(outcome: Outcome) -> bool:
    """Say whether a plan is worth suggesting: for a training job that can be replayed."""
    return isinstance(outcome, RunData) and _can_predict(outcome) and outcome.serving_steps.empty


def how_to_predict(run: RunData) -> list[View]:
    """Say how to ask for a plan or another prediction, if there can be one."""
    if not _can_predict(run):
        return []
    text = "To try a change of your own, run the recipe on this bundle with --what-if."
    if may_plan(run) and not run.record.plans:
        text += " To search schedules and layouts, give --plan."
    return [Note(text)]


def next_capture(run: RunData) -> list[View]:
    """Say which ranks to record next and how, if some are missing."""
    wanted = run.record.next_capture
    if wanted is None:
        return []
    who = rank_list(wanted.ranks) if wanted.ranks else "all ranks"
    return [Note(f"Next, record {who}, {wanted.reason}: {wanted.setting}.")]


def replay(run: RunData) -> Note:
    """Say what predictions rest on, or why there are none."""
    record = run.record.replay
    if record is None:
        return Note("This bundle is older than the replay. Run the recipe again.")
    sentences = [f"No prediction: {record.reason}."] if record.reason else []
    if record.step_ns and record.measured_step_ns:
        unexplained = percent(record.unexplained_ns or 0, record.measured_step_ns)
        sentences.append(
            f"The replay covers {plural(len(record.steps), 'step')}, of which {unexplained} has no "
            "known cause. "
            f"Which stream waits for which is {record.stream_edges}."
        )
    if schedule := record.schedule:
        layers = f", and {', '.join(map(str, schedule.layers))} layers" if schedule.layers else ""
        batches = plural(schedule.micro_batches, "micro-batch")
        sentences.append(f"The schedule is {schedule.name} with {batches}{layers}.")
    if record.path_step is not None:
        sentences.append(f"The path is that of step {record.path_step}.")
    return Note(" ".join(sentences))


def overlap(run: RunData) -> Note:
    """Say whether running beside communication slows compute."""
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
    """List the warnings of a run or of a comparison."""
    return Warnings(outcome.record.warnings, outcome.SUMMARY_FILE)


def no_parameters(comparison: ComparisonData) -> list[View]:
    """Say how to get a figure of step time against parameters, if there is none."""
    return [] if varied_columns(comparison) else [why_no_parameters(comparison)]


def why_no_parameters(comparison: ComparisonData) -> Note:
    """Say why no size or parameter differs between the runs."""
    text = "No layout size or parameter differs between the runs."
    if any(run.params for run in comparison.record.runs):
        return Note(text)
    return Note(f"{text} Put a params.yaml beside each run's reports, or into its bundle.")


def withheld(comparison: ComparisonData) -> list[View]:
    """Name the parameters whose values are withheld, with the flag that keeps them."""
    runs = comparison.record.runs
    names = {name: None for run in runs for name, value in run.params.items() if value == WITHHELD}
    text = (
        f"The values of {some(list(names))} could hold secrets, and are withheld. To keep them, "
        "give --show-params NAME when the reports are analysed."
    )
    return [Note(text)] if names else []
