import numpy as np
import pytest
from helpers import GEMM, MS, analyze, export

from nsys_recipes.common.vocabulary import Activity
from nsys_recipes.label.host.activities import _painted
from nsys_recipes.trace.intervals import union
from nsys_recipes.trace.python_frames import is_of_the_program

STEP_NS, BUSY_NS = 30 * MS, 10 * MS


def with_gaps(ranges=(), **tables):
    """Four steps, each of which ends with 10 ms of kernels. The GPU is empty before those."""
    firsts = [step * STEP_NS + STEP_NS - BUSY_NS for step in range(4)]
    kernels = [
        (GEMM, first + us * 1000, first + us * 1000 + 50_000)
        for first in firsts
        for us in range(0, 10_000, 50)
    ]
    steps = [(f"step {step}", step * STEP_NS, (step + 1) * STEP_NS - 1) for step in range(4)]
    inner = [(name, step * STEP_NS + 10, firsts[step] - 10) for name in ranges for step in range(4)]
    return analyze(export("r", kernels, steps + inner, **tables))


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", "loader"),
        ("data_loading", "loader"),
        ("get_batch", "loader"),
        ("Optimizer.step#AdamW.step", "cpu-optimizer"),
        ("gloo:all_reduce", "host-messages"),
        ("GC", "host-pauses"),
        ("data_parallel_setup", "host-code"),
        ("load_checkpoint", "host-code"),
    ],
)
def test_a_range_names_the_activity(name, fix):
    (finding,) = with_gaps([name]).findings
    assert finding["fix"] == fix and finding["gain_ns"] == pytest.approx(20 * MS, rel=0.02)
    assert finding["place"] == name


def test_a_place_stays_text_in_the_terminal(command):
    with_gaps(["log\x1b[31m"])
    done = command("compute_comm_trace", "--input", "r.sqlite")
    assert "log\\x1b[31m" in done.out and "\x1b" not in done.out


def test_mpi_is_told_from_other_code():
    start = np.arange(4) * STEP_NS + 10
    calls = {"start": start, "end": start + 19 * MS, "globalTid": 2**24 + 1, "textId": 2}
    strings = {"id": range(3), "value": [GEMM, "cudaLaunchKernel", "MPI_Allreduce"]}
    first = with_gaps(MPI_COLLECTIVES_EVENTS=calls, StringIds=strings).findings[0]
    assert (first["fix"], first["place"]) == ("host-messages", "MPI_Allreduce")


@pytest.mark.parametrize("seed", range(30))
def test_layers_against_an_oracle(seed):
    random = np.random.default_rng(seed)
    layers, oracle = [], np.zeros(60, int)
    for activity in random.permutation(list(Activity)[1:]):
        start = random.integers(0, 50, random.integers(4))
        end = start + random.integers(0, 10, len(start))
        layers.append((Activity(activity), union(start, end)))
        for low, high in zip(start, end):
            oracle[low:high] = activity
    assert _painted(layers).at(np.arange(60)).tolist() == oracle.tolist()


@pytest.mark.parametrize(
    ("frame", "is_kept"),
    [
        ("train.py(39): log_weights", True),
        ("/workspace/my.project/train.py(3): <module>", True),
        ("megatron/core/models/gpt/gpt_model.py(450): forward", True),
        ("torchtitan/train.py(1): main", True),
        ("torch/nn/modules/module.py(1740): _call_impl", False),
        ("numpy/lib/_histograms_impl.py(298): _get_outer_edges", False),
        ("random.py(291): randrange", False),
        ("<frozen os>(762): encode", False),
        ("<built-in function linear>", False),
        ("nn.Module: Linear_6", False),
    ],
)
def test_only_the_programs_frames_are_kept(frame, is_kept):
    assert is_of_the_program(frame) == is_kept
