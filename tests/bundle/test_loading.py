import json
import shutil
from pathlib import Path

import pytest
from helpers import (
    COMPARE,
    DATA,
    ONE,
    ROOT,
    TRACE,
    analyze,
    export,
    later_table,
    sample_copy,
)

import nsys_recipes
from nsys_recipes import RecipeError, load
from nsys_recipes.bundle.schema import nanoseconds
from nsys_recipes.bundle.tables import RunTables
from nsys_recipes.views import sections, sheets


@pytest.mark.parametrize(
    "bundle", sorted((ROOT / "tests/data").glob("format*.zip")), ids=lambda path: path.stem
)
def test_released_bundles_still_open(bundle, command):
    """Nothing that a release wrote may go missing from what is written now."""
    shutil.unpack_archive(bundle, "old")
    sample_copy("in", ranks=[4, 5])
    command(TRACE, "--input", "in", "--output", "new/run", "--subtimerange", "1-2")
    command(COMPARE, "--input", "old/run", "new/run", "--output", "new/comparison")
    for name in ("run", "comparison"):
        old, new = (nsys_recipes.load(f"{age}/{name}") for age in ("old", "new"))
        assert old.summary.keys() <= new.summary.keys()
        assert all(set(old.tables[table]) <= set(new.tables[table]) for table in old.TABLES)
        assert old.figure("pie" if name == "run" else "waterfall").data
    assert nsys_recipes.load("new/comparison").runs["speedup"].tolist() == pytest.approx(
        [1, 1], 1e-3
    )


def test_an_old_bundle_is_not_said_to_lack_time_that_it_never_divided(sample):
    shutil.unpack_archive(DATA / "format1.zip", "old")
    old = load("old/run")
    assert "older than this view" in sheets.idle_causes(old).remark
    assert sections.in_full(old, TRACE) and sections.in_brief(old, TRACE)
    comparison = nsys_recipes.compare(old, sample)
    assert comparison.changes.empty
    assert not comparison.kernels["name"].str.contains("<").any()


def test_damaged_and_newer_bundles():
    analyze(export("r", ONE), output="out")
    Path("out/steps.parquet").write_text("x")
    with pytest.raises(RecipeError, match="steps.parquet is missing or damaged"):
        load("out")
    Path("out/summary.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(RecipeError, match="Upgrade"):
        load("out")


def test_what_is_newer_than_a_bundle_reads_as_empty_or_null(monkeypatch):
    later_table(monkeypatch)
    later_column = nanoseconds("later_ns", "Added since", since="9.0.0")
    monkeypatch.setattr(RunTables.steps, "columns", (*RunTables.steps.columns, later_column))
    shutil.unpack_archive(DATA / "format1.zip", "old")
    old = load("old/run")
    assert old.longest.empty and list(old.longest) == ["rank", "duration_ns"]
    assert len(old.steps) and old.steps["later_ns"].isna().all()


def test_a_lost_table_or_key_is_an_error():
    analyze(export("r", ONE), output="out")
    Path("out/streams.parquet").rename("streams.parquet")
    with pytest.raises(RecipeError, match="streams.parquet is missing or damaged"):
        load("out")
    Path("streams.parquet").rename("out/streams.parquet")
    text = Path("out/summary.json").read_text()
    Path("out/summary.json").write_text(text.replace('"findings"', '"other"'))
    with pytest.raises(RecipeError, match="summary.json is missing or damaged.*findings"):
        load("out")
