"""SQL over bundles and results: the command, the library, and the manual's queries."""

import csv
import io
import json
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from helpers import COMPARE, DATA, ROOT, SAMPLE, TRACE, analyze, export, tree
from kineto import Program

from nsys_recipes import RecipeError, load


@pytest.fixture
def ask(bundles, command):
    return lambda *words: command("query", bundles / TRACE, *words)


@pytest.fixture(scope="module")
def events(sample):
    return sample.events().assign(ns=lambda table: table["end_ns"] - table["start_ns"])


def of_the_manual(heading):
    section = (ROOT / "docs/comparing.md").read_text("utf-8").partition(f"### {heading}")[2]
    return section.partition("```sh\n")[2].split('"')[1]


@pytest.mark.slow
def test_every_table_has_the_rows_that_python_gives(bundles, sample):
    for result in (sample, load(bundles / TRACE)):
        for name in result.TABLES:
            found, expected = result.query(f'FROM "{name}"'), result.tables[name]
            assert (list(found), len(found)) == (list(expected), len(expected)), name
        assert result.query("SELECT count(*) AS n FROM events")["n"][0] == len(result.events())


def test_the_three_forms_agree_and_change_nothing(ask, bundles, sample):
    before = tree(bundles / TRACE)
    sql = "SELECT rank, sum(window_ns) AS ns FROM steps GROUP BY rank ORDER BY rank"
    rows = sample.steps.groupby("rank")["window_ns"].sum().reset_index(name="ns")
    as_text = [["rank", "ns"], *rows.astype(str).to_numpy().tolist()]
    assert json.loads(ask(sql, "--json").out) == rows.to_dict("records")
    assert list(csv.reader(io.StringIO(ask(sql, "--csv").out))) == as_text
    assert [line.split() for line in ask(sql).out.splitlines()] == as_text
    assert tree(bundles / TRACE) == before


@pytest.mark.parametrize(
    ("words", "count", "is_cut"),
    [
        (["FROM range(500)"], 100, True),
        (["FROM range(100)"], 100, False),
        (["FROM range(500) LIMIT 200;"], 200, False),
        (["FROM range(500)", "--limit", "3"], 3, True),
        (["FROM range(12000)", "--limit", "all"], 12000, False),
    ],
)
def test_rows_are_limited_unless_told(words, count, is_cut, ask):
    done = ask(*words, "--json")
    assert (len(json.loads(done.out)), "--limit" in done.err) == (count, is_cut)


def test_without_sql_it_lists_tables_columns_and_units(ask, sample):
    listed = ask().out
    assert all(f"\n{name}: a row per" in listed for name in sample.TABLES)
    columns = sample.query().set_index(["table_name", "column_name"])
    assert columns.loc[("events", "start_ns"), "unit"] == "ns" and "start_ns" in listed
    assert len(json.loads(ask("--json").out)) == len(columns)


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("FROM evnts", "Did you mean events?"),
        ("SELECT strat_ns FROM events", "Did you mean start_ns?"),
        ("SELECT e.rnak FROM events e", "Did you mean rank?"),
        ("SELECT duration FROM events", "end_ns - start_ns"),
        ("SELECT shapes FROM steps", "These tables have it: "),
        ('FROM events WHERE kind = "kernel"', "single quotes: 'kernel'"),
        ("SELEKT 1", "syntax error"),
        ("", "one SELECT"),
        ("DROP TABLE steps", "one SELECT"),
        ("COPY steps TO 'copy.csv'", "one SELECT"),
        ("SELECT 1; SET enable_external_access = true", "one SELECT"),
        ("FROM read_csv('mine.csv')", "only the bundle's tables"),
    ],
)
def test_a_mistake_is_one_line_with_its_remedy(sql, words, ask):
    Path("mine.csv").write_text("a\n1\n")
    done = ask(sql)
    assert (done.status, done.out, done.err.count("\n")) == (1, "", 1) and words in done.err
    assert [path.name for path in Path().iterdir()] == ["mine.csv"]


def test_what_is_no_bundle(command, bundles):
    said = {"nowhere": "does not exist", SAMPLE: TRACE, bundles / TRACE / "steps.parquet": "a part"}
    for path, words in said.items():
        done = command("query", path, "SELECT 1")
        assert done.status == 1 and words in done.err


