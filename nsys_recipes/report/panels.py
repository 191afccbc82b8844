"""HTML for the notebook and the page. Everything that goes in is escaped here."""

from ..common.text import markup_safe, ms, shorten
from ..results.result import Comparison, Outcome, Result
from . import sheets
from .sheets import Sheet
from .style import COLOURS, Html, note

CSS = """
.nr{font:14px/1.5 Inter,system-ui,sans-serif;color:#1F2937;background:#fff;font-variant-ligatures:none}
.nr table{border-collapse:collapse;width:100%;font-size:13px;font-variant-numeric:tabular-nums;table-layout:auto}
.nr-scroll{overflow-x:auto;margin:10px 0 4px}
.nr table th,.nr table td{padding:6px 12px 6px 0;text-align:left;border-bottom:1px solid #ECEFF3;vertical-align:top}
.nr table th{color:#5B6472;font-weight:600;font-size:12px;border-bottom-color:#D5DAE1;vertical-align:bottom}
.nr table .nr-number{text-align:right}.nr table td.nr-number,.nr table td.nr-key{white-space:nowrap}
.nr-swatch{display:inline-block;width:10px;height:10px;border-radius:2px;margin-right:7px;box-shadow:0 0 0 1px #0002}
.nr .nr-note{color:#5B6472;font-size:12.5px;margin:6px 0}
.nr-tiles{display:flex;flex-wrap:wrap;gap:12px;margin:4px 0 10px}
.nr-tiles div{flex:1 1 auto;border:1px solid #E1E5EB;border-radius:8px;padding:10px 14px}
.nr-tiles span{display:block;color:#5B6472;font-size:12px}.nr-tiles b{font-size:19px;font-weight:600}
.nr-finding{display:flex;gap:16px;padding:10px 0 10px 14px;border-left:4px solid;margin:8px 0;font-size:14.5px}
.nr-finding>b{flex:0 0 92px;font-size:17px;font-weight:600;font-variant-numeric:tabular-nums}
.nr-finding small{display:block;color:#5B6472;font-size:12.5px}
.nr-warning{background:#FFF8E6;border-radius:6px;padding:8px 12px;margin:6px 0;font-size:13px;overflow-wrap:anywhere}
"""
_MOST_WARNINGS = 20


def table(sheet: Sheet) -> Html:
    def row(cells: list[str], tag: str, key: str | None = None) -> str:
        swatch = f'<span class="nr-swatch" style="background:{COLOURS[key]}"></span>' if key else ""
        markup = ""
        for i, (head, cell) in enumerate(zip(sheet.head, cells)):
            kind = "nr-number" if head.startswith(" ") else "nr-key" if len(cell) <= 16 else ""
            markup += f'<{tag} class="{kind}">{"" if i else swatch}{markup_safe(shorten(cell.strip(), 160))}</{tag}>'
        return f"<tr>{markup}</tr>"

    body = "".join(row(cells, "td", sheet.keys and sheet.keys[i] or None) for i, cells in enumerate(sheet.rows))
    grid = f'<div class="nr-scroll"><table>{row(sheet.head, "th")}{body}</table></div>' if body else ""
    return Html(grid + (note(sheet.remark) if sheet.remark else ""))


def headline(run: Result) -> Html:
    tiles = "".join(
        f"<div><span>{name}</span><b>{markup_safe(v)}</b></div>" for name, v in sheets.headline(run).items()
    )
    return Html(f'<div class="nr-tiles">{tiles}</div>{note(sheets.basis(run))}')


def findings(run: Result) -> Html:
    cards = [
        f'<div class="nr-finding" style="border-color:{COLOURS.get(f["kind"], "#B42318")}"><b>{ms(f["cost_ns"])}</b>'
        f"<div>{markup_safe(f['text'])}<small>{sheets.ceiling_text(run, f)}</small></div></div>"
        for f in run.findings
    ]
    return Html("".join(cards)) if cards else note("Nothing besides compute takes 1% of the time.")


def verdict(comparison: Comparison) -> Html:
    texts = [sheets.verdict_text(comparison, i) for i in range(1, min(len(comparison.runs), 6))]
    return Html(
        "".join(
            f'<div class="nr-finding" style="border-color:#5B6B82"><div>{markup_safe(t)}</div></div>' for t in texts
        )
    )


def warnings(outcome: Outcome) -> Html:
    found = outcome.warnings
    shown = [
        f'<div class="nr-warning"><b>{markup_safe(w["code"])}</b>: {markup_safe(w["message"])}</div>' for w in found
    ]
    rest = note(f"{len(found) - _MOST_WARNINGS} more are in {outcome.SUMMARY_FILE}.") if found[_MOST_WARNINGS:] else ""
    return Html("".join(shown[:_MOST_WARNINGS]) + rest)
