"""What some ranks show of the others: their waiting, the late peer, and what to record next."""

from dataclasses import replace
from pathlib import Path

import pytest
from helpers import DATA, MS, TRACE, all_reduces, analyze, codes, findings_of, run_job, shared

from benchmarks.simulate import Job

FLAT = Job(dp=4, layers=4, micro=1, steps=4)
PIPELINE = Job(pp=4, dp=2, layers=2, micro=8, steps=4)


@pytest.fixture
def ranks_of(newest_nsys):
    def part(name, *ranks, **options):
        files = [path for rank in ranks for path in shared(name).glob(f"*rank{rank}.*")]
        return analyze(files, nsys_path=newest_nsys, **options)

    return part


def fixes(result):
    return [each["fix"] for each in result.findings]


def test_calls_of_unknown_size_have_no_estimate():
    calls = [(1, start * MS, (start + 2) * MS) for start in (10, 20, 30, 40)]
    result = analyze(all_reduces(0, [*calls, (1, 50 * MS, 80 * MS)], compute=[(0, MS)]))
    assert result.summary["unseen_wait_ns"] == {"unknown": None}
    assert result.summary["ranks"][0]["roles"]["unknown"]["wait_ns"] is None


def test_the_estimate_has_most_of_a_peers_delay():
    job = replace(FLAT, slow_host={2: 9 * MS})
    whole, alone = run_job(job, "whole"), run_job(job, "alone", ranks=(0,))
    measured_ns = whole.steady_steps.query("rank == 0")["dp_wait_ns"].mean()
    assert 0.8 * 9 * MS < alone.summary["unseen_wait_ns"]["dp"] < measured_ns
    assert alone.summary["ranks"][0]["roles"]["dp"]["wait_ns"] is None
    late = alone.findings[0]
    assert (late["kind"], late["ranks"], late["basis"]) == ("late-peer", [1, 2, 3], "estimated")
    assert (late["fix"], late["moment"]["role"]) == ("record-more", "dp")
    assert whole.summary["unseen_wait_ns"] is whole.summary["next_capture"] is None


def test_the_one_missing_rank_is_named():
    result = run_job(replace(FLAT, slow_host={2: 9 * MS}), ranks=(0, 1, 3))
    assert findings_of(result, "late-peer")[0]["ranks"] == [2]


def test_a_recorded_straggler_explains_the_waiting():
    result = run_job(replace(PIPELINE, slow_gpu={5: 1.6}), ranks=(0, 2, 3, 4, 5, 6, 7))
    assert result.findings[0]["ranks"] == [5] and not findings_of(result, "late-peer")


@pytest.mark.parametrize("rank", [0, 3, 4])
def test_a_healthy_stage_blames_nobody(rank):
    result = run_job(replace(PIPELINE, head=0.1), ranks=(rank,))
    assert not {"late-peer", "slow-stage"} & {each["kind"] for each in result.findings}
    pipeline = list(range(rank % 2, 8, 2))
    assert result.summary["next_capture"]["ranks"] == pipeline


def test_a_stage_waits_for_a_longer_one():
    result = run_job(replace(PIPELINE, stage_layers={3: 4}), ranks=(0,))
    assert findings_of(result, "late-peer")[0]["ranks"] == [2, 4, 6]
    assert "like the recorded ones" in result.what_if("schedule=interleaved")["reason"]


def test_one_rank_of_ddp_with_a_slow_loader(ranks_of):
    result = ranks_of("frameworks/ddp_slow_host2_kineto", 0)
    late = result.findings[0]
    assert (late["kind"], late["ranks"]) == ("late-peer", [1, 2, 3])
    assert late["cost_ns"] == pytest.approx(121 * MS, rel=0.1)
    assert "reduce-in-bf16" not in fixes(result)
    assert "torch.profiler" in late["setting"] and "nsys" not in str(result.warnings)


