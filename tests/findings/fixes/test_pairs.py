"""Advice on jobs that `benchmarks/pairs` recorded on an H200, with and without their fixes."""

import json

import pytest
from helpers import MS, analyze, unpacked

from benchmarks.pairs.score import predict


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return unpacked("pairs", tmp_path_factory)


def unprofiled(folder):
    step_ms = json.loads((folder / "pair.json").read_text())["unprofiled_step_ms"]
    return analyze(sorted(folder.glob("rank*")), unprofiled_step=f"{step_ms}ms")


def fixes(result):
    return [each["fix"] for each in result.findings]


@pytest.mark.parametrize(
    "name",
    [
        "attention-bert-fp32",
        "attention-gpt2",
        "compile-llama",
        "cpu-optimizer-qwen2",
        "graph-convnext",
        "graph-vit",
        "overlap-gradients-dp2",
        "pin-resnet",
        "precision-bert-tf32",
        "precision-resnet",
    ],
)
def test_the_gain_is_that_of_the_rerun(name, pairs):
    row = predict(pairs / name, sealed={}, nsys=None)
    assert row.is_right and row.low < row.real_gain < row.high


def test_a_slow_hosts_optimizer_is_launching_and_is_reported_once(pairs):
    assert fixes(unprofiled(pairs / "graph-vit")) == ["launch-less"]


def test_the_copies_of_an_optimizer_on_the_cpu_get_no_other_advice(pairs):
    assert fixes(unprofiled(pairs / "cpu-optimizer-qwen2")) == ["cpu-optimizer", "compile"]


@pytest.mark.parametrize("name", ["cpu-optimizer-qwen2", "pin-resnet"])
def test_a_fix_of_the_host_leaves_the_kernels_their_time(name, pairs):
    """Both were a tenth quicker without the profiler, and neither is bound by its launches."""
    result = unprofiled(pairs / name)
    first = result.findings[0]
    after_ns = first["step_before_ns"] - first["gain_ns"]
    assert after_ns > 0.95 * result.steady_steps["compute_ns"].mean()


def test_a_last_step_that_lacks_the_next_batchs_copy_is_not_steady(pairs):
    result = unprofiled(pairs / "pin-resnet")
    assert result.steady_steps["step"].tolist() == [0, 1, 2]
    assert result.summary["step_ns"] == pytest.approx(150 * MS, rel=0.02)  # by the job's own clock
    assert result.findings[0]["evidence"]["bytes"] == 512 * (3 * 224 * 224 * 4)


def test_a_change_of_layout_before_the_first_convolution_is_no_backward_pass(pairs):
    assert unprofiled(pairs / "precision-resnet-after").summary["job"]["micro_batches"] == 1


def test_an_unknown_gain_says_why(pairs):
    """cuDNN uses streams of its own here, and PyTorch's trace lacks their waits."""
    first = unprofiled(pairs / "precision-vgg").findings[0]
    assert first["fix"] == "lower-precision" and first["gain_ns"] is None
    assert "does not explain" in first["caveat"]
