"""report.html: the rendered notebook as one offline page."""

import importlib.util
import json
import re
from pathlib import Path

from .. import __version__
from ..common.errors import RecipeError
from ..common.text import markup_safe
from .notebook import Cell
from .panels import CSS
from .style import Figure
from .views import as_html

_PAGE_CSS = """
body{margin:0;background:#F3F5F8;color:#1F2937;font:14px/1.5 Inter,system-ui,sans-serif;
  font-variant-ligatures:none}
header{background:#172033;color:#fff}header div,main,footer{max-width:1120px;margin:0 auto;padding:0 20px}
header div{padding:22px 20px 16px}h1{font-size:24px;font-weight:600;margin:0}
header p{margin:2px 0 10px;color:#B7C0D1;overflow-wrap:anywhere}
nav a{color:#DCE3F0;text-decoration:none;margin-right:18px;font-size:13px;white-space:nowrap;display:inline-block}
nav a:hover{text-decoration:underline}
section{background:#fff;border:1px solid #E1E5EB;border-radius:10px;padding:18px 24px;margin:16px 0}
h2{font-size:17px;font-weight:600;margin:0 0 2px}section>p{color:#5B6472;margin:0 0 10px}
footer{color:#5B6472;font-size:12px;padding-bottom:28px}
"""
_DRAW = """
for (const [i, figure] of JSON.parse(document.getElementById("figures").textContent).entries())
  Plotly.newPlot("figure-" + i, figure.data, figure.layout, {responsive: true, displaylogo: false,
    modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
    displayModeBar: figure.layout.updatemenus || figure.data[0]?.type == "pie" ? false : "hover"});
"""
_POLICY = "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; img-src data: blob:"


def plotly_js() -> Path:
    """Found without importing plotly, which takes longer than drawing the page."""
    spec = importlib.util.find_spec("plotly")
    if spec is None or spec.origin is None:
        raise RecipeError("this Python lacks plotly, which draws the figures: pip install plotly")
    return Path(spec.origin).parent / "package_data" / "plotly.min.js"


def render(cells: list[Cell], subtitle: str) -> str:
    """A Markdown cell of a heading and a paragraph opens a section, which gets the outputs that follow."""
    title = ""
    figures: list[Figure] = []
    sections: list[list[str]] = []
    for content, shown in cells:
        if content["cell_type"] == "markdown" and (found := re.match(r"(##?) (.*)\n*(.*)", "".join(content["source"]))):
            if found[1] == "#":
                title = markup_safe(found[2])
            else:
                sections.append([markup_safe(found[2]), f"<p>{markup_safe(found[3])}</p>" if found[3] else ""])
        for view in shown:
            if isinstance(view, dict):
                sections[-1].append(
                    f'<div id="figure-{len(figures)}" style="height:{view["layout"]["height"]}px"></div>'
                )
                figures.append(view)
            else:
                sections[-1].append(as_html(view))
    links = "".join(f'<a href="#section-{i}">{name}</a>' for i, (name, *_) in enumerate(sections))
    body = "".join(
        f'<section id="section-{i}"><h2>{name}</h2>{"".join(rest)}</section>'
        for i, (name, *rest) in enumerate(sections)
    )
    data = json.dumps(figures, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width,initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{title}</title><style>{_PAGE_CSS}{CSS}</style>"
        f"<header><div><h1>{title}</h1><p>{markup_safe(subtitle)}</p><nav>{links}</nav></div></header>"
        f"<main>{body}</main><footer>nsys-recipes {__version__}</footer>"
        f'<script type="application/json" id="figures">{data}</script>'
        f"<script>{plotly_js().read_text('utf-8')}</script><script>{_DRAW}</script></html>"
    )
