import numpy as np

from nsys_recipes.analyses.rows import stack


def test_ranks_keep_their_order_across_blocks_though_some_lack_a_table():
    ranks = list(range(0, 900, 3))
    by_rank = (
        {"all": [{"x": np.array([rank]), "y": np.array([0.5])}] * 2}
        | ({"late": [{"x": np.arange(2)}]} if rank > 890 else {})
        for rank in ranks
    )
    tables = stack(ranks, by_rank)
    assert tables["all"]["rank"].tolist() == tables["all"]["x"].tolist() == sorted(ranks * 2)
    assert tables["late"].to_numpy().tolist() == [[rank, x] for rank in ranks[-3:] for x in (0, 1)]