def test_the_ends_of_a_pipeline_with_a_long_first_stage(ranks_of):
    first, last = (ranks_of("frameworks/megatron_pp4_long_stage", rank) for rank in (0, 3))
    assert (first.findings[0]["kind"], first.findings[0]["ranks"]) == ("slow-stage", [0])
    assert first.findings[0]["gain_ns"] is None
    assert (last.findings[0]["kind"], last.findings[0]["ranks"]) == ("late-peer", [0, 1, 2])
    assert "host-code" not in fixes(last)
    assert last.summary["next_capture"]["setting"].startswith("--profile-ranks 0 1 2 3")


def test_one_rank_a_stage_names_the_slow_gpu_and_its_gain(ranks_of):
    result = ranks_of("frameworks/megatron_pp4_dp2_slow_gpu5", 1, 3, 5, 7)
    assert result.findings[0]["ranks"] == [5]
    assert result.what_if("no-straggler=5")["step_ns"] == pytest.approx(870 * MS, rel=0.03)


@pytest.mark.parametrize(
    ("name", "scenario", "real_ms"),
    [
        ("mega_pp4", "schedule=interleaved", 1250),
        ("mega_vpp", "schedule=1f1b", 1413),
        ("titan_1f1b", "schedule=interleaved", 905),
        ("titan_1f1b", "schedule=zbv", 685),
        ("titan_zbv", "schedule=1f1b", 772),
    ],
)
def test_rank_0_predicts_real_reruns_of_schedules(name, scenario, real_ms, ranks_of):
    result = ranks_of(f"changes/{name}", 0)
    entry = result.what_if(scenario)
    assert entry["step_ns"] == pytest.approx(real_ms * MS, rel=0.1)
    assert entry["step_low_ns"] < real_ms * MS < entry["step_high_ns"]
    assert entry["peak_device_bytes"] is None and "stages" in result.summary["replay"]["stand_ins"]
    assert "record a rank of each stage" in result.what_if("layout=pp2-dp2")["reason"]


def test_stand_ins_widen_the_range():
    whole, alone = run_job(PIPELINE, "whole"), run_job(PIPELINE, "alone", ranks=(0,))
    sure, wide = (each.what_if("gemm=0.5") for each in (whole, alone))
    assert wide["gain_ns"] == pytest.approx(sure["gain_ns"], rel=0.1)
    assert wide["step_high_ns"] - wide["step_low_ns"] > sure["step_high_ns"] - sure["step_low_ns"]


def test_one_replica_shows_uneven_data(ranks_of):
    finding = ranks_of("changes/lengths", 0).findings[0]
    assert (finding["fix"], finding["basis"]) == ("balance-data", "estimated")


def test_steps_that_vary_on_all_replicas_alike_are_no_uneven_data():
    result = run_job(replace(FLAT, step_spread=0.3, steps=8), ranks=(0,))
    assert not findings_of(result, "imbalance")


def test_the_answer_ends_with_what_to_record(command):
    lines = command(TRACE, "--input", DATA / "pytorch", "--output", "out").out.splitlines()
    *_, next_capture = (line for line in lines if line.startswith("Next, "))
    assert next_capture.startswith("Next, record ranks 2, 4, 6, to find the late one: --profile")
    assert any(line.startswith("DP ") and line.count("about") == 2 for line in lines)
    assert "Next, record" in Path("out/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("ranks", "wanted"),
    [
        ((2,), [1, 2, 3, 5, 7]),  # its DP peer is late, and waits for rank 5
        ((0, 1), [1, 3, 5, 7]),
        ((0, 3, 5, 6), [4, 5]),
    ],
)
def test_the_next_capture_leads_to_the_slow_gpu(ranks, wanted, ranks_of):
    result = ranks_of("frameworks/megatron_pp4_dp2_slow_gpu5", *ranks)
    assert result.summary["next_capture"]["ranks"] == wanted
    assert all(
        each["gain_ns"] <= each["ceiling_ns"]
        for each in result.findings
        if each["gain_ns"] and each["ceiling_ns"]
    )


def test_a_declared_layout_without_dp_is_disputed_by_one_rank():
    run_job(PIPELINE, ranks=(0,))
    assert "layout-contradiction" in codes(analyze("in", layout="tp=1,pp=8,dp=1"))
