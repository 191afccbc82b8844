import numpy as np
import pytest

from nsys_recipes.common.arrays import percentile_of_parts
from nsys_recipes.parallel.threads import in_threads


@pytest.mark.parametrize("seed", range(30))
def test_a_percentile_of_parts_is_that_of_the_whole(seed):
    random = np.random.default_rng(seed)
    values = random.integers(0, 10 ** random.integers(1, 13), random.integers(1, 300))
    parts = np.array_split(values, 4)
    for percent in (0, 50, 95, 100):
        found = percentile_of_parts(lambda: parts, percent)
        assert found == pytest.approx(np.percentile(values, percent), rel=1e-12)


def test_threads_keep_the_order_and_stop_at_a_failure():
    assert list(in_threads(abs, range(0, -50, -1), threads=3)) == list(range(50))
    divisors = iter(range(-3, 1000))
    with pytest.raises(ZeroDivisionError):
        list(in_threads(lambda divisor: 1 / divisor, divisors, threads=3))
    assert next(divisors) < 10
