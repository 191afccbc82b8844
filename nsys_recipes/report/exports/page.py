"""report.html: all sections as one page that needs no network."""

import importlib.util
from pathlib import Path

from markupsafe import Markup

from ...common.errors import RecipeError
from ...common.version import VERSION
from ..html import as_html, asset, templates
from ..sections import Shown


def plotly_js() -> Path:
    """Found without importing plotly, which takes longer than making the page."""
    spec = importlib.util.find_spec("plotly")
    if spec is None or spec.origin is None:
        raise RecipeError("this Python lacks plotly, which draws the figures: pip install plotly")
    return Path(spec.origin).parent / "package_data" / "plotly.min.js"


def write_page(path: Path, title: str, subtitle: str, sections: list[Shown]) -> None:
    """The figures go in as one list of JSON, which assets/page.js draws."""
    pieces = (
        templates()
        .get_template("page.html")
        .generate(
            title=title,
            subtitle=subtitle,
            sections=sections,
            figures=[view for shown in sections for view in shown.views if isinstance(view, dict)],
            version=VERSION,
            plotly_js=Markup(plotly_js().read_text("utf-8")),
            asset=asset,
            as_html=as_html,
        )
    )
    with path.open("w", encoding="utf-8") as file:
        file.writelines(pieces)
