import re

import pandas as pd
import pytest
from helpers import COMPARE, SAMPLE, TRACE, analyze, sample_copy

import nsys_recipes


def test_the_library(bundles, sample):
    loaded = nsys_recipes.load(bundles / TRACE)
    for name in set(loaded.TABLES) - {"subranges", "activity", "communicators"}:
        pd.testing.assert_frame_equal(
            getattr(loaded, name), getattr(sample, name), check_dtype=False
        )
    with pytest.raises(nsys_recipes.RecipeError, match="There are: pie") as error:
        loaded.figure("nope")
    for name in re.findall(r"\w+", str(error.value).partition("There are:")[2]):
        if name not in ("memory", "step_sizes", "expert_loads"):  # which the sample lacks
            assert loaded.figure(name).data and sample.figure(name).data  # Plotly validates each
    comparison = nsys_recipes.compare(sample, analyze(sample_copy("half", ranks=range(4))))
    assert [
        comparison.figure(name).data[0].type
        for name in ("waterfall", "run_bars", "against_parameters")
    ] == [
        "bar",
        "bar",
        "scatter",
    ]


def test_the_natural_ways_to_compare(bundles, sample):
    other = bundles / TRACE
    expected = nsys_recipes.compare(sample, other).summary
    for comparison in (
        nsys_recipes.compare([sample, other]),
        nsys_recipes.compare(other, baseline=sample),
        nsys_recipes.compare(runs=[sample, other]),
        nsys_recipes.compare(input=[sample, nsys_recipes.load(other)]),
    ):
        assert comparison.summary == expected


def test_a_result_stands_for_its_bundle(bundles):
    loaded = nsys_recipes.load(bundles / TRACE)
    assert analyze(loaded, what_if="tp=0.5").summary["what_if"] == [loaded.what_if("tp=0.5")]


def test_wrong_use_is_explained(bundles, sample):
    compare, load = nsys_recipes.compare, nsys_recipes.load
    mistakes = {
        "give the runs to compare": lambda: compare(),
        "two runs or more": lambda: compare(sample),
        "None is not a run": lambda: compare(sample, None),
        "type DataFrame is not a run": lambda: compare(sample, sample.steps),
        "type float is not a run": lambda: analyze(SAMPLE, baseline=1.5),
        r"give \.values\(\)": lambda: compare({"old": sample, "new": sample}),
        "a Comparison is not a run": lambda: compare(sample, load(bundles / COMPARE)),
        "has no bundle": lambda: analyze(sample),
        "load takes a bundle's folder": lambda: load(sample),
        "a query is text": lambda: sample.query(3),
        "there is no figure": lambda: sample.figure(["pie"]),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(nsys_recipes.RecipeError, match=message):
            mistake()
