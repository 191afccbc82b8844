"""What figures and tables cover, and what they put first."""

import numpy as np
import pytest
from helpers import GEMM, MS, PACE, TRACE, analyze, export, lockstep

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job
from nsys_recipes.views import figures, sections, sheets


def opening_view(figure):
    (menu,) = figure["layout"]["updatemenus"]
    (shown,) = (trace for trace in figure["data"] if trace["visible"])
    return menu["buttons"][menu["active"]]["label"], shown


def test_the_steps_stand_beside_a_window_with_start_up():
    kernels = [(GEMM, 0, 1), *((GEMM, 600 + 100 * step, 690 + 100 * step) for step in range(4))]
    ranges = [(f"step {step}", 600 + 100 * step, 699 + 100 * step) for step in range(4)]
    result = analyze(export("r", kernels, ranges), subtimerange="890ns-1090ns")
    window, part, steps = result.figure("pie").data
    assert (window.domain.column, steps.domain.column) == (0, 1)
    empty = result.steady_steps["empty_ns"].sum() / result.steady_steps["window_ns"].sum()
    assert steps.values[-1] / sum(steps.values) == pytest.approx(empty)
    assert window.values[-1] / sum(window.values) == pytest.approx(629 / 990) and empty < 0.5
    assert "50.0% captured" in part.title.text
    assert sheets.subranges(result).rows[0][1:] == ["90.0%", "10.0%", "only 50.0% is captured"]


@pytest.mark.slow
def test_one_percent_is_pale_and_a_straggler_is_not():
    for extra, is_strong in ((1.01, False), (1.3, True)):
        lengths = np.full((4, 5, 1), 100.0)
        lengths[2] *= extra
        name, heatmap = opening_view(figures.step_heatmap(analyze(lockstep(str(extra), lengths))))
        depth = np.array(heatmap["z"]) / heatmap["zmax"]
        assert name == "All compute" and not depth[[0, 1, 3]].any()
        assert (depth[2] > 0.9).all() if is_strong else (depth[2] < 0.11).all()
        assert heatmap["text"][2][1] == pytest.approx(100 * extra, abs=0.01)


@pytest.mark.parametrize(
    ("fault", "view"),
    [({"slow_host": {1: 20 * MS}}, "Empty"), ({"slow_gpu": {1: 1.3}}, "All compute")],
)
def test_a_heatmap_opens_on_the_cause_and_spares_a_longer_stage(fault, view, tmp_path):
    write_job(Job(pp=2, dp=3, layers=2, **fault), tmp_path / "in")
    name, heatmap = opening_view(figures.step_heatmap(analyze("in")))
    by_rank = np.median(heatmap["z"], axis=1)
    assert name == view and by_rank[1] > 10 > 2 > np.delete(by_rank, 1).max()


def test_the_slow_one_of_many_ranks_is_listed_first():
    lengths = np.full((20, 5, 1), 100.0)
    lengths[18] *= 1.2
    sheet = sheets.ranks(analyze(lockstep("in", lengths)))
    assert sheet.first_rows[0][0] == "18" and len(sheet.first_rows) == 16
    assert sorted(int(row[0]) for row in sheet.rows) == list(range(20))


@pytest.mark.parametrize("recipe", [TRACE, PACE])
def test_sections_without_content_are_left_out(recipe, sample):
    def titles(result):
        return {shown.section.title for shown in sections.in_full(result, recipe)}

    assert {"Steps", "Ranges", "Critical path", "Communicators"} < titles(sample)
    bare = analyze(export("r", [(GEMM, 0, 10), (GEMM, 20, 30)]))
    assert not titles(bare) & {"Steps", "Ranges", "Critical path", "Communicators", "Memory"}
    first, *_ = sections.in_full(bare, recipe)
    assert "--cuda-memory-usage" in str(first.views) and "No prediction" in str(first.views)


def test_one_rank_and_one_step_get_no_comparison_of_ranks_or_steps(sample):
    def makers(result):
        return {maker for shown in sections.in_full(result, TRACE) for maker in shown.section.views}

    comparisons = {figures.rank_bars, figures.class_bars, figures.step_heatmap, sheets.ranks}
    alone = analyze(export("r", [(GEMM, 0, 10), (GEMM, 20, 30)], [("step 1", 0, 31)]))
    assert comparisons <= makers(sample) and not comparisons & makers(alone)
    assert alone.figure("rank_bars").data


def test_steady_steps_that_divide_like_the_window_get_no_pie():
    result = analyze(lockstep("in", np.full((2, 5, 1), 100.0)), subtimerange="0.1-0.2")
    assert [pie.name for pie in result.figure("pie").data] == ["Whole window", "0.1 to 0.2 s"]


def test_one_slow_step_of_one_of_two_ranks_colours_only_that_rank():
    lengths = np.full((2, 8, 1), 100.0)
    lengths[1, 3], lengths[0, 5] = 120, 80
    heatmap = figures.step_heatmap(analyze(lockstep("in", lengths)))["data"][0]
    depth = np.array(heatmap["z"])
    assert depth[1, 3] > 15 and depth[0, 5] < -15 and np.count_nonzero(depth) == 2
