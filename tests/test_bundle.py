"""The bundle's files, its notebook in a real kernel, and its page in a real browser."""

import csv
import json
import re
import shutil
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from helpers import ALL_REDUCE, COMPARE, DEMO, GEMM, PACE, ROOT, STATES, TRACE, analyze, demo_copy, export, summary
from nbclient import NotebookClient

import nsys_recipes
from benchmarks.simulate import Job
from benchmarks.synthetic import write_job
from nsys_recipes.report.notebook import stream_ids
from nsys_recipes.results.shares import relabel

PLOTLY = "application/vnd.plotly.v1+json"
NOTEBOOKS = {TRACE: "trace.ipynb", PACE: "pace.ipynb", COMPARE: "compare.ipynb"}
NASTY = "=1+1</script><img src=x onerror=window.hit=1>\x1b[31m$x$'\"\\"


@pytest.fixture(scope="module")
def bundles(tmp_path_factory, command):
    folder = tmp_path_factory.mktemp("bundles")
    for recipe in (TRACE, PACE):
        flags = ["--subtimerange", "1-2.5,2-4", "--csv", "--divisor", "4"]
        assert command(recipe, "--input", DEMO, "--output", folder / recipe, *flags).status == 0
    assert command(COMPARE, "--input", folder / TRACE, DEMO / "rank0.sqlite", "--output", folder / COMPARE).status == 0
    return folder


def execute(path, edit=lambda source: source):
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:
        cell.source = edit(cell.source)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("import sys; sys.modules['nsys_recipes'] = None"))
    NotebookClient(notebook, resources={"metadata": {"path": Path(path).parent}}).execute()
    return notebook


def outputs(notebook):
    return [output["data"] for cell in notebook.cells for output in cell.get("outputs", [])]


def pies(notebook):
    traces = [trace for data in outputs(notebook) for trace in data.get(PLOTLY, {}).get("data", [])]
    return [dict(zip(trace["labels"], trace["values"])) for trace in traces if trace["type"] == "pie"]


def test_the_predecessors_tables(bundles):
    def read(name):
        table = pd.read_parquet(bundles / f"{name}.parquet")
        with open(bundles / f"{name}.csv") as file:
            head, *rows = csv.reader(file)
        assert head == [*filter(None, table.index.names), *table] and len(rows) == len(table)
        return table

    overlap, rest = ["Communication Overlap", "Compute Overlap"], "Exclude Compute Overlap Duration"
    files, kernels, names, streams = (
        read(f"{TRACE}/{n}") for n in ("files", "rank_trace", "grouped_trace", "grouped_stream")
    )
    assert files.index.name == "Rank" and files["File"].to_dict() == {rank: f"rank{rank}" for rank in range(8)}
    assert [kernels.index.name, *kernels] == [
        "Name",
        "Start",
        "End",
        "PID",
        "DeviceID",
        *overlap,
        rest,
        "Rank",
        "StreamID",
    ]
    assert not isinstance(kernels.index, pd.CategoricalIndex)
    assert [names.index.name, *names] == ["Name", "Count", *overlap]
    assert names["Count"].to_dict() == kernels.index.value_counts().to_dict()
    assert list(streams) == ["Duration", *(f"{o} {unit}" for o in overlap for unit in ("Duration", "Percent")), rest]
    assert streams.index.names == ["StreamID", "SubRange"] and set(streams.index.get_level_values(1)) == {0, 1, 2}
    segments, rank = read(f"{PACE}/type_rank3"), summary(bundles / PACE)["ranks"][3]
    assert list(segments) == ["start", "end", "OverlapType", "duration", "Rank"]
    assert segments.groupby("OverlapType")["duration"].sum().to_dict() == {
        s.title(): rank[f"{s}_ns"] for s in STATES[:4]
    }
    assert summary(bundles / PACE) == summary(bundles / TRACE)


@pytest.mark.parametrize("recipe", NOTEBOOKS)
def test_a_moved_notebook_reruns_to_the_same_outputs(recipe, bundles):
    moved = Path(shutil.copytree(bundles / recipe, "moved"))
    described = json.loads((moved / f"{recipe}.nsys-analysis").read_text())
    assert described["Outputs"] == {NOTEBOOKS[recipe]: "Notebook"} and described["RecipeName"] == recipe
    assert {"DisplayName", "StartTime", "EndTime", "Options"} < described.keys()
    rendered = nbformat.read(moved / NOTEBOOKS[recipe], 4)
    nbformat.validate(rendered)
    assert sum(PLOTLY in data for data in outputs(rendered)) >= 3
    assert outputs(execute(moved / NOTEBOOKS[recipe])) == outputs(rendered)


def test_editing_the_stream_lists_redraws_the_pies_exactly(bundles):
    def edit(source):
        source = re.sub(r"^PP_ID = \[28\]", "PP_ID = []", source, flags=re.MULTILINE)
        return source.replace("CP_ID = []", "CP_ID = [28]").replace("EP_ID = []", 'EP_ID = ["3:7"]')

    edited = pies(execute(Path(shutil.copytree(bundles / TRACE, "moved"), "trace.ipynb"), edit))
    analyze(DEMO, cp_streams=28, ep_streams="3:7", subtimerange="1-2.5,2-4", output="flagged")
    assert len(edited) == 3 and {"CP", "EP"} < edited[0].keys()
    assert edited == pies(nbformat.read("flagged/trace.ipynb", 4))


