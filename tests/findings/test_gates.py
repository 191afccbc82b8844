"""The gate on several baselines, the gates on findings, and the summary for a pull request."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from helpers import COMPARE, MS, SAMPLE, TRACE, analyze, codes, lockstep, shared, stepped, summary

from nsys_recipes import RecipeError, compare
from nsys_recipes.findings.comparison.noise import run_noise


def steady(name, step_ms):
    return stepped(f"{name}/rank0", [round(step_ms * MS)] * 3).parent.name


@pytest.fixture
def baselines():
    return [steady(f"old{step_ms}", step_ms) for step_ms in (98, 100, 102)]


# Their mean is 100 and their deviation 2. Student's t for 2 degrees of freedom is 2.92.
LIMIT_MS = 100 + 2.92 * 2 * (1 + 1 / 3) ** 0.5


@pytest.mark.parametrize(("step_ms", "regression"), [(80, 0), (106, 0), (120, 120 - LIMIT_MS)])
def test_regression_is_what_exceeds_the_prediction_interval(step_ms, regression, baselines):
    result = analyze(steady("new", step_ms), baseline=baselines)
    assert result.metrics["regression"] == pytest.approx(regression)
    assert result.metrics["speedup"] == pytest.approx(100 / step_ms)


@pytest.mark.parametrize("recipe", [TRACE, COMPARE])
@pytest.mark.parametrize(("step_ms", "status", "word"), [(106, 0, "passed"), (120, 3, "failed")])
def test_the_documented_gate(recipe, step_ms, status, word, baselines, command):
    flags = ["--baseline", *baselines, "--fail-if", "regression>3", "--output", "out"]
    assert command(recipe, "--input", steady("new", step_ms), *flags).status == status
    assert Path("out/summary.md").read_text("utf-8").startswith(f"### Step time: the gate {word}")


@pytest.mark.parametrize("given", [["old100"], ["old100", "./old100/"]])
def test_one_baseline_tells_no_noise(given, baselines, command):
    flags = ["--baseline", *given, "--fail-if", "regression>3", "--output", "out"]
    done = command(TRACE, "--input", steady("new", 100), *flags)
    assert done.status == 3 and "unknown with one baseline" in done.err
    assert summary("out")["metrics"]["regression"] is None


@pytest.mark.parametrize("run_it", [analyze, compare])
def test_a_run_is_not_among_its_own_baselines(run_it, baselines):
    slow = steady("old120", 120)
    found = run_it(slow, baseline=[*baselines, slow]).summary
    metrics = found["runs"][-1]["metrics"] if run_it is compare else found["metrics"]
    assert metrics["regression"] == pytest.approx(120 - LIMIT_MS)


@pytest.mark.slow
def test_a_wildcard_for_bundles_gives_several_baselines(baselines):
    for name in baselines:
        analyze(name, output=f"bundle_{name}")
    result = analyze(steady("new", 120), baseline="bundle_*")
    assert result.metrics["regression"] == pytest.approx(120 - LIMIT_MS)


def test_baselines_that_agree_by_chance_keep_the_noise_of_their_steps():
    for name in ("a", "b"):
        stepped(name, [95 * MS, 100 * MS, 105 * MS])
    result = analyze(steady("new", 103), baseline=["a.sqlite", "b.sqlite"])
    assert result.metrics["regression"] == 0


def test_a_wide_margin_gets_a_warning():
    result = analyze(steady("new", 120), baseline=[steady("a", 96), steady("b", 104)])
    assert result.metrics["regression"] == 0 and "noisy-baselines" in codes(result)


def test_the_ranks_of_one_run_are_not_several_baselines():
    files = sorted(SAMPLE.glob("*.sqlite"))
    result = analyze(files[0], baseline=files[1:3])
    assert result.metrics["regression"] is None and "unlike-baselines" in codes(result)


@pytest.mark.slow
def test_identical_code_seldom_fails():
    """Runs vary by 3%, and their steps not at all: then nearly every speedup exceeds those."""
    steps_ms = np.random.default_rng(0).normal(100, 3, 40)
    runs = [analyze(steady(f"run{number}", ms)) for number, ms in enumerate(steps_ms)]
    draws = (np.random.default_rng(seed).choice(40, 4, replace=False) for seed in range(100))
    regressions = [
        run_noise([runs[each] for each in old], runs[new]).regression(steps_ms[new])
        for new, *old in draws
    ]
    assert 0 < sum(each > 0 for each in regressions) <= 10


@pytest.mark.slow
def test_three_real_generations_of_the_same_code(newest_nsys):
    path = shared("frameworks/generate_tp2")
    windows = ("36ms/462ms", "461ms/866ms", "865ms/1295ms")
    runs = [
        analyze(path, filter_time=each, output=f"run{n}", nsys_path=newest_nsys)
        for n, each in enumerate(windows)
    ]
    for old in combinations(runs, 2):
        (new,) = (run for run in runs if all(run is not each for each in old))
        assert analyze(new.path, baseline=old).metrics["regression"] == 0


@pytest.mark.parametrize(
    ("run", "baseline", "condition", "status"),
    [
        ("slow", None, "finding=straggler", 3),
        ("even", None, "finding=straggler", 0),
        ("slow", None, "finding=hang", 0),
        ("slow", "even", "new-finding=straggler", 3),
        ("slow", "slow", "new-finding=straggler", 0),
        ("even", None, "new-finding=straggler", 3),  # which cannot be checked
        ("slow/rank2.sqlite", None, "finding=straggler", 3),  # likewise
        ("slow/rank[013].sqlite", None, "finding=straggler", 3),  # it could be rank 2
        ("even", None, "finding=memory", 3),
        ("even", None, "finding=plan", 3),
        ("slow", "slow/rank[013].sqlite", "new-finding=straggler", 3),
    ],
)
def test_a_gate_on_a_kind_of_finding(run, baseline, condition, status, command):
    lockstep("even", [[[50]] * 4] * 4)
    lockstep("slow", [[[70 if rank == 2 else 50]] * 4 for rank in range(4)])
    flags = ["--baseline", baseline] if baseline else []
    assert command(TRACE, "--input", run, *flags, "--fail-if", condition).status == status


@pytest.mark.parametrize("condition", ["regression>3%", "regression > 3 %", "latency>110ms"])
def test_a_limit_may_have_its_metrics_unit(condition, baselines):
    assert analyze(steady("good", 106), baseline=baselines, fail_if=condition).metrics["latency"]
    with pytest.raises(RecipeError, match="holds"):
        analyze(steady("bad", 120), baseline=baselines, fail_if=condition)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("latency>1s", "latency is in ms, not s. Give the limit in ms"),
        ("speedup<97%", "speedup is in x, not %.*write 'regression>3%'"),
    ],
)
def test_another_unit_is_refused_before_any_work(condition, message):
    with pytest.raises(RecipeError, match=message):
        analyze("nowhere", fail_if=condition)


def test_a_misspelt_kind_cannot_pass():
    with pytest.raises(RecipeError, match="no kind of finding.*straggler"):
        analyze(SAMPLE, fail_if="finding=stragler")


def test_names_stay_text_in_the_summary_for_a_pull_request(command):
    name = steady("<img src=x> `a` @all #1", 120)
    assert command(COMPARE, "--input", steady("old", 100), name, "--output", "out").status == 0
    text = Path("out/summary.md").read_text("utf-8")
    assert r"\<img src=x\> \`a\` @&#8288;all #&#8288;1 takes 120 ms" in text
