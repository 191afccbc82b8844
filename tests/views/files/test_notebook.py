import html
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from helpers import COMPARE, NOTEBOOKS, PACE, SAMPLE, TRACE, analyze, outputs
from nbclient import NotebookClient

from nsys_recipes import load
from nsys_recipes.views import sections

PLOTLY = "application/vnd.plotly.v1+json"


def execute(path, edit=lambda source: source, more=(), **settings):
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:
        cell.source = edit(cell.source)
    notebook.cells += map(nbformat.v4.new_code_cell, more)
    notebook.cells.insert(
        0, nbformat.v4.new_code_cell("import sys; sys.modules['nsys_recipes'] = None")
    )
    place = {"metadata": {"path": Path(path).parent}}
    NotebookClient(notebook, resources=place, **settings).execute()
    return notebook


def hints(notebook):
    """Each call that the notebook's text and outputs suggest."""
    texts = [cell.source for cell in notebook.cells if cell.cell_type == "markdown"]
    texts += [html.unescape(data.get("text/html", "")) for data in outputs(notebook)]
    call = r"""result\.\w+\((?:"[^"]*"|'[^']*')?\)"""
    return list(dict.fromkeys(re.findall(call, "\n".join(texts))))


def pies(notebook):
    traces = [trace for data in outputs(notebook) for trace in data.get(PLOTLY, {}).get("data", [])]
    return [
        dict(zip(trace["labels"], trace["values"])) for trace in traces if trace["type"] == "pie"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("recipe", NOTEBOOKS)
def test_a_moved_notebook_reruns_to_the_same_outputs(recipe, bundles):
    moved = Path(shutil.copytree(bundles / recipe, "moved"))
    described = json.loads((moved / f"{recipe}.nsys-analysis").read_text())
    assert (
        described["Outputs"] == {NOTEBOOKS[recipe]: "Notebook"}
        and described["RecipeName"] == recipe
    )
    assert {"DisplayName", "StartTime", "EndTime", "Options"} < described.keys()
    rendered = nbformat.read(moved / NOTEBOOKS[recipe], 4)
    nbformat.validate(rendered)
    assert sum(PLOTLY in data for data in outputs(rendered)) >= 3
    typed = hints(rendered)
    rerun = execute(moved / NOTEBOOKS[recipe], more=typed)
    answers = dict(zip(typed, rerun.cells[-len(typed) :]))
    del rerun.cells[-len(typed) :]
    assert outputs(rerun) == outputs(rendered)

    called = {re.match(r"result\.(\w+)", hint)[1] for hint in typed}
    assert called == {"query", "figure"} | (set() if recipe == COMPARE else {"what_if", "plan"})
    for hint, cell in answers.items():
        assert "figure" in hint or "<table" in cell.outputs[0].data["text/html"], hint


@pytest.mark.parametrize("recipe", NOTEBOOKS)
def test_sections_stand_under_their_groups_heading(recipe, bundles):
    expected = []
    for section, _ in sections.in_full(load(bundles / recipe), recipe):
        if section.group and f"## {section.group}" not in expected:
            expected.append(f"## {section.group}")
        expected.append(f"{'###' if section.group else '##'} {section.title}")
    cells = nbformat.read(bundles / recipe / NOTEBOOKS[recipe], 4).cells
    text = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert re.findall(r"(?m)^##+ .*", text) == [*expected, "## Your own analysis"]


@pytest.mark.parametrize("recipe", [TRACE, PACE])
def test_a_cell_draws_the_pipeline_chart(recipe, bundles):
    cells = nbformat.read(bundles / recipe / NOTEBOOKS[recipe], 4).cells
    (cell,) = (cell for cell in cells if "figures.pipeline(result)" in cell.source)
    (chart,) = (output.data[PLOTLY] for output in cell.outputs if PLOTLY in output.data)
    assert {trace["name"] for trace in chart["data"]} == {"Forward", "Backward"}


def below_the_lists(notebook):
    """The heading and the outputs of each section after the one with the lists of streams."""
    cells = notebook.cells
    first = next(at for at, cell in enumerate(cells) if "relabel(result" in cell.source) + 1
    for heading, code in zip(cells[first::2], cells[first + 1 :: 2]):
        if heading.source.startswith("## Your own"):
            return
        yield heading.source, [output.data for output in code.outputs]


@pytest.mark.slow
def test_editing_the_stream_lists_redraws_the_pies_exactly(bundles):
    def edit(source):
        source = re.sub(r"^PP_ID = \[28\]", "PP_ID = []", source, flags=re.MULTILINE)
        return source.replace("CP_ID = []", "CP_ID = [28]").replace("EP_ID = []", 'EP_ID = ["3:7"]')

    notebook = execute(Path(shutil.copytree(bundles / TRACE, "moved"), "trace.ipynb"), edit)
    edited = pies(notebook)
    analyze(SAMPLE, cp_streams=28, ep_streams="3:7", subtimerange="1-2.5,2-4", output="flagged")
    assert len(edited) >= 3 and {"CP", "EP"} < edited[0].keys()
    flagged = nbformat.read("flagged/trace.ipynb", 4)
    assert edited == pies(flagged)

    (cell,) = (cell for cell in notebook.cells if "relabel(result" in cell.source)
    shown = "".join(output.data.get("text/html", "") for output in cell.outputs)
    assert "only this section follows" in shown and "Waiting" in shown
    assert not re.search(r">\s*PP\s*<", shown) and re.search(r">\s*CP\s*<", shown)

    own, others = (dict(below_the_lists(each)) for each in (notebook, flagged))
    stale = [heading for heading in own.keys() & others if own[heading] != others[heading]]
    assert stale and all("keeps the roles of the analysis" in heading for heading in stale)


@pytest.mark.slow
def test_a_notebooks_result_can_be_compared_by_the_library(bundles):
    script = f"""
import nsys_recipes, nsys_view
result, other = nsys_view.load("."), nsys_view.load({str(bundles / PACE)!r})
print(len(nsys_recipes.compare(result, other).runs), nsys_recipes.analyze(other).layout["tp"])"""
    moved = shutil.copytree(bundles / TRACE, "moved")
    assert subprocess.check_output([sys.executable, "-c", script], cwd=moved).split() == [b"2"] * 2


@pytest.mark.slow
def test_a_users_own_cells(bundles):
    """A mistake in a list gets the flag's message, and `show` takes what pandas and Plotly make."""
    own = """import plotly.graph_objects as go
show(run.communicators[["ranks"]].assign(x="<b>"), go.Figure(go.Bar(y=[3, 4])), {"a": 1})"""

    def edit(source):
        return own if source.startswith("table = ") else source.replace("EP_ID = []", "EP_ID = 28")

    path = Path(shutil.copytree(bundles / TRACE, "moved"), "trace.ipynb")
    notebook = execute(path, edit, allow_errors=True)
    everything = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    (error,) = (output for output in everything if output.output_type == "error")
    (line,) = error.traceback
    assert line.startswith("Error: stream 28 is in both EP_ID and PP_ID.")
    table, figure, other = (output.data for output in notebook.cells[-1].outputs)
    assert "&lt;b&gt;" in table["text/html"] and "<b>" not in table["text/html"]
    assert figure[PLOTLY]["data"] == [{"type": "bar", "y": [3, 4]}]
    assert other["text/plain"] == "{'a': 1}"
    assert "result.collectives" in notebook.cells[-2].outputs[0].data["text/html"]
