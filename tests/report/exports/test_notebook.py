import json
import re
import shutil
from pathlib import Path

import nbformat
import pytest
from helpers import DEMO, NOTEBOOKS, TRACE, analyze, outputs
from nbclient import NotebookClient

PLOTLY = "application/vnd.plotly.v1+json"


def execute(path, edit=lambda source: source):
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:
        cell.source = edit(cell.source)
    notebook.cells.insert(
        0, nbformat.v4.new_code_cell("import sys; sys.modules['nsys_recipes'] = None")
    )
    NotebookClient(notebook, resources={"metadata": {"path": Path(path).parent}}).execute()
    return notebook


def pies(notebook):
    traces = [trace for data in outputs(notebook) for trace in data.get(PLOTLY, {}).get("data", [])]
    return [
        dict(zip(trace["labels"], trace["values"])) for trace in traces if trace["type"] == "pie"
    ]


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
    assert outputs(execute(moved / NOTEBOOKS[recipe])) == outputs(rendered)


def test_editing_the_stream_lists_redraws_the_pies_exactly(bundles):
    def edit(source):
        source = re.sub(r"^PP_ID = \[28\]", "PP_ID = []", source, flags=re.MULTILINE)
        return source.replace("CP_ID = []", "CP_ID = [28]").replace("EP_ID = []", 'EP_ID = ["3:7"]')

    edited = pies(execute(Path(shutil.copytree(bundles / TRACE, "moved"), "trace.ipynb"), edit))
    analyze(DEMO, cp_streams=28, ep_streams="3:7", subtimerange="1-2.5,2-4", output="flagged")
    assert len(edited) == 3 and {"CP", "EP"} < edited[0].keys()
    assert edited == pies(nbformat.read("flagged/trace.ipynb", 4))
