from dataclasses import FrozenInstanceError

import pandas as pd
import pytest
from helpers import COMPARE

from docs import reference
from nsys_recipes import load
from nsys_recipes.bundle.tables import RunTables, declared
from nsys_recipes.common.records import to_json

HAS_KIND = {
    "integer": pd.api.types.is_integer_dtype,
    "number": pd.api.types.is_float_dtype,
    "text": pd.api.types.is_string_dtype,
    "boolean": pd.api.types.is_bool_dtype,
    "list": pd.api.types.is_object_dtype,
}


def test_the_manual_is_the_schema():
    assert reference.PAGE.read_text() == reference.current_page(), "run python -m docs.reference"


def test_tables_have_the_declared_columns_kinds_and_units(sample):
    for table in declared(RunTables):
        frame = sample.tables[table.name]
        assert list(frame) == table.names
        for column in table.columns:
            values = frame[column.name]
            is_unknown_text = column.kind == "text" and values.isna().all()
            assert is_unknown_text or HAS_KIND[column.kind](values), (table.name, column.name)
            assert (column.unit == "ns") == column.name.endswith("_ns")


def test_summaries_have_the_declared_keys_and_no_others(sample, bundles):
    for outcome in (sample, load(bundles / COMPARE)):
        assert to_json(outcome.record) == outcome.summary


def test_an_undeclared_or_absent_column_is_refused(sample):
    with pytest.raises(ValueError, match="undeclared .'extra'"):
        RunTables.streams.checked(sample.streams.assign(extra=1))
    with pytest.raises(ValueError, match="lacks .'count'"):
        RunTables.streams.checked(sample.streams.drop(columns="count"))


def test_a_result_is_frozen(sample):
    with pytest.raises(FrozenInstanceError):
        sample.summary = {}
    with pytest.raises(FrozenInstanceError):
        sample.record.findings[0].cost_ns = 0
