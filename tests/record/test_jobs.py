"""Real PyTorch jobs on the CPU, under real launchers and both profilers."""

import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, tree
from manual import examples, run_example
from recorder import (
    EARLY,
    TRAIN,
    WITH_PYTORCH,
    events,
    finish,
    manifests,
    numbers_of,
    on_one_node,
    ranges,
    record,
    start,
    torch_python,
    torchrun,
)

from nsys_recipes.common.nsys import nsys_version

pytestmark = pytest.mark.slow

RECORDED = [5, 6, 7]


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_torchrun():
    job = [*on_one_node("2"), "--seconds", "0.2"]
    done = record(*WITH_PYTORCH, "--", *job)
    assert done.status == 0 and done.out.endswith("patched: False\n")
    assert done.out == subprocess.run(job, capture_output=True, text=True).stdout

    found = manifests()
    assert sorted(os.listdir("out")) == [
        f"rank{rank}.{ending}"
        for rank in (0, 1)
        for ending in ("manifest.json", "pt.trace.json.gz")
    ]
    for rank, manifest in enumerate(found):
        assert (manifest["rank"], manifest["world_size"]) == (rank, 2)
        assert (manifest["node"], manifest["steps"]) == (socket.gethostname(), RECORDED)
        assert [group["ranks"] for group in manifest["groups"]] == [[0, 1]]
        assert manifest["parameters"] == {"count": 592, "bytes": 4 * 592}
        assert manifest["optimizer_state"]["count"] == 2 * 592 + 12  # and a counter for each tensor
        assert len(manifest["unprofiled_steps_ns"]) == 3
        assert min(manifest["unprofiled_steps_ns"]) > 0.15e9
        assert not any(word in json.dumps(manifest) for word in ("/", "hf_secret", "--seconds"))

    names = ranges(found[1])
    assert numbers_of("ProfilerStep#", names) == numbers_of("truth ", names) == RECORDED
    modules = [name for name in names if name.startswith(("Net", "layers"))]
    layers = [f"layers.{layer}{part}" for layer in (0, 1) for part in ("", ".norm", ".mlp")]
    assert modules == ["Net", *layers] * 3
    assert names.count("Python GC") >= 3
    assert sum(name.startswith("enumerate(DataLoader)") for name in names) == 3


def test_the_readmes_command(monkeypatch):
    """With two ranks for its eight. The manual's first is the same."""
    line = examples(ROOT / "README.md")[2].script
    assert examples(ROOT / "docs/capturing.md")[0].script.endswith(line)
    Path("train.py").write_text(TRAIN.read_text().replace("default=8", "default=12"))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{torchrun()[0].parent}")
    monkeypatch.setenv("PET_STANDALONE", "1")  # for a free port
    run_example(line.replace("8", "2"))
    assert [each["steps"] for each in manifests("recording-1")] == [[9, 10, 11]] * 2


def test_two_nodes_under_nsys(any_nsys):
    """Each node has a torchrun, a `record` and an nsys of its own. Only the first is kept."""
    flags = ["--nsys-path", any_nsys, "--ranks", "1", *EARLY]
    launch = f"--nnodes 2 --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    nodes = [
        start(*flags, "--", *torchrun(*launch.split(), "--node-rank", node, TRAIN, "--steps", 40))
        for node in (0, 1)
    ]
    first, second = map(finish, nodes)
    assert (first.status, second.status, second.out) == (0, 0, "")
    assert first.out.startswith("running\nloss") and first.out.count("\n") == 2
    assert [each["report"] for each in manifests()] == [None, "rank1.nsys-rep", None, None]
    assert all(each["steps"] == RECORDED for each in manifests())
    is_exported = nsys_version(any_nsys) > "2025"
    assert len(os.listdir("out")) == 5 + is_exported
    exported = [pd.read_parquet(file).to_csv() for file in Path("out").glob("*/*.parquet")]
    assert bool(exported) == is_exported
    assert not any("hf_secret" in text or "train.py" in text for text in exported)


