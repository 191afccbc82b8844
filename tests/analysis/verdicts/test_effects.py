import pandas as pd
import pytest

from nsys_recipes.analysis.verdicts.effects import outliers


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
