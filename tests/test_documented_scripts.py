"""The manual's shell scripts, run with the real nsys and the real Dask."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, SAMPLE, TRACE, summary

# Stand-ins for what needs GPUs or a cluster. The launchers start one process on this machine.
PROGRAMS = {
    "srun": '[ "$1" = --ntasks-per-node ] && shift 2; SLURM_PROCID=0 exec "$@"',
    "torchrun": 'while [ "$1" != nsys ]; do shift; done; RANK=0 exec "$@"',
    "vllm": "exit 0",
}


def block(page, with_text):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)
    (found,) = (each for each in blocks if with_text in each)
    return found


@pytest.fixture
def shell(newest_nsys, tmp_path, monkeypatch):
    Path("bin").mkdir()
    for name, script in PROGRAMS.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    folders = [tmp_path / "bin", newest_nsys.parent, Path(sys.executable).parent, os.defpath]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    return lambda script: subprocess.run(["bash", "-c", script], timeout=240).returncode


@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher",
    ["# torchrun", "# Slurm, with a task", "# Slurm, with one", "# Megatron-LM", "# vLLM"],
)
def test_a_capture_line_makes_its_folder_and_replaces_its_report(launcher, shell):
    """Without a GPU, nothing calls cudaProfilerStart. So the capture starts with the program."""
    options = re.sub(r"--capture-range[\w=-]+", "", block("capturing.md", "OPTIONS="))
    lines = block("capturing.md", launcher).split("\n\n")
    (line,) = (each for each in lines if each.startswith(launcher))
    for program in ("train.py", "pretrain_gpt.py"):
        Path(program).touch()
    assert shell(options + line) == 0
    (report,) = Path("reports").glob("*.nsys-rep")
    report.write_text("an earlier capture")
    assert shell(options + line) == 0
    assert list(Path("reports").iterdir()) == [report] and report.stat().st_size > 1000


@pytest.mark.slow
def test_the_slurm_script_ends_as_its_recipe_does(shell, sample):
    script = block("viewing.md", "#SBATCH").replace(
        "--no-dashboard", "--no-dashboard --dashboard-address 127.0.0.1:0 --host 127.0.0.1"
    )
    script = script.replace("dask scheduler", "dask scheduler --port 0")
    assert shell(f"SLURM_JOB_ID=1\n{script}") == 1
    shutil.copytree(SAMPLE, "reports")
    assert shell(f"SLURM_JOB_ID=2\n{script}") == 0 and summary(f"{TRACE}-1") == sample.summary
    assert shell(f"SLURM_JOB_ID=3\n{script.replace('--port 0', '--no-such-flag')}") == 1
