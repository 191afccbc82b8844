"""Say in words what a scenario was taken to mean."""

from collections.abc import Iterator

from ..common import scenarios
from ..common.scenarios import Factor, Scenario
from ..common.text import plural, rank_list
from ..common.vocabulary import CLASS_WORDS, PARALLELISMS, title
from .planning.from_scenarios import sizes_of
from .planning.model import Model
from .planning.setups import Setup

_OF_FIXES = {
    scenarios.BALANCE_DATA: "all ranks get the mean work",
    scenarios.BALANCE_EXPERTS: "all ranks get the mean work and the mean traffic of the experts",
    scenarios.REDUCE_ONCE: "gradients are reduced once a step",
    scenarios.OVERLAP_GRADIENTS: "gradients are reduced under the last backward pass",
    scenarios.OVERLAP_PARAMETERS: "parameters are gathered under the first forward pass",
}

# More counts of layers than this are only summarised.
_MOST_COUNTS = 8


def _subject(factor: Factor) -> str:
    is_one = len(factor.names) == 1
    if factor.on == scenarios.ROLE:
        return f"{title(factor.names[0]) if is_one else 'all'} transfers"
    if factor.on == scenarios.CLASS:
        return CLASS_WORDS[factor.names[0]] if is_one else "all compute kernels"
    return f"kernels that match '{factor.names[0]}'" if is_one else "the hosts"


def _of_factor(factor: Factor) -> str:
    lengths = {0.0: "no time", 1.0: "as long as now"}
    return f"{_subject(factor)} take {lengths.get(factor.value, f'{factor.value:g} times as long')}"


def _of_durations(scenario: Scenario) -> Iterator[str]:
    if scenario.fixed_ranks is not None:
        ranks = rank_list(scenario.fixed_ranks) if scenario.fixed_ranks else "the stragglers"
        yield f"{ranks} at the pace of the peers"
    yield from map(_of_factor, scenario.factors)
    yield from (_OF_FIXES[fix] for fix in scenario.fixes)


def _of_layers(layers: tuple[int, ...], part: str) -> str:
    if len(layers) <= _MOST_COUNTS and len(set(layers)) > 1:
        return f"layers {', '.join(map(str, layers))}"
    if len(set(layers)) == 1:
        return f"{plural(layers[0], 'layer')} in each {part}"
    return f"{min(layers)} to {max(layers)} layers in each {part}"


def setup_in_words(model: Model, setup: Setup) -> str:
    """Describe a set-up, such as "1F1B with 16 micro-batches, 2 layers in each stage"."""
    schedule, recorded = setup.schedule, model.recorded
    sizes = sizes_of(model, setup)
    batches = plural(schedule.micro_batches, "micro-batch")
    phrases = ["as now"] if setup == recorded else []
    if sizes != sizes_of(model, recorded):
        layout = (
            " × ".join(f"{title(role)} {size}" for role, size in sizes.items()) or "no parallelism"
        )
        phrases.append(f"{layout} on {plural(model.gpus(setup), 'GPU')}")
    chunks = f"{schedule.chunks} chunks and " if schedule.chunks > 1 else ""
    phrases.append(f"{schedule.title} with {chunks}{batches}" if schedule.stages > 1 else batches)
    if setup.layers and schedule.stages > 1:
        phrases.append(_of_layers(setup.layers, "chunk" if schedule.chunks > 1 else "stage"))
    if setup.recomputed != recorded.recomputed:
        phrases.append("every layer recomputed" if setup.recomputed else "nothing recomputed")
    return ", ".join(phrases)


def _looks_like_a_layout(scenario: Scenario) -> dict[str, int] | None:
    """Return the sizes that whole factors on parallelisms could have been meant as, or None."""
    sizes = {
        each.names[0]: each.value
        for each in scenario.factors
        if each.on == scenarios.ROLE and len(each.names) == 1 and each.names[0] in PARALLELISMS
    }
    if not sizes or any(size < 1 or size % 1 for size in sizes.values()):
        return None
    return {role: int(size) for role, size in sizes.items()}


def meaning_of(scenario: Scenario, of_setup: str | None = None) -> str | None:
    """Say what a scenario means. `of_setup` describes the set-up that it asks for, if any."""
    words = "; ".join(filter(None, (of_setup, *_of_durations(scenario))))
    if not words:
        return None
    text = f"{words[0].upper()}{words[1:]}."
    if sizes := _looks_like_a_layout(scenario):
        text += f" For groups of that size, write {scenarios.of_layout(sizes)}."
    return text
