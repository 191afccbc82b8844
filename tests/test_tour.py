"""examples/tour.ipynb runs on its own example, and on whatever capture a user puts in its place."""

import re

import nbformat
import pytest
from helpers import GEMM, ROOT, SERVING, export
from nbclient import NotebookClient

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job

TOUR = ROOT / "examples/tour.ipynb"


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def words(cell):
    """What a cell's tables and sentences say, without their markup."""
    html = " ".join(output.get("data", {}).get("text/html", "") for output in cell.outputs)
    return re.sub(r"<style.*?</style>|<[^>]*>", " ", html, flags=re.DOTALL).split()


def test_it_is_stored_with_outputs_and_names_pages_that_exist():
    cells = code_cells(nbformat.read(TOUR, 4))
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    text = TOUR.read_text("utf-8")
    assert "Rank 5 holds up the job" in text and "/tmp/" not in text
    pages = re.findall(r"docs/[\w-]+\.md", text)
    assert pages and [page for page in pages if not (ROOT / page).exists()] == []


@pytest.mark.slow
def test_it_leads_from_the_finding_to_the_rerun():
    notebook = nbformat.read(TOUR, 4)
    NotebookClient(notebook, resources={"metadata": {"path": TOUR.parent}}).execute()
    text = " ".join(word for cell in code_cells(notebook) for word in words(cell))
    assert re.search("Rank 5 holds up the job.* What if .* Plan .* Gone: Straggler at rank 5", text)


@pytest.mark.slow
def test_it_runs_on_any_capture(tmp_path):
    jobs = {
        "two steps": Job(pp=2, dp=2, layers=1, steps=2),
        "one step": Job(dp=2, layers=1, steps=1),
        "one rank": Job(layers=1),
        "healthy": Job(dp=2, layers=1),
    }
    for name, job in jobs.items():
        write_job(job, tmp_path / name)
    no_steps = export("no_steps", [(GEMM, 0, 10), (GEMM, 20, 30)])
    captures = [*jobs, no_steps, SERVING / "base_nsys", SERVING / "tp2_graph_kineto"]

    cells = [
        nbformat.v4.new_code_cell(
            re.sub(r"(?m)^reports = .*", f"reports = {str(capture)!r}", cell.source)
        )
        for capture in captures
        for cell in code_cells(nbformat.read(TOUR, 4))
    ]
    notebook = nbformat.v4.new_notebook(cells=cells)
    NotebookClient(notebook).execute()
    comparisons = [words(cell) for cell in cells if "nsys_recipes.compare(" in cell.source]
    assert len(comparisons) == len(captures) and all("against" in each for each in comparisons)
    assert "holds up the job" not in nbformat.writes(notebook)
