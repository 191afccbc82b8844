"""Jobs with a known fault: real recordings, small traces with stated answers, and random ones."""

import subprocess
import sys

import pytest
from helpers import MS, analyze, causes, codes, findings_of, shared, unpacked

from benchmarks import verdicts
from nsys_recipes import RecipeError


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return unpacked("faults", tmp_path_factory)


@pytest.mark.parametrize(
    ("name", "cause", "words"),
    [
        ("checkpoint", ("stall", [2]), "Step 3 stalls for 2.63 s"),
        ("slow_half", ("straggler", [4, 5, 6, 7]), "matrix products take 1.5"),
        ("hot_expert", ("imbalance", [1]), "experts' load is uneven"),
        ("random_lengths", ("imbalance", []), "from step to step"),
        ("hang_aborted", ("hang", [2]), "hangs in all_reduce on the DP"),
        ("hang_unfinished", ("hang", [2]), "ranks 0-1 are in it for 22.9 s"),
    ],
)
def test_real_jobs(name, cause, words, recorded):
    result = analyze(recorded / name)
    assert causes(result) == [cause] and words in findings_of(result, cause[0])[0]["text"]
    assert bool(result.stragglers) == (cause[0] == "straggler")
    assert codes(result) <= {"unmatched"}


def test_a_real_profiler_that_steps_with_each_micro_batch(recorded):
    """It has 15, and begins in the middle of an update of 4."""
    result = analyze(recorded / "accumulation")
    assert len(result.steps) == 3 and result.metrics["latency"] == pytest.approx(171, abs=2)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    subprocess.run([sys.executable, shared("../faults/make.py"), folder], check=True)
    return folder


@pytest.mark.parametrize(
    ("name", "expected", "warning"),
    [
        ("serving_names", [], None),
        ("slow_node", [("straggler", list(range(8, 16)))], None),
        ("slow_link", [("slow-link", [3, 11])], None),
        ("checkpoint", [("stall", [0])], None),
        ("hang", [("hang", [3])], None),
        ("varying_steps", [("straggler", [3])], None),
        ("short_rank", [("straggler", [3])], "short-capture"),
        ("different_steps", [], "different-steps"),
        ("staggered_start", [("stall", [1, 2, 3])], None),
        ("impossible_duration", [("straggler", [2])], "bad-events"),
        ("lost_records", [], "lost-records"),
        ("merged", [("straggler", [3])], None),
        ("two_captures", [("straggler", [2])], "several-captures"),
        ("malformed/inf", [("straggler", [2])], "bad-events"),
        ("malformed/backslash", [("straggler", [2])], "bad-events"),
        ("malformed/quote", [("straggler", [2])], "bad-events"),
    ],
)
def test_stated_causes(name, expected, warning, made):
    result = analyze(made / name)
    assert causes(result) == expected
    assert codes(result) - {"unmatched", "clock-unknown"} == {warning} - {None}


@pytest.mark.parametrize("name", ["checkpoint", "staggered_start", "hang", "lost_records"])
def test_the_steady_step_is_that_of_the_healthy_job(name, made):
    result = analyze(made / name)
    assert result.steady_steps["window_ns"].mean() == pytest.approx(10.54 * MS, rel=0.002)
    assert findings_of(result, "dp")[0]["cost_ns"] == pytest.approx(2 * MS, rel=0.01)


def test_the_steps_of_a_merged_trace_and_of_each_capture(made):
    assert analyze(made / "merged").ranks["steps"].tolist() == [12] * 4
    for capture, name in ((None, "171"), (1, "170")):
        ranks = analyze(made / "two_captures", capture=capture).ranks
        assert ranks["file"].tolist() == [f"job-rank[{n}].{name}.pt.trace" for n in range(4)]


def test_accumulation_fails_the_gate(made):
    before = analyze(made / "accumulation/before")
    assert before.ranks["steps"].tolist() == [4] * 4
    assert before.metrics["latency"] == pytest.approx(52.6, abs=0.05)
    with pytest.raises(RecipeError, match="speedup is 0.568"):
        analyze(made / "accumulation/after", baseline=before, fail_if="speedup<0.97")


def test_all_of_a_servers_steps_are_kept(made):
    (kind,) = analyze(made / "serving_names").summary["step_kinds"]
    assert (kind["kind"], kind["steps"], kind["tokens"]) == ("decode", 20, 710)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(4 * len(verdicts.FAULTS)))
def test_the_first_jobs_of_the_benchmark(number):
    outcome = verdicts.judge(seed=4, number=number)
    assert outcome.false_causes == []
    assert outcome.is_named == (outcome.fault != verdicts.HEALTHY)
