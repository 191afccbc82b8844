"""How large some pages are, and how long Chromium takes to open them and to paint their timelines.

The pages take turns, in several rounds.

python -m benchmarks.page BUNDLE...
"""

import argparse
import shutil
import statistics
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

_BYTES_PER_MB = 1e6
_MS_PER_S = 1000
_FRAMES = 30  # for each view, in each round

# Notes when the page first paints its timeline, and when it has drawn its last figure.
_STOPWATCH = """
window.times = {};
const note = changes => changes.forEach(each => times[each.attributeName] ??= performance.now());
const marks = {subtree: true, attributeFilter: ["data-start", "data-ready"]};
new MutationObserver(note).observe(document, marks);
"""

_READ_STOPWATCH = """() => ({
    "findings shown": performance.getEntriesByName("first-contentful-paint")[0].startTime,
    "timeline and tables work": times["data-start"],
    "all figures drawn": times["data-ready"],
})"""

# Has the timeline paint one choice of its list of steps again in each frame. A frame's time runs
# from its first callback until the browser has rendered it and takes the next message.
_TIME_FRAMES = """async ([choice, count]) => {
    const list = document.querySelector("#timeline [name=step]");
    list.scrollIntoView();
    const value = choice ?? list.value;
    const times = [];
    while (times.length < count) {
        let start;
        requestAnimationFrame(() => start = performance.now());
        list.value = value;
        list.dispatchEvent(new Event("change"));
        await new Promise(done => requestAnimationFrame(() => {
            const channel = new MessageChannel();
            channel.port1.onmessage = done;
            channel.port2.postMessage(null);
        }));
        times.push(performance.now() - start);
    }
    return times;
}"""

# The choices in that list. The page opens on the typical step.
_VIEWS = {"a frame of the typical step": None, "a frame of the whole window": "window"}


def _milliseconds(browser: Browser, file: Path) -> dict[str, float]:
    """Open a page, and time its loading and the median frame of each view."""
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    page.add_init_script(_STOPWATCH)
    page.goto(file.absolute().as_uri())
    page.wait_for_function("times['data-ready']", polling=500)
    times: dict[str, float] = page.evaluate(_READ_STOPWATCH)
    for name, choice in _VIEWS.items():
        times[name] = statistics.median(page.evaluate(_TIME_FRAMES, [choice, _FRAMES]))
    page.close()
    return times


def main() -> None:
    """Print each page's size, and the median and range of each time."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="+", type=Path, help="of one run each")
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    files = [bundle / "report.html" for bundle in flags.bundles]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        _milliseconds(browser, files[0])  # the browser's own start is not the page's
        rounds = [[_milliseconds(browser, file) for file in files] for _ in range(flags.rounds)]
    for file, results in zip(files, zip(*rounds)):
        print(f"{file}: {file.stat().st_size / _BYTES_PER_MB:.1f} MB")
        for name in results[0]:
            unit, ms_per_unit = ("ms", 1) if name in _VIEWS else ("s", _MS_PER_S)
            times = [result[name] / ms_per_unit for result in results]
            spread = f"{min(times):.1f} to {max(times):.1f}"
            print(f"  {name}: {statistics.median(times):.1f} {unit} ({spread})")


if __name__ == "__main__":
    main()
