import pickle

import numpy as np
import pytest

from nsys_recipes import RecipeError
from nsys_recipes.trace.scratch import Shelf, discard

ROWS = {
    "flag": np.arange(7) % 2 > 0,
    "small": np.arange(7, dtype=np.int8),
    "ns": np.arange(7) << 40,
}


@pytest.mark.parametrize("has_folder", [True, False])
def test_any_rows_and_columns_read_back(has_folder, tmp_path):
    shelf = Shelf(tmp_path if has_folder else None)
    shelf.put_rows({"other": np.zeros(3, np.int8)})
    stored = pickle.loads(pickle.dumps(shelf.put_rows(ROWS)))
    for first, stop in ((0, 7), (2, 5), (7, 7)):
        part = stored.part(first, 7).part(0, stop - first)
        np.testing.assert_equal(part.read(), {name: ROWS[name][first:stop] for name in ROWS})
        assert part.mapped("ns").tolist() == ROWS["ns"][first:stop].tolist()
    discard([stored])
    assert not list(tmp_path.iterdir())


def test_a_file_that_was_cut_short(tmp_path):
    stored = Shelf(tmp_path).put_rows(ROWS)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(RecipeError, match="cut short"):
        stored.read()
