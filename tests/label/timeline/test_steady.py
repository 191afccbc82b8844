from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import JOB, MS, analyze, causes, findings_of, lockstep

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job
from nsys_recipes.common.text import ms
from nsys_recipes.label.steps.found import StepKind, Steps
from nsys_recipes.label.timeline.steady import RankSteps, with_shared_kinds
from nsys_recipes.trace.intervals import spans
from nsys_recipes.views import panels, sheets


@pytest.mark.slow
@pytest.mark.parametrize("step_ranges", [True, False])
@pytest.mark.parametrize("rank", [0, 5])
def test_a_checkpoint_is_a_stall_and_changes_no_other_figure(rank, step_ranges):
    write_job(JOB, Path("healthy"), step_ranges=step_ranges)
    write_job(replace(JOB, pauses={(rank, 3): 3000 * MS}), Path("in"), step_ranges=step_ranges)
    healthy, result = analyze("healthy"), analyze("in")
    (stall,) = result.summary["stalls"]
    assert (stall["step"], stall["ranks"], stall["cause"]) == (3, [rank], "host")
    assert stall["length_ns"] == pytest.approx(3000 * MS, rel=0.01)
    first, *others = result.findings
    assert first["text"].startswith("Step 3 stalls for 3.00 s") and result.stragglers == []
    expected = {each["kind"]: each["cost_ns"] for each in healthy.findings[:4]}
    assert {each["kind"]: each["cost_ns"] for each in others} == pytest.approx(expected, rel=0.1)
    assert result.summary["timeline_step"] != 3 and result.metrics["stall_share"] > 90


def test_the_headline_its_parts_and_the_findings_add_up(tmp_path):
    write_job(Job(dp=2, overlap=False, step_spread=0.2, pauses={(0, 2): 900 * MS}), tmp_path)
    result = analyze(tmp_path)
    parts = {name: float(value) for name, value, *_ in sheets.breakdown(result).rows}
    step, count = panels.headline(result).facts["Step"].split(" ms × ")
    assert (sum(parts.values()), count) == (pytest.approx(float(step), abs=0.1), "5")
    (finding,) = findings_of(result, "dp")
    assert finding["cost_ns"] == pytest.approx(parts["DP"] * MS, rel=0.03)
    assert ms(finding["step_before_ns"]) == f"{step} ms"
    assert "the 5 steady ones of 6" in panels.basis(result).text


@pytest.mark.parametrize(
    ("slow_ranks", "factor", "expected"),
    [
        (slice(None), 3, []),
        ([1], 3, []),
        ([1], 9, [("stall", [1])]),
        (slice(None), 9, [("stall", [])]),
    ],
)
def test_a_step_with_more_work_must_be_much_longer(slow_ranks, factor, expected):
    compute = np.full((4, 6, 2), 20.0)
    compute[slow_ranks, 2] *= factor
    assert causes(analyze(lockstep("in", compute))) == expected


def test_a_profiler_that_starts_late_on_one_rank():
    job = Job(dp=4, layers=2, pauses={(2, 1): 500 * MS})
    start_ns = write_job(job, Path("whole")).query("rank == 2 and step == 1")["start"].min()
    write_job(job, Path("in"), late_start_ns={2: start_ns - 1000})
    (stall,) = analyze("in").summary["stalls"]
    assert (stall["step"], stall["ranks"], stall["cause"]) == (1, [2], "start")


@pytest.mark.parametrize(("long_steps", "steady"), [([2, 6], 10), ([2, 6, 10], 12)])
def test_long_steps_that_all_ranks_keep_having_are_the_jobs_rhythm(long_steps, steady, tmp_path):
    pauses = {(rank, step): 100 * MS for rank in (0, 1) for step in long_steps}
    write_job(Job(dp=2, layers=2, steps=12, pauses=pauses), tmp_path)
    result = analyze(tmp_path)
    assert result.steady_steps["step"].nunique() == steady
    assert len(result.summary["stalls"]) == 12 - steady


def test_a_pause_that_ends_one_ranks_step_and_begins_the_others(tmp_path):
    job = replace(JOB, steps=9, step_spread=0.1, pauses={(2, 6): 55 * MS})
    write_job(job, tmp_path, step_ranges=False)
    (stall,) = analyze(tmp_path).summary["stalls"]
    assert (stall["step"], stall["ranks"]) == (6, [2])


def test_a_middle_stage_takes_the_kinds_of_step_that_most_other_ranks_show():
    def rank_with(*kinds):
        numbers = np.arange(len(kinds))
        steps = replace(Steps.of(numbers, numbers + 1, numbers), kind=np.array(kinds))
        return RankSteps(steps, numbers, doubtful=spans([]), first_ns=0, shift_ns=0)

    prefill, decode, unknown = StepKind.PREFILL, StepKind.DECODE, StepKind.UNKNOWN
    ranks = {
        0: rank_with(prefill, decode, unknown),
        1: rank_with(unknown, unknown, unknown),
        2: rank_with(prefill, decode, unknown),
        3: rank_with(decode, decode, unknown),
    }
    shared = with_shared_kinds(ranks)
    assert shared[1].steps.kind.tolist() == [prefill, decode, unknown]
    assert shared[3].steps.kind.tolist() == [decode, decode, unknown]


def test_noise_in_overlap_cuts_no_step():
    """Its first and last steps are the shortest, and overlap more. No GPU idles in any."""
    speeds = [1.0945, 1.1043, 1.0971, 1.1006, 1.0984, 1.1063, 1.1016, 1.0969]
    job = Job(
        tp=2,
        dp=4,
        ep=2,
        micro=2,
        steps=3,
        slow_gpu=dict(enumerate(speeds)),
        slow_links={("tp", 3): 2.718},
        jitter=0.0492,
        end_jitter_ns=4517,
        step_spread=0.1173,
        length_spread=0.1762,
        transfer_jitter=0.1325,
        host_jitter_ns=144_158,
        seed=2130184107,
    )
    write_job(job, Path("in"), step_ranges=False, ranks_per_host=4)
    result = analyze("in")
    assert result.steps["steady"].all() and result.stragglers == []
