"""Word what a notebook's lists of streams do, where that may not be what their author meant."""

from collections.abc import Mapping

from ..bundle.outcome import RunData
from ..bundle.relabel import Effects, effects, list_name
from ..common.text import some
from ..common.vocabulary import title
from .elements import Paragraph, View

_ONLY_HERE = (
    "These are not the roles of the analysis, and only this section follows them. To change the "
    "findings and the other sections, run the recipe again with flags such as --tp-streams."
)


def _sentences(found: Effects) -> list[str]:
    shared = [
        f"In both {list_name('compute')} and {list_name(role)}: {some(entries)}. Compute kernels "
        f"there count as compute, and communication kernels as {title(role)}."
        for role, entries in found.shared.items()
    ]
    overruled = [
        f"In {list_name(label)}, but without effect: {some(entries)}. A rank's stream wins over a "
        "stream, and a stream over a communicator's name."
        for label, entries in found.overruled.items()
    ]
    sentences = [*shared, *overruled]
    if streams := found.now_unknown:
        sentences.append(f"In no role's list, so its communication is unknown: {some(streams)}.")
    if streams := found.still_compute:
        sentences.append(f"In no list, so it still counts as compute: {some(streams)}.")
    return [*sentences, _ONLY_HERE] if found.changes_labels else sentences


def list_effects(run: RunData, ids: Mapping[str, object]) -> list[View]:
    """Say which entries are in two lists, have no effect or are missing, and what follows them."""
    return [Paragraph(sentence) for sentence in _sentences(effects(run.activity, ids))]
