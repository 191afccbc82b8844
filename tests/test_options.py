import pytest

from nsys_recipes import RecipeError
from nsys_recipes.options import Options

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
