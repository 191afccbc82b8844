import numpy as np
import pytest
from helpers import random_ranges

from nsys_recipes.trace.model import NONE


@pytest.mark.parametrize("seed", range(40))
def test_a_ranges_parent_is_the_last_one_around_it(seed):
    ranges = random_ranges(np.random.default_rng(seed))
    expected = [
        max(
            (
                other
                for other in range(row)
                if ranges.thread[other] == ranges.thread[row]
                and ranges.end[other] >= ranges.end[row]
            ),
            default=NONE,
        )
        for row in range(len(ranges))
    ]
    assert ranges.parent.tolist() == expected
