"""report.html: all sections as one page that needs no network.

The first rows of each table stand in it as HTML. All else is packed, and `page_assets` draws it.
"""

import base64
import html
import importlib.util
import math
import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from markupsafe import Markup

from ...bundle.drawing import packed
from ...bundle.outcome import Outcome, RunData
from ...bundle.tables import OVERVIEW
from ...common.errors import RecipeError
from ...common.text import printable
from ...common.version import VERSION
from ..elements import COLOURS, PATH_COLOURS, Cell, Figure, Sheet
from ..figures.style import PALEST, TEXT_COLOUR, TITLE_HEIGHT
from ..html import LONGEST_UNWRAPPED, as_html, asset, folded, templates
from ..sections import Shown
from .page_timeline import details, overview

_ASSETS = Path(__file__).resolve().parent / "page_assets"


class Heading(NamedTuple):
    """The text that stands above the page's sections."""

    title: str
    subtitle: str
    tab: str  # the browser's title for the page, which tells it from other runs' pages
    preface: Sequence[str]  # paragraphs


def plotly_js() -> Path:
    """Find plotly.min.js without importing plotly, which takes longer than making the page."""
    spec = importlib.util.find_spec("plotly")
    if spec is None or spec.origin is None:
        raise RecipeError("this Python lacks plotly, which draws the figures: pip install plotly")
    return Path(spec.origin).parent / "package_data" / "plotly.min.js"


def _as_text(data: bytes) -> Markup:
    return Markup(base64.b64encode(data).decode())


def _cell(cell: str) -> str | dict[str, Any]:
    """Encode a cell for tables.js: as its text, or as an object if there is more to it."""
    text, full, link = folded(cell)
    more: dict[str, Any] = {}
    if full:
        more["full"] = list(map(printable, full))
    if link:
        more["link"] = link
    if isinstance(cell, Cell) and cell.value is not None and math.isfinite(cell.value):
        more["value"] = float(cell.value)
    return {"text": printable(text), **more} if more else printable(text)


def _choice(button: dict[str, Any], caption: str) -> dict[str, Any]:
    """Encode what a figure's button shows: traces, changes to the layout, and a caption."""
    to_traces, to_layout = button["args"]
    changes = dict(to_layout)
    own_caption = html.unescape(changes.pop("title.text", ""))
    return {"visible": to_traces["visible"], "changes": changes, "caption": own_caption or caption}


class _Group(NamedTuple):
    """The sections that answer one question, each with the ID that links to it."""

    question: str
    sections: list[tuple[str, Shown]]


def _anchor(shown: Shown) -> str:
    return "section-" + "-".join(re.findall(r"\w+", shown.section.title.lower()))


def _groups(sections: list[Shown]) -> list[_Group]:
    return [
        _Group(question, [(_anchor(shown), shown) for shown in own])
        for question, own in groupby(sections, lambda shown: shown.section.group)
    ]


class _Contents:
    """The page's figures and tables, collected while the template lays them out."""

    def __init__(self) -> None:
        self._figures: list[Figure] = []
        self._tables: list[dict[str, Any]] = []

    def add_figure(self, figure: Figure) -> dict[str, Any]:
        """Add a figure, and return what the template needs to frame it.

        Its title and buttons become the page's own, which can wrap on a narrow screen.
        """
        layout = dict(figure["layout"])
        caption = html.unescape(layout.pop("title")["text"])
        (menu,) = layout.pop("updatemenus", [{"buttons": [], "active": 0}])
        layout["height"] -= TITLE_HEIGHT
        layout["margin"] = layout["margin"] | {"t": layout["margin"]["t"] - TITLE_HEIGHT}
        choices = [_choice(button, caption) for button in menu["buttons"]]
        self._figures.append({"data": figure["data"], "layout": layout, "choices": choices})
        return {
            "number": len(self._figures) - 1,
            "height": layout["height"],
            "caption": caption,
            "buttons": [html.unescape(button["label"]) for button in menu["buttons"]],
            "active": menu["active"],
        }

    def add_table(self, sheet: Sheet) -> int:
        """Add a table with all its rows, and return its number."""
        table = {
            "rows": [list(map(_cell, row)) for row in sheet.rows],
            "colours": [PATH_COLOURS[name] for name in sheet.colours],
            "indents": list(sheet.indents),
            "pageSize": len(sheet.first_rows),
            "longestUnwrapped": LONGEST_UNWRAPPED,
        }
        self._tables.append(table)
        return len(self._tables) - 1

    def packed(self) -> Markup:
        """Pack all that was added, and the colours in the figures that a theme replaces."""
        themed = {"ink": TEXT_COLOUR, "palest": PALEST, "empty": COLOURS["empty"]}
        contents = {"figures": self._figures, "tables": self._tables, "themed": themed}
        return _as_text(packed(contents))


def write_page(path: Path, heading: Heading, outcome: Outcome, sections: list[Shown]) -> None:
    """Write the page. A run's has a timeline, unless it comes from a bundle of 0.1 or 0.2."""
    timeline = None
    if isinstance(outcome, RunData) and OVERVIEW in outcome.tables:
        timeline = {
            "overview": _as_text(overview(outcome)),
            "details": {rank: _as_text(detail) for rank, detail in details(outcome).items()},
        }
    pieces = (
        templates(_ASSETS)
        .get_template("page.html")
        .generate(
            **heading._asdict(),
            groups=_groups(sections),
            contents=_Contents(),
            timeline=timeline,
            version=VERSION,
            plotly_js=Markup(plotly_js().read_text("utf-8")),
            views_css=asset("views.css"),
            asset=lambda name: asset(name, _ASSETS),
            as_html=as_html,
            has_rows=lambda view: isinstance(view, Sheet) and bool(view.rows),
        )
    )
    with path.open("w", encoding="utf-8") as file:
        file.writelines(pieces)
