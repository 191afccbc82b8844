"""A new analysis needs nothing but its function and its table's declaration."""

from pathlib import Path

import pytest
from helpers import GEMM, analyze, export, later_table

from nsys_recipes import RecipeError, load
from nsys_recipes.analyses import registry


def test_a_new_analysis_reaches_the_result_and_the_bundle(monkeypatch):
    later_table(monkeypatch)
    monkeypatch.setattr(registry, "_ANALYSES", list(registry.rank_analyses()))

    @registry.rank_analysis
    def longest(rank, settings):
        yield "longest", {"duration_ns": rank.trace.kernels.duration.max(keepdims=True)}

    for rank in (0, 1):
        export(f"in/rank{rank}", [(GEMM, 0, 5), (GEMM, 10, 20 + rank)])
    result = analyze("in", output="out")
    assert result.longest.to_dict("list") == {"rank": [0, 1], "duration_ns": [10, 11]}
    assert load("out").longest.equals(result.longest)
    Path("out/longest.parquet").unlink()
    with pytest.raises(RecipeError, match="longest.parquet is missing"):
        load("out")