def test_ranks_auto_under_mpirun():
    if not (mpiexec := os.environ.get("NSYS_RECIPES_TEST_MPIEXEC")):
        pytest.skip("needs mpiexec")
    variables = f"RANK=$PMI_RANK WORLD_SIZE=4 MASTER_ADDR=127.0.0.1 MASTER_PORT={free_port()}"
    job = ["sh", "-c", f"{variables} exec {torch_python()} {TRAIN} --mesh 2 1 2"]
    mpirun = [mpiexec, "-launcher", "fork", "-iface", "lo", "-n", "4"]
    assert record("--profiler", "pytorch", "--skip", 1, "--", *job, before=mpirun).status == 0
    found = manifests("recording-1")
    assert os.listdir() == ["recording-1"]
    assert [bool(each["report"]) for each in found] == [True, True, True, False]
    groups = {group["description"]: group["ranks"] for group in found[3]["groups"]}
    assert (groups["mesh_pp"], groups["mesh_tp"]) == ([1, 3], [2, 3])
    assert len(found[3]["unprofiled_steps_ns"]) == 3


def test_no_earlier_report_is_replaced_or_mixed_in():
    assert record(*WITH_PYTORCH, "--", torch_python(), TRAIN).status == 0
    before = tree("out")
    done = record(*WITH_PYTORCH, "--", *on_one_node("2"))
    assert os.path.abspath("out/run-2") in done.err
    assert len(manifests("out/run-2")) == 2
    shutil.rmtree("out/run-2")
    assert tree("out") == before


@pytest.mark.parametrize("optimizers", ["two", "wrapped"])
def test_a_step_ends_after_its_last_update(optimizers):
    record(*WITH_PYTORCH, "--", torch_python(), TRAIN, "--optimizers", optimizers)
    (manifest,) = manifests()
    names = [name.partition("#")[0] for name in ranges(manifest)]
    wanted = ("ProfilerStep", "Net", "Optimizer.step", "gather")
    step = ["ProfilerStep", "Net", "Optimizer.step", "Optimizer.step"]
    step += ["gather"] * (optimizers == "wrapped")
    assert [name for name in names if name in wanted] == step * 3
    assert numbers_of("truth ", ranges(manifest)) == RECORDED
    assert manifest["optimizer"] == (None if optimizers == "two" else "__main__.ShardedOptimizer")


@pytest.mark.parametrize("fault, status", [("raise", 1), ("exit", 7)])
def test_a_crash_leaves_what_was_recorded(fault, status):
    done = record(*WITH_PYTORCH, "--", torch_python(), TRAIN, "--fault", fault)
    (manifest,) = manifests()
    assert (done.status, manifest["steps"]) == (status, [5])
    assert numbers_of("truth ", ranges(manifest)) == [5, 6]


def test_a_hang_leaves_what_was_recorded():
    """Rank 0 is stuck inside Gloo, where Python runs no signal handler."""
    process = start(*WITH_PYTORCH, "--", *on_one_node("2"), "--fault", "hang")
    assert "fault\n" in process.stdout
    process.terminate()
    assert finish(process).status != 0
    assert [each["cut_because"] for each in manifests()] == ["it got SIGTERM"] * 2
    assert all(numbers_of("truth ", ranges(each))[0] == 5 for each in manifests())


def test_a_killed_rank_leaves_its_peers_report_and_its_own_manifest():
    assert record(*WITH_PYTORCH, "--", *on_one_node("2"), "--fault", "kill").status != 0
    survivor, killed = manifests()
    assert numbers_of("truth ", ranges(survivor)) == [5, 6]
    assert killed["report"] is None and len(killed["unprofiled_steps_ns"]) == 3


def test_a_crash_under_nsys(newest_nsys):
    flags = ["--profiler", "nsys", "--nsys-path", newest_nsys, *EARLY]
    done = record(*flags, "--", torch_python(), TRAIN, "--fault", "kill")
    assert done.status == -signal.SIGKILL
    assert Path("out", manifests()[0]["report"]).stat().st_size > 1000


def test_a_job_with_its_own_profiler_keeps_it():
    done = record(*WITH_PYTORCH, "--", torch_python(), TRAIN, "--fault", "profile")
    assert done.status == 0 and "own profile: True" in done.out
    assert "starts PyTorch's profiler itself" in done.err


