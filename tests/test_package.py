"""The package as a stranger meets it: the wheel, the manual's commands, the example and the terminal."""

import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from helpers import ALL_REDUCE, DEMO, GEMM, OLD_REPORT, ROOT, TRACE, analyze, export, summary
from nbclient import NotebookClient

from nsys_recipes import load
from nsys_recipes.options import RECIPES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual(page):
    """Its links resolve, and its commands and examples run, with the demo as every folder of reports."""
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", text):
        headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE) if anchor else []
        assert (page.parent / target).exists() and anchor in ["", *(h.lower().replace(" ", "-") for h in headings)]
    for name in ("reports", "before", "after"):
        Path(name).symlink_to(DEMO)
    Path("install.py").write_text(f"import runpy; runpy.run_path({str(ROOT / 'install.py')!r}, run_name='__main__')")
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
    head, values = re.findall(r"^\| (?:ms )?\| (.*) \|$", (ROOT / "docs/definitions.md").read_text(), re.MULTILINE)
    assert [str(row[name.lower().replace(" ", "_") + "_ns"]) for name in head.split(" | ")] == values.split(" | ")


def test_every_column_and_key_is_documented(demo):
    text = (ROOT / "docs/bundle.md").read_text()
    names = {*demo.summary, *demo.stragglers[0], *demo.TABLES, *(c for t in demo.TABLES for c in demo.tables[t])}
    names = {re.sub("^(tp|pp|dp|ep|cp|other|unknown)_", "ROLE_", name) for name in names}
    names = {re.sub("^(communicate|overlap|empty|graph)_ns", "STATE_ns", name) for name in names}
    assert [name for name in names if f"`{name}`" not in text] == []


def test_the_example_notebook_is_executed_and_runs():
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", 4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    NotebookClient(notebook).execute()
    assert "Rank 5 holds up the job" in nbformat.writes(notebook)


@pytest.mark.parametrize("words", [[], *([name] for name in (*RECIPES, "demo", "install"))])
def test_help_is_short_and_loads_no_library(words):
    command = [sys.executable, "-X", "importtime", "-m", "nsys_recipes", *words, "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("usage: nsys-recipes") and len(done.stdout.splitlines()) < 60
    assert not re.search("numpy|pandas|pyarrow", done.stderr)


def on_a_terminal(command, **environment):
    ours, theirs = pty.openpty()
    environment = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm"} | environment
    process, seen = subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment), b""
    os.close(theirs)
    with pytest.raises(OSError), open(ours, "rb", buffering=0) as screen:  # how Linux ends a terminal
        while True:
            seen += screen.read(4096)
    assert process.wait() == 0
    return seen.decode()


def test_colour_and_progress_only_on_a_terminal(launcher):
    command = [*launcher, TRACE, "--input", DEMO]
    seen = on_a_terminal(command)
    assert "\x1b[1m" in seen and re.search(r"Measuring \[#+ +\] \d/8", seen)
    assert "\x1b" not in on_a_terminal(command, NO_COLOR="1")
    piped = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert piped.stderr == b"" and b"TP 2 x PP 2" in piped.stdout and b"\x1b" not in piped.stdout


def test_a_closed_pipe_is_no_error():
    process = subprocess.Popen(["nsys-recipes", "demo"], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.close()
    assert process.stderr.read() == b"" and process.wait() == 0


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


def test_data_flows_one_way():
    stages = ["readers", "classify", "analysis", "report"]
    for place, stage in enumerate(stages):
        for path in (ROOT / "nsys_recipes" / stage).glob("*.py"):
            assert not set(re.findall(r"^ *from \.\.(\w+)", path.read_text(), re.MULTILINE)) & set(
                stages[place + 1 :]
            ), path
    assert not [
        path
        for path in (ROOT / "nsys_recipes").rglob("*.py")
        if re.search(r"(import|from) nsys_recipe\b", path.read_text())
    ]
