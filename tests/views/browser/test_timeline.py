"""The page's timeline, driven as a user would, and held against the bundle's tables."""

import re

import pandas as pd
import pytest
from helpers import GEMM, MS, PACE, SAMPLE, TRACE, analyze, export
from timeline_driver import ALARM, COMPUTE, TP, Timeline, nanoseconds

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job
from nsys_recipes import load
from nsys_recipes.views.links import to_timeline
from nsys_recipes.views.timeline import choice

pytestmark = pytest.mark.without_figures


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 390])
def test_a_collective_is_described_and_lit_on_all_members(width, bundles, visit):
    run = load(bundles / TRACE)
    call = run.collectives.query("role == 'tp' and step == 2").nlargest(1, "wait_ns").iloc[0]
    first, last = call["waiting_rank"], call["last_rank"]
    timeline = Timeline(visit(bundles / TRACE, width))
    timeline.go(first, call["start_ns"] - 30 * MS, call["end_ns"] + 30 * MS)
    transferring = call["start_ns"] + call["wait_ns"] + 1 * MS

    facts = timeline.hover(first, transferring, 0.75)
    assert facts["title"].startswith("ncclDevKernel") and facts["Range"] == "train_step *"
    assert facts["Operation"] == f"TP {call['operation']}"
    assert facts["Communicator"] == call["communicator"] and facts["Step"] == "2"
    assert facts["Bytes"] == f"{call['bytes'] / 1e3:.1f} kB"
    assert nanoseconds(facts["Waiting"]) == call["wait_ns"]
    assert (
        nanoseconds(facts["Duration"]) == call["wait_ns"] + nanoseconds(facts["Transfer"]).expected
    )
    assert facts["Last to arrive"] == f"rank {last}" and "Caution" not in facts
    assert facts["In its report at"] == f"{call['report_ns'] / 1e9:.6f} s"
    tip = timeline.root.locator(".tip").bounding_box()
    assert 0 <= tip["x"] <= width - tip["width"]

    timeline.page.mouse.click(*timeline.point(first, transferring, 0.75))
    assert set(timeline.members()) == {str(first), f"{last} (last)"}
    arrived = call["start_ns"] + call["wait_ns"]
    timeline.go(first, arrived - 2000, arrived + 2000)
    timeline.page.mouse.click(*timeline.point(first, arrived + 1000, 0.75))
    colours = [
        timeline.colour(*timeline.point(rank, arrived + 1000, 0.58)) for rank in (first, last)
    ]
    assert colours == [TP, TP]
    timeline.page.keyboard.press("Escape")
    assert timeline.root.locator(".selection").is_hidden()


@pytest.mark.slow
def test_one_member_of_a_ring_is_the_last(visit, tmp_path):
    write_job(Job(cp=4, slow_gpu={2: 1.4}, layers=1, steps=3), tmp_path / "in")
    run = analyze(tmp_path / "in", output=tmp_path / "out")
    calls = run.collectives.query("role == 'cp' and step == 1 and waiting_rank == 1")
    call = calls.nlargest(1, "wait_ns").iloc[0]
    timeline = Timeline(visit(tmp_path / "out"))
    timeline.go(1, call["start_ns"] - 10_000, call["end_ns"] + 10_000)
    waiting = call["start_ns"] + call["wait_ns"] // 2
    assert timeline.hover(1, waiting, 0.75)["Last to arrive"] == "rank 2"
    timeline.page.mouse.click(*timeline.point(1, waiting, 0.75))
    assert set(timeline.members()) == {"0", "1", "2 (last)"}


@pytest.mark.slow
def test_the_last_of_some_members_is_not_called_the_last_of_all(visit, tmp_path):
    write_job(Job(dp=4, layers=1), tmp_path / "in")
    analyze("in:3", output="out")
    page = visit("out")
    waits = page.locator("[id^=table-]", has_text="Seconds into its report")
    assert "not recorded may have come later" in waits.inner_text()
    waits.get_by_role("link").first.click()
    timeline = Timeline(page)
    timeline.painted()
    assert "not recorded" in timeline.facts(".selection")["Caution"]
    assert len(timeline.members()) == 3


