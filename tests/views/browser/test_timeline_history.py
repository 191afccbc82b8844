"""Back and Forward between links to the timeline."""

import pytest
from helpers import TRACE
from timeline_driver import Timeline

pytestmark = pytest.mark.slow

FINDING, WAIT, PATH = ".nr-finding a", "td a[href*='&call=']", "td a[href*='&path=']"

# Resolves once the browser has changed its entry, and has had two frames to scroll.
TRAVERSE = """steps => new Promise(done => {
    const frames = () => requestAnimationFrame(() => requestAnimationFrame(done));
    addEventListener("popstate", frames, { once: true });
    history.go(steps);
})"""


class Reader:
    def __init__(self, page):
        self.page = page
        self.timeline = Timeline(page)

    def place(self):
        """The page's scroll position and height, and the time that the timeline shows."""
        view = self.timeline.view
        return [*self.page.evaluate("[scrollY, document.body.offsetHeight]"), *view]

    def click(self, selector):
        """Returns the place from which the first such link was followed, to within a pixel."""
        link = self.page.locator(selector).first
        link.evaluate("link => link.scrollIntoView({ block: 'center' })")
        place = pytest.approx(self.place(), abs=1)
        link.click()
        assert self.place() != place
        return place

    def go(self, steps):
        self.page.evaluate(TRAVERSE, steps)
        return self.place()


@pytest.fixture(params=[1280, 390])
def reader(request, bundles, visit):
    return Reader(visit(bundles / TRACE, request.param))


def test_back_after_each_link(reader):
    for selector in (WAIT, FINDING, PATH, WAIT):
        place = reader.click(selector)
        assert reader.go(-1) == place
        assert reader.page.locator(selector).first.evaluate("a => a === document.activeElement")


def test_back_and_forward_through_several_links(reader):
    """A link is followed twice, and one leads to a section."""
    selectors = (FINDING, WAIT, WAIT, "nav a >> nth=-1", PATH)
    places = [*map(reader.click, selectors), pytest.approx(reader.place(), abs=1)]
    assert [reader.go(-1) for _ in selectors] == places[-2::-1]
    assert [reader.go(1) for _ in selectors] == places[1:]


def test_forward_returns_to_the_selection_and_the_zoom(reader):
    reader.click(WAIT)
    facts = reader.timeline.press("ArrowLeft", "f")
    place = pytest.approx(reader.place(), abs=1)
    reader.go(-1)
    assert reader.timeline.root.locator(".selection").is_hidden()
    assert reader.go(1) == place and reader.timeline.press() == facts


def test_back_after_a_reload(reader):
    places = [reader.click(FINDING), reader.click(WAIT)]
    view = reader.timeline.view
    reader.page.reload()
    reader.page.wait_for_selector("body[data-ready]")
    assert reader.timeline.view == view
    assert [reader.go(-1), reader.go(-1)] == places[::-1]
