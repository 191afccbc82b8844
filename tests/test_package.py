import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from helpers import ALL_REDUCE, DEMO, GEMM, OLD_REPORT, ROOT, TRACE, analyze, export, summary
from nbclient import NotebookClient

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job
from nsys_recipes import load

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual(page):
    """Its links resolve, and its commands and examples run, with the demo as their reports."""
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", text):
        headings = (
            re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            if anchor
            else []
        )
        assert (page.parent / target).exists() and anchor in [
            "",
            *(h.lower().replace(" ", "-") for h in headings),
        ]
    for name in ("reports", "before", "after"):
        Path(name).symlink_to(DEMO)
    Path("install.py").write_text(
        f"import runpy; runpy.run_path({str(ROOT / 'install.py')!r}, run_name='__main__')"
    )
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if named := re.match(r"# (\w+\.py)\n", block):
            Path(named[1]).write_text(block)
        elif language == "python" and "nsys_recipes" in block:
            subprocess.run([sys.executable, "-c", block], check=True)
        for line in block.splitlines():
            if line.startswith(("nsys-recipes ", "python install.py")):
                subprocess.run(["bash", "-c", line], check=True)


def test_the_worked_example():
    kernels = [(GEMM, 0, 4), (GEMM, 9, 10), (ALL_REDUCE, 2, 7, 20), (ALL_REDUCE, 5, 8, 21)]
    row = analyze(export("r", kernels), dp_streams=20, tp_streams=21).ranks.iloc[0]
    head, values = re.findall(
        r"^\| (?:ms )?\| (.*) \|$", (ROOT / "docs/definitions.md").read_text(), re.MULTILINE
    )
    assert [
        str(row[name.lower().replace(" ", "_") + "_ns"]) for name in head.split(" | ")
    ] == values.split(" | ")


def test_the_example_notebook_is_executed_and_runs():
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", 4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    NotebookClient(notebook).execute()
    assert "Rank 5 holds up the job" in nbformat.writes(notebook)


@pytest.mark.parametrize("healthy", [False, True], ids=["one rank", "a healthy job"])
def test_the_example_notebook_runs_without_a_straggler(healthy, tmp_path):
    write_job(Job(dp=2 if healthy else 1, layers=1), tmp_path / "reports")
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", 4)
    for cell in notebook.cells:
        cell.source = re.sub(r"(?m)^reports = .*", "reports = 'reports'", cell.source)
    NotebookClient(notebook).execute()
    assert "holds up the job" not in nbformat.writes(notebook)


def test_installed_from_a_git_url(tmp_path, newest_nsys, monkeypatch):
    if not os.environ.get("NSYS_RECIPES_TEST_INSTALL"):
        pytest.skip("set NSYS_RECIPES_TEST_INSTALL to install with pip")
    subprocess.run([sys.executable, "-m", "venv", "env"], check=True)
    subprocess.run(["env/bin/pip", "install", "-q", f"git+{ROOT.as_uri()}", "psutil"], check=True)
    monkeypatch.setenv("PATH", f"{tmp_path}/env/bin:/usr/bin:/bin")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("NSYS_RECIPE_PATH", str(tmp_path / "nsys-recipes/recipes"))
    assert list(Path("env").glob("lib/*/site-packages/nsys_recipes/py.typed"))
    for _ in range(2):
        subprocess.run(["nsys-recipes", "demo", "--output", "d"], check=True)
    assert [load(path).stragglers[0]["rank"] for path in Path("d").iterdir()] == [5, 5]
    subprocess.run(["nsys-recipes", "install", "--user"], check=True)
    flags = [TRACE, "--input", OLD_REPORT, "--nsys-path", newest_nsys, "--output"]
    subprocess.run(["nsys-recipes", *flags, "alone"], check=True)
    subprocess.run(["env/bin/pip", "uninstall", "-qy", "nsys-recipes"], check=True)
    subprocess.run([newest_nsys, "recipe", *flags, "hosted"], check=True)
    assert summary("alone") == summary("hosted")
    shutil.rmtree("env")


def test_no_conditional_expression_holds_another():
    """ruff has no rule for that."""
    folders = ("nsys_recipes", "lib", "benchmarks", "examples", "docs")
    nested = [
        f"{path}:{node.lineno}"
        for folder in folders
        for path in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.IfExp)
        and sum(isinstance(inner, ast.IfExp) for inner in ast.walk(node)) > 1
    ]
    assert nested == []
