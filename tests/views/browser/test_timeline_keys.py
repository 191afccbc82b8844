"""The timeline without a mouse."""

import pandas as pd
import pytest
from helpers import GEMM, MS, TRACE, analyze, export
from timeline_driver import Timeline, nanoseconds

from nsys_recipes import load

pytestmark = [pytest.mark.slow, pytest.mark.without_figures]

HAS_FOCUS = "rows => rows === document.activeElement"


def test_the_arrows_reach_every_kernel_and_each_is_announced(visit):
    on_7 = [("first", 0, MS), ("second", 4 * MS, 6 * MS), ("third", 9 * MS, 10 * MS)]
    on_8 = [("early", MS, 2 * MS, 8), ("late", 7 * MS, 8 * MS, 8)]
    analyze(export("r", on_7 + on_8), output="out")
    page = visit("out")
    timeline = Timeline(page)
    rows = page.get_by_role("application")
    keys = page.locator(f"#{rows.get_attribute('aria-describedby')}")
    assert keys.is_visible() and {*"←→↑↓FWSAD", "Esc"} == {*keys.locator("kbd").all_inner_texts()}

    rows.focus()
    assert timeline.press("ArrowRight")["title"] == "second"
    assert timeline.spoken == "second. Where: rank 0, stream 7. Duration: 2 ms."
    names = [timeline.press("ArrowLeft")["title"] for _ in range(3)]
    assert names == ["early", "first", "first"]
    assert timeline.spoken == "There is no kernel that way."

    assert timeline.press("ArrowDown", "ArrowRight")["title"] == "second"  # on stream 7 alone
    assert timeline.press("ArrowDown")["title"] == "late"
    assert timeline.press("ArrowUp")["title"] == "second"

    timeline.press("F")
    assert timeline.view == [3 * MS, 7 * MS]
    assert timeline.press("ArrowRight")["title"] == "third"
    assert timeline.view == [6 * MS, 10 * MS]
    timeline.press("w", "w", "w", "w")
    start, end = timeline.view
    assert start < 9.5 * MS < end == pytest.approx(start + MS / 4)
    page.keyboard.press("Escape")
    assert timeline.root.locator(".selection").is_hidden()
    assert timeline.spoken == "Nothing is selected."


def test_the_selection_is_scrolled_into_view_and_closing_it_keeps_the_keys(visit):
    kernels = [(GEMM, 0, MS, stream) for stream in range(1, 41)]
    analyze(export("r", kernels), output="out")
    page = visit("out")
    timeline, rows = Timeline(page), page.get_by_role("application")
    rows.focus()
    assert timeline.press(*["ArrowDown"] * 41)["Where"] == "rank 0, stream 40"
    label, frame = page.locator("[data-stream='40']").bounding_box(), rows.bounding_box()
    assert label["y"] + label["height"] <= min(frame["y"] + frame["height"], 901)
    page.get_by_label("Clear the selection").press("Enter")
    assert rows.evaluate(HAS_FOCUS)


def test_the_focus_follows_every_kind_of_link(bundles, visit):
    run = load(bundles / TRACE)
    page = visit(bundles / TRACE)
    timeline, rows = Timeline(page), page.get_by_role("application")
    for kind in (".nr-finding a", "td a[href*='&call=']", "td a[href*='&path=']"):
        for follow in (lambda link: link.click(), lambda link: link.press("Enter")):
            follow(page.locator(kind).first)
            assert rows.evaluate(HAS_FOCUS) and timeline.spoken
            length = timeline.length
            page.keyboard.press("w")
            assert timeline.length == pytest.approx(length / 2)

    page.locator(".nr-finding a").first.click()
    rank = run.findings[0]["moment"]["rank"]
    picked = timeline.facts(".selection")
    assert f"Where: rank {rank}," in timeline.spoken
    following = timeline.press("ArrowRight")
    calls = pd.read_parquet(bundles / TRACE / "events.parquet")
    calls = calls.query(f"rank == {rank} and communicator.notna()").sort_values("start_ns")
    zero_ns = run.ranks.set_index("rank")["zero_ns"][rank]
    times = [f"{(start - zero_ns) / 1e9:.6f} s" for start in calls["start_ns"]]
    expected = calls.iloc[times.index(picked["In its report at"]) + 1]
    assert nanoseconds(following["Duration"]) == expected["end_ns"] - expected["start_ns"]
