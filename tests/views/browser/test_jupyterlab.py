"""The notebooks as a user first sees them: untrusted, in a real JupyterLab."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time

import nbformat
import pytest
from helpers import COMPARE, NOTEBOOKS, outputs

SETTINGS = {
    "apputils-extension/themes": {"adaptive-theme": True},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


@pytest.fixture(scope="module")
def lab(bundles, tmp_path_factory):
    """Its address and token. It has a home of its own, so it trusts no notebook."""
    home = tmp_path_factory.mktemp("lab")
    shutil.copytree(bundles, home / "bundles")
    for plugin, settings in SETTINGS.items():
        path = home / f"config/lab/user-settings/@jupyterlab/{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    token = secrets.token_hex()
    words = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    words += [f"--port={port}", "--LabApp.extension_manager=readonly", home / "bundles"]
    own = {"JUPYTER_CONFIG_DIR": "config", "JUPYTER_DATA_DIR": "data", "IPYTHONDIR": "ipython"}
    variables = {name: str(home / folder) for name, folder in own.items()}
    with subprocess.Popen(words, env=os.environ | variables | {"JUPYTER_TOKEN": token}) as server:
        while not list(home.glob("data/runtime/jpserver-*.json")):
            assert server.poll() is None
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/", token
        server.terminate()


def lightness(element, style):
    colour = element.evaluate("(one, style) => getComputedStyle(one)[style]", style)
    return int(re.search(r"\d+", colour)[0])


@pytest.mark.slow
@pytest.mark.parametrize("recipe", NOTEBOOKS)
def test_an_untrusted_notebook_looks_right(recipe, lab, bundles, on_loopback):
    address, token = lab
    page = on_loopback(address, f"doc/tree/{recipe}/{NOTEBOOKS[recipe]}?token={token}")
    stored = outputs(nbformat.read(bundles / recipe / NOTEBOOKS[recipe], 4))
    figures = sum("text/html" not in output for output in stored)
    page.locator(".js-plotly-plot .plot-container").nth(figures - 1).wait_for(state="attached")
    served = page.request.get(f"{address}api/contents/{recipe}/{NOTEBOOKS[recipe]}?token={token}")
    cells = [cell for cell in served.json()["content"]["cells"] if cell["cell_type"] == "code"]
    assert {cell["metadata"]["trusted"] for cell in cells} == {False}
    assert page.locator(".nr").count() == len(stored) - figures

    number = page.locator("td.nr-number").first
    assert number.evaluate("one => getComputedStyle(one).textAlign") == "right"
    card = page.locator(".nr-finding").first
    assert card.evaluate("one => getComputedStyle(one).borderLeftWidth") == "4px"
    if recipe != COMPARE:
        tiles = page.locator(".nr-tile")
        assert tiles.first.inner_text().split("\n") == ["Ranks", "8"]
        assert tiles.first.bounding_box()["y"] == tiles.nth(1).bounding_box()["y"]

    assert lightness(card, "color") < 100
    page.emulate_media(color_scheme="dark")
    page.wait_for_selector("body[data-jp-theme-light=false]", state="attached")
    assert lightness(card, "color") > 200 and lightness(number, "color") > 200
    grounds = page.locator(".nr, .main-svg").evaluate_all(
        "all => all.map(one => getComputedStyle(one).backgroundColor)"
    )
    assert set(grounds) == {"rgba(0, 0, 0, 0)"}
