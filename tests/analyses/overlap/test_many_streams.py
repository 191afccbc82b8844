"""Where many streams overlap freely, most are pooled. No figure may change by that."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import analyze

from benchmarks.axes import Shape, write_shape
from nsys_recipes import RecipeError
from nsys_recipes.analyses.overlap import tracks
from nsys_recipes.bundle.relabel import SET_OF_THE_POOLED, relabel, stream_ids


@pytest.mark.slow
def test_pooled_streams(monkeypatch):
    write_shape(Shape(streams=70, kernels=1400, collectives=60, steps=4), Path("in"))
    options = {"subtimerange": "0.005-0.02", "dp_streams": [10_001]}
    apart = analyze("in", **options)
    monkeypatch.setattr(tracks, "_MOST_MEMBERSHIPS", 1000)
    pooled = analyze("in", **options)
    assert len(pooled.activity) < len(apart.activity) / 10
    assert pooled.summary == apart.summary
    for name in set(apart.TABLES) - {"activity"}:
        pd.testing.assert_frame_equal(pooled.tables[name], apart.tables[name], check_exact=True)

    ids = stream_ids(pooled.activity)
    assert len(ids["compute"]) == 70
    for lists in (ids, ids | {"dp": [], "tp": [10_000]}):
        expected = relabel(apart.activity, lists)
        pd.testing.assert_frame_equal(relabel(pooled.activity, lists), expected)
    stream = pooled.activity.query(f"set == {SET_OF_THE_POOLED}")["stream"].iloc[0]
    others = [each for each in ids["compute"] if str(each) != str(stream)]
    with pytest.raises(RecipeError, match=f"stream {stream} of rank 0 can only count as compute"):
        relabel(pooled.activity, ids | {"compute": others, "tp": [stream]})
