"""Several real installations, and wrappers such as the CUDA toolkit's `bin/nsys`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import NEW_REPORT, TRACE, analyze

from nsys_recipes import RecipeError
from nsys_recipes.install.locate import recipes_folder

DEAD = 'echo "Error: Nsight Systems 2023.4.4 hasn\'t been installed with CUDA Toolkit 12.4"; exit 1'


@pytest.fixture
def wrap(old_nsys, newest_nsys, tmp_path, monkeypatch):
    """Installs both versions, and gives a function that puts a script first on PATH."""
    for folder, nsys in (
        ("usr/local/cuda/nsight-systems-2024.3.2", old_nsys),
        ("opt/nvidia/nsight-systems/2026.1.0", newest_nsys),
    ):
        Path(folder).parent.mkdir(parents=True)
        Path(folder).symlink_to(nsys.parent.parent)
    wrapper = tmp_path / "usr/local/cuda/bin/nsys"
    wrapper.parent.mkdir()
    monkeypatch.setenv("NSYS_RECIPES_SYSROOT", str(tmp_path))
    monkeypatch.setenv("PATH", f"{wrapper.parent}:{Path(sys.executable).parent}:{os.defpath}")

    def write(script):
        wrapper.write_text(f"#!/bin/sh\n{script}\n")
        wrapper.chmod(0o755)
        return wrapper

    return write


def test_a_dead_wrapper_is_passed_over(wrap, command, newest_nsys):
    wrapper = wrap(DEAD)
    assert len(analyze(NEW_REPORT, export_dir="cache").ranks) == 1
    assert str(wrapper) not in command("install", "--list").out
    assert str(recipes_folder(newest_nsys.resolve())) in command("install", "--dry-run").out
    with pytest.raises(RecipeError, match="may be a wrapper"):
        analyze(NEW_REPORT, nsys_path=wrapper)


@pytest.mark.parametrize(
    "target", ['"$(dirname "$0")"/../nsight-systems-*/target-linux-x64/nsys', None]
)
def test_the_recipes_go_where_a_live_wrapper_leads(target, wrap, command, old_nsys):
    wrap(f'exec {target or old_nsys} "$@"')
    assert str(recipes_folder(old_nsys.resolve())) in command("install", "--dry-run").out
    assert len(command("install", "--list").out.splitlines()) == 2


def test_a_newer_nsys_exports_what_the_first_cannot(wrap, old_nsys, newest_nsys):
    wrap(f'exec {old_nsys} "$@"')
    expected = analyze(NEW_REPORT, nsys_path=newest_nsys).summary
    assert analyze(NEW_REPORT, export_dir="cache").summary == expected
    words = [TRACE, "--input", NEW_REPORT, "--export-dir", "second", "--output", "out"]
    subprocess.run(["nsys", "recipe", *words], check=True)
    with pytest.raises(RecipeError, match="newer Nsight Systems"):
        analyze(NEW_REPORT, export_dir="third", nsys_path=old_nsys)
