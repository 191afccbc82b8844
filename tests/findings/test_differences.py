"""Where a run differs from its baseline, and what is said of its set-up and its findings."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    COMPARE,
    GEMM,
    MS,
    ROOT,
    analyze,
    codes,
    export,
    findings_of,
    served,
    shared,
    unpacked,
)

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job
from nsys_recipes import compare, load

JOB = Job(tp=2, dp=2, layers=2, micro=2, overlap=False)
SHOWN_IN = ("summary.md", "report.html", "compare.ipynb")


@pytest.fixture(scope="module")
def one_gpu(tmp_path_factory):
    return unpacked("one_gpu", tmp_path_factory)


def difference(*runs):
    return compare(*runs, mode="none").summary["runs"][1]["difference"]


@pytest.mark.slow
def test_the_tours_pair():
    subprocess.run(["tar", "-xf", ROOT / "examples/slow_gpu.tar.xz"], check=True)
    comparison = compare("before", "after", mode="none", output="out")
    found = comparison.summary["runs"][1]["difference"]
    (change,) = found["changes"]
    assert (change["part"], change["ranks"], change["stage"]) == ("compute", [5], 2)
    assert change["layer"] is change["kernel"] is None  # a slow GPU slows them all
    assert found["setup"] == ["multiprocessors 8 → 12 on rank 5"]
    assert [each["kind"] for each in found["gone_findings"]] == ["straggler"]
    assert found["new_findings"] == [] and found["wait_change_ms"]["dp"] < -50
    assert found["forecast"]["subject"] == "check-gpu"
    assert found["forecast"]["step_ms"] == pytest.approx(found["step_ms"], rel=0.01)
    first_kernels = comparison.kernels.query("run == 'after'")["name"][:3]
    assert not first_kernels.str.contains("nccl").any()
    assert load("out").summary == comparison.summary


def test_a_straggler_that_is_not_recorded_is_not_gone():
    demo = ROOT / "nsys_recipes/demo"
    comparison = compare(demo, analyze(f"{demo}/rank[0-3]*"), mode="none")
    found = comparison.summary["runs"][1]["difference"]
    assert found["changes"] == [] and found["forecast"] is None
    assert "straggler" not in [each["kind"] for each in found["gone_findings"]]
    assert "different-ranks" in codes(comparison)


@pytest.mark.parametrize("ranks", ["0", "5", "[0-3]", "[67]"])
def test_no_finding_comes_or_goes_between_a_job_and_a_part_of_it(ranks):
    demo = ROOT / "nsys_recipes/demo"
    whole, part = analyze(demo), analyze(f"{demo}/rank{ranks}*")
    for found in difference(whole, part), difference(part, whole):
        assert found["new_findings"] == found["gone_findings"] == []


def test_a_leak_neither_comes_nor_goes_with_the_recording_of_memory(one_gpu, command):
    whole = one_gpu / "leak_pytorch/rank0.json"
    trace = json.loads(whole.read_bytes())
    trace["traceEvents"] = [each for each in trace["traceEvents"] if each["name"] != "[memory]"]
    Path("without.json").write_text(json.dumps(trace))
    assert difference(whole, "without.json")["gone_findings"] == []
    found = difference("without.json", whole)
    assert found["new_findings"] == []
    assert {each["kind"] for each in found["uncompared_findings"]} == {"memory"}

    done = command(COMPARE, "--input", "without.json", whole, "--output", "out")
    for text in (done.out, *(Path("out", name).read_text("utf-8") for name in SHOWN_IN)):
        assert "Perhaps new: Memory at rank 0" in text


def test_prefills_are_not_new_because_decoding_got_quicker():
    slow, quick = (served(name)[0] for name in ("no_graphs_nsys", "base_nsys"))
    assert findings_of(quick, "prefill") and not findings_of(slow, "prefill")
    assert "prefill" not in [each["kind"] for each in difference(slow, quick)["new_findings"]]


def test_one_prediction_is_not_held_against_the_gain_of_two_fixes(one_gpu):
    found = difference(one_gpu / "sync_nsys", one_gpu / "plain_nsys")
    assert len(found["gone_findings"]) == 2 and found["forecast"] is None


@pytest.mark.slow
def test_a_run_that_hangs_is_not_called_faster(tmp_path_factory, command):
    faults = unpacked("faults", tmp_path_factory)
    done = command(COMPARE, "--input", faults / "checkpoint", faults / "hang_aborted")
    assert done.out.startswith("hang_aborted hangs, and checkpoint does not.")


def slowed(path, kernels, target):
    """Copy a PyTorch trace, in which these kernels take ten times as long and all else waits."""
    trace = json.loads(path.read_bytes())
    events = [each for each in trace["traceEvents"] if "ts" in each]
    ran = sorted((each for each in events if each.get("cat") == "kernel"), key=lambda e: e["ts"])
    chosen = [ran[position] for position in kernels]
    edges = [time for each in chosen for time in (each["ts"], each["ts"] + each["dur"])]
    added = np.cumsum([length for each in chosen for length in (0, 9 * each["dur"])])
    for event in events:
        times = np.array([event["ts"], event["ts"] + event.get("dur", 0)])
        start, end = (times + np.interp(times, edges, added)).tolist()
        event["ts"] = round(start, 3)
        if "dur" in event:
            event["dur"] = round(end - start, 3)
    Path(target).write_text(json.dumps(trace))
    return target


def test_one_slow_product_of_one_layer_in_a_real_trace(one_gpu):
    path = one_gpu / "plain_pytorch/rank0.json"
    kernels = analyze(path).events().query("kind == 'kernel'").reset_index(drop=True)
    own = kernels[kernels["range"].str.endswith("layers.1 / mlp", na=False)]
    own = own[own["operator"] == "aten::addmm"]
    first_of_each_step = own.groupby("step").head(1)

    (change,) = difference(path, slowed(path, first_of_each_step.index, "slow.json"))["changes"]
    assert (change["layer"], change["range"]) == ("layers.1", "mlp")
    assert change["kernel"] == first_of_each_step["name"].iloc[0]
    assert change["operator"] == "aten::addmm"
    assert change["shapes"] == "[[8192], [16384, 2048], [2048, 8192]]"


def test_attention_that_really_lost_its_causal_mask(one_gpu):
    (change,) = difference(one_gpu / "causal_pytorch", one_gpu / "plain_pytorch")["changes"]
    assert (change["part"], change["range"], change["kernel"]) == ("compute", "attention", None)


def test_one_job_under_both_profilers_has_no_change(one_gpu):
    found = difference(one_gpu / "plain_nsys", one_gpu / "plain_pytorch")
    assert found["changes"] == found["new_findings"] == found["gone_findings"] == []


@pytest.mark.parametrize(
    ("change", "part", "ranks"),
    [({"slow_gpu": {1: 1.5}}, "compute", [1]), ({"bus_gb_s": 25}, "tp transfer", [])],
)
def test_the_cause_is_named_and_never_the_waiting(change, part, ranks):
    write_job(JOB, Path("a"))
    write_job(replace(JOB, **change), Path("b"))
    changes = difference("a", "b")["changes"]
    assert (part, ranks) in [(each["part"], each["ranks"]) for each in changes]
    assert not any("wait" in each["part"] for each in changes)


@pytest.mark.slow
def test_another_schedule_is_held_against_the_plan_for_it(newest_nsys):
    nsys = {"nsys_path": newest_nsys}
    baseline = analyze(shared("changes/titan_1f1b"), what_if="schedule=zbv", **nsys)
    found = difference(baseline, analyze(shared("changes/titan_zbv"), **nsys))
    assert any(each.startswith("schedule ") for each in found["setup"])
    assert found["forecast"]["subject"] == "schedule=zbv"
    assert found["forecast"]["low_ms"] < found["step_ms"] < found["forecast"]["high_ms"]


def test_a_range_that_only_one_run_recorded_is_no_change():
    kernels = [(GEMM, 0, 4 * MS), ("softmax", 5 * MS, 9 * MS)]
    ranges = [("forward", 0, 9 * MS)]
    before = export("a", kernels, ranges)
    after = export("b", kernels, [*ranges, ("cub::DeviceScan", 5 * MS - 1, 5 * MS + 1)])
    assert compare(before, after).changes.query("change_ms != 0").empty


@pytest.mark.slow
def test_real_jobs_with_other_ranges(command, newest_nsys):
    runs = shared("frameworks/megatron_pp4_few_batches"), shared("recorded/tp2_pp2_dp2_streams")
    done = command(
        COMPARE, "--input", *runs, "--verbose", "--output", "out", "--nsys-path", newest_nsys
    )
    assert not load("out").changes["name"].str.contains("cub::|no range").any()
    assert "+0.000" not in done.out


def test_long_names_are_cut_where_they_agree(command):
    names = [f"{'llama_70b_' * 4}{middle}{'_bf16_seq8192' * 3}" for middle in ("alpha", "omega")]
    for name in names:
        export(f"{name}/rank0", [(GEMM, 0, MS)])
    table = command(COMPARE, "--input", *names).out.rpartition("Layout")[2]
    assert "alpha" in table and "omega" in table


def test_decimal_parameters_are_in_the_order_of_their_values():
    for rate in ("0.001", "0.0001", "0.01"):
        export(f"lr{rate}/rank0", [(GEMM, 0, MS)])
    assert compare("lr*").runs["run"].tolist() == ["lr0.0001", "lr0.001", "lr0.01"]


def test_a_finding_is_gone_though_its_fix_leaves_a_little_of_its_kind():
    before, after = (served(name)[0] for name in ("base_nsys", "async_nsys"))
    assert [each["fix"] for each in findings_of(after, "empty")] == [None]
    found = difference(before, after)
    assert [each["fix"] for each in found["gone_findings"]] == ["overlap-scheduling"]
    assert found["forecast"]["step_ms"] == pytest.approx(found["step_ms"], rel=0.05)
    assert [each["fix"] for each in difference(after, before)["new_findings"]] == [
        "overlap-scheduling"
    ]
