import csv
import json
import re
import shutil
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from helpers import (
    ALL_REDUCE,
    COMPARE,
    DEMO,
    GEMM,
    NOTEBOOKS,
    PACE,
    TRACE,
    export,
    outputs,
)

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job

NASTY = "=1+1</script><img src=x onerror=window.hit=1>\x1b[31m$x$'\"\\"


@pytest.fixture(scope="module")
def browser():
    if not (
        chromium := shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    ):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


def visit(browser, bundle):
    page, problems = browser.new_context(offline=True).new_page(), []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on(
        "request", lambda request: request.url.startswith("http") and problems.append(request.url)
    )
    page.goto(Path(bundle, "report.html").absolute().as_uri())
    page.wait_for_selector(".main-svg")
    for button in page.query_selector_all(".updatemenu-button:last-child"):
        button.click()
    assert (
        page.locator("[id^=figure-]").count()
        == page.locator(".js-plotly-plot .plot-container").count()
        >= 2
    )
    assert problems == []
    return page


@pytest.mark.parametrize("recipe", NOTEBOOKS)
def test_pages_draw_offline(recipe, bundles, browser):
    text = visit(browser, bundles / recipe).inner_text("main")
    assert ("step-to-step noise" if recipe == COMPARE else "Rank 5 holds up the job") in text
    assert not re.search(r"\b(nan|NaN|None|<NA>)\b", text)


def test_the_timeline_zooms(bundles, browser):
    page = visit(browser, bundles / TRACE)
    plot = page.locator("section:has(h2:text-is('Timeline')) .js-plotly-plot")
    plot.scroll_into_view_if_needed()
    box, width = (
        plot.bounding_box(),
        "plot => plot.layout.xaxis.range[1] - plot.layout.xaxis.range[0]",
    )
    before = plot.evaluate(width)
    page.mouse.move(box["x"] + 300, box["y"] + 150)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 150, steps=5)
    page.mouse.up()
    page.wait_for_timeout(500)
    assert plot.evaluate(width) < before / 5


def test_names_stay_text(command, browser):
    folder = Path(f"in{NASTY.replace('/', '')}")
    kernels = [(name, 10 * i, 10 * i + 9) for i, name in enumerate([NASTY, ALL_REDUCE, GEMM] * 3)]
    export(
        folder / NASTY.replace("/", ""),
        kernels,
        [(f"step {NASTY} {i}", 30 * i, 30 * i + 29) for i in range(3)]
        + [(f"FSDP::gather ({NASTY})", 0, 20), (f"{NASTY}, seq = 1, sizes = {NASTY}", 0, 10)],
    )
    (folder / "params.json").write_text(json.dumps({NASTY: NASTY}))
    for recipe, more in ((TRACE, []), (PACE, []), (COMPARE, [DEMO / "rank0.sqlite"])):
        done = command(recipe, "--input", folder, *more, "--output", recipe, "--csv")
        assert done.status == 0 and "\x1b" not in done.out and "\\x1b" in done.out
        page = visit(browser, recipe)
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


def test_many_ranks_fit_the_page_and_the_screen(command, browser, tmp_path):
    write_job(Job(tp=4, pp=2, dp=9, layers=1, micro=2, steps=2), tmp_path / "in")
    for recipe in (TRACE, PACE):
        done = command(recipe, "--input", "in", "--output", recipe)
        assert len(done.out.splitlines()) <= 45 and max(map(len, done.out.splitlines()[:-1])) <= 120
        assert "TP 4 × PP 2 × DP 9" in visit(browser, recipe).inner_text("main")
