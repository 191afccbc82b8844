"""The pipeline chart as a browser draws it."""

import pytest
from charted import made_up, page_with_chart

from nsys_recipes.common.pass_orders import Schedule

NUMBERS = """bars => bars.map(bar => {
    const [box, text] = ["path", "text"].map(tag => bar.querySelector(tag).getBoundingClientRect());
    return text.width ? text.left >= box.left - 0.5 && text.right <= box.right + 0.5 : null;
})"""

BOXES = """paths => paths.map(path => path.getAttribute("d").split("M").length - 1)"""


def tooltip(page, time_ms, row):
    """Point at a time in a row of the recorded step."""
    chart = page.locator("#figure-0")
    box = chart.locator(".nsewdrag[data-subplot=xy]").bounding_box()
    x, y = chart.evaluate(
        "({_fullLayout: {xaxis, yaxis}}, [x, y]) => [xaxis.l2p(x), yaxis.l2p(y)]", [time_ms, row]
    )
    page.mouse.move(box["x"] + x, box["y"] + y)
    chart.locator(".hovertext").wait_for()
    return chart.locator(".hovertext .line").all_text_contents()


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 390])
def test_numbers_show_only_where_they_fit(width, sample, visit):
    run = made_up(sample, Schedule("1f1b", 4, 1, 8), Schedule("zbv", 4, 2, 8))
    page = visit(page_with_chart("out", sample, run), width)
    fits = page.locator("#figure-0 .bars .point").evaluate_all(NUMBERS)
    assert len(fits) == len(run.passes) + len(run.advised_passes)
    assert False not in fits and True in fits
    assert (fits.count(None) < 0.3 * len(fits)) == (width == 1280)
    assert tooltip(page, 10, 1) == ["Forward, chunk 0, micro-batch 1", "4 ms"]
    words = page.locator("#figure-0 :is(.annotation-text, .legendtext, .ytick text)").all()
    frame = page.locator("#figure-0").bounding_box()
    for box in (each.bounding_box() for each in words):
        assert frame["x"] <= box["x"] <= frame["x"] + frame["width"] - box["width"]


@pytest.mark.slow
def test_hundreds_of_passes_of_one_kind_stay_bars(sample, visit):
    page = visit(page_with_chart("out", sample, made_up(sample, Schedule("1f1b", 8, 1, 32))))
    assert page.locator("#figure-0 .bars .point").count() == 8 * 32 * 2


@pytest.mark.slow
def test_passes_thinner_than_a_pixel_are_all_drawn_and_have_tooltips(sample, visit):
    run = made_up(sample, Schedule("interleaved", 16, 4, 128))
    page = visit(page_with_chart("out", sample, run))
    assert sum(page.locator("#figure-0 .shapelayer path").evaluate_all(BOXES)) == len(run.passes)
    assert page.locator("#figure-0 *").count() < 1000
    page.evaluate("Plotly.relayout('figure-0', {'xaxis.range': [0, 40]}).then(() => {})")
    assert tooltip(page, 20.5, 2) == ["Forward, chunk 1, micro-batch 2", "1 ms"]
