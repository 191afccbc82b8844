"""Turn the rows that analyses give for each rank into tables."""

import numpy as np
import pandas as pd

from ..bundle.tables import SUMS
from ..common.arrays import Rows
from ..common.vocabulary import ROLES

_SUMS = [column.name for column in SUMS]


def stack(ranks: list[int], by_rank: list[dict[str, list[Rows]]]) -> dict[str, pd.DataFrame]:
    """Join all ranks' rows into tables, each with a column `rank`. `by_rank` is emptied."""
    tables = {}
    for name in dict.fromkeys(name for own in by_rank for name in own):
        parts = [(rank, part) for rank, own in zip(ranks, by_rank) for part in own.pop(name, [])]
        names = list(parts[0][1])
        lengths = [len(part[names[0]]) for _, part in parts]
        columns = {"rank": np.repeat([rank for rank, _ in parts], lengths)}
        columns |= {column: np.concatenate([part[column] for _, part in parts]) for column in names}
        tables[name] = pd.DataFrame(columns)
    return tables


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
