import csv
import io
import json
import re
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from browsing import section
from helpers import (
    ALL_REDUCE,
    COMPARE,
    GEMM,
    NOTEBOOKS,
    PACE,
    SAMPLE,
    TRACE,
    export,
    outputs,
)
from pypdf import PdfReader

from nsys_recipes import load
from nsys_recipes.bundle import shares
from nsys_recipes.common.paths import ENGINE
from nsys_recipes.common.text import ms

NASTY = "=1+1</script><img src=x onerror=window.hit=1>\x1b[31m$x$'\"\\"

OVERFLOWS = "all => all.map(one => one.scrollWidth - one.clientWidth)"

GAPS_BELOW_THE_TICKS = """titles => titles.map(title => {
    const tick = title.closest(".js-plotly-plot").querySelector(".xtick text");
    return title.getBoundingClientRect().top - tick.getBoundingClientRect().bottom;
})"""


@pytest.mark.slow
@pytest.mark.parametrize("recipe", NOTEBOOKS)
def test_pages_draw_offline(recipe, bundles, visit):
    page = visit(bundles / recipe)
    for button in page.locator(".choices button:last-child").all():
        button.click()
        assert button.get_attribute("aria-pressed") == "true"
    drawn = page.locator(".js-plotly-plot .plot-container")
    assert page.locator("[id^=figure-]").count() == drawn.count() >= 2
    assert all(page.locator("figcaption").all_inner_texts())
    text = page.inner_text("main")
    assert ("spread of the steps" if recipe == COMPARE else "Rank 5 holds up the job") in text
    assert not re.search(r"\b(nan|NaN|None|<NA>|undefined)\b", text)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [PACE, COMPARE, "one GPU"])
def test_all_fits_a_phone(recipe, bundles, one_gpu, visit):
    page = visit(one_gpu if recipe == "one GPU" else bundles / recipe, 390)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    controls = page.locator(".controls > :visible")
    right = controls.evaluate_all("all => all.map(one => one.getBoundingClientRect().right)")
    assert right or recipe == COMPARE  # whose tables are short
    assert max(right, default=0) <= 390
    plots = page.locator(".nsewdrag[data-subplot=xy]")
    widths = plots.evaluate_all("all => all.map(one => one.getBoundingClientRect().width)")
    assert sorted(widths)[recipe == PACE] > 250  # one is the first panel of the grids
    assert min(page.locator(".xtitle").evaluate_all(GAPS_BELOW_THE_TICKS), default=0) > -1


@pytest.mark.slow
def test_long_names_push_no_number_out_of_view(one_gpu, visit):
    page = visit(one_gpu)
    assert page.locator("details").count() > 5 and page.locator(".stacked").count() == 0
    assert not any(page.locator(".nr-scroll, figure > [id]").evaluate_all(OVERFLOWS))
    assert section(page, "Kernels").locator("input:visible").count() == 2


@pytest.mark.slow
@pytest.mark.chromium_only
def test_paper_has_all_columns_and_no_controls(one_gpu, visit):
    page = visit(one_gpu, 720)
    page.emulate_media(media="print")
    assert not any(page.locator(".nr-scroll, figure > [id]").evaluate_all(OVERFLOWS))
    assert page.locator("input:visible").count() == 0


@pytest.mark.slow
@pytest.mark.chromium_only
def test_the_dark_theme_is_for_the_screen_only(bundles, visit):
    page = visit(bundles / TRACE, color_scheme="dark")

    def lightness():
        ground = section(page, "Findings").evaluate("one => getComputedStyle(one).backgroundColor")
        ticks = page.locator(".xtick text").first.evaluate("one => getComputedStyle(one).fill")
        return [int(re.search(r"\d+", colour)[0]) > 128 for colour in (ground, ticks)]

    assert lightness() == [False, True]
    page.emulate_media(media="print")
    page.wait_for_function("document.getElementById('figure-1').layout.width === 680")
    assert lightness() == [True, False]


@pytest.mark.slow
def test_hiding_a_slice_changes_the_percentages(bundles, visit):
    pies = section(visit(bundles / TRACE), "Time split").locator("figure").first

    def share_of_tp():
        label = pies.locator(".slicetext", has_text="TP").first.text_content()
        return float(re.search(r"[\d.]+", label)[0])

    slices = shares.pie(load(bundles / TRACE).ranks).sum()
    assert share_of_tp() == round(100 * slices["tp"] / slices.sum(), 1)
    pies.locator(".legendtoggle").first.click()
    pies.locator(".slicetext", has_text="Compute").first.wait_for(state="detached")
    assert share_of_tp() == round(100 * slices["tp"] / slices.drop("compute").sum(), 1)


