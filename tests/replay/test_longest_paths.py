import numpy as np
import pytest

from nsys_recipes.replay.longest_paths import Cycle, Dag


def relaxed(count, source, target, lengths):
    times = [0.0] * count
    for _ in range(count):
        for a, b, length in zip(source, target, lengths):
            times[b] = max(times[b], times[a] + length)
    return times


@pytest.mark.parametrize("seed", range(40))
def test_longest_paths_against_brute_force(seed):
    random = np.random.default_rng(seed)
    count = random.integers(2, 25)
    pairs = np.sort(random.integers(0, count, (random.integers(1, 60), 2)))
    pairs = np.vstack([pairs[pairs[:, 0] < pairs[:, 1]], [0, 1]])
    source, target = random.permutation(count)[pairs].T
    lengths = random.integers(0, 9, (len(source), 3)).astype(float)
    dag = Dag(count, source, target)
    times = dag.times(lengths)
    for case in range(3):
        assert times[:, case].tolist() == relaxed(count, source, target, lengths[:, case])

    binding = dag.binding(times[:, 0], lengths[:, 0])
    assert set(np.flatnonzero(binding >= 0)) == set(target)
    edges = binding[binding >= 0]
    assert (times[source[edges], 0] + lengths[edges, 0] == times[target[edges], 0]).all()


def test_a_cycle_is_told():
    with pytest.raises(Cycle):
        Dag(4, np.array([0, 1, 2, 3]), np.array([1, 2, 3, 1]))
