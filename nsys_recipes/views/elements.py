"""The things that can be shown. They hold plain text, which each medium escapes in its own way."""

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from ..common.errors import Notice

# A plain dict in Plotly's schema, as importing plotly would take longer than building all figures.
# Plotly reads its labels as HTML, so text from a trace goes in through `markup_safe`.
Figure = dict[str, Any]

# The colour of each role and state. Roles have Okabe and Ito's, which colour-blind readers can tell
# apart; compute is grey. All colours here must show on both a light and a dark background.
COLOURS = {
    "compute": "#A3B1C2",
    "overlap": "#5B6B82",
    "communicate": "#A8336F",
    "tp": "#E69F00",
    "pp": "#009E73",
    "dp": "#0072B2",
    "ep": "#CC79A7",
    "cp": "#D55E00",
    "other": "#F0E442",
    "unknown": "#7A4FC9",
    "graph": "#56B4E9",
    "empty": "#DDE2E9",
}

# The colour of each class of kernel: blue for arithmetic, and warm for the memory-bound.
CLASS_COLOURS = {
    "gemm": "#3A4A9C",
    "attention": "#4B8FD5",
    "convolution": "#A5D0F0",
    "norm": "#B5651D",
    "elementwise": "#E69F00",
    "reduction": "#F3D48A",
    "copy": "#CC79A7",
    "optimizer": "#009E73",
    "other": "#A3B1C2",
}

# The colour of each cause of Empty. What the host causes is warm.
IDLE_COLOURS = {
    "host": "#D55E00",
    "sync": "#A8336F",
    "launch": "#F3C48A",
    "copy": "#0072B2",
    "event": "#009E73",
    "queued": "#A3B1C2",
    "held": "#5B6B82",
    "earlier": "#56B4E9",
    "unknown": "#7A4FC9",
}

# The colour of each part of the critical path, which subdivides what is empty time elsewhere.
PATH_COLOURS = COLOURS | {
    "host": "#A8336F",
    "copy": "#94704A",
    "latency": "#F3C48A",
    "unexplained": "#5B6B82",
}

UNKNOWN = "unknown"


class Numeric(str):
    """The heading of a column of numbers, which is aligned to the right."""


class Cell(str):
    """A table cell's text, with more that the page and the notebook can use.

    The terminal shows the text alone, and a notebook has no links.
    """

    __slots__ = ("full", "link", "value")

    full: Sequence[str]  # the lines that a click opens
    link: str  # to a place within the page
    value: float | None  # the number before it was rounded, by which the page sorts

    def __new__(
        cls, text: str, full: Sequence[str] = (), link: str = "", value: float | None = None
    ) -> "Cell":
        """Make a cell. If `text` is a cell itself, its value is kept."""
        cell = super().__new__(cls, text)
        cell.full = [full] if full and isinstance(full, str) else full
        cell.link = link
        cell.value = text.value if value is None and isinstance(text, Cell) else value
        return cell


class Paging(NamedTuple):
    """The paging of a long table. The page offers all its rows; other media show the first."""

    first: int  # how many rows are shown at first
    file: str  # the bundle's file that has all rows
    rows_there: int = 0  # how many rows that file has, if the sheet has fewer


class Sheet(NamedTuple):
    """A table. Without rows, only its remark is shown."""

    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    remark: str = ""  # left out in the terminal
    colours: Sequence[str] = ()  # for each row, a key of PATH_COLOURS
    indents: Sequence[int] = ()  # if the first rows are a tree, their depths
    paging: Paging | None = None

    @property
    def first_rows(self) -> Sequence[Sequence[str]]:
        """The rows that are shown before the reader pages on."""
        return self.rows[: self.paging.first] if self.paging else self.rows


class Note(NamedTuple):
    """Small print: what figures rest on, or why something cannot be shown."""

    text: str


class Paragraph(NamedTuple):
    """Ordinary text. An empty one is a blank line."""

    text: str = ""
    lead: str = ""  # stands before its first line


class Headline(NamedTuple):
    """The main facts of a run, each under its name."""

    facts: dict[str, str]


class Card(NamedTuple):
    """One finding, worded for display."""

    kind: str
    cost: str
    text: str
    gain: str = ""  # the step before and after the fix, or the ceiling on its gain
    scenario: str = ""  # the change for which that gain is predicted; left out in the terminal
    remedy: str = ""
    setting: str = ""  # what to type
    where: str = ""  # the rank and time at which it can be seen; left out in the terminal
    link: str = ""  # to that rank and time on the page's timeline
    query: str = ""  # the SQL that shows its evidence; left out in the terminal

    @property
    def advice(self) -> str:
        """The remedy with its setting, as plain text."""
        return f"{self.remedy.removesuffix('.')}: {self.setting}" if self.setting else self.remedy


class Findings(NamedTuple):
    """A numbered list of findings, the most important first."""

    cards: Sequence[Card]
    most_in_short: int | None = None  # if set, a terminal shows only so many, in three lines each


class Verdicts(NamedTuple):
    """The highlighted sentences that say how compared runs differ."""

    texts: Sequence[str]


class Warnings(NamedTuple):
    """A list of warnings. A medium that cannot show them all names the file that has the rest."""

    notices: Sequence[Notice]
    file: str
    most_in_full: int = 6  # in a terminal


View = Figure | Sheet | Note | Paragraph | Headline | Findings | Verdicts | Warnings


def is_view(thing: object) -> bool:
    """Say whether something is a view. A dict only is if it has the keys of a Plotly figure."""
    if isinstance(thing, dict):
        return thing.keys() >= {"data", "layout"}
    return isinstance(thing, get_args(View)[1:])


def is_blank(view: View) -> bool:
    """Say whether a view shows nothing at all."""
    match view:
        case Sheet():
            return not (view.rows or view.remark)
        case Warnings():
            return not view.notices
    return False


def is_an_excuse(view: View) -> bool:
    """Say whether a view is small print at most, such as why something cannot be shown."""
    return isinstance(view, Note) or (isinstance(view, Sheet) and not view.rows)


def flatten(shown: Sequence[View | list[View]]) -> list[View]:
    """Join single views and lists of views into one list, without the blank ones."""
    views = [view for item in shown for view in (item if isinstance(item, list) else [item])]
    return [view for view in views if not is_blank(view)]
