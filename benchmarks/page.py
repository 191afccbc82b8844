"""How large some pages are, and how long Chromium takes to open them, in interleaved rounds.

python -m benchmarks.page BUNDLE...
"""

import argparse
import shutil
import statistics
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

_BYTES_PER_MB = 1e6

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


def _milliseconds(browser: Browser, file: Path) -> dict[str, float]:
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    page.add_init_script(_STOPWATCH)
    page.goto(file.absolute().as_uri())
    page.wait_for_function("times['data-ready']", polling=500)
    times: dict[str, float] = page.evaluate(_READ_STOPWATCH)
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
            seconds = [result[name] / 1000 for result in results]
            spread = f"{min(seconds):.1f} to {max(seconds):.1f}"
            print(f"  {name}: {statistics.median(seconds):.1f} s ({spread})")


if __name__ == "__main__":
    main()
