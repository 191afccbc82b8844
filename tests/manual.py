"""Take the examples out of a page of the manual, run them, and hold them to their sample output."""

import os
import re
import subprocess
from typing import NamedTuple

COLUMNS = "110"
LEFT_OUT = "..."


class Example(NamedTuple):
    script: str
    output: str  # empty if the page shows none


def examples(page):
    pattern = r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?"
    return [Example(*found) for found in re.findall(pattern, page.read_text("utf-8"), re.DOTALL)]


def commands_in(block):
    """Split a script into commands. One goes on after a backslash, or inside double quotes."""
    return re.findall(r'(?:\\\n|[^"\n]|"[^"]*")+', block)


def run_example(script):
    """What a terminal would show. Any line that fails fails the test."""
    done = subprocess.run(
        ["bash", "-e", "-c", script],
        env=os.environ | {"COLUMNS": COLUMNS},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def assert_shows(printed, shown):
    lines = [
        r"(?:.*\n)*" if line == LEFT_OUT else re.escape(line) + r"\n" for line in shown.splitlines()
    ]
    assert re.fullmatch("".join(lines), printed), f"The manual shows:\n{shown}\nbut got:\n{printed}"
