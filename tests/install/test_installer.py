import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import OLD_REPORT, ROOT, SAMPLE, TRACE, summary, tree

from nsys_recipes.install import payload, requirements
from nsys_recipes.options import RECIPES
from nsys_recipes.query import engine

RECIPES_FOLDER = "python/packages/nsys_recipe/recipes"


def install(*words):
    """With -I -S, only the standard library is there."""
    done = subprocess.run(
        [sys.executable, "-I", "-S", ROOT / "install.py", *words], capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr
    return done


@pytest.mark.slow
def test_install_use_update_and_uninstall(installation, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # or running nsys adds to its own files
    recipes, nsys, version = (
        installation / RECIPES_FOLDER,
        installation / "nsys",
        ["--nsys-version", "2024.3.1"],
    )
    nvidia = tree(recipes.parent)
    assert "copy " in install(*version, "--dry-run").stdout and tree(recipes.parent) == nvidia
    assert "has all that the recipes need" in install(*version).stdout
    assert nvidia.items() <= tree(recipes.parent).items()
    assert re.search(rf" installed +{nsys}", install("--list").stdout)

    listed = subprocess.run([nsys, "recipe", "--help"], capture_output=True, text=True).stdout
    assert all(f"{name} -- {about.display_name}" in listed for name, about in RECIPES.items())
    # The engine that runs is the one that travelled with the recipes.
    Path("where.py").write_text("import nsys_recipes\nprint(nsys_recipes.__file__)")
    words = [
        nsys,
        "recipe",
        TRACE,
        "--input",
        OLD_REPORT,
        "--output",
        "out",
        "--metrics-file",
        "where.py",
    ]
    assert str(recipes) in subprocess.run(words, capture_output=True, text=True, check=True).stdout
    assert summary("out")["ranks"][0]["steps"] == 4

    (recipes / TRACE / "stale.py").touch()
    (recipes / TRACE / "metadata.json").write_text("{}")
    changes = install("--nsys-path", nsys).stdout.splitlines()[:3]
    assert changes == [
        f"copy    {TRACE}/metadata.json",
        f"remove  {TRACE}/stale.py",
        f"{recipes}: 2 changes.",
    ]
    assert "nothing to change" in install("--nsys-path", installation.parent).stdout
    install(*version, "--uninstall")
    assert tree(recipes.parent) == nvidia and not (recipes / payload.HOST).exists()


def test_the_documented_rsync_lines_do_the_same(tmp_path):
    if not shutil.which("rsync"):
        pytest.skip("needs rsync")
    (lines,) = re.findall(
        r"```sh\nRECIPES=.*\n((?:rsync .*\n)+)```", (ROOT / "docs/reference.md").read_text()
    )
    for name in ("by-hand", "installed"):
        (tmp_path / name / "nvidia").mkdir(parents=True)
        (tmp_path / name / "nvidia/metadata.json").touch()
    for _ in range(2):
        subprocess.run(
            ["bash", "-ec", lines],
            cwd=ROOT,
            env=os.environ | {"RECIPES": str(tmp_path / "by-hand")},
            check=True,
        )
    payload.sync(tmp_path / "installed", payload.payload(), dry_run=False)
    assert tree("by-hand") == tree("installed")


@pytest.mark.parametrize(
    "folder",
    [
        "opt/nvidia/nsight-systems-cli/2025.5.1/target-linux-sbsa-armv8",
        "usr/local/cuda-13.0/nsight-systems-2025.5.1/target-linux-x64",
        "opt/nvidia/hpc_sdk/Linux_aarch64/25.9/profilers/13.0/Nsight_Systems/target-linux-sbsa-armv8",
        "opt/nvidia/hpc_sdk/Linux_x86_64/24.7/profilers/Nsight_Systems/target-linux-x64",
    ],
)
def test_other_layouts(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("NSYS_RECIPES_SYSROOT", str(tmp_path))
    Path(folder, RECIPES_FOLDER).mkdir(parents=True)
    Path(folder, "nsys").write_text("#!/bin/sh\necho NVIDIA Nsight Systems version 2025.5.1.121-v0")
    Path(folder, "nsys").chmod(0o755)
    done = install("--nsys-version", "2025.5.12")
    assert done.returncode == 1 and "--list" in done.stderr
    assert install("--nsys-version", "2025.5.1").returncode == 0
    assert Path(folder, RECIPES_FOLDER, TRACE, "metadata.json").exists()


def test_the_predecessor_is_kept(tmp_path):
    Path("r", TRACE).mkdir(parents=True)
    Path("r", TRACE, f"{TRACE}.py").write_text("# edited by its user")
    assert payload.sync(tmp_path / "r", {}, dry_run=False) == []
    payload.sync(tmp_path / "r", payload.payload(), dry_run=False)
    payload.sync(tmp_path / "r", {}, dry_run=False)
    assert tree("r") == {f"{TRACE}_previous1/{TRACE}.py": b"# edited by its user"}


def test_user_install_names_what_python_lacks(tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    monkeypatch.setenv("PATH", str(tmp_path / "bare/bin"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    said = install("--user").stdout
    assert f"export NSYS_RECIPE_PATH={tmp_path}/nsys-recipes/recipes" in said
    assert re.search(
        rf"{tmp_path}/bare/bin/python3? -m pip install 'numpy>=1.26' .* psutil\n", said
    )


def test_a_python_without_the_dependencies_gets_the_remedy():
    words = [sys.executable, "-S", "-m", "nsys_recipes", TRACE, "--input", SAMPLE]
    done = subprocess.run(
        words, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True
    )
    assert (
        done.returncode == 1 and "-m pip install" in done.stderr and "Traceback" not in done.stderr
    )


def test_facts_that_stand_in_two_files_agree():
    declared = re.search(
        r"^dependencies = \[(.*?)\]",
        (ROOT / "pyproject.toml").read_text(),
        re.DOTALL | re.MULTILINE,
    )
    on_windows = [f"{each}; sys_platform == 'win32'" for each in requirements.REQUIRED_ON_WINDOWS]
    assert re.findall(r'"(.*?)"', declared[1]) == [
        *requirements.REQUIRED,
        *on_windows,
        engine.REQUIREMENT,
        "nbformat>=5.9",
    ]
    for name, about in RECIPES.items():
        metadata = json.loads((ROOT / "recipes" / name / "metadata.json").read_text())
        assert (metadata["display_name"], metadata["description"]) == about[:2]
