import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import DATA, ONE, SAMPLE, analyze, export

from nsys_recipes import RecipeError, load
from nsys_recipes.bundle.relabel import STEADY_STEPS, relabel, stream_ids
from nsys_recipes.views import sheets
from nsys_recipes.views.elements import UNKNOWN
from nsys_recipes.views.list_effects import list_effects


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
        ({"tensor": [28]}, "there is no list 'tensor'"),
        ({"other": [99]}, "Other_ID: no kernel runs on 99. In use: 7, 16, 28."),
        ({"compute": ["9:7"]}, "COMPUTE_ID: no kernel runs on 9:7."),
        ({"dp": ["seven"]}, "DP_ID: 'seven' is not a stream. Write ID or RANK:ID"),
        ({"dp": [7.5]}, "DP_ID: '7.5' is not a stream."),
    ],
)
def test_a_mistake_in_a_list_is_refused(ids, message, sample):
    with pytest.raises(RecipeError, match=message):
        relabel(sample.activity, ids)


@pytest.mark.parametrize("entry", [16, "3:16"])
def test_a_stream_of_one_kind_cannot_both_compute_and_have_a_role(entry, sample):
    with pytest.raises(RecipeError, match=f"stream {entry} is in both COMPUTE_ID and DP_ID"):
        relabel(sample.activity, {"compute": [entry], "dp": [entry]})


def said(result, **edits):
    views = list_effects(result, stream_ids(result.activity) | edits)
    return " ".join(view.text for view in views)


def test_what_a_list_does_unexpectedly_is_said(sample):
    assert "only this section" not in said(sample) and "without effect" not in said(sample)
    assert "In both COMPUTE_ID and TP_ID: 7. Compute kernels there count" in said(sample, tp=[7])
    assert "so its communication is unknown: 28." in said(sample, pp=[])
    assert "only this section" in said(sample, pp=[])
    name = sample.activity.query("stream == 28")["communicator"].iloc[0]
    assert f"In EP_ID, but without effect: {name}." in said(sample, ep=[name])
    alone = analyze(export("r", ONE))
    assert said(alone) == "" and "still counts as compute" in said(alone, compute=[])


def by_part(sheet):
    return {part: dict(zip(sheet.head[1:], cells)) for part, *cells in sheet.rows}


@pytest.mark.parametrize(
    ("edits", "flags", "changed"),
    [
        ({"pp": [], "cp": [28]}, {"cp_streams": 28}, "CP"),
        ({"ep": "0:28"}, {"ep_streams": "0:28"}, "EP"),
        ({"pp": [], "compute": [7, 28]}, {"compute_streams": 28}, "Compute"),
    ],
)
@pytest.mark.parametrize("steps", [{}, {"start": "1s", "end": "1.2s"}], ids=["steps", "window"])
def test_a_relabelled_figure_is_right_or_unknown(edits, flags, changed, steps):
    options = steps | {"subtimerange": "1.05-1.15"}
    result, flagged = analyze(SAMPLE, **options), analyze(SAMPLE, **options, **flags)
    split = relabel(result.activity, stream_ids(result.activity) | edits)
    assert sheets.subranges(result, split) == sheets.subranges(flagged)
    shown, true = by_part(sheets.breakdown(result, split)), by_part(sheets.breakdown(flagged))
    assert shown.keys() == true.keys() and UNKNOWN in shown[changed].values()
    for part, cells in shown.items():
        for head, cell in cells.items():
            may_be_unknown = head in ("Spread", "Waiting", "Transfer")
            assert cell == true[part][head] or (may_be_unknown and cell == UNKNOWN), (part, head)
    assert shown["Empty"] == true["Empty"] and shown["TP"]["Waiting"] == true["TP"]["Waiting"]


def test_the_filled_in_lists_leave_the_table_of_roles_as_it_is(sample):
    split = relabel(sample.activity, stream_ids(sample.activity))
    assert sheets.breakdown(sample, split) == sheets.breakdown(sample)


def test_without_sums_over_the_steps_a_changed_mean_is_unknown():
    shutil.unpack_archive(DATA / "format1.zip")
    old = load("run")
    ids = stream_ids(old.activity)
    assert sheets.breakdown(old, relabel(old.activity, ids)) == sheets.breakdown(old)
    shown = by_part(sheets.breakdown(old, relabel(old.activity, {})))
    assert set(shown["Unknown"].values()) == {UNKNOWN}
