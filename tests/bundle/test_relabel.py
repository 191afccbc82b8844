import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLE, analyze

from nsys_recipes import RecipeError
from nsys_recipes.bundle.relabel import STEADY_STEPS, relabel, stream_ids


@pytest.mark.parametrize(
    "flags", [{}, {"dp_streams": "1:7,2:28", "compute_streams": "4:16"}, {"other_streams": 7}]
)
def test_the_filled_in_lists_give_the_analysis_back(flags):
    result = analyze(SAMPLE, **flags)
    again = relabel(result.activity, stream_ids(result.activity))
    window = again[again["subrange"] == 0].drop(columns="subrange").reset_index(drop=True)
    pd.testing.assert_frame_equal(window, result.ranks[window.columns])
    steps = again[again["subrange"] == STEADY_STEPS].drop(columns="subrange").set_index("rank")
    summed = result.steady_steps.groupby("rank").sum(numeric_only=True)[steps.columns]
    assert (steps - summed).abs().max(axis=None) <= 4  # shared time is rounded in each step


@pytest.mark.parametrize("given", ["28", 28, ["28"], (np.int64(28),), "28, 28", np.array([28])])
def test_a_list_may_be_written_as_its_flag_is(given, sample):
    expected = relabel(sample.activity, {"tp": [28]})
    assert expected["tp_total_ns"].any()
    pd.testing.assert_frame_equal(relabel(sample.activity, {"tp": given}), expected)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ({"tp": [28], "pp": ["28"]}, "stream 28 is in both PP_ID and TP_ID. Give it one role"),
        ({"other": [99]}, "Other_ID: no kernel runs on 99. In use: 7, 16, 28."),
        ({"compute": ["9:7"]}, "COMPUTE_ID: no kernel runs on 9:7."),
        ({"dp": ["seven"]}, "DP_ID: 'seven' is not a stream. Write ID or RANK:ID"),
        ({"dp": [7.5]}, "DP_ID: '7.5' is not a stream."),
    ],
)
def test_a_mistake_in_a_list_is_refused(ids, message, sample):
    with pytest.raises(RecipeError, match=message):
        relabel(sample.activity, ids)
