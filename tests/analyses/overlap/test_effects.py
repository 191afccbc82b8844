import pandas as pd
import pytest

from nsys_recipes.analyses.overlap.slowdown import bubbles, outliers, overlap_effect


def periods(compute_percent):
    table = pd.DataFrame({"compute_ns": compute_percent}).rename_axis("rank").reset_index()
    rest = {"communicate_ns": 0, "overlap_ns": 0, "graph_ns": 0}
    return table.assign(window_ns=100, empty_ns=100 - table["compute_ns"], **rest)


@pytest.mark.parametrize(
    ("percent", "peer_sets", "expected"),
    [
        ([50, 50, 50, 56], [], {3}),
        ([50, 50, 50, 54], [], set()),
        ([46, 48, 50, 52, 60], [], set()),
        ([46, 48, 50, 52, 61], [], {4}),
        ([10, 90], [], set()),
        ([20, 20, 20, 80, 80, 80, 20], [[0, 1, 2], [3, 4, 5, 6]], {6}),
    ],
)
def test_outliers(percent, peer_sets, expected):
    assert {outlier.rank for outlier in outliers(periods(percent), peer_sets)} == expected


def test_bubbles_are_means_by_stage():
    table = pd.DataFrame({"rank": [0, 1, 2], "pp_exposed_wait_ns": [10, 30, 5], "window_ns": 200})
    found = [(each.bubble_ns, each.percent) for each in bubbles(table, {0: 0, 1: 0, 2: 1}, None)]
    assert found == [(20, 10), (5, 2.5)]


def test_the_cost_of_overlap_is_per_step():
    work = pd.DataFrame({"beside_ns": [600], "if_alone_ns": [400], "beside_count": [8]})
    effect = overlap_effect(work, pd.DataFrame({"overlap_ns": [300] * 4}))
    assert (effect.cost_ns, effect.hidden_ns, effect.coverage) == (50, 300, 0.5)
