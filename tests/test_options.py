import numpy as np
import pandas as pd
import pytest
from helpers import ONE, analyze, export, messages

from nsys_recipes import RecipeError
from nsys_recipes.options import Options, Parser

SECOND = 10**9


def test_several_ranges():
    for typed in (["1-2,3-4"], ["1-2,", "3-4"], ["1", "-", "2", "3-4"], [(1, 2), (3, 4)]):
        assert Options.of({"subtimerange": typed}).subtimerange == (
            (SECOND, 2 * SECOND),
            (3 * SECOND, 4 * SECOND),
        )


@pytest.mark.parametrize(
    ("option", "text"),
    [("subtimerange", t) for t in ("", "5", "2-1", "1-1", "1,5-2,5", "1-nan", "1-1e99", "1-2-3")]
    + [
        ("start", "10.4"),
        ("start", "soon"),
        ("filter_time", "5"),
        ("tp_streams", "a"),
        ("warmup", "-1"),
    ]
    + [("layout", t) for t in ("tp=0", "tp=2,tp=2", "xp=2", "tp")]
    + [
        ("rank_order", "tp-tp"),
        ("comm_role", "x=y"),
        ("comm_pattern", "("),
        ("peak_tflops", "0"),
        ("mode", "fast"),
    ]
    + [("fail_if", t) for t in ("speedup", "a<b", "__import__('os').getpid()>0", "a<1 or b<1")],
)
def test_errors_name_the_flag(option, text):
    with pytest.raises(RecipeError, match="--" + option.replace("_", "-")):
        Options.of({option: text})


def test_windows():
    assert Options.of({"filter_time": "250ms/"}).start == 250 * 10**6
    assert Options.of({"start": "10.4s", "end": "11e9"}).end == 11 * SECOND
    with pytest.raises(RecipeError, match="later than"):
        Options.of({"start": "2s", "end": "1s"})


@pytest.mark.parametrize(
    ("text", "milliseconds"),
    [
        ("100ms-200", (100, 200)),
        ("100-200ms", (100, 200)),
        ("1000000-2000000us", (1000, 2000)),
        ("1s-2000000000", (1000, 2000)),
        ("500ms-2s", (500, 2000)),
    ],
)
def test_one_unit_serves_both_ends(text, milliseconds):
    expected = tuple(edge * 10**6 for edge in milliseconds)
    assert Options.of({"subtimerange": text}).subtimerange == (expected,)
    assert Options.of({"filter_time": text.replace("-", "/")}).filter_time == expected


@pytest.mark.parametrize("typed", ["5.0", "5.", "10.4", 10.4])
def test_a_few_nanoseconds_are_ambiguous(typed):
    with pytest.raises(RecipeError, match=r"--start: .* ambiguous .* write [\d.]+s"):
        Options.of({"start": typed})
    assert Options.of({"start": "0.0", "end": 5e9}).end == 5 * SECOND


def test_a_small_whole_number_is_nanoseconds_with_a_warning():
    result = analyze(export("r", ONE), start=5)
    assert result.ranks["compute_ns"].tolist() == [5]
    assert "write 5s" in messages(result, "few-nanoseconds")[0]


def test_sizes_and_axes_need_no_quotes():
    words = ["--layout", "TP=2", "PP=2", "--rank-order", "tp", "pp", "--input", "a"]
    options = Options.of(vars(Parser("compute_comm_trace").parse_args(words)))
    assert (options.layout, options.rank_order) == ({"tp": 2, "pp": 2}, ("tp", "pp"))


def test_arrays_and_other_collections():
    given = {
        "input": np.array(["a", "b"]),
        "tp_streams": np.array([24, 25]),
        "pp_streams": pd.Series([26.0]),
        "dp_streams": range(2),
        "ep_streams": np.array([]),
        "cp_streams": {np.int64(3)},
        "subtimerange": np.array([[1.5, 2], [3, 4]]),
        "layout": {"tp": np.int64(2)},
        "warmup": np.array(2),
    }
    typed = "--input a b --tp-streams 24,25 --pp-streams 26 --dp-streams 0,1 --cp-streams 3 "
    typed += "--subtimerange 1.5-2,3-4 --layout tp=2 --warmup 2"
    flags = Parser("compute_comm_trace").parse_args(typed.split())
    assert Options.of(given) == Options.of(vars(flags))
