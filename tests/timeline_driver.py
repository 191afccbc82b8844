"""Drives the page's timeline in a browser, as a user would."""

import pytest

from nsys_recipes.views.links import to_timeline

NS_PER_UNIT = {"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}
TP, COMPUTE, ALARM = [230, 159, 0], [163, 177, 194], [214, 64, 47]


def nanoseconds(text):
    number, unit = text.split()
    return pytest.approx(float(number) * NS_PER_UNIT[unit], rel=1e-3)


class Timeline:
    def __init__(self, page):
        self.page = page
        self.root = page.locator("#timeline")
        self.canvas = page.locator(".tracks canvas")
        self.root.scroll_into_view_if_needed()

    def painted(self):
        self.page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    @property
    def view(self):
        self.painted()
        return [float(self.root.get_attribute(f"data-{edge}")) for edge in ("start", "end")]

    @property
    def length(self):
        start, end = self.view
        return end - start

    def go(self, rank, start, end):
        self.page.evaluate("hash => location.hash = hash", to_timeline(rank, start, end))
        self.painted()

    def point(self, rank, time, depth=0.5, stream=None):
        """On the screen. `depth` is how far down the row."""
        start, end = self.view
        which = ":not([data-stream])" if stream is None else f"[data-stream='{stream}']"
        row = self.root.locator(f".labels [data-rank='{rank}']{which}").bounding_box()
        box = self.canvas.bounding_box()
        x = box["x"] + box["width"] * (time - start) / (end - start)
        return x, row["y"] + depth * row["height"]

    def colour(self, x, y):
        return self.pixel(x, y)[:3]

    def pixel(self, x, y):
        box = self.canvas.bounding_box()
        read = "(canvas, [x, y]) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data]"
        return self.canvas.evaluate(read, [x - box["x"], y - box["y"]])

    def facts(self, where):
        panel = self.root.locator(where)
        names, values = (panel.locator(tag).all_inner_texts() for tag in ("dt", "dd"))
        return {"title": panel.locator("b").inner_text(), **dict(zip(names, values))}

    def hover(self, *place, **more):
        self.page.mouse.move(*self.point(*place, **more))
        return self.facts(".tip")

    def members(self):
        return self.root.locator(".members td:first-child").all_inner_texts()

    def shown_ranks(self):
        labels = self.root.locator(".labels > :not([data-stream])")
        return labels.evaluate_all("all => all.map(one => Number(one.dataset.rank))")

    def press(self, *keys):
        """Returns the selection's facts afterwards."""
        for key in keys:
            self.page.keyboard.press(key)
        return self.facts(".selection")

    def double_click(self, x, y):
        """Through Playwright, Firefox gets only two single clicks."""
        if self.page.context.browser.browser_type.name == "firefox":
            send = "(canvas, at) => canvas.dispatchEvent(new MouseEvent('dblclick', at))"
            self.canvas.evaluate(send, {"clientX": x, "clientY": y})
        else:
            self.page.mouse.dblclick(x, y)

    def hover_over(self, event):
        """`event` is a row of the table `events`."""
        length = event["end_ns"] - event["start_ns"]
        self.go(event["rank"], event["start_ns"] - length, event["end_ns"] + length)
        return self.hover(event["rank"], event["start_ns"] + length / 2, stream=event["stream"])

    @property
    def spoken(self):
        return self.root.locator(".spoken[role=status]").text_content()
