"""Turn the rows that analyses give for each rank into tables."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import pandas as pd

from ..bundle.tables import SUMS
from ..common.arrays import Rows, joined_rows
from ..common.vocabulary import ROLES

# What the analyses give for one rank: the parts of each table, by its name.
RankTables = dict[str, list[Rows]]

_RANKS_IN_A_BLOCK = 128
_SUMS = [column.name for column in SUMS]


def _stack_block(block: list[tuple[int, RankTables]]) -> Iterator[tuple[str, Rows]]:
    """Join the rows of some ranks, and yield each table's name with them."""
    for name in dict.fromkeys(name for _, own in block for name in own):
        ranks, parts = zip(*((rank, part) for rank, own in block for part in own.get(name, [])))
        lengths = [len(next(iter(part.values()))) for part in parts]
        copies = [dict(part) for part in parts]  # joining empties them, and one can come twice
        yield name, {"rank": np.repeat(ranks, lengths)} | joined_rows(copies)


def stack(ranks: list[int], by_rank: Iterable[RankTables]) -> dict[str, pd.DataFrame]:
    """Join all ranks' rows into tables, each with a column `rank`.

    Ranks are taken a block at a time, as their many small arrays need more memory than the values.
    """
    blocks: dict[str, list[Rows]] = {}
    waiting = zip(ranks, by_rank)
    while block := list(islice(waiting, _RANKS_IN_A_BLOCK)):
        for name, rows in _stack_block(block):
            blocks.setdefault(name, []).append(rows)
    return {name: pd.DataFrame(joined_rows(own)) for name, own in blocks.items()}


def with_nulls(figures: pd.DataFrame, without_launches: list[int]) -> pd.DataFrame:
    """Put nulls in place of the numbers that only mean "not measured"."""
    columns = {name: values.to_numpy() for name, values in figures.items()}
    is_unknown = {"starved_ns": np.isin(columns["rank"], without_launches)}
    is_unknown |= {name: columns[name] < 0 for name in ("host_ns", "tokens") if name in columns}
    for role in ROLES:
        matched_ns = columns[f"{role}_wait_ns"] + columns[f"{role}_transfer_ns"]
        none_matched = (columns[f"{role}_total_ns"] > 0) & (matched_ns == 0)
        for part in ("wait", "transfer", "exposed_wait", "exposed_transfer"):
            is_unknown[f"{role}_{part}_ns"] = none_matched
    for name, mask in is_unknown.items():
        columns[name] = pd.arrays.IntegerArray(columns[name].astype(np.int64), mask.copy())
    return pd.DataFrame(columns)


def added_up(sums: pd.DataFrame | None, keys: list[str]) -> pd.DataFrame:
    """Sum the columns of SUMS for each value of the keys. None stands for no rows at all."""
    if sums is None:
        sums = pd.DataFrame(columns=[*keys, *_SUMS], dtype=np.int64)
    return sums.groupby(keys)[_SUMS].sum()
