"""Views as HTML, for the page and the notebook. The templates escape all text by themselves."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from ..common.text import printable, shorten
from .elements import PATH_COLOURS, Cell, Numeric, Sheet, View

ASSETS = Path(__file__).resolve().parent / "assets"

# In characters. A cell up to the first length is not wrapped. A name longer than the second, or
# prose longer than the third, is cut and opens on a click.
LONGEST_UNWRAPPED = 16
_LONGEST_NAME = 56
_LONGEST_PROSE = 200

# Text with any of these is a name, however many spaces it has.
_OF_A_NAME = re.compile(rf"::|<|\S{{{_LONGEST_NAME}}}")

_RULE = re.compile(r"^\.([\w-]+) \{(.*?)\}", re.MULTILINE | re.DOTALL)
_TAG_WITH_CLASSES = re.compile(r'(<\w+ class="([^"]*)")(?: style="([^"]*)")?')


class Folded(NamedTuple):
    """A table's cell as it is shown."""

    text: str
    full: Sequence[str]  # the lines that a click opens, if any
    link: str


def folded(cell: str) -> Folded:
    """Shorten a long cell, keeping its full text, so that it cannot push numbers out of view."""
    text = cell.strip()
    full, link = (cell.full, cell.link) if isinstance(cell, Cell) else ((), "")
    if len(text) > _LONGEST_NAME and (len(text) > _LONGEST_PROSE or _OF_A_NAME.search(text)):
        width = _LONGEST_NAME if _OF_A_NAME.search(text) else _LONGEST_PROSE
        return Folded(shorten(text, width), full or [text], link)
    return Folded(text, () if list(full) == [text] else full, link)


def _rest(sheet: Sheet, on_page: bool) -> str:
    """Say which file has the rows that this medium does not show. Empty if it shows all."""
    if sheet.paging is None:
        return ""
    shown = len(sheet.rows if on_page else sheet.first_rows)
    count = max(sheet.paging.rows_there, len(sheet.rows))
    return f"{shown:,} of {count:,} rows; all are in {sheet.paging.file}." if shown < count else ""


def _without_control_characters(value: object) -> object:
    return value if isinstance(value, Markup) else printable(value)


@cache
def templates(folder: Path = ASSETS) -> jinja2.Environment:
    """Return the Jinja environment for the HTML templates in a folder."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        autoescape=True,
        finalize=_without_control_characters,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,  # they are rendered too seldom for that to pay
    )
    environment.globals["colours"] = PATH_COLOURS
    environment.filters |= {
        "folded": folded,
        "heading": lambda text: shorten(text.strip(), _LONGEST_NAME),
        "wrapping": lambda text: "nr-whole" if len(text) <= LONGEST_UNWRAPPED else "nr-long",
        "rest": _rest,
    }
    environment.tests["numeric"] = lambda heading: isinstance(heading, Numeric)
    return environment


@cache
def asset(name: str, folder: Path = ASSETS) -> Markup:
    """Read one of our own style sheets or scripts, to be put into a page as it is."""
    return Markup((folder / name).read_text("utf-8"))


def as_html(view: View, on_page: bool = True) -> Markup:
    """Render any view but a figure as HTML, by the macro in views.html named after its type."""
    macros: Any = templates().get_template("views.html").module
    return Markup(macros.frame(getattr(macros, type(view).__name__)(view, on_page).strip()))


@cache
def _style_of(classes: str) -> str:
    """Join those classes' declarations in views.css. Of two for one property, the later counts."""
    rules = _RULE.findall(str(asset("views.css")))
    bodies = "".join(body for name, body in rules if name in classes.split())
    declared = dict(re.findall(r"([\w-]+): (.*?);", bodies))
    return "".join(f"{name}:{value};" for name, value in declared.items())


def _with_styles_inline(html: str) -> str:
    """Copy each tag's classes into its `style`. All text is escaped, so only our own tags match."""
    return _TAG_WITH_CLASSES.sub(
        lambda tag: f'{tag[1]} style="{_style_of(tag[2])}{tag[3] or ""}"', html
    )


def mime_bundle(view: View) -> dict[str, Any]:
    """Render a view as a notebook's output, which looks right even if that is not trusted."""
    if isinstance(view, dict):
        return {
            "application/vnd.plotly.v1+json": view,
            "text/plain": "A Plotly figure. Jupyter needs the package plotly to draw it.",
        }
    return {"text/html": _with_styles_inline(str(as_html(view, on_page=False)))}
