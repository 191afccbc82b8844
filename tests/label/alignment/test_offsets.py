import numpy as np
import pytest
from helpers import MS

from nsys_recipes.label.alignment.offsets import Side, blind_offset
from nsys_recipes.label.alignment.sequences import Sequence
from nsys_recipes.trace.model import NONE, Op

ERROR = 7_000 * MS


def side(end, step=NONE, length=100_000):
    ones = np.ones(len(end), int)
    calls = Sequence(end - length, end, np.arange(len(end)), ones * Op.ALL_REDUCE, ones, -ones)
    return Side(calls, ones * step)


@pytest.mark.parametrize("seed", range(5))
def test_uneven_gaps_give_the_shift_away(seed):
    """The kernels are so long that any shift lets them run together."""
    end = np.cumsum(np.random.default_rng(seed).integers(MS, 2 * MS, 60))
    first, second = side(end[:50], length=50 * MS), side(end[7:] + ERROR, length=50 * MS)
    assert blind_offset(first, second).offset_ns == -ERROR


def test_in_a_steady_job_the_steps_counters_do():
    end, step = np.arange(60) * MS, np.arange(60) // 4
    first, second = side(end[:48], step[:48]), side(end[12:] + ERROR, step[12:])
    assert blind_offset(first, second).offset_ns == -ERROR
