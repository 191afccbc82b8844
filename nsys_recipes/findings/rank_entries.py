"""The summary's short form of each rank's figures, for the window and for each sub-range."""

from collections.abc import Sequence
from dataclasses import fields, replace

import pandas as pd

from ..bundle.summary import Memory, RankEntry, RoleTimes, Subrange
from ..bundle.tables import RunTables
from ..common.arrays import groups
from ..common.vocabulary import ROLES

_RANK_KEYS = [field.name for field in fields(RankEntry) if field.name not in ("roles", "memory")]
_ROLE_KEYS = [field.name for field in fields(RoleTimes)]


def _rank_entries(figures: pd.DataFrame) -> tuple[RankEntry, ...]:
    names = list(figures)
    entries = []
    for values in figures.to_numpy(object):
        row = dict(zip(names, values))
        roles = {
            role: RoleTimes(*(row[f"{role}_{key}"] for key in _ROLE_KEYS))
            for role in ROLES
            if row[f"{role}_kernels"]
        }
        entries.append(RankEntry(**{key: row[key] for key in _RANK_KEYS}, roles=roles))
    return tuple(entries)


def window_entries(run: RunTables) -> tuple[RankEntry, ...]:
    """Make the summary's key `ranks`: each rank over its window, with its memory."""
    rows = run.memory_peaks[["rank", *(field.name for field in fields(Memory))]].to_numpy(object)
    memory = {rank: Memory(*values) for rank, *values in rows}
    return tuple(replace(each, memory=memory.get(each.rank)) for each in _rank_entries(run.ranks))


def subrange_entries(run: RunTables, given: Sequence[tuple[int, int]]) -> tuple[Subrange, ...]:
    """Make the summary's key `subranges` from the table of that name."""
    identity_columns = run.ranks.columns.difference(run.subranges.columns)
    rows = run.subranges.merge(run.ranks[["rank", *identity_columns]], on="rank")
    entries, rows_of = _rank_entries(rows), groups(rows["subrange"].to_numpy())
    return tuple(
        Subrange(start_ns, end_ns, tuple(entries[row] for row in rows_of[number]))
        for number, (start_ns, end_ns) in enumerate(given, 1)
    )
