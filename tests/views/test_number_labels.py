"""A label of a tick or of a change reads as the number that it stands for."""

import json
import re

import pytest
from helpers import MS, served, stepped

from nsys_recipes import compare
from nsys_recipes.views import figures, sheets
from nsys_recipes.views.figures.log_axis import log_ticks


def assert_labelled_in_full(axis):
    assert axis["type"] == "log" and axis["tickmode"] == "array"
    assert [float(text.replace(",", "")) for text in axis["ticktext"]] == list(axis["tickvals"])


@pytest.mark.parametrize("values", [[16, 4096], [31, 32], [0, 1, 8], [1e-5, 0.3], [1, 10**9]])
def test_logarithmic_ticks_span_the_values(values):
    axis = log_ticks(values)
    assert_labelled_in_full(axis)
    ticks = axis["tickvals"]
    assert len(ticks) <= 14 and ticks[0] <= min(filter(None, values)) and ticks[-1] >= max(values)


def test_each_view_of_the_step_sizes_has_its_own_ticks():
    layout = figures.step_sizes(served("named_kineto")[0])["layout"]
    (menu,) = layout["updatemenus"]
    tokens, context = (button["args"][1]["xaxis"] for button in menu["buttons"])
    assert layout["xaxis"] == tokens and tokens["tickvals"] != context["tickvals"]
    assert_labelled_in_full(tokens)
    assert_labelled_in_full(context)


def test_a_change_too_small_to_write_has_no_sign():
    old, new = (stepped(f"{extra}/rank0", [100 * MS + extra] * 3).parent for extra in (0, 100))
    for comparison in (compare(old, new, mode="none"), compare(new, old, mode="none")):
        assert 0 < comparison.parts["change_ms"].abs().max() < 0.0005
        _, *changes, _ = (bar["text"] for bar in figures.waterfall(comparison)["data"])
        assert changes and all(text == ["0"] for text in changes)
        assert not re.search(r"[+-]0\.000", json.dumps(sheets.runs(comparison).rows))
