"""Word how a run differs from its baseline, for every medium."""

from ..bundle.outcome import ComparisonData, RunData
from ..bundle.summary import Difference, Finding, RunEntry
from ..common.text import ms, percent, rank_list, significant, some
from ..common.vocabulary import NS_PER_MS, ROLES, title
from .elements import Paragraph, Verdicts, View

# How many runs of a sweep get sentences and a waterfall of their own.
MOST_COMPARED_RUNS = 5

# A smaller change in waiting, as a part of the step, is not mentioned.
_LEAST_WAITING = 0.01

# A smaller change would read +0.000.
LEAST_CHANGE_MS = 0.0005

_MOST_LISTED = 6
_THIS_RUN = "This run"


def _ms(milliseconds: float) -> str:
    return ms(milliseconds * NS_PER_MS)


def _more_or_less(change_ms: float) -> str:
    return "less" if change_ms < 0 else "more"


def _about_noise(found: Difference) -> str:
    if noise := found.run_noise:
        mean_ms = (noise.low_ms + noise.high_ms) / 2
        change_ms = found.step_ms - mean_ms
        text = (
            f"Against the mean of {noise.baselines} baselines, it takes "
            f"{percent(abs(change_ms), mean_ms)} {_more_or_less(change_ms)}. Their noise is "
            f"±{percent(noise.high_ms - mean_ms, mean_ms)}"
        )
        if regression := noise.regression(found.step_ms):
            return f"{text}, so this is a regression of {regression:.1f}% beyond that."
        return f"{text}, so this is {'a gain' if found.step_ms < noise.low_ms else 'within it'}."
    unknown = "The noise between runs is unknown: give several of the same code with --baseline."
    margin_ms, is_exceeded = found.noise()
    if margin_ms is None:
        return unknown
    relation = "beyond" if is_exceeded else "within"
    return f"That is {relation} the spread of the steps (±{_ms(margin_ms)}). {unknown}"


def verdict(name: str, found: Difference) -> str:
    """Say how much longer or shorter a run's step is, and whether chance could explain that."""
    if found.mismatch:
        return f"{name} cannot be compared with {found.baseline}: {found.mismatch}."
    if any(finding.kind == "hang" for finding in found.new_findings):
        return f"{name} hangs, and {found.baseline} does not. The figures are of the time before."
    change_ms = found.step_ms - found.baseline_ms
    return (
        f"{name} takes {_ms(found.step_ms)} per {found.basis} against {_ms(found.baseline_ms)} "
        f"for {found.baseline}: {_ms(abs(change_ms))} {_more_or_less(change_ms)} "
        f"({percent(abs(change_ms), found.baseline_ms)}). {_about_noise(found)}"
    )


def _waiting(found: Difference) -> str:
    if found.noise()[1] is False:
        return ""
    by_size = sorted((found.wait_change_ms or {}).items(), key=lambda each: -abs(each[1]))
    phrases = [
        f"{title(role)} {_ms(abs(change_ms))} {_more_or_less(change_ms)}"
        for role, change_ms in by_size
        if abs(change_ms) >= _LEAST_WAITING * found.baseline_ms
    ]
    return f"{', '.join(phrases)}. That is an effect, not a cause." if phrases else ""


def signed(change_ms: float) -> str:
    """Format a change with its sign, or as 0 if it is too small to show."""
    if abs(change_ms) < LEAST_CHANGE_MS:
        return "0"
    return "+" * (change_ms > 0) + significant(change_ms)


def _in_a_few_words(finding: Finding) -> str:
    """Name a finding by its kind, its ranks and its fix: "straggler at rank 5 (check-gpu)"."""
    where = f" at {rank_list(finding.ranks)}" if finding.ranks else ""
    name = title(finding.kind) + (" communication" if finding.kind in ROLES else "")
    return name + where + (f" ({finding.fix})" if finding.fix else "")


def _uncompared(found: Difference) -> str:
    names = some(list(map(_in_a_few_words, found.uncompared_findings)), _MOST_LISTED)
    which = "it" if len(found.uncompared_findings) == 1 else "them"
    return names and f"{names}. A baseline's capture could not show {which}: record both alike."


def _forecast(found: Difference) -> str:
    forecast = found.forecast
    if forecast is None:
        return ""
    text = f"{_ms(forecast.step_ms)} for {forecast.subject}"
    if forecast.low_ms is not None and forecast.high_ms is not None:
        is_inside = forecast.low_ms <= found.step_ms <= forecast.high_ms
        span = f"{significant(forecast.low_ms)} to {significant(forecast.high_ms)}"
        text += f"; the real step is {'within' if is_inside else 'outside'} its range ({span})"
    predicted_ms, real_ms = (found.baseline_ms - each for each in (forecast.step_ms, found.step_ms))
    text += f". A gain of {_ms(predicted_ms)} against a real {_ms(real_ms)}"
    if found.noise()[1] is False:
        return f"{text}, which may be chance."
    off = percent(abs(predicted_ms - real_ms), abs(real_ms))
    return f"{text} is off by {off}."


def explanation(found: Difference) -> list[Paragraph]:
    """Say where the change is, what differs in the set-up, and which findings came and went."""
    change_ms = found.step_ms - found.baseline_ms
    texts = [
        ("In return: " if each.change_ms * change_ms < 0 else "Where: ", each.text)
        for each in found.changes
    ]
    texts += [
        ("Mean waiting: ", _waiting(found)),
        ("Set-up: ", some(found.setup, _MOST_LISTED)),
        *(("New: ", finding.text) for finding in found.new_findings),
        ("Perhaps new: ", _uncompared(found)),
        ("Gone: ", some(list(map(_in_a_few_words, found.gone_findings)), _MOST_LISTED)),
        ("Predicted: ", _forecast(found)),
    ]
    return [Paragraph(text, lead) for lead, text in texts if text]


def _of_entry(comparison: ComparisonData, run: RunEntry) -> Difference:
    """Return a run's difference. A bundle of 0.1 or 0.2 has only the change of its step."""
    baseline, basis = comparison.record.runs[0], comparison.record.basis
    return run.difference or Difference(
        baseline.run, baseline.step_ms, run.step_ms, basis, run.mismatch, run.noise_ms
    )


def named_differences(outcome: RunData | ComparisonData) -> dict[str, Difference]:
    """Return the differences of the first runs after the baseline, or that of a single run."""
    if isinstance(outcome, RunData):
        return {_THIS_RUN: outcome.record.difference} if outcome.record.difference else {}
    others = outcome.record.runs[1:]
    return {run.run: _of_entry(outcome, run) for run in others[:MOST_COMPARED_RUNS]}


def differences(outcome: RunData | ComparisonData) -> list[View]:
    """Give the verdict on each of the first runs, followed by its explanation."""
    views: list[View] = []
    for name, found in named_differences(outcome).items():
        views += [Verdicts([verdict(name, found)]), *explanation(found)]
    return views
