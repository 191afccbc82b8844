"""Whatever types a column holds, and on any number of threads, a database reads the same."""

from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLE, analyze, assert_same, sql

from nsys_recipes.trace.model import NEVER
from nsys_recipes.trace.nsys.export import sqlite


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(sqlite, "_BATCH_ROWS", 5)
    monkeypatch.setattr(sqlite, "_ADBC_OPTIONS", dict.fromkeys(sqlite._ADBC_OPTIONS, "2"))


def database(cells, threads, ids=None):
    rows = ", ".join(f"({row}, {cell})" for row, cell in zip(ids or range(len(cells)), cells))
    sql("a b?.sqlite", f"CREATE TABLE t (v); INSERT INTO t (rowid, v) VALUES {rows}")
    return sqlite.Database(Path("a b?.sqlite"), threads)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("odd", ["7.9", "'7 things'", "7", "x'37'"])
@pytest.mark.parametrize("place", [0, 4, 11])
def test_integers_of_any_type(threads, odd, place):
    numbers = [NEVER, NEVER, NEVER, *range(2**62, 2**62 + 9)]
    cells = ["NULL" if number == NEVER else number for number in numbers]
    numbers[place], cells[place] = 7, odd
    batches = database(cells, threads).integers("t", ["v"])
    assert np.concatenate([values for (values,) in batches]).tolist() == numbers


@pytest.mark.parametrize("threads", [1, 3])
def test_text_after_nulls_and_among_gaps(threads):
    cells = ["NULL"] * 7 + ["'é'", "''", "x'ff00'", "12"]
    ids = [-(2**62), *range(9), 2**63 - 1]
    found = database(cells, threads, ids).text("t", "v").to_pylist()
    assert found == [None] * 7 + ["é".encode(), b"", b"\xff\0", b"12"]


def test_a_real_export(sample, monkeypatch):
    monkeypatch.setattr(sqlite, "_BATCH_ROWS", 1000)
    monkeypatch.setattr(sqlite, "_ADBC_OPTIONS", dict.fromkeys(sqlite._ADBC_OPTIONS, "100"))
    assert_same(analyze(SAMPLE, export_dir="cache"), sample)
