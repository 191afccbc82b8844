import pandas as pd
import pytest
from helpers import DEMO, analyze

from nsys_recipes.results.relabel import relabel, stream_ids


@pytest.mark.parametrize(
    "flags", [{}, {"dp_streams": "1:7,2:28", "compute_streams": "4:16"}, {"other_streams": 7}]
)
def test_the_filled_in_lists_give_the_analysis_back(flags):
    result = analyze(DEMO, **flags)
    again = relabel(result.activity, stream_ids(result.activity)).drop(columns="subrange")
    pd.testing.assert_frame_equal(again, result.ranks[again.columns])