@pytest.mark.parametrize("flags", [{}, {"dp_streams": "1:7,2:28", "compute_streams": "4:16"}, {"other_streams": 7}])
def test_the_filled_in_lists_give_the_analysis_back(flags):
    result = analyze(DEMO, **flags)
    again = relabel(result.activity, stream_ids(result.activity)).drop(columns="subrange")
    pd.testing.assert_frame_equal(again, result.ranks[again.columns])


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


def visit(browser, bundle):
    page, problems = browser.new_context(offline=True).new_page(), []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
    page.goto(Path(bundle, "report.html").absolute().as_uri())
    page.wait_for_selector(".main-svg")
    for button in page.query_selector_all(".updatemenu-button:last-child"):
        button.click()
    assert page.locator("[id^=figure-]").count() == page.locator(".js-plotly-plot .plot-container").count() >= 2
    assert problems == []
    return page


@pytest.mark.parametrize("recipe", NOTEBOOKS)
def test_pages_draw_offline(recipe, bundles, browser):
    text = visit(browser, bundles / recipe).inner_text("main")
    assert ("step-to-step noise" if recipe == COMPARE else "Rank 5 holds up the job") in text
    assert not re.search(r"\b(nan|NaN|None|<NA>)\b", text)


def test_the_timeline_zooms(bundles, browser):
    page = visit(browser, bundles / TRACE)
    plot = page.locator("section:has(h2:text-is('Timeline')) .js-plotly-plot")
    plot.scroll_into_view_if_needed()
    box, width = plot.bounding_box(), "plot => plot.layout.xaxis.range[1] - plot.layout.xaxis.range[0]"
    before = plot.evaluate(width)
    page.mouse.move(box["x"] + 300, box["y"] + 150)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 150, steps=5)
    page.mouse.up()
    page.wait_for_timeout(500)
    assert plot.evaluate(width) < before / 5


def test_names_stay_text(command, browser):
    folder = Path(f"in{NASTY.replace('/', '')}")
    kernels = [(name, 10 * i, 10 * i + 9) for i, name in enumerate([NASTY, ALL_REDUCE, GEMM] * 3)]
    export(folder / NASTY.replace("/", ""), kernels, [(f"step {NASTY} {i}", 30 * i, 30 * i + 29) for i in range(3)])
    (folder / "params.json").write_text(json.dumps({NASTY: NASTY}))
    for recipe, more in ((TRACE, []), (PACE, []), (COMPARE, [DEMO / "rank0.sqlite"])):
        done = command(recipe, "--input", folder, *more, "--output", recipe, "--csv")
        assert done.status == 0 and "\x1b" not in done.out and "\\x1b" in done.out
        page = visit(browser, recipe)
        assert page.evaluate("window.hit") is None and page.locator("img").count() == 0
        assert "</script><img src=x" in page.inner_text("main")
        shown = outputs(nbformat.read(f"{recipe}/{NOTEBOOKS[recipe]}", 4))
        assert "<img" not in json.dumps(shown)
        for path in Path(recipe).glob("*.csv"):
            with path.open() as file:
                assert not [cell for row in csv.reader(file) for cell in row if cell.startswith("=") or "\x1b" in cell]
    assert NASTY in pd.read_parquet(f"{TRACE}/grouped_trace.parquet").index


def test_many_ranks_fit_the_page_and_the_screen(command, browser, tmp_path):
    write_job(Job(tp=4, pp=2, dp=9, layers=1, micro=2, steps=2), tmp_path / "in")
    for recipe in (TRACE, PACE):
        done = command(recipe, "--input", "in", "--output", recipe)
        assert len(done.out.splitlines()) <= 45 and max(map(len, done.out.splitlines()[:-1])) <= 120
        assert "TP 4 × PP 2 × DP 9" in visit(browser, recipe).inner_text("main")


def test_the_library(bundles, demo):
    loaded = nsys_recipes.load(bundles / TRACE)
    for name in set(loaded.TABLES) - {"subranges", "activity", "communicators"}:
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(demo, name), check_dtype=False)
    with pytest.raises(nsys_recipes.RecipeError, match="There are: pie") as error:
        loaded.figure("nope")
    for name in re.findall(r"\w+", str(error.value).partition("There are:")[2]):
        assert loaded.figure(name).data and demo.figure(name).data  # Plotly validates each
    comparison = nsys_recipes.compare(demo, analyze(demo_copy("half", ranks=range(4))))
    assert [comparison.figure(name).data[0].type for name in ("waterfall", "run_bars", "against_parameters")] == [
        "bar",
        "bar",
        "scatter",
    ]


@pytest.mark.parametrize("bundle", sorted((ROOT / "tests/data").glob("format*.zip")), ids=lambda path: path.stem)
def test_released_bundles_still_open(bundle, command):
    """Nothing that a release wrote may go missing from what is written now."""
    shutil.unpack_archive(bundle, "old")
    demo_copy("in", ranks=[4, 5])
    command(TRACE, "--input", "in", "--output", "new/run", "--subtimerange", "1-2")
    command(COMPARE, "--input", "old/run", "new/run", "--output", "new/comparison")
    for name in ("run", "comparison"):
        old, new = (nsys_recipes.load(f"{age}/{name}") for age in ("old", "new"))
        assert old.summary.keys() <= new.summary.keys()
        assert all(set(old.tables[table]) <= set(new.tables[table]) for table in old.TABLES)
        assert old.figure("pie" if name == "run" else "waterfall").data
    assert nsys_recipes.load("new/comparison").runs["speedup"].tolist() == [1, 1]
