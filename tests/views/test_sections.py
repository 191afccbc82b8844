"""One entry in the list of sections reaches the terminal, the page and the notebook."""

from pathlib import Path

import nbformat
from helpers import ONE, PACE, TRACE, export

from nsys_recipes.views import sections, sheets
from nsys_recipes.views.elements import Numeric, Sheet


def test_a_new_section_is_shown_in_every_medium(command, monkeypatch):
    def census(run):
        return Sheet(["What", Numeric("Count")], [["<ranks>", str(len(run.ranks))]])

    section = sections.Section("A & B", (TRACE,), (census,), "Counted.", terminal=(census,))
    monkeypatch.setattr(sheets, "census", census, raising=False)
    monkeypatch.setattr(sections, "SECTIONS", (*sections.SECTIONS, section))
    path = export("r", ONE)

    assert "<ranks>      1" in command(TRACE, "--input", path, "--output", "out").out
    page = Path("out/report.html").read_text()
    assert "<h3>A &amp; B</h3>" in page and "&lt;ranks&gt;" in page
    *_, heading, cell, _, _, _ = nbformat.read("out/trace.ipynb", 4).cells
    assert heading.source.startswith("## A & B\n\nCounted.")
    assert "sheets.census(result)" in cell.source
    assert "&lt;ranks&gt;" in cell.outputs[0]["data"]["text/html"]
    assert "<ranks>" not in command(PACE, "--input", path).out
