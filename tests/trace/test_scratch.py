import pickle

import numpy as np
import pyarrow as pa
import pytest

from nsys_recipes import RecipeError
from nsys_recipes.trace.scratch import Scratch

ROWS = {
    "flag": np.arange(7) % 2 > 0,
    "small": np.arange(7, dtype=np.int8),
    "ns": np.arange(7) << 40,
    "every other": np.linspace(0, 1, 14)[::2],
}


def test_any_rows_and_columns_read_back(tmp_path):
    with Scratch(tmp_path).temporary() as scratch:
        scratch.put_rows({"other": np.zeros(3, np.int8)})
        stored = pickle.loads(pickle.dumps(scratch.put_rows(ROWS)))
        for first, stop in ((0, 7), (2, 5), (7, 7)):
            part = stored.part(first, 7).part(0, stop - first)
            np.testing.assert_equal(part.read(), {name: ROWS[name][first:stop] for name in ROWS})
            assert part.mapped("ns").tolist() == ROWS["ns"][first:stop].tolist()
        assert stored.read()["small"].dtype == np.int8
    assert not list(tmp_path.iterdir())


def test_the_file_is_arrows_own(tmp_path):
    Scratch(tmp_path).put_rows(ROWS)
    (file,) = tmp_path.iterdir()
    assert pa.ipc.open_stream(file.read_bytes()).read_all() == pa.table(
        ROWS | {"flag": ROWS["flag"].view(np.uint8)}
    )


def test_a_file_that_was_cut_short(tmp_path):
    stored = Scratch(tmp_path).put_rows(ROWS)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(RecipeError, match="cut short"):
        stored.read()


def test_an_object_comes_back_whole_unless_it_needs_code(tmp_path):
    scratch = Scratch(tmp_path)
    stored = scratch.put_object({"names": [{"name": np.array(["a", None], object)}]})
    assert stored.read()["names"][0]["name"].tolist() == ["a", None]
    with pytest.raises(pickle.UnpicklingError, match="builtins.print"):
        scratch.put_object([print]).read()