def test_names_from_a_trace_stay_text(command):
    analyze(export("r", [("=1+1\x1b[2J", 0, 10)]), output="out")
    sql = "SELECT name FROM events"
    assert "\x1b" not in command("query", "out", sql).out
    assert command("query", "out", sql, "--csv").out.splitlines()[1].startswith("'=")


def test_a_damaged_file_is_named_once_it_is_needed(bundles):
    shutil.copytree(bundles / TRACE, "own")
    file = sorted(Path("own/events.parquet").iterdir())[-1]
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    assert len(load("own").query("FROM events WHERE rank = 0"))
    with pytest.raises(RecipeError, match=file.name):
        load("own").query("FROM events")


def test_a_comparison_has_each_runs_tables(bundles, sample):
    comparison = load(bundles / COMPARE)
    counted = comparison.query(
        "SELECT count(*) AS n FROM runs JOIN events USING (run) GROUP BY run ORDER BY n"
    )
    assert counted["n"].tolist() == [len(sample.events(0)), len(sample.events())]
    assert list(comparison.query("FROM kernels")) == list(comparison.kernels)
    assert list(comparison.query("FROM run_kernels")) == ["run", *sample.kernels]


@pytest.mark.slow
@pytest.mark.parametrize("archive", ["format1.zip", "format1-0.2.0.zip"])
def test_bundles_of_earlier_releases(archive):
    zipfile.ZipFile(DATA / archive).extractall()
    folders = [path.parent for path in Path().glob("*/*.nsys-analysis")]
    assert folders
    for old in map(load, folders):
        for name in old.query()["table_name"].unique():
            found = old.query(f'FROM "{name}"')
            assert name not in old.TABLES or len(found) == len(old.tables[name])


def test_the_longest_gap(sample, events):
    longest = events.query("rank == 5").nlargest(1, "idle_ns").iloc[0]
    found = sample.query(of_the_manual("A rank's longest gap")).iloc[0]
    assert (found["idle_ns"], found["cause"]) == (longest["idle_ns"], longest["idle_cause"])


def test_the_slowest_kernels_range_and_line():
    program = Program()
    for line, length in ((12, 10), (34, 90)):
        frame = program.range(f"train.py({line}): forward", "python_function")
        with program.range(f"block {line}"), frame, program.operator("aten::mm", [8, 8], [8, 8]):
            program.kernel("gemm", length)
    result = analyze(program.save("in/rank0.pt.trace.json"))
    ((_, ns, _, _, operator, source),) = result.query(of_the_manual("The range and")).to_numpy()
    assert (ns, operator) == (90_000, "aten::mm") and "train.py(34)" in source


def test_all_reduce_time_by_size(sample, events):
    calls = events[events["name"].str.contains("AllReduce")]
    found = sample.query(of_the_manual("All-reduce time")).set_index("bytes")["ms"]
    assert found.to_dict() == pytest.approx((calls.groupby("bytes")["ns"].sum() / 1e6).to_dict())


def test_what_ran_at_a_moment(sample, events):
    running = events.query("start_ns <= 2.5e9 < end_ns")
    found = sample.query(of_the_manual("What ran"))
    assert set(found["rank"]) == set(range(8)) and len(running)
    assert sorted(found["name"].dropna()) == sorted(running["name"])


def test_time_by_layer_and_phase():
    result = analyze(ROOT / "nsys_recipes/demo")
    found = result.query(of_the_manual("Time by layer"))
    kernels = result.events().query("kind == 'kernel'")
    assert found["ms"].sum() == pytest.approx((kernels["end_ns"] - kernels["start_ns"]).sum() / 1e6)
    assert {"forward", "backward"} <= set(found["phase"])


@pytest.mark.parametrize(
    ("path", "layer"),
    [("model.layers.3.mlp", 3), ("Block_1 / h.12", 12), ("layer 7", 7), ("batch.4", None)],
)
def test_the_layer_of_a_range(path, layer, sample):
    found = sample.query(f"SELECT layer('{path}') AS layer")["layer"][0]
    assert pd.isna(found) if layer is None else found == layer


def test_a_stragglers_evidence_begins_with_it(sample):
    (finding,) = (each for each in sample.findings if each["kind"] == "straggler")
    assert sample.query(finding["query"])["rank"][0] == 5
