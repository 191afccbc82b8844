"""Advice on real recordings, against the same jobs really run again with the fix."""

import pytest
from helpers import MS, analyze, score, shared, unpacked

pytestmark = pytest.mark.slow


def fix_of(result, name):
    (finding,) = (each for each in result.findings if each["fix"] == name)
    return finding


@pytest.fixture
def recorded(newest_nsys):
    return lambda name, **flags: analyze(shared(name), nsys_path=newest_nsys, **flags)


@pytest.mark.parametrize(
    ("name", "fix", "setting", "real_gain_ms"),
    [
        ("lengths", "balance-data", "DataCollatorWithFlattening", 142),
        ("loader", "loader", "num_workers", 118),
        ("logging", "host-code", None, 30),
        ("mega_pp4", "change-schedule", "--num-virtual-stages-per-pipeline-rank 2", 163),
        ("moe_hot", "balance-experts", "--moe-aux-loss-coeff", 523),
        ("no_sync", "reduce-once", "no_sync()", 80),
    ],
)
def test_the_fix_is_named_with_its_setting_and_gain(name, fix, setting, real_gain_ms, recorded):
    result = recorded(f"changes/{name}", output="out")
    score("out", name, "job", "fix", folder="changes")
    finding = fix_of(result, fix)
    assert finding["gain_low_ns"] < real_gain_ms * MS < finding["gain_high_ns"]
    assert setting in finding["setting"] if setting else finding["setting"] is None
    assert not {"host-pauses", "network", "reduce-in-bf16"} & {f["fix"] for f in result.findings}


def test_overlap_hides_no_more_than_the_last_backward_pass(recorded):
    """That pass takes 72 ms on the first stage. The rerun gained 180 ms: see docs/validation.md."""
    result = recorded("changes/mega_pp2_dp2", output="out", what_if=["overlap-gradients"])
    score("out", "mega_pp2_dp2", "job", folder="changes")
    gradients, parameters = (fix_of(result, f"overlap-{of}") for of in ("gradients", "parameters"))
    assert gradients in result.findings[:3] and gradients["setting"] == "--overlap-grad-reduce"
    assert 50 * MS < gradients["gain_ns"] == result.summary["what_if"][0]["gain_ns"] < 72 * MS
    assert parameters["after"] == "overlap-gradients"
    both = result.what_if("overlap-gradients,overlap-parameters")
    assert both["step_ns"] == parameters["step_before_ns"] - parameters["gain_ns"]


def test_a_step_that_lacks_its_loading_is_not_steady(recorded):
    result = recorded("changes/loader")
    assert result.summary["step_ns"] == pytest.approx(408 * MS, rel=0.005)
    assert result.steady_steps["step"].unique().tolist() == [1, 2, 3]


def test_the_python_function_is_the_place_and_the_source(recorded):
    result = recorded("changes/logging")
    assert fix_of(result, "host-code")["place"] == "everyday.py(39): log_weights"
    assert "everyday.py(39): log_weights" in result.idle["place"].iloc[0]
    events = result.events(0)
    to_host = events[events["name"] == "copy to the host"]
    assert to_host["source"].mode()[0] == "everyday.py(39): log_weights"
    attention = events[events["class"] == "attention"].groupby("phase")["source"].unique()
    assert attention.index.tolist() == ["backward", "forward"]
    for (source,) in attention:
        assert source.endswith("sdpa_attention_forward")


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("frameworks/megatron_tp2_pp2_dp2", {"overlap-gradients", "change-layout", "network"}),
        ("frameworks/megatron_tp2_ep4", {"change-layout", "launch-less", "host-pauses"}),
        ("frameworks/deepspeed_zero3", {"overlap-gradients", "overlap-parameters", "host-code"}),
        ("frameworks/titan_tp2_pp2_dp2", {"overlap-gradients", "reduce-in-bf16", "host-pauses"}),
        ("frameworks/jax_tp2_dp2", {"compile", "launch-less"}),
        ("changes/titan_zbv", {"change-schedule", "compile"}),
        ("changes/mega_vpp", {"change-schedule"}),
        ("changes/symmetric_async", {"pin-memory"}),
        ("changes/symmetric_decode", {"launch-less", "host-code"}),
        ("public/modded-nanogpt", {"compile", "cpu-optimizer"}),
        ("public/nsys-ai/h100_2gpu_1s.sqlite", {"pin-memory"}),
        ("public/tracelens/vllm_decode.json.gz", {"compile"}),
        ("public/tracelens/sglang_Qwen3-8B_prefilldecode.json.gz", {"compile", "lower-precision"}),
    ],
)
def test_what_the_trace_rules_out_is_not_advised(name, wrong, recorded):
    result = recorded(name)
    assert not wrong & {each["fix"] for each in result.findings}


def test_unfused_attention_is_found_in_megatron(recorded):
    finding = fix_of(recorded("frameworks/megatron_tp2_pp2_dp2"), "fused-attention")
    assert "--attention-backend" in finding["setting"]
    assert finding["evidence"]["products_ns"] < 0.2 * finding["evidence"]["attention_ns"]


def test_the_profilers_cost_is_taken_out(recorded):
    profiled = recorded("public/modded-nanogpt")
    assert profiled.findings[0]["fix"] == "launch-less"
    assert "--unprofiled-step" in profiled.findings[0]["caveat"]
    assert fix_of(profiled, "overlap-parameters")["after"] == "launch-less"

    result = recorded("public/modded-nanogpt", unprofiled_step="33ms", output="out")
    assert result.stragglers == [] and "launch-less" not in {f["fix"] for f in result.findings}
    assert fix_of(result, "overlap-parameters")["step_before_ns"] == 33 * MS
    entry = analyze("out", what_if=["gemm=0.5"]).summary["what_if"][0]
    assert entry["step_ns"] + entry["gain_ns"] == 33 * MS and entry["gain_ns"] > MS


@pytest.fixture(scope="module")
def one_gpu(tmp_path_factory):
    return unpacked("one_gpu", tmp_path_factory)


@pytest.mark.parametrize(
    ("before", "fix", "after"),
    [
        ("tiny_nsys", "launch-less", "graph_nsys"),
        ("free_nsys", "allocator", "plain_nsys"),
        ("async_nsys", "allocator", "plain_nsys"),
    ],
)
def test_jobs_of_one_gpu(before, fix, after, one_gpu):
    slow, quick = analyze(one_gpu / before), analyze(one_gpu / after)
    real_gain_ns = slow.summary["step_ns"] - quick.summary["step_ns"]
    assert slow.findings[0]["fix"] == fix
    assert slow.findings[0]["gain_ns"] == pytest.approx(real_gain_ns, rel=0.15)
    assert fix not in {each["fix"] for each in quick.findings}