@pytest.mark.slow
def test_a_rank_opens_into_streams_and_zooms_to_its_shortest_kernel(bundles, visit):
    kernels = pd.read_parquet(bundles / TRACE / "rank_trace.parquet").query("Rank == 3")
    kernels = kernels[["Start", "End", "StreamID"]]
    kernel = kernels.iloc[(kernels["End"] - kernels["Start"]).argmin()]
    middle, duration = (kernel["Start"] + kernel["End"]) / 2, kernel["End"] - kernel["Start"]
    timeline = Timeline(visit(bundles / TRACE))
    timeline.root.get_by_role("button", name="Rank 3").click()
    streams = timeline.root.locator("[data-stream]").all_inner_texts()
    assert {f"Stream {stream}" for stream in kernels["StreamID"]} <= set(streams)

    timeline.root.locator("[name=step]").select_option("window")
    mouse = timeline.page.mouse
    timeline.page.keyboard.down("Control")
    while timeline.length > 30 * duration:
        mouse.move(*timeline.point(3, middle))
        mouse.wheel(0, -400)
    timeline.page.keyboard.up("Control")
    facts = timeline.hover(3, middle, stream=kernel["StreamID"])
    assert facts["title"].startswith(kernel.name) and nanoseconds(facts["Duration"]) == duration
    assert timeline.colour(*timeline.point(3, middle, 0.12, kernel["StreamID"])) == COMPUTE
    timeline.double_click(*timeline.point(3, middle, stream=kernel["StreamID"]))
    assert timeline.view == pytest.approx([middle - duration, middle + duration], abs=1)


@pytest.mark.slow
def test_panning_steps_and_the_critical_path(bundles, visit):
    run = load(bundles / PACE)
    timeline = Timeline(visit(bundles / PACE))
    mouse, keyboard = timeline.page.mouse, timeline.page.keyboard

    def drag(earlier, later):
        target = timeline.point(0, later)
        mouse.move(*timeline.point(0, earlier))
        mouse.down()
        mouse.move(*target, steps=3)
        mouse.up()

    timeline.root.locator("[name=step]").select_option("1")
    timeline.root.get_by_label("Next step").click()
    start, end = timeline.view
    step = run.steps.query("step == 2")
    assert 0 < step["start_ns"].min() - start < 100 * MS
    assert 0 < end - step["end_ns"].max() < 100 * MS
    drag(start + 100 * MS, start + 600 * MS)
    assert timeline.view == pytest.approx([start - 500 * MS, end - 500 * MS], abs=5 * MS)
    keyboard.down("Shift")
    drag(start, start + 400 * MS)
    keyboard.up("Shift")
    assert timeline.view == pytest.approx([start, start + 400 * MS], abs=5 * MS)
    keyboard.press("s")
    assert timeline.length == pytest.approx(800 * MS, abs=10 * MS)

    timeline.root.locator("[name=step]").select_option("3")
    timeline.root.get_by_label("Critical path").check()
    path = run.critical_path
    segment = path.loc[(path["end_ns"] - path["start_ns"])[path["part"] == "compute"].idxmax()]
    place = segment["rank"], (segment["start_ns"] + segment["end_ns"]) / 2
    assert timeline.colour(*timeline.point(*place)) == ALARM
    assert timeline.hover(*place, 0.3)["Critical path"] == "Compute"


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 390])
def test_each_finding_and_wait_leads_to_its_moment(width, bundles, visit):
    run = load(bundles / TRACE)
    page = visit(bundles / TRACE, width)
    timeline = Timeline(page)
    links = page.locator(".nr-finding a").all()
    assert len(links) == len(run.findings)
    for link, finding in zip(links, run.findings):
        link.click()
        moment, (start, end) = finding["moment"], timeline.view
        assert start <= moment["start_ns"] < moment["end_ns"] <= end < start + 2500 * MS
        assert 0 < timeline.canvas.bounding_box()["y"] < 500
        facts = timeline.facts(".selection")
        assert facts["Where"].startswith(f"rank {moment['rank']},")
        if finding["kind"] == "straggler":
            assert facts["Last to arrive"] == "rank 5" and "5 (last)" in timeline.members()
        else:
            assert facts["Operation"].lower().startswith(finding["kind"])
    timeline.root.get_by_label("Zoom in").click()
    links[-1].click()
    assert timeline.view == [start, end]

    longest = run.collectives.nlargest(1, "longest_wait_ns").iloc[0]
    page.get_by_role("link", name=f"{longest['report_ns'] / 1e9:.6f}").click()
    timeline.painted()
    assert nanoseconds(timeline.facts(".selection")["Waiting"]) == longest["longest_wait_ns"]


