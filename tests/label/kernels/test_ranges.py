import numpy as np
import pytest
from helpers import ALL_REDUCE, analyze, export, random_ranges

from nsys_recipes.label.kernels.open_ranges import innermost_open
from nsys_recipes.trace.model import NONE


@pytest.mark.parametrize("seed", range(40))
def test_the_innermost_open_range_against_an_oracle(seed):
    random = np.random.default_rng(seed)
    ranges = random_ranges(random)
    threads, times = random.integers(0, 4, 80), random.integers(-5, 100, 80)

    def last_open(thread, time):
        is_open = (ranges.thread == thread) & (ranges.start <= time) & (time < ranges.end)
        return max(np.flatnonzero(is_open), default=NONE)

    assert innermost_open(ranges, threads, times).tolist() == list(map(last_open, threads, times))


def test_the_evidence_never_names_a_range_that_has_ended():
    ranges = [("FSDP::pre_forward", 0, 100), ("FSDP::all_gather", 10, 20)]
    table = analyze(export("r", [(ALL_REDUCE, 50, 60)], ranges)).communicators
    assert table["why"].tolist() == ["launched inside the range FSDP::pre_forward"]
