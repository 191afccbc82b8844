"""The things that can be shown. They hold plain text, which each medium escapes in its own way."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..common.errors import Notice

# A plain dict in Plotly's schema, as importing plotly would take longer than building all figures.
# Plotly reads its labels as HTML, so text from a trace goes in through `markup_safe`.
Figure = dict[str, Any]

# By role, state or part. Roles have Okabe and Ito's colours, which colour-blind readers can tell
# apart; compute is grey.
COLOURS = {
    "compute": "#A3B1C2",
    "overlap": "#5B6B82",
    "communicate": "#882255",
    "tp": "#E69F00",
    "pp": "#009E73",
    "dp": "#0072B2",
    "ep": "#CC79A7",
    "cp": "#D55E00",
    "other": "#F0E442",
    "unknown": "#1B1B1B",
    "graph": "#56B4E9",
    "empty": "#E6E9EE",
}

# Arithmetic is blue, and what memory bounds is warm.
CLASS_COLOURS = {
    "gemm": "#22305C",
    "attention": "#3F7CC0",
    "convolution": "#8FC1E8",
    "norm": "#B5651D",
    "elementwise": "#E69F00",
    "reduction": "#F3D48A",
    "copy": "#CC79A7",
    "optimizer": "#009E73",
    "other": "#A3B1C2",
}

# What the host causes is warm.
IDLE_COLOURS = {
    "host": "#D55E00",
    "sync": "#882255",
    "launch": "#F3C48A",
    "copy": "#0072B2",
    "event": "#009E73",
    "queued": "#A3B1C2",
    "held": "#5B6B82",
    "unknown": "#1B1B1B",
}

# The critical path tells apart what is empty time elsewhere.
PATH_COLOURS = COLOURS | {
    "host": "#882255",
    "copy": "#22305C",
    "latency": "#F3C48A",
    "unexplained": "#5B6B82",
}

UNKNOWN = "unknown"


class Numeric(str):
    """The heading of a column of numbers, which is aligned to the right."""


class Sheet(NamedTuple):
    """A table. Without rows, only its remark is shown."""

    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    remark: str = ""  # left out in the terminal
    colours: Sequence[str] = ()  # for each row, a key of PATH_COLOURS
    indents: Sequence[int] = ()  # for each row of a tree, its depth


class Note(NamedTuple):
    """Small print: what figures rest on, or why something cannot be shown."""

    text: str


class Paragraph(NamedTuple):
    """Ordinary text. An empty one is a blank line."""

    text: str = ""
    lead: str = ""  # stands before its first line


class Headline(NamedTuple):
    """The main facts, by name."""

    facts: dict[str, str]


class Card(NamedTuple):
    """One finding."""

    kind: str
    cost: str
    text: str
    gain: str = ""  # or its ceiling
    scenario: str = ""  # of that gain; left out in the terminal
    remedy: str = ""


class Findings(NamedTuple):
    """Numbered, the most important first."""

    cards: Sequence[Card]


class Verdicts(NamedTuple):
    """Sentences that stand out."""

    texts: Sequence[str]


class Warnings(NamedTuple):
    """A medium that cannot show all of them names the file that has the rest."""

    notices: Sequence[Notice]
    file: str


View = Figure | Sheet | Note | Paragraph | Headline | Findings | Verdicts | Warnings


def flatten(shown: Sequence[View | list[View]]) -> list[View]:
    """A function that makes views gives one, or a list of any length."""
    return [view for item in shown for view in (item if isinstance(item, list) else [item])]
