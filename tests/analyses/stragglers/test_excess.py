import numpy as np
import pytest

from nsys_recipes.analyses.stragglers.excess import CorrelatedRanks, find_excess


def test_ranks_that_share_a_batch_are_no_more_evidence_than_one_of_them():
    by_batch = np.random.default_rng(0).normal(1000, 10, (4, 4))  # batches x steps
    by_batch[3] *= 2

    def last_ranks_threshold(ranks_of_a_batch):
        batch = np.repeat(np.arange(4), ranks_of_a_batch)
        correlated = CorrelatedRanks(node=np.zeros_like(batch), batch=batch)
        excess = find_excess(by_batch[batch], correlated, scale_ns=None, floor=0.1)
        assert excess.healthy.tolist() == (batch != 3).tolist()
        return excess.step_threshold[-1]

    assert last_ranks_threshold(8) == pytest.approx(last_ranks_threshold(1))
