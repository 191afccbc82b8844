"""The manual's links, commands and sample output. Its scripts for clusters are tested apart."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ALL_REDUCE, GEMM, ROOT, SAMPLE, TRACE, analyze, export, sample_copy, summary
from manual import assert_shows, commands_in, examples, run_example

from benchmarks.synthetic import KERNEL, RUNTIME
from nsys_recipes import load

README, GETTING_STARTED = ROOT / "README.md", ROOT / "docs/getting-started.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md")), ROOT / "nsys_recipes/SKILL.md"]


def name_of(page):
    return page.name


@pytest.fixture
def installer():
    Path("install.py").write_text(
        f"import runpy; runpy.run_path({str(ROOT / 'install.py')!r}, run_name='__main__')"
    )


def anchor_of(heading):
    """As GitHub makes it."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in map(anchor_of, headings), target


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(set(PAGES) - {README, GETTING_STARTED}), ids=name_of)
def test_the_commands_of_a_page_run(page, installer):
    for name in ("reports", "before", "after"):
        Path(name).symlink_to(SAMPLE)
    for name in ("before1", "before2", "before3"):  # the same folder thrice would be one baseline
        sample_copy(name)
    blocks = r"```(sh|python)\n([^`]*)```(?!\n\n```text)"  # those with output have their own test
    for language, block in re.findall(blocks, page.read_text()):
        if named := re.match(r"# (\w+\.py)\n", block):
            Path(named[1]).write_text(block)
        elif language == "python" and "nsys_recipes" in block:
            subprocess.run([sys.executable, "-c", block], check=True)
        for line in commands_in(block):
            needs_a_job = line.startswith("nsys-recipes record")  # tests/record runs those
            if line.startswith(("nsys-recipes ", "python install.py")) and not needs_a_job:
                run_example(line)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["concepts.md", "planning.md", "serving.md"])
def test_a_page_shows_what_its_commands_print(name):
    for folder in ("nsys_recipes", "tests"):
        Path(folder).symlink_to(ROOT / folder)
    shown = [example for example in examples(ROOT / "docs" / name) if example.output]
    assert shown
    for example in shown:
        assert_shows(run_example(example.script), example.output)


@pytest.mark.slow
def test_the_readme_shows_what_the_demo_prints():
    """test_package.py runs the whole line, which also installs."""
    first = examples(README)[0]
    assert_shows(run_example(first.script.rpartition(".venv/bin/")[2]), first.output)


def test_ci_runs_the_readmes_tests():
    command = examples(README)[1].script.rpartition("&& ")[2]
    assert f"\n{command}" in (ROOT / ".ci/run").read_text()


@pytest.mark.slow
def test_the_readme_installs_into_nsys_and_runs_there(installation, installer, monkeypatch):
    later = "SET start = start + 8000000000, end = end + 8000000000;"
    sample_copy(
        "DIR", "".join(f"UPDATE {table} {later}" for table in (KERNEL, RUNTIME, "NVTX_EVENTS"))
    )
    monkeypatch.setenv("PATH", f"{installation}{os.pathsep}{os.environ['PATH']}")
    run_example(examples(README)[3].script)
    alone, hosted = summary(f"{TRACE}-1"), summary(f"{TRACE}-2")
    assert hosted["ranks"] == alone["ranks"] and hosted["layout"] == {"tp": 2, "pp": 2, "dp": 2}
    (subrange,) = hosted["subranges"]
    assert [rank["window_ns"] for rank in subrange["ranks"]] == [100_000_000] * 8


@pytest.mark.slow
def test_getting_started():
    """The examples without output install, start Jupyter or record, which other tests do."""
    Path("tests").symlink_to(ROOT / "tests")
    demo, *later = (step for step in examples(GETTING_STARTED) if step.output)
    printed = run_example(demo.script)
    assert_shows(printed, demo.output)
    assert len(later) == 2
    for step in later:
        assert_shows(run_example(step.script), step.output)

    # What its text and its picture say, and the finding that another page quotes.
    bundle = Path("nsys-recipes-demo", TRACE)
    assert "See step 1 on rank 5" in (bundle / "report.html").read_text()
    assert (bundle / "trace.ipynb").exists()
    late = load(bundle).collectives.query("step == 1 and role == 'dp' and last_rank == 5")
    longest = late.loc[late["longest_wait_ns"].idxmax()]
    assert [round(longest[key] / 1e6) for key in ("longest_wait_ns", "transfer_ns")] == [168, 25]
    (quoted,) = re.findall(r"```text\n([^`]*)```", (ROOT / "docs/findings.md").read_text())
    assert quoted in printed


@pytest.mark.parametrize("shown", ["a\nb\n", "b\n...\n", "...\nc\n...\na\n...\n", "a\nB\nc\n"])
def test_a_wrong_sample_would_fail(shown):
    with pytest.raises(AssertionError):
        assert_shows("a\nb\nc\n", shown)


def test_the_worked_example():
    kernels = [(GEMM, 0, 4), (GEMM, 9, 10), (ALL_REDUCE, 2, 7, 20), (ALL_REDUCE, 5, 8, 21)]
    row = analyze(export("r", kernels), dp_streams=20, tp_streams=21).ranks.iloc[0]
    head, values = re.findall(
        r"^\| (?:ms )?\| (.*) \|$", (ROOT / "docs/concepts.md").read_text(), re.MULTILINE
    )
    assert [
        str(row[name.lower().replace(" ", "_") + "_ns"]) for name in head.split(" | ")
    ] == values.split(" | ")
