import ast
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import OLD_REPORT, ROOT, TRACE, summary
from manual import assert_shows, examples, run_example


@pytest.mark.slow
def test_installed_as_the_readme_says_and_from_a_git_url(tmp_path, newest_nsys, monkeypatch):
    if not os.environ.get("NSYS_RECIPES_TEST_INSTALL"):
        pytest.skip("set NSYS_RECIPES_TEST_INSTALL to install with pip")
    monkeypatch.setenv("PIP_NO_COMPILE", "0")  # to pip, that means no bytecode, which is quicker
    subprocess.run(["git", "clone", "-q", ROOT, "clone"], check=True)
    first = examples(ROOT / "README.md")[0]
    assert_shows(run_example(f"cd clone; {first.script}"), first.output)

    pip = ["clone/.venv/bin/pip", "-q"]
    subprocess.run([*pip, "uninstall", "-y", "nsys-recipes"], check=True)
    subprocess.run([*pip, "install", f"git+{ROOT.as_uri()}", "psutil"], check=True)
    monkeypatch.setenv("PATH", f"{tmp_path}/clone/.venv/bin:/usr/bin:/bin")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("NSYS_RECIPE_PATH", str(tmp_path / "nsys-recipes/recipes"))
    assert list(Path("clone/.venv").glob("lib/*/site-packages/nsys_recipes/py.typed"))
    assert_shows(run_example("nsys-recipes demo"), first.output)
    assert run_example("nsys-recipes skill") == (ROOT / "nsys_recipes/SKILL.md").read_text()
    count = f"nsys-recipes query nsys-recipes-demo/{TRACE} 'SELECT count(*) AS n FROM ranks' --csv"
    assert run_example(count) == "n\n8\n"
    subprocess.run(["nsys-recipes", "install", "--user"], check=True)
    flags = [TRACE, "--input", OLD_REPORT, "--nsys-path", newest_nsys, "--output"]
    subprocess.run(["nsys-recipes", *flags, "alone"], check=True)
    subprocess.run([*pip, "uninstall", "-y", "nsys-recipes", "nbformat"], check=True)
    subprocess.run([newest_nsys, "recipe", *flags, "hosted"], check=True)
    assert summary("alone") == summary("hosted")
    shutil.rmtree("clone")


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
