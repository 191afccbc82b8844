"""`frame_bars` draws what a user's table says, or says why it cannot."""

import numpy as np
import pandas as pd
import pytest
from plotly import graph_objects

from nsys_recipes import RecipeError
from nsys_recipes.views.figures import frame_bars


def drawn(table):
    """The bars' names, each series of heights, and the caption."""
    figure = graph_objects.Figure(frame_bars(table))
    assert all(list(trace.x) == list(range(len(trace.y))) for trace in figure.data)
    heights = {trace.name: list(trace.y) for trace in figure.data}
    return list(figure.data[0].customdata), heights, figure.layout.title.text


@pytest.mark.parametrize(
    ("table", "labels", "heights"),
    [
        (pd.Series({"a": 1, "b": 2}, name="ms"), ["a", "b"], {"ms": [1, 2]}),
        (pd.Series([3e-9, None], dtype="Float64"), ["0", "1"], {"": [3e-9, None]}),
        (pd.Series([1, np.inf], ["a", "a"], object), ["a", "a"], {"": [1, None]}),
        (pd.Series({(0, "tp"): 1, (0, "dp"): 2}), ["0, tp", "0, dp"], {"": [1, 2]}),
        (pd.DataFrame({"name": ["x", "y"], "ms": [1, 2]}, [9, 4]), ["x", "y"], {"ms": [1, 2]}),
        (pd.DataFrame({"rank": [4, 5], "ms": [1, 2]}), ["4", "5"], {"ms": [1, 2]}),
        (
            pd.DataFrame({"rank": [4, 4], "class": ["gemm", "<b>"], "ms": [1, 2]}),
            ["4, gemm", "4, &lt;b&gt;"],
            {"ms": [1, 2]},
        ),
    ],
)
def test_each_row_is_a_bar(table, labels, heights):
    assert drawn(table) == (labels, heights, "")


def test_what_is_left_out_is_said(sample):
    table = sample.ranks.set_index("rank")[["rank_source", "compute_ns"]]
    assert drawn(table)[1:] == (
        {"compute_ns": list(table["compute_ns"])},
        "Not drawn: rank_source.",
    )
    assert drawn(pd.Series(range(5000)))[2] == "The first 1,024 of 5,000 rows."


def test_a_negative_value_does_not_cover_a_positive_one():
    assert frame_bars(pd.DataFrame({"a": [2], "b": [-1]}))["layout"]["barmode"] == "relative"


def test_every_table_with_numbers_is_drawn(sample):
    for name in set(sample.TABLES) - {"kernel_names"}:
        if len(table := getattr(sample, name)):
            assert len(drawn(table)[0]) == min(len(table), 1024), name


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"name": ["x"]}), "no numbers to draw in name"),
        (pd.Series(["x"]), "no numbers to draw in the Series"),
        (pd.DataFrame({"ms": []}), "no rows"),
        ([1, 2], "not list"),
    ],
)
def test_what_cannot_be_drawn_is_refused(table, message):
    with pytest.raises(RecipeError, match=message):
        frame_bars(table)
