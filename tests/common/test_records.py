import json
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nsys_recipes.common.errors import Notice
from nsys_recipes.common.records import from_json, to_json


@dataclass(frozen=True)
class Example:
    notices: tuple[Notice, ...] | None
    added_later: int = 7


def test_a_record_comes_back_from_its_text():
    record = Example((Notice("a", "b"),), 1)
    assert from_json(Example, json.loads(json.dumps(to_json(record)))) == record


def test_keys_of_other_releases():
    assert from_json(Example, {"notices": None, "from_the_future": 1}) == Example(None, 7)


def test_what_is_no_finite_number_is_null():
    values = [np.float64("nan"), float("inf"), pd.NA, np.int64(3), np.bool_(True)]
    assert json.dumps(to_json(values)) == "[null, null, null, 3, true]"