@pytest.mark.slow
def test_a_large_job_has_the_kernels_that_matter_and_says_so(visit, tmp_path, monkeypatch):
    """The budget is cut, so that a job which is quick to make exceeds it."""
    monkeypatch.setattr(choice, "_MOST_EVENTS", 3_000)
    monkeypatch.setattr(choice, "_LEAST_EVENTS_OF_A_RANK", 1)
    faults = {"slow_gpu": {61: 1.3}, "pauses": {(38, 9): 400 * MS}}
    write_job(Job(tp=2, dp=36, layers=1, micro=2, steps=12, **faults), tmp_path / "in")
    run = analyze("in", output="out")
    (stall,) = run.summary["stalls"]
    page = visit("out")
    timeline = Timeline(page)
    scope = page.inner_text(".scope")
    count = int(re.match(r"Single kernels are here for (\d+) of 72 ranks .*in steps", scope)[1])
    assert timeline.shown_ranks() == list(range(72))

    assert page.locator("[name=step] option", has_text="Step 9, stalls for ").count() == 1
    page.locator(".nr-finding", has_text="stalls").get_by_role("link").click()
    timeline.painted()
    shown = timeline.shown_ranks()
    assert len(shown) == count < 64 and {38, 39, 60, 61} < set(shown)
    assert "38 (last)" in timeline.members()
    stalled = stall["start_ns"] + 200 * MS
    gap = timeline.hover(38, stalled)
    assert gap["title"] == "Empty" and gap["Step"].startswith("9, stalls for ")
    assert nanoseconds(gap["Duration"]).expected == pytest.approx(400 * MS, rel=0.01)

    sampled = max(set(range(72)) - set(shown))
    timeline.go(sampled, stall["start_ns"], stall["end_ns"])
    facts = timeline.hover(sampled, stalled, 0.75)
    assert facts["title"].endswith(", waiting") and "not in the page" in facts["Sampled"]
    timeline.root.get_by_label("Ranks to show").fill("3-5, 70")
    assert timeline.shown_ranks() == [3, 4, 5, 70]


@pytest.mark.slow
def test_any_rank_can_be_chosen_after_any_link(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "_MOST_EVENTS", 1)
    write_job(Job(dp=72, layers=1, micro=1, steps=3, slow_gpu={1: 1.3}), tmp_path / "in")
    analyze("in", output="out")
    page = visit("out")
    timeline = Timeline(page)
    typed, listed = page.get_by_label("Ranks to show"), page.get_by_label("Which ranks")
    page.locator(".nr-finding a").first.click()
    with_kernels = timeline.shown_ranks()
    assert 1 in with_kernels and 50 not in with_kernels
    typed.fill("50, 62-60")
    assert timeline.shown_ranks() == [50, 60, 61, 62]
    page.get_by_role("application").press("ArrowRight")
    assert timeline.spoken == "These ranks are only sampled."

    timeline.go(50, 0, 10 * MS)
    assert timeline.shown_ranks() == list(range(42, 59))
    listed.select_option("detailed")
    assert timeline.shown_ranks() == with_kernels
    timeline.go(50, 0, 20 * MS)
    listed.select_option("all")
    assert timeline.shown_ranks() == list(range(72))
    assert "No such rank" not in timeline.root.inner_text()
    typed.fill("72")
    assert "No such rank. The report has ranks 0-71." in timeline.root.inner_text()