@pytest.mark.parametrize(
    "flags, message",
    [(["--optimizers", "none"], "with --duration"), (["--steps", "3"], "it needs 8")],
)
def test_why_nothing_was_recorded(flags, message):
    done = record(*WITH_PYTORCH, "--", torch_python(), TRAIN, *flags)
    assert done.status == 0 and message in done.err


SERVER = """
import sys, threading, time, torch
model = torch.nn.Sequential(torch.nn.Linear(4, 4))
def serve():
    while not done.wait(0.01):
        model(torch.ones(4))
done = threading.Event()
threading.Thread(target=serve).start()
print("serving", flush=True)
input()
done.set()
print("imported:", "torch._inductor" in sys.modules or "torch._dynamo" in sys.modules)
"""


@pytest.mark.parametrize("profiler", ["pytorch", "nsys"])
def test_a_server_on_a_signal(profiler, newest_nsys):
    """Our thread must import nothing large: the job's own import of it would fail meanwhile."""
    flags = f"--profiler {profiler} --nsys-path {newest_nsys} --signal USR2 --duration 0.5".split()
    process = start(*flags, "--output", "out", "--", torch_python(), "-c", SERVER, stdin=-1)
    assert process.stdout.readline() == "serving\n" and not manifests()
    process.send_signal(signal.SIGUSR2)
    assert any("the recording is in" in line for line in process.stderr)
    assert finish(process, "\n")[:2] == (0, "imported: False\n")
    (manifest,) = manifests()
    assert Path("out", manifest["report"]).exists()
    if profiler == "pytorch":
        assert "Sequential.0" in ranges(manifest)
        assert "aten::linear" in {each["name"] for each in events(manifest)}


COMPILED = """
import torch
from torch._dynamo.testing import CompileCounter

class Layer(torch.nn.Linear):  # as in transformers
    def __call__(self, *args):
        return super().__call__(*args)

    def forward(self, x):
        return super().forward(x).relu()

class Breaking(torch.nn.Linear):
    def forward(self, x):
        torch._dynamo.graph_break()
        return super().forward(x)

counter = CompileCounter()
in_place = Layer(4, 4)
in_place.compile(backend=counter, fullgraph=True)
model = torch.nn.Sequential(
    in_place,
    torch.compile(torch.nn.Sequential(Layer(4, 4), Layer(4, 4)), backend=counter, fullgraph=True),
    torch.compile(torch.nn.Sequential(Breaking(4, 4)), backend=counter),
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
update = torch.compile(lambda: optimizer.step(), backend=counter)
for step in range(10):
    model(torch.ones(2, 4)).sum().backward()
    update()
    print(counter.frame_count)
"""


def test_torch_compile_compiles_nothing_again():
    job = [torch_python(), "-c", COMPILED]
    done = record(*WITH_PYTORCH, "--", *job)
    assert done.status == 0
    assert done.out == subprocess.run(job, capture_output=True, text=True).stdout
    names = [name for name in ranges(manifests()[0]) if name.startswith("Sequential")]
    assert names == ["Sequential", "Sequential.0", "Sequential.1", "Sequential.2"] * 3


def test_a_failure_of_the_recorder_does_not_stop_the_job():
    script = "import runpy, shutil, torch; shutil.rmtree('out'); open('out', 'w')"
    script += f"; runpy.run_path('{TRAIN}')"
    process = start(*WITH_PYTORCH, "--", torch_python(), "-c", script)
    out, err = process.communicate()
    assert process.returncode == 0 and out.endswith("patched: False\n")
    assert "could not record this rank" in err and "Traceback" not in err


def test_check(old_nsys):
    flags = ["--check", "--nsys-path", old_nsys, "--output", "missing/out"]
    status, out, _ = record(*flags, "--", *torchrun("ran.py"))
    levels = {line[9:].split()[0]: line.split()[0] for line in out.splitlines()[:3]}
    assert status == 1 and levels == {"PyTorch": "ok", "It": "problem", "nsys": "warning"}
    assert "no GPU" in out and "missing is missing" in out and not os.listdir()