@pytest.mark.slow
def test_names_stay_text(command, visit):
    folder = Path(f"in{NASTY.replace('/', '')}")
    kernels = [(name, 10 * i, 10 * i + 9) for i, name in enumerate([NASTY, ALL_REDUCE, GEMM] * 3)]
    export(
        folder / NASTY.replace("/", ""),
        kernels,
        [(f"step {NASTY} {i}", 30 * i, 30 * i + 29) for i in range(3)]
        + [(f"FSDP::gather ({NASTY})", 0, 20), (f"{NASTY}, seq = 1, sizes = {NASTY}", 0, 10)],
    )
    (folder / "params.json").write_text(json.dumps({NASTY: NASTY}))
    for recipe, more in ((TRACE, []), (PACE, []), (COMPARE, [SAMPLE / "rank0.sqlite"])):
        done = command(recipe, "--input", folder, *more, "--output", recipe, "--csv", "--verbose")
        assert done.status == 0 and "\x1b" not in done.out and "\\x1b" in done.out
        page = visit(recipe)
        for button in page.locator("th button").all()[::4]:
            button.click()
        if recipe != COMPARE:
            page.locator(".tracks canvas").click(position={"x": 150, "y": 8})
            assert "</script><img src=x" in page.inner_text(".selection")
        assert page.evaluate("window.hit") is None and page.locator("img").count() == 0
        assert "</script><img src=x" in page.inner_text("main")
        shown = outputs(nbformat.read(f"{recipe}/{NOTEBOOKS[recipe]}", 4))
        assert "<img" not in json.dumps(shown)
        for path in Path(recipe).glob("*.csv"):
            with path.open() as file:
                assert not [
                    cell
                    for row in csv.reader(file)
                    for cell in row
                    if cell.startswith("=") or "\x1b" in cell
                ]
    assert NASTY in pd.read_parquet(f"{TRACE}/grouped_trace.parquet").index


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [TRACE, PACE])
def test_many_ranks_fit_the_page_and_the_screen(recipe, many_ranks, visit):
    bundle, printed = many_ranks[recipe]
    assert len(printed) <= 45 and max(map(len, printed[:-1])) <= 120
    assert "TP 4 × PP 2 × DP 9" in visit(bundle).inner_text("main")


@pytest.mark.slow
def test_the_decision_comes_first_and_every_section_has_a_link(bundles, visit):
    page = visit(bundles / TRACE)
    questions, titles = (page.locator(tag).all_inner_texts() for tag in ("h2", "h3"))
    assert questions[0] == "What should change?" and len(questions) == 5
    assert titles[:2] == ["Findings", "Pipeline"] and len(set(titles)) == len(titles)
    assert page.locator("nav a").all_inner_texts() == titles
    assert section(page, "Ranks").locator("table").first.locator("tbody tr").count() == 8
    page.locator("nav a", has_text="Kernels").click()
    assert abs(section(page, "Kernels").bounding_box()["y"]) < 2


@pytest.mark.slow
def test_tabs_tell_runs_apart(bundles, one_gpu, visit):
    titles = [visit(bundle).title() for bundle in (bundles / TRACE, one_gpu)]
    assert titles[0].startswith(f"{SAMPLE.name} · {ms(load(bundles / TRACE).mean_step_ns)} · ")
    assert titles[1].startswith("rank0.json · ")


@pytest.mark.slow
def test_a_heatmap_spares_the_stragglers_one_peer_and_its_caption_follows(command, visit):
    assert command(TRACE, "--input", ENGINE / "demo", "--output", "out").status == 0
    steps = section(visit("out"), "Steps")
    depths = steps.locator(".js-plotly-plot").evaluate("plot => plot.data[0].z")
    assert min(depths[5]) > 15 and not any(depths[4])
    assert "its pipeline stage" in steps.locator("figcaption").inner_text()
    steps.get_by_role("button", name="Step", exact=True).click()
    assert "the usual step" in steps.locator("figcaption").inner_text()


@pytest.mark.slow
@pytest.mark.chromium_only
def test_paper_repeats_a_tables_heading(bundles, visit):
    page = visit(bundles / TRACE)
    paper = page.pdf(width="210mm", height="60mm")
    sheets = [sheet.extract_text() for sheet in PdfReader(io.BytesIO(paper)).pages]
    with_communicators = [text for text in sheets if "rank stride" in text]
    assert len(with_communicators) > 1 and all("Confidence" in text for text in with_communicators)


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 720, 390])
def test_every_slice_has_a_label_within_the_figure(width, bundles, visit):
    figure = section(visit(bundles / TRACE, width), "Time split").locator("figure").first
    frame = figure.bounding_box()
    pies = figure.locator(".pielayer > .trace").all()
    assert len(pies) >= 3
    for pie in pies:
        labels = pie.locator("text.slicetext").all()
        percents = [float(re.search(r"[\d.]+(?=%)", each.text_content())[0]) for each in labels]
        assert sum(percents) == pytest.approx(100, abs=0.3)
        for box in (each.bounding_box() for each in labels):
            assert box["height"] > 8
            assert frame["x"] <= box["x"] <= frame["x"] + frame["width"] - box["width"]
