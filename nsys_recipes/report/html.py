"""Views as HTML, for the page and the notebook. The templates escape all text by themselves."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from ..common.text import printable, shorten
from .views import PATH_COLOURS, Numeric, View

ASSETS = Path(__file__).resolve().parent / "assets"


def _without_control_characters(value: object) -> object:
    return value if isinstance(value, Markup) else printable(value)


@cache
def templates() -> jinja2.Environment:
    """Those in `assets`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        finalize=_without_control_characters,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,  # they are rendered too seldom for that to pay
    )
    environment.globals["colours"] = PATH_COLOURS
    environment.filters["shorten"] = shorten
    environment.tests["numeric"] = lambda heading: isinstance(heading, Numeric)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


@cache
def asset(name: str) -> Markup:
    """One of our own style sheets or scripts, to be put into a page as it is."""
    return Markup((ASSETS / name).read_text("utf-8"))


def as_html(view: View) -> Markup:
    """Any view but a figure. views.html has a macro with the name of each type."""
    macros: Any = templates().get_template("views.html").module
    content = getattr(macros, type(view).__name__)(view).strip()
    return Markup(macros.frame(content)) if content else Markup()


def mime_bundle(view: View) -> dict[str, Any]:
    """A view as a notebook's output."""
    if isinstance(view, dict):
        return {
            "application/vnd.plotly.v1+json": view,
            "text/plain": "A Plotly figure; report.html shows it too.",
        }
    return {
        "text/html": str(Markup("<style>{}</style>{}").format(asset("views.css"), as_html(view)))
    }
