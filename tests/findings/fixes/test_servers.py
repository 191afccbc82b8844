"""A server's fixes: each against its real rerun, and not advised where it is made already."""

from functools import cache

import pytest
from helpers import GEMM, MS, analyze, log_of, served
from kineto import Program

from nsys_recipes.analyses.serving.token_times import p99_with_chunks_ns, token_intervals


@cache
def answer(name):
    return served(name)[0]


def fixes(result):
    return {each["fix"]: each for each in result.findings if each["fix"]}


@pytest.mark.parametrize(
    ("job", "fix", "rerun", "setting"),
    [
        ("base_nsys", "overlap-scheduling", "async_nsys", "--async-scheduling"),
        ("no_graphs_nsys", "launch-less", "base_nsys", "drop --enforce-eager"),
        ("serial_pp2_nsys", "more-batches", "two_batches_pp2_nsys", "send more requests"),
    ],
)
def test_the_first_finding_gains_what_the_rerun_did(job, fix, rerun, setting):
    before, after = answer(job), answer(rerun)
    first = before.findings[0]
    assert first["fix"] == fix and first["setting"].startswith(setting)
    real_ns = before.summary["step_ns"] - after.summary["step_ns"]
    assert first["gain_ns"] == pytest.approx(real_ns, rel=0.2)
    assert first["gain_low_ns"] < real_ns < first["gain_high_ns"]
    assert fix not in fixes(after)


@pytest.mark.parametrize("job", ["base_nsys", "whole_prefill_nsys"])
def test_the_prefill_finding_is_shown_at_its_worst_prefill(job):
    result = answer(job)
    moment = fixes(result)["chunked-prefill"]["moment"]
    prefills = result.serving_steps.query("clean and kind != 'decode'").set_index("step")
    assert moment["step"] == prefills["duration_ns"].idxmax()
    assert moment["end_ns"] - moment["start_ns"] == prefills["duration_ns"].max()


def test_without_the_profiler_less_of_the_gap_is_left():
    before_ms, after_ms = (
        log_of(f"{name}_unprofiled")["summary"]["decode_step_p50_ms"] for name in ("base", "async")
    )
    result, _ = served("base_nsys", unprofiled_step=f"{before_ms}ms")
    finding = fixes(result)["overlap-scheduling"]
    assert finding["step_before_ns"] == round(before_ms * MS)
    assert finding["gain_ns"] == pytest.approx((before_ms - after_ms) * MS, rel=0.15)


def test_no_gain_leaves_less_than_the_compute():
    finding = fixes(served("serial_pp2_nsys", unprofiled_step="2.4ms")[0])["more-batches"]
    assert finding["step_before_ns"] - finding["gain_ns"] > 1.5 * MS


def test_chunks_shorten_the_tail_as_predicted():
    result = answer("whole_prefill_nsys")
    finding = fixes(result)["chunked-prefill"]
    assert finding["setting"] == "--max-num-batched-tokens 1024" and finding["gain_ns"] is None
    real_ms = log_of("chunked_prefill_nsys")["summary"]["inter_token_p99_ms"]
    assert p99_with_chunks_ns(token_intervals(result), 512) == pytest.approx(real_ms * MS, rel=0.25)
    assert "chunked-prefill" not in fixes(answer("chunked_prefill_nsys"))
    assert "chunked-prefill" not in fixes(answer("plain_nsys"))


def test_small_all_reduces_of_nccl_get_a_custom_one_and_no_gain():
    finding = fixes(answer("tp2_graph_kineto"))["custom-all-reduce"]
    assert "16.4 kB" in finding["text"] and finding["gain_ns"] is None


@pytest.mark.parametrize(
    ("kernel", "tokens", "fix"),
    [
        ("vllm::cross_device_reduce_1stage", 32, "fused-all-reduce"),
        ("vllm::cross_device_reduce_1stage", 512, None),
        ("allreduce_fusion_kernel_oneshot_lamport", 32, None),
    ],
)
def test_a_custom_all_reduce_can_still_be_fused(kernel, tokens, fix):
    for rank in range(2):
        program = Program(rank, world=2)
        for _ in range(4):
            with program.range(f"step[DECODE bs={tokens}]"):
                program.replay(["rms_norm_kernel", GEMM, GEMM, kernel] * 8, length=50)
        program.save(f"in/rank{rank}.json")
    assert list(fixes(analyze("in"))) == [fix] * bool(fix)


@pytest.mark.parametrize(("eager", "setting"), [(48, "--cuda-graph-max-bs-decode 48"), (8, None)])
def test_batches_beyond_the_largest_graph(eager, setting):
    program, names = Program(), ["rms_norm_kernel", GEMM, GEMM] * 8
    for tokens in [32, 32, eager] * 4:
        with program.range(f"step[DECODE bs={tokens}]"):
            if tokens == 32:
                program.replay(names, length=50)
            for name in names * (tokens != 32):
                program.host += 65
                program.kernel(name, 50)
            program.sync()
    finding = fixes(analyze(program.save("r.json"))).get("larger-graphs", {})
    assert finding.get("setting") == setting
    if setting:
        assert finding["moment"]["step"] % 3 == 2  # an eager one
