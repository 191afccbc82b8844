"""Tables that grow with the job's kernels. They stay where workers left them until asked for."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..common.atomic import written_whole
from .tables import RunTables

# How many of the longest waits a report lists.
MOST_WAITS = 1_000


class LargeTable(ABC):
    """It can be read only while its run lasts."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batches(self) -> Iterator[pa.Table]:
        """Its rows in their order. There is at least one batch, and all have one schema."""

    def whole(self) -> pd.DataFrame:
        """As a bundle gives it."""
        return pa.concat_tables(self.batches()).to_pandas()

    def write(self, path: Path) -> None:
        """As Parquet. Dask may run a task twice, so the file appears whole or not at all."""
        batches = self.batches()
        first = next(batches)
        with (
            written_whole(path) as draft,
            draft.open("wb") as file,
            pq.ParquetWriter(file, first.schema) as writer,
        ):
            writer.write_table(first)
            del first
            for batch in batches:
                writer.write_table(batch)


class LongestWaits(NamedTuple):
    """Of the table `collectives`."""

    calls: pd.DataFrame  # its rows with the longest waits, the longest first
    waiting: int  # how many calls there are in which a member waits


class Tables(Mapping[str, pd.DataFrame]):
    """A run's tables by name. A large one is read when it is first asked for."""

    def __init__(
        self,
        small: Mapping[str, pd.DataFrame],
        large: Mapping[str, LargeTable],
        waits: LongestWaits,
    ) -> None:
        self._read = dict(small)
        self.large = large
        self.longest_waits = waits

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self._read:
            self._read[name] = self.large[name].whole()
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._read or name in self.large

    def __iter__(self) -> Iterator[str]:
        return iter({**self._read, **self.large})

    def __len__(self) -> int:
        return len(self._read.keys() | self.large.keys())


def row_count(tables: Mapping[str, pd.DataFrame], name: str) -> int:
    """Without reading a large table."""
    if isinstance(tables, Tables) and name in tables.large:
        return len(tables.large[name])
    return len(tables[name])


def longest_waits(run: RunTables) -> LongestWaits:
    """Without reading a large table."""
    if isinstance(run.tables, Tables):
        return run.tables.longest_waits
    calls = run.collectives
    if calls.empty:
        return LongestWaits(calls, 0)
    waiting = calls[calls["longest_wait_ns"] > 0]
    return LongestWaits(waiting.nlargest(MOST_WAITS, "longest_wait_ns"), len(waiting))