@pytest.mark.slow
def test_the_critical_path_has_a_legend_and_says_where_it_is(bundles, visit):
    run = load(bundles / TRACE)
    path, step = run.critical_path, run.summary["replay"]["path_step"]
    page = visit(bundles / TRACE)
    timeline = Timeline(page)
    legend, note = timeline.root.locator(".legend"), timeline.root.locator(".path-note")
    show_it = timeline.root.get_by_role("button", name="Show it")
    assert "Critical path" not in legend.inner_text() and note.is_hidden()
    timeline.root.get_by_label("Critical path").check()
    timeline.painted()
    assert "Critical path" in legend.inner_text() and show_it.is_hidden()
    assert f"makes step {step} as long" in note.inner_text()
    top = timeline.canvas.bounding_box()["y"]

    timeline.root.locator("[name=step]").select_option(str(step + 2))
    timeline.painted()
    assert f"known for step {step} only, and is not in view" in note.inner_text()
    assert timeline.canvas.bounding_box()["y"] == top
    show_it.click()
    start, end = timeline.view
    assert start <= path["start_ns"].min() and path["end_ns"].max() <= end

    hidden = path["rank"].max()
    page.get_by_label("Ranks to show").fill(f"0-{hidden - 1}")
    timeline.painted()
    assert f"also runs on rank {hidden}, not shown" in note.inner_text()
    show_it.click()
    assert timeline.shown_ranks() == sorted(set(path["rank"]))

    page.locator(".nr-finding a").first.click()
    assert timeline.root.get_by_label("Critical path").is_checked()


@pytest.mark.slow
def test_a_pixel_is_as_strong_as_its_many_kernels_are_busy(visit):
    """Dozens of kernels share a pixel. They fill 30% of the first half, and 80% of the second."""
    starts = range(0, 40 * MS, 1000)
    kernels = [(GEMM, start, start + (300 if start < 20 * MS else 800)) for start in starts]
    analyze(export("r", kernels), output="out")
    timeline = Timeline(visit("out"))
    timeline.go(0, 0, 40 * MS)
    for time, busy in [(3 * MS, 0.3), (19 * MS, 0.3), (21 * MS, 0.8), (37 * MS, 0.8)]:
        *colour, opacity = timeline.pixel(*timeline.point(0, time, 0.3))
        assert colour == pytest.approx(COMPUTE, abs=3)
        assert opacity / 255 == pytest.approx(busy, abs=0.02)


@pytest.mark.slow
@pytest.mark.chromium_only
def test_the_timeline_prints_what_is_in_view(one_gpu, visit):
    run = load(one_gpu)
    kernels = pd.read_parquet(one_gpu / "rank_trace.parquet")
    kernel = kernels.iloc[(kernels["End"] - kernels["Start"]).argmax()]
    place = to_timeline(0, kernel["Start"], kernel["End"])
    timeline = Timeline(visit(one_gpu, 720, place, color_scheme="dark"))
    middle = (kernel["Start"] + kernel["End"]) / 2
    facts = timeline.hover(0, middle, 0.3)
    assert facts["Operator"].startswith("aten::") and facts["Range"] in set(run.ranges["path"])
    timeline.page.emulate_media(media="print")
    assert timeline.colour(*timeline.point(0, middle, 0.1)) == COMPUTE
    assert timeline.root.get_by_label("Zoom in").is_hidden() and timeline.canvas.is_visible()


@pytest.mark.slow
def test_a_collective_that_a_flag_makes_compute_is_drawn_so(visit):
    analyze(SAMPLE, output="out", compute_streams="16")
    events = pd.read_parquet("out/events.parquet").query("stream == 16 and role.isna()")
    kernel = events.nlargest(1, "wait_ns").iloc[0]
    assert kernel["wait_ns"] > 0
    timeline = Timeline(visit("out"))
    timeline.go(kernel["rank"], kernel["start_ns"], kernel["end_ns"])
    waiting = kernel["start_ns"] + kernel["wait_ns"] / 2
    assert timeline.colour(*timeline.point(kernel["rank"], waiting, 0.12, 16)) == COMPUTE
