"""Small PyTorch jobs on a whole H100, recorded by both profilers.

Each has a truth.json with the FLOPs of PyTorch's own counter and the allocator's peaks. All but
`conv` have three transformer layers, one on each attention backend.
  plain   BF16. Under nsys it has --pytorch=autograd-shapes-nvtx
  causal  with a causal mask;   fp32  in FP32;   conv  six kinds of convolution
  sync    copies its data from pageable memory; after each layer, reads a value and sleeps for 2 ms
  leak    nearly fills the GPU, and keeps another 128 MiB in each step
  free    gives its cache back after each step; `async` does so with cudaMallocAsync
  tiny    so small that the host sets the pace;   graph  the same, replayed as a CUDA graph
"""

import json

import pytest
from helpers import COMPARE, MS, TRACE, analyze, findings_of, unpacked

import nsys_recipes

LEAK = 2**27


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return unpacked("one_gpu", tmp_path_factory)


def truth(folder):
    return json.loads((folder / "truth.json").read_text())


def flops_per_step(result):
    flops = result.operators.groupby("operator")["flops"].sum() / len(result.steps)
    return {name.replace("::", "."): count for name, count in flops.items() if count}


@pytest.mark.parametrize("name", ["plain_pytorch", "fp32_pytorch"])
def test_flops_equal_pytorchs_own_count(name, jobs):
    result = analyze(jobs / name)
    assert flops_per_step(result) == pytest.approx(truth(jobs / name)["flops"], rel=1e-12)
    assert result.metrics["flops_coverage"] == pytest.approx(100)


def test_a_causal_mask_halves_attention(jobs):
    """PyTorch's counter takes no notice of it."""
    counted = truth(jobs / "causal_pytorch")["flops"]
    halved = {name: count / (2 if "attention" in name else 1) for name, count in counted.items()}
    assert flops_per_step(analyze(jobs / "causal_pytorch")) == pytest.approx(halved, rel=1e-12)


def test_convolutions(jobs):
    """Backward is twice forward, less the first layer's input gradient."""
    flops = flops_per_step(analyze(jobs / "conv_pytorch"))
    forward = truth(jobs / "conv_pytorch")["flops"]["aten.convolution"]
    first_layer = 2 * 128 * 112**2 * 128 * 3 * 7**2
    assert flops["aten.convolution"] == pytest.approx(forward, rel=1e-12)
    assert flops["aten.convolution_backward"] == pytest.approx(2 * forward - first_layer, rel=1e-12)


def test_nsys_gives_what_its_shapes_settle_and_says_how_much(jobs):
    result = analyze(jobs / "plain_nsys")
    counted = truth(jobs / "plain_nsys")["flops"]
    settled = {name: count for name, count in counted.items() if "mm" in name or "flash" in name}
    assert flops_per_step(result) == pytest.approx(settled, rel=1e-12)
    assert result.metrics["flops_coverage"] == pytest.approx(67, abs=1)
    assert set(result.operators.dropna(subset="flops")["dtype"]) == {"bf16"}


def test_under_nsys_flash_attentions_kernel_tells_its_mask(jobs):
    name = "aten._scaled_dot_product_flash_attention_backward"
    flops = flops_per_step(analyze(jobs / "causal_nsys"))[name]
    assert flops == pytest.approx(truth(jobs / "causal_nsys")["flops"][name] / 2, rel=1e-12)


@pytest.mark.parametrize(("name", "peak"), [("plain_pytorch", 989.4), ("fp32_pytorch", 66.9)])
def test_mfu_needs_no_flags(name, peak, jobs):
    true = truth(jobs / name)
    metrics = analyze(jobs / name).metrics
    tflops = sum(true["flops"].values()) / true["step_seconds"] / 1e12
    assert metrics["tflops"] == pytest.approx(tflops, rel=0.04)
    assert metrics["mfu"] == pytest.approx(100 * metrics["tflops"] / peak)


def test_the_flags_go_before_the_count_and_the_table(jobs):
    result = analyze(jobs / "plain_pytorch", peak_tflops=2000)
    assert result.metrics["mfu"] == pytest.approx(result.metrics["tflops"] / 20)
    products = result.operators.dropna(subset="tflops")
    assert products["peak_share"].tolist() == pytest.approx((products["tflops"] / 2000).tolist())
    metrics = analyze(jobs / "sync_nsys", flops_per_step=1e13).metrics
    assert metrics["mfu"] == pytest.approx(1e6 / metrics["latency"] / 989.4)


def test_both_profilers_give_the_same_classes_and_tree(jobs):
    ours, theirs = (analyze(jobs / name) for name in ("plain_pytorch", "plain_nsys"))
    counts = [
        each.classes.set_index(["phase", "class"])["count"].to_dict() for each in (ours, theirs)
    ]
    assert counts[0] == counts[1] and "other" not in set(ours.classes["class"])
    assert set(ours.kernels["name"]) == set(theirs.kernels["name"])
    for result in (ours, theirs):
        mlp = result.ranges.set_index("path").loc["step * / forward / layers.* / mlp"]
        assert mlp["count"] == 9
        assert mlp["backward_ns"] / mlp["duration_ns"] == pytest.approx(2 / 3, abs=0.02)


def test_without_sequence_numbers_backward_is_where_the_main_thread_waits(jobs):
    ranges = analyze(jobs / "sync_nsys").ranges.set_index("path")
    backward = ranges.loc["step * / backward"]
    assert backward["backward_ns"] == ranges.loc["step *", "backward_ns"] > 60 * MS


