"""Classes, ranges, empty time and memory on the recordings with known answers."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import MS, analyze, check_breakdowns, findings_of, score, shared, trace_of

import nsys_recipes
from nsys_recipes.label.kernels.classes import class_of
from nsys_recipes.label.kernels.open_ranges import enclosing_name
from nsys_recipes.trace.model import NONE

NANOGPT = "public/modded-nanogpt"
PRODUCT = re.compile(r"^aten::(mm|addmm|bmm|baddbmm|_scaled_mm)$")


@pytest.mark.parametrize(
    "name",
    [
        "frameworks/ddp_slow_host2_kineto",
        "frameworks/titan_cp2_kineto",
        "recorded/kineto_fsdp2_tp2",
        "recorded/kineto_tp2_pp2_dp2",
        "public/hta",
        NANOGPT,
    ],
)
def test_names_alone_find_the_operators_matrix_products(name):
    trace = trace_of(min(shared(name).glob("*.json.gz")))
    kernels = trace.kernels.take(trace.kernels.issued > 0)
    by_name = np.array([class_of(each) == "gemm" for each in trace.kernel_names])[kernels.name]
    by_operator = enclosing_name(trace, kernels, PRODUCT) != NONE
    assert (
        kernels.duration[by_name != by_operator].sum() < 0.03 * kernels.duration[by_operator].sum()
    )


@pytest.mark.parametrize(
    "name",
    [
        "hta",
        "modded-nanogpt",
        "nsys-ai/h100_2gpu_1s.sqlite",
        "nsys-ai/mfu_2gpu_before.sqlite",
        "tracelens/sglang_Qwen3-8B_decode.json.gz",
        "tracelens/sglang_Qwen3-8B_prefilldecode.json.gz",
        "tracelens/vllm_decode.json.gz",
    ],
)
def test_other_peoples_traces_add_up(name):
    check_breakdowns(analyze(shared(f"public/{name}")))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "ddp_slow_host2_kineto",
        "megatron_pp4_few_batches",
        "megatron_pp4_long_stage",
        "megatron_tp2_pp2_dp2",
    ],
)
def test_memory_is_the_allocators(name, newest_nsys):
    analyze(shared(f"frameworks/{name}"), nsys_path=newest_nsys, output="out")
    score("out", name, "memory", folder="frameworks")


def test_all_of_nanogpts_hosts_are_slow():
    result = analyze(shared(NANOGPT), output="out")
    kinds = [each["kind"] for each in result.findings]
    assert kinds.index("host-bound") < kinds.index("straggler")
    text = findings_of(result, "straggler")[0]["text"]
    assert "4.41 ms is in Optimizer.step#NorMuon.step" in text and "All hosts are slow" in text
    assert result.kernels["name"].str.startswith("device_kernel<FlashAttn").sum() == 4
    names = pd.read_parquet("out/grouped_trace.parquet").index
    assert names.is_unique and "device_kernel" in names
    assert set(pd.read_parquet("out/rank_trace.parquet").index) == set(names)


def test_the_mfu_pair_differs_inside_fsdps_hook():
    runs = [analyze(shared(f"public/nsys-ai/mfu_2gpu_{age}.sqlite")) for age in ("before", "after")]
    in_hook = [
        run.idle[run.idle["place"].str.startswith("FSDP::pre_forward")]["step_ns"].sum()
        / len(run.steps)
        for run in runs
    ]
    assert in_hook == pytest.approx([0.5 * MS, 1.7 * MS], rel=0.05)
    largest = nsys_recipes.compare(runs).changes.groupby("by").first()
    assert largest["name"]["range"].startswith("FSDP::pre_forward")
    assert largest["name"]["idle"] == "host"


def test_communication_shows_its_layer():
    result = analyze(shared("frameworks/titan_cp2_kineto"))
    layers = set(result.communication_ranges.query("role == 'dp'")["layer"].dropna())
    assert layers >= {f"layers.{number}" for number in range(4)}
    assert not result.ranges["path"].str.contains("pre_forward.*post_backward").any()


def test_xlas_update_is_not_taken_for_its_backward_pass(newest_nsys):
    result = analyze(shared("frameworks/jax_tp2_dp2"), nsys_path=newest_nsys)
    ranges = result.ranges.set_index("path")
    assert ranges["backward_ns"]["jit_train_step / jit(train_step) / transpose"] > 0
    assert ranges["backward_ns"]["jit_train_step / loop_add_fusion"] == 0
    assert not ranges.index.str.contains(r"jit\(train_step\).*jit\(train_step\)").any()
