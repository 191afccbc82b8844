"""Replay the job and draw the verdicts. The replay's graph is large, so a worker does both."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from ..analyses.tables import Measured
from ..bundle.large import LargeTable
from ..bundle.tables import RunTables
from ..common.arrays import Rows, batches
from ..common.errors import Notice
from ..common.records import to_json
from ..label.job import LabelledJob
from ..options import Options
from ..replay.building.joining import RankGraph
from ..replay.building.validation import replay_job
from ..trace.scratch import Shelf, Stored
from .summary import summarise

# Of the graph's tables, those that grow with the kernels.
_LARGE = ("replay_nodes", "replay_edges", "replay_meetings", "replay_contents")


@dataclass(frozen=True, eq=False)
class _StoredTable(LargeTable):
    rows: Stored[Rows]

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self) -> Iterator[pa.Table]:
        for rows in batches(len(self)) or [slice(0, 0)]:
            yield pa.table(self.rows.part(rows.start, rows.stop).read())


class Known(NamedTuple):
    """All that the verdicts rest on."""

    decided: LabelledJob
    measured: Measured
    graphs: list[RankGraph]
    options: Options
    notices: list[Notice]


class Conclusion(NamedTuple):
    """The summary, and the tables of the critical path and of the graph."""

    summary: dict[str, Any]
    small: dict[str, pd.DataFrame]
    large: dict[str, LargeTable]


def conclude(shelf: Shelf, known: Known) -> Conclusion:
    """Only a job that can be predicted has its graph among the tables."""
    replay = replay_job(known.decided, known.graphs)
    small = {name: getattr(RunTables, name).checked(table) for name, table in replay.path.items()}
    measured = replace(known.measured, tables={**known.measured.tables, **small})
    summary = summarise(known.decided, measured, replay, known.options, known.notices)
    large: dict[str, LargeTable] = {}
    for name, table in (replay.predictor.graph.tables() if replay.predictor else {}).items():
        if name in _LARGE:
            columns = {column: values.to_numpy() for column, values in table.items()}
            large[name] = _StoredTable(shelf.put_rows(columns))
        else:
            small[name] = table
    return Conclusion(to_json(summary), small, large)
