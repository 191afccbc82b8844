import shutil
from pathlib import Path

import pytest
from helpers import PACE, TRACE, unpacked

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def installed(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]}")


def pytest_generate_tests(metafunc):
    """A page is tested in both browsers. Only Chromium can be told to print, or to be dark."""
    if "visit" in metafunc.fixturenames:
        is_for_both = not metafunc.definition.get_closest_marker("chromium_only")
        names = ["chromium", "firefox"] if is_for_both else ["chromium"]
        metafunc.parametrize("browser", names, indirect=True, scope="module")


@pytest.fixture(scope="module")
def browser(request):
    """The system's own browser. Playwright drives Firefox through WebDriver BiDi."""
    if is_firefox := getattr(request, "param", None) == "firefox":
        path = installed("firefox", "firefox-esr")
    else:
        path = installed("chromium", "chromium-browser", "google-chrome")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        if is_firefox:
            yield playwright.firefox.launch(executable_path=path, channel="moz-firefox")
        else:
            yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def visit(browser, request):
    """Opens a bundle's page offline. Any error, warning or request fails the test."""
    contexts, problems = [], []

    def open_page(bundle, width=1280, place="", **settings):
        size = {"width": width, "height": 900}
        contexts.append(browser.new_context(offline=True, viewport=size, **settings))
        page = contexts[-1].new_page()
        if request.node.get_closest_marker("without_figures"):
            page.add_init_script("window.Plotly = { react() {} }")
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda sent: sent.url.startswith("http") and problems.append(sent.url))
        page.goto(Path(bundle, "report.html").absolute().as_uri() + place)
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert [each for each in problems if "willReadFrequently" not in str(each)] == []


@pytest.fixture
def on_loopback(browser):
    """Opens a page of a server that the test runs. Nothing else can be reached from it."""
    context = browser.new_context(viewport={"width": 1280, "height": 900}, service_workers="block")

    def open_page(server, path=""):
        context.route(lambda url: not url.startswith(server), lambda route: route.abort())
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.goto(server + path)
        return page

    yield open_page
    context.close()


@pytest.fixture(scope="session")
def one_gpu(tmp_path_factory, command):
    """A bundle of a real GPU with memory, operators, and PyTorch's and cuDNN's long names."""
    folder = unpacked("one_gpu", tmp_path_factory)
    flags = ["--output", folder / "out", "--perfetto"]
    assert command(TRACE, "--input", folder / "leak_pytorch/rank0.json", *flags).status == 0
    return folder / "out"


@pytest.fixture(scope="session")
def many_ranks(tmp_path_factory, command):
    """For each recipe of one run, the bundle and the printed lines of a job of 72 ranks."""
    folder = tmp_path_factory.mktemp("many")
    write_job(Job(tp=4, pp=2, dp=9, layers=1, micro=2, steps=2), folder / "in")
    made = {}
    for recipe in (TRACE, PACE):
        done = command(recipe, "--input", folder / "in", "--output", folder / recipe)
        made[recipe] = folder / recipe, done.out.splitlines()
    return made
