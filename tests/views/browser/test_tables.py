"""The page's tables: sorting, searching, paging, and how they fit a phone."""

import json

import pytest
from browsing import section
from helpers import COMPARE, MS, PACE, TRACE, export

from nsys_recipes import load
from nsys_recipes.common.text import size
from nsys_recipes.views.html import folded

pytestmark = pytest.mark.without_figures

# The cells that end beyond their table's frame.
CUT_CELLS = """cells => cells.filter(cell => {
    const frame = cell.closest(".nr-scroll").getBoundingClientRect();
    return cell.getBoundingClientRect().right > frame.right + 1;
}).map(cell => cell.textContent)"""

# The words of a table that are drawn on several lines.
BROKEN_WORDS = """table => {
    const broken = [];
    const texts = document.createTreeWalker(table, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        for (const word of texts.currentNode.data.matchAll(/\\w+/g)) {
            const range = new Range();
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            if (new Set([...range.getClientRects()].map(box => box.top)).size > 1) {
                broken.push(word[0]);
            }
        }
    }
    return broken;
}"""


def names_in_the_trace(bundle):
    events = json.loads((bundle.parent / "leak_pytorch/rank0.json").read_text())["traceEvents"]
    return {event["name"] for event in events if event.get("cat") == "kernel"}


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 390])
def test_a_table_sorts_searches_and_pages_through_all_rows(width, one_gpu, visit):
    kernels = load(one_gpu).kernels
    table = section(visit(one_gpu, width), "Kernels").locator("[id^=table-]").first

    def column(number):
        return table.locator(f"td:nth-child({number})").all_text_contents()

    def names():
        full = "cell => (cell.querySelector('summary') ?? cell).textContent"
        return table.locator("td:first-child").evaluate_all(f"all => all.map({full})")

    seen = names()
    while table.get_by_label("Next rows").is_enabled():
        table.get_by_label("Next rows").click()
        seen += names()
    assert seen == [folded(name).text for name in kernels["name"]] and len(seen) > 30

    for ascending in (False, True):
        table.get_by_role("button", name="Count").click()
        expected = kernels["count"].sort_values(ascending=ascending)[:15]
        assert column(3) == [f"{count:,}" for count in expected]

    pasted = max(names_in_the_trace(one_gpu), key=len)
    table.get_by_role("searchbox").fill(pasted)
    assert len(names()) == 1 and pasted not in table.inner_text()
    table.locator("summary").click()
    assert pasted in table.inner_text()
    table.get_by_role("searchbox").fill("no such kernel")
    assert names() == [] and "No row matches" in table.inner_text()


@pytest.mark.slow
def test_sizes_sort_by_value_and_not_by_digits(bundles, visit):
    table = section(visit(bundles / TRACE), "Communicators").locator("table")
    table.get_by_role("button", name="Bytes").click()
    expected = load(bundles / TRACE).communicators["bytes"].nlargest(14)
    assert table.locator("td:nth-child(5)").all_text_contents() == list(map(size, expected))


@pytest.mark.slow
def test_numbers_that_read_alike_sort_by_their_values(command, visit):
    lengths = {"b": 100_100_000, "c": 100_300_000, "a": 100_200_000}
    kernels = [
        (name, 200 * MS * i, 200 * MS * i + ns) for i, (name, ns) in enumerate(lengths.items())
    ]
    command(TRACE, "--input", export("r", kernels), "--output", "out")
    table = section(visit("out"), "Kernels").locator("table").last
    table.get_by_role("button", name="Duration").click()
    assert table.locator("td:nth-child(5)").all_text_contents() == ["100"] * 3
    assert table.locator("td:first-child").all_text_contents() == ["c", "a", "b"]


@pytest.mark.slow
def test_searching_for_a_rank_finds_all_its_groups(many_ranks, visit):
    bundle, _ = many_ranks[TRACE]
    table = section(visit(bundle), "Communicators").locator("[id^=table-]")
    groups = load(bundle).communicators
    expected = groups["name"][groups["ranks"].map(lambda ranks: 30 in ranks)]
    table.get_by_role("searchbox").fill("30")
    found = table.locator("td:nth-child(2)").all_text_contents()
    assert set(expected) <= set(found) and len(found) <= len(expected) + 2  # a name can have it
    assert {"TP", "DP"} <= set(table.locator("td:first-child").all_text_contents())

    members = table.locator("details", has_text="2, 6, 10, 14, 18, 22 and 3 more").first
    assert "30" not in members.inner_text()
    members.locator("summary").click()
    assert members.inner_text().endswith("26, 30, 34")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [TRACE, PACE, COMPARE])
def test_no_cell_is_cut_on_a_phone(recipe, bundles, visit):
    page = visit(bundles / recipe, 390)
    assert page.locator("td").count() > 20 and page.locator("td").evaluate_all(CUT_CELLS) == []


@pytest.mark.slow
def test_a_phone_shows_numbers_before_prose_and_whole_words(bundles, visit):
    page = visit(bundles / TRACE, 390)
    assert section(page, "Longest waits").locator("table").evaluate(BROKEN_WORDS) == []
    row = section(page, "Communicators").locator("tbody tr").first
    number, prose = (row.locator(f"[data-heading={name}]") for name in ("Bytes", "Why"))
    assert number.bounding_box()["y"] < prose.bounding_box()["y"]
    assert number.evaluate("cell => getComputedStyle(cell, '::before').display") == "block"

    page.set_viewport_size({"width": 1280, "height": 900})
    page.locator(".stacked").first.wait_for(state="detached")