@pytest.mark.parametrize("name", ["sync_pytorch", "sync_nsys"])
def test_empty_time_is_found_where_it_was_put(name, jobs):
    result = analyze(jobs / name)
    idle = result.idle
    in_log = idle[idle["place"].str.contains("forward / log") & (idle["cause"] == "host")]
    assert 18 * MS < in_log["duration_ns"].sum() < 20 * MS  # nine sleeps
    assert in_log["step_after_sync_ns"].sum() > 0.9 * in_log["step_ns"].sum()
    copy = idle[idle["cause"] == "copy"].iloc[0]["place"]
    assert copy.startswith("step * / load") and copy.endswith("copy to the GPU")
    assert "cudaStreamSynchronize" in idle[idle["cause"] == "sync"].iloc[0]["place"]
    (logs,) = (each for each in result.findings if each["fix"] == "host-code")
    assert "blocking copies" in logs["text"] and logs["place"] == "forward / log"


def test_host_bound_and_its_cure(jobs):
    slow, replayed, large = (analyze(jobs / f"{name}_nsys") for name in ("tiny", "graph", "plain"))
    assert "profiler's cost" in findings_of(slow, "host-bound")[0]["caveat"]
    assert not findings_of(replayed, "host-bound") and not findings_of(large, "host-bound")
    assert [each.launches["in_graphs_share"][0] for each in (slow, replayed)] == [0, 1]
    assert slow.launches["lead_ns"][0] < 0.05 * MS < 10 * MS < large.launches["lead_ns"][0]
    assert slow.launches["host_ns"][0] == pytest.approx(slow.summary["step_ns"], rel=0.05)
    true_ns = 1e9 * truth(jobs / "tiny_nsys")["step_seconds"]  # with the first, which is not steady
    assert slow.steps["host_ns"].mean() == pytest.approx(true_ns, rel=0.05)


def test_findings_about_compute(jobs):
    fp32 = analyze(jobs / "fp32_pytorch").findings[0]
    assert fp32["fix"] == "lower-precision" and fp32["cost_ns"] > 71 * MS
    moving, below_peak = findings_of(analyze(jobs / "plain_pytorch"), "compute")
    assert "efficient_attention_backward" in below_peak["text"] and moving["fix"] == "compile"
    assert below_peak["remedy"] is None
    assert below_peak["ceiling_ns"] > below_peak["cost_ns"]


@pytest.mark.parametrize("name", ["plain_pytorch", "conv_pytorch", "leak_pytorch"])
def test_the_peaks_are_the_allocators_own(name, jobs):
    memory = analyze(jobs / name).summary["ranks"][0]["memory"]
    true = truth(jobs / name)
    assert memory == {
        "peak_allocated_bytes": true["peak_allocated"],
        "peak_reserved_bytes": true["peak_reserved"],
        "peak_device_bytes": None,
        "capacity_bytes": 85_017_493_504,
    }


@pytest.mark.parametrize("name", ["leak_pytorch", "leak_nsys"])
def test_a_leak_on_a_nearly_full_gpu(name, jobs):
    result = analyze(jobs / name, output="out")
    full, growing = findings_of(result, "memory")
    assert "nearly full" in full["text"] and "grows by 134 MB a step" in growing["text"]
    assert result.metrics["memory_growth"] == pytest.approx(LEAK / 1e6)
    lines = {line.name: line.y for line in nsys_recipes.load("out").figure("memory").data}
    assert lines.pop("Capacity") == (85.017, 85.017) and 80 < max(map(max, lines.values())) < 82


@pytest.mark.parametrize("name", ["free_nsys", "async_nsys"])
def test_nsys_sees_the_pool_and_what_lies_beside_it(name, jobs):
    held = analyze(jobs / name).memory["device_bytes"]
    assert held.max() - truth(jobs / name)["peak_reserved"] == 134_983_442
    assert held.min() < held.max() / 3


def test_a_slow_release_is_the_place_of_empty_time(jobs):
    assert "cudaFree" in findings_of(analyze(jobs / "free_nsys"), "empty")[0]["text"]


def test_a_healthy_job_has_no_finding_about_memory(jobs):
    result = analyze(jobs / "plain_pytorch")
    assert not findings_of(result, "memory") and result.metrics["memory_growth"] == 0
    assert result.memory_peaks["phase"][0] == "backward"
    assert result.summary["not_recorded"] == {}


def test_gates_on_memory(jobs, command):
    def gate(name, condition):
        return command(TRACE, "--input", jobs / name, "--fail-if", condition)

    assert gate("plain_pytorch", "peak_allocated>5").status == 0
    assert gate("leak_nsys", "memory_headroom<10").status == 3
    unknown = gate("leak_nsys", "peak_allocated>100")
    assert unknown.status == 3 and "PyTorch trace" in unknown.out + unknown.err


def test_a_comparison_names_class_range_and_cause(jobs, command):
    words = ("--input", jobs / "plain_pytorch", jobs / "causal_pytorch", jobs / "sync_pytorch")
    assert command(COMPARE, *words, "--output", "out").status == 0
    comparison = nsys_recipes.load("out")
    largest = comparison.changes.groupby(["run", "by"]).first()
    assert largest["name"]["causal_pytorch", "class"] == "attention"
    assert largest["name"]["causal_pytorch", "range"].endswith("layers.* / attention")
    assert largest["name"]["sync_pytorch", "idle"] == "copy"
    assert "/ load" in largest["place"]["sync_pytorch", "idle"]
    by_range = comparison.changes.query("by == 'range'").groupby("run")["change_ms"].sum()
    change = comparison.runs.set_index("run")["change_ms"].dropna()
    assert by_range.to_dict() == pytest.approx(change.to_dict(), abs=0.05)


def test_a_name_from_the_table_of_kernels_delimits_steps(jobs):
    name = "reduce_kernel<MeanOps>"
    result = analyze(jobs / "leak_nsys", name=name)
    assert name in set(result.kernels["name"]) and len(result.steps) == 5
