from collections import Counter

import numpy as np
import pytest
from helpers import draw

from nsys_recipes.trace import intervals

LOW, HIGH = -20, 120


def depth(start, end):
    return np.array([sum(a <= t < b for a, b in zip(start, end)) for t in range(LOW, HIGH)])


@pytest.mark.parametrize("seed", range(60))
def test_union_coverage_and_complement(seed):
    random = np.random.default_rng(seed)
    (start, end), (a, b) = draw(random), draw(random)
    for least in (1, 2, 3):
        spans = intervals.union(start, end, least)
        inside = depth(start, end) >= least
        assert (depth(*spans) == inside).all()
        assert (spans.start[1:] > spans.end[:-1]).all()
        assert intervals.covered(spans, a, b).tolist() == [
            inside[x - LOW : y - LOW].sum() for x, y in zip(a, b)
        ]
        assert ((intervals.containing(spans, a) >= 0) == inside[a - LOW]).all()
        assert (
            depth(*intervals.complement(spans, 5, 70)) == (~inside & (depth([5], [70]) > 0))
        ).all()


@pytest.mark.parametrize(
    ("seed", "track_count"),
    [(seed, count) for seed in range(8) for count in (0, 1, 5, 62, 63, 200)],
)
def test_sweep_with_any_number_of_tracks(seed, track_count):
    random = np.random.default_rng(seed)
    drawn = [draw(random, 4) for _ in range(track_count)]
    over = intervals.spans([(LOW, HIGH), (3, 40), (20, 21), (9, 9)])
    unions = [intervals.union(*track) for track in drawn]
    swept = intervals.sweep(unions, np.concatenate(over))
    pairs = intervals.memberships(swept, unions)
    in_set = np.zeros((swept.set_count, track_count), bool)
    in_set[pairs] = True
    active = np.array([depth(*track) > 0 for track in drawn]).reshape(track_count, HIGH - LOW).T
    tallied = intervals.tally(swept, over)
    for (a, b), durations in zip(zip(*over), tallied):
        found = {tuple(row): ns for row, ns in zip(in_set, durations) if ns}
        assert found == Counter(map(tuple, active[a - LOW : b - LOW]))
    assert (intervals.time_by_set(swept, over) == tallied.sum(axis=0)).all()
    if len(pairs.set):
        with pytest.raises(intervals.TooManyError):
            intervals.memberships(swept, unions, len(pairs.set) - 1)


@pytest.mark.parametrize("seed", range(30))
def test_splitting(seed):
    random = np.random.default_rng(seed)
    pieces, cuts = intervals.Spans(*draw(random)), np.unique(draw(random)[0])
    expected = []
    for row, (start, end) in enumerate(zip(*pieces)):
        edges = [start, *(cut for cut in cuts if start < cut < end), end]
        expected += [(row, *part) for part in zip(edges, edges[1:])]
    whole, parts = intervals.split(pieces, cuts)
    assert list(zip(whole, *parts)) == expected


@pytest.mark.parametrize("seed", range(40))
def test_first_fit(seed):
    start, end = draw(np.random.default_rng(seed), 40)
    order = np.argsort(start, kind="stable")
    start, end = start[order], end[order]
    free_from, expected = {}, []
    for low, high in zip(start, end):
        expected.append(next(n for n in range(len(start)) if free_from.get(n, low) <= low))
        free_from[expected[-1]] = high
    assert intervals.first_fit(start, end).tolist() == expected
