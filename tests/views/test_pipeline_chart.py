"""What the pipeline chart shows, and of which ranks."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from charted import made_up, with_tables
from helpers import DATA, MS, PACE, SAMPLE, TRACE, analyze, run_job

from benchmarks.simulate import Job
from nsys_recipes import RecipeError, load
from nsys_recipes.bundle.outcome import amended
from nsys_recipes.common.pass_orders import Schedule
from nsys_recipes.common.text import ms
from nsys_recipes.views import figures, sections
from nsys_recipes.views.figures.shown_pipeline import shown_pipeline

PLAIN, ZBV = Schedule("1f1b", 4, 1, 8), Schedule("zbv", 4, 2, 8)


def bars(figure, axis="y"):
    """A row for each bar of one panel, by row and start."""
    rows = [
        (trace["name"], trace["marker"]["color"], trace["width"], *bar)
        for trace in figure["data"]
        if trace["type"] == "bar" and trace["yaxis"] == axis
        for bar in zip(
            trace["y"], trace["base"], trace["x"], trace.get("text", [None] * len(trace["x"]))
        )
    ]
    columns = ["name", "colour", "height", "row", "start", "length", "number"]
    return pd.DataFrame(rows, columns=columns).sort_values(["row", "start"])


def titles(figure):
    return [each["text"] for each in figure["layout"]["annotations"]]


def caption(figure):
    return figure["layout"]["title"]["text"]


def legend(figure):
    return [trace["name"] for trace in figure["data"] if trace.get("showlegend", True)]


def ranks_of(run):
    return [row.rank for row in shown_pipeline(run)]


def test_a_real_step_of_the_stragglers_pipeline(sample):
    figure = sample.figure("pipeline").to_dict()
    step = sample.summary["timeline_step"]
    passes = sample.passes.query("step == @step and rank in (1, 5)")
    drawn = bars(figure)
    assert figure["layout"]["yaxis"]["ticktext"] == ["Stage 0<br>rank 1", "Stage 1<br>rank 5"]
    assert f"Step {step}, a typical one, on ranks 1, 5" in caption(figure)
    assert drawn["name"].str.lower().tolist() == passes["kind"].tolist()
    assert drawn["number"].astype(int).tolist() == passes["micro_batch"].tolist()
    for times_ms, column in (
        (drawn["start"], "start_ns"),
        (drawn.eval("start + length"), "end_ns"),
    ):
        assert np.allclose(times_ms, (passes[column] - passes["start_ns"].min()) / MS, atol=0.002)


def test_the_advised_step_is_below_on_the_same_axis(sample):
    alone = figures.pipeline(made_up(sample, PLAIN))
    assert "yaxis2" not in alone["layout"] and legend(alone) == ["Forward", "Backward"]

    figure = figures.pipeline(made_up(sample, PLAIN, ZBV))
    layout, advised = figure["layout"], bars(figure, "y2")
    # 1F1B takes (8 + 3) * 12 ms and the optimizer 5, of which a stage spends 8 * 12 in passes.
    assert titles(figure) == [
        "<b>Recorded, 1F1B</b>: 29.9% of the step is outside passes",
        "<b>Predicted, ZBV</b>",
    ]
    assert "137 ms for 8 micro-batches" in caption(figure) and "schedule=zbv" in caption(figure)
    assert layout["xaxis"]["range"] == [0, 137] and "xaxis2" not in layout
    assert layout["yaxis2"]["domain"][1] < layout["yaxis"]["domain"][0]
    assert layout["shapes"][0]["x0"] == 132 and advised.eval("start + length").max() == 102
    assert advised.groupby("row")["length"].sum().tolist() == [96] * 4


def test_no_end_is_marked_without_the_first_stage(sample):
    whole = made_up(sample, PLAIN, ZBV)
    figure = figures.pipeline(with_tables(whole, passes=whole.passes.query("stage == 1")))
    assert len(titles(figure)) == 2 and not figure["layout"]["shapes"]
    assert "Stage 0 was not recorded" in caption(figure)


def test_real_advice_is_drawn_with_its_findings_gain():
    run = run_job(Job(pp=2, layers=2, steps=4, stage_layers={0: 6}))
    figure = figures.pipeline(run)
    (finding,) = (each for each in run.findings if each["scenario"] == "layers=4,4")
    assert titles(figure)[1].endswith(f"a gain of {ms(finding['gain_ns'])} on the mean step")
    recorded, advised = (bars(figure, axis).eval("start + length").max() for axis in ("y", "y2"))
    assert recorded - advised == pytest.approx(finding["gain_ns"] / MS, rel=0.2)


def test_kinds_differ_without_colour_and_many_chunks_keep_the_legend_short(sample):
    figure = figures.pipeline(made_up(sample, Schedule("interleaved-zero-bubble", 2, 6, 4)))
    kinds = ("Forward", "Backward", "Weight")
    assert legend(figure) == [f"{kind}, chunk {chunk}" for kind in kinds for chunk in (0, 5)]
    looks = bars(figure).groupby("name").first()
    grey = looks["colour"].map(lambda code: np.dot(list(bytes.fromhex(code[1:])), [0.3, 0.6, 0.1]))
    forward, backward, weight = (grey.filter(like=kind).tolist() for kind in kinds)
    assert min(np.diff(forward + backward)) > 5 and min(np.diff(weight)) > 5
    assert looks["height"]["Weight, chunk 0"] < 0.7 * looks["height"]["Backward, chunk 0"]


def test_an_unknown_schedule_with_unknown_stages_is_drawn(sample):
    unknown = sample.passes.assign(stage=None, chunk=None, micro_batch=None)
    unknown = unknown.astype(sample.passes.dtypes)
    run = amended(
        with_tables(sample, passes=unknown), job=replace(sample.record.job, schedule=None)
    )
    figure = run.figure("pipeline").to_dict()
    assert figure["layout"]["yaxis"]["ticktext"] == ["Rank 1", "Rank 5"]
    assert "unknown schedule" in titles(figure)[0] and legend(figure) == ["Forward", "Backward"]
    assert len(bars(figure)) == len(bars(figures.pipeline(sample)))
    assert bars(figure)["number"].isna().all() and "%{text}" not in str(figure["data"])


@pytest.mark.parametrize(
    ("order", "slow", "ranks"), [("tp-cp-dp-pp", 9, [1, 5, 9]), ("tp-cp-pp-dp", 7, [7, 9, 11])]
)
def test_of_many_replicas_the_slowest_is_shown(order, slow, ranks):
    run = run_job(Job(tp=2, pp=3, dp=2, layers=1, steps=3, order=order, slow_gpu={slow: 1.3}))
    assert ranks_of(run) == ranks
    assert ranks_of(with_tables(run, communicators=run.communicators[:0])) == ranks


def test_a_whole_pipeline_goes_before_a_slower_part_of_one(sample):
    run = with_tables(sample, passes=sample.passes.query("rank in (2, 5, 6)"))
    assert ranks_of(run) == [2, 6]


def test_steps_that_lie_far_apart_are_drawn_together(sample):
    run = made_up(sample, PLAIN)

    def later(table):
        shift_ns = (table["rank"] == 2) * 9000 * MS
        return table.assign(
            start_ns=table["start_ns"] + shift_ns, end_ns=table["end_ns"] + shift_ns
        )

    figure = figures.pipeline(with_tables(run, passes=later(run.passes), steps=later(run.steps)))
    assert bars(figure).equals(bars(figures.pipeline(run))) and "do not overlap" in caption(figure)


def test_many_passes_take_few_shapes_and_a_bounded_size(sample):
    figure = figures.pipeline(made_up(sample, Schedule("interleaved", 16, 4, 128)))
    assert {trace["type"] for trace in figure["data"]} == {"scatter"} and len(figure["data"]) <= 20
    assert sum(len(trace.get("text", ())) for trace in figure["data"]) == 16 * 4 * 128 * 2
    assert len(json.dumps(figure)) < 1.2e6
    assert figure["layout"]["shapes"][0]["path"].startswith("M0.0,-0.43H1.0V0.43H0.0ZM1.0,")

    figure = figures.pipeline(made_up(sample, Schedule("1f1b", 40, 1, 2)))
    assert figure["layout"]["yaxis"]["ticktext"][1] == "Stage 2, rank 2"
    assert "One row in 2 is drawn" in caption(figure) and len(bars(figure)) == 20 * 4


def test_a_scenario_stays_text(sample):
    run = amended(made_up(sample, PLAIN, ZBV), advised_schedule="schedule=<a href=x>")
    assert "<a" not in json.dumps(figures.pipeline(run))


@pytest.mark.parametrize("recipe", [TRACE, PACE])
def test_it_follows_the_findings(recipe, sample):
    assert [shown.section.title for shown in sections.in_full(sample, recipe)][1] == "Pipeline"


def test_there_is_none_without_a_pipeline_or_without_passes():
    run = run_job(Job(dp=2, layers=1, steps=3))
    assert len(run.passes)
    assert "Pipeline" not in [shown.section.title for shown in sections.in_full(run, TRACE)]
    with pytest.raises(RecipeError, match="No pipeline was found"):
        run.figure("pipeline")
    with pytest.raises(RecipeError, match="No passes are known"):
        analyze(SAMPLE, filter_time="2s/2.2s").figure("pipeline")


def test_an_older_bundle_has_none():
    zipfile.ZipFile(DATA / "format1-0.2.0.zip").extractall("old")
    for path in Path("old").rglob("summary.json"):
        with pytest.raises(RecipeError, match="no pipeline chart"):
            load(path.parent).figure("pipeline")
