"""Helpers for arrays, against NumPy's own."""

import numpy as np
import pytest

from nsys_recipes.common import arrays


@pytest.mark.parametrize("seed", range(20))
def test_quantiles_by_code(seed):
    random = np.random.default_rng(seed)
    code, values = random.integers(0, [[6], [10**9]], (2, seed))
    expected = [
        np.quantile(values[code == each], 0.25) if each in code else np.nan for each in range(6)
    ]
    np.testing.assert_allclose(arrays.quantiles(code, values, 6, 0.25), expected)
