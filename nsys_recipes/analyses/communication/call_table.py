"""The table `collectives`, which stays in the parts that the workers made of it.

Each part is in the order of time. In the whole table, calls that start together are in the order of
their parts. So a call's row is a sum of binary searches, and nothing needs the whole in memory.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ...bundle.tables import RunTables
from ...bundle.writing.tables import write_batches
from ...common.arrays import BATCH_ROWS, Array, Rows, joined_rows
from ...label.job import LabelledJob
from ...label.matching.batches import call_batches, size_of
from ...parallel.executor import Executor
from ...trace.model import NONE, Op
from ...trace.scratch import Scratch
from .collectives import Batch, Memberships, Part, list_calls

_OPERATIONS = [op.name.lower() for op in Op]
_MAY_BE_UNKNOWN = ("bytes", "step", "cause_rank")

# One in this many calls of a part is looked at, to cut the table into batches of about one size.
_SAMPLED_EVERY = 1_000


def _schema() -> pa.Schema:
    """Make the table's Arrow schema, with the metadata for pandas to restore nullable integers."""
    example = {
        column.name: ["" if column.kind == "text" else 0]
        for column in RunTables.collectives.columns
    }
    frame = pd.DataFrame(example).astype(dict.fromkeys(_MAY_BE_UNKNOWN, "Int64"))
    return pa.Schema.from_pandas(frame, preserve_index=False)


def _last_of_kernel(rank: int, own: Memberships, last_of_call: Array) -> Array:
    """Name one last rank for each kernel of a rank, and return it for each of its memberships.

    In a ring, a kernel is in a call with each neighbour, and can be the last in one but wait in the
    other. So the rank that it waits for counts, and its own only if it is the last in all.
    """
    last = np.where(own.awaited == NONE, last_of_call, own.awaited)
    of_kernel = np.full(own.row.max(initial=0) + 1, rank)
    of_kernel[own.row[last != rank]] = last[last != rank]
    return np.asarray(of_kernel[own.row])


@dataclass(frozen=True, eq=False)
class CallTable:
    """The calls of a job that touch its window."""

    parts: list[Part]
    names: list[str]  # of the communicators
    roles: list[str]  # of the communicators

    @classmethod
    def of(cls, labelled: LabelledJob, scratch: Scratch, executor: Executor) -> "CallTable":
        """List the job's matched calls, in a part for each batch."""
        matched, timeline = labelled.matched, labelled.timeline
        numbered = {rank: window.numbered_steps for rank, window in timeline.windows.items()}
        batches = []
        all_calls = call_batches(matched, labelled.waits.by_rank, executor.slices)
        for of_task in executor.batches(all_calls, size_of):
            ranks = {rank for batch in of_task for rank in batch.members.ranks.tolist()}
            shift_ns = {rank: timeline.windows[rank].shift_ns for rank in ranks}
            steps = {rank: numbered[rank] for rank in ranks}
            batches.append(Batch(of_task, shift_ns, steps, timeline.extent))
        communicators = [each.communicator for each in matched.matches]
        return cls(
            parts=list(filter(None, executor.map_batches(partial(list_calls, scratch), batches))),
            names=[each.name for each in communicators],
            roles=[each.role for each in communicators],
        )

    def _as_arrow(self, rows: Rows) -> pa.Table:
        """Convert stored rows to the table's form: codes become texts, and NONE becomes null."""
        schema = _schema()
        texts = {
            "communicator": (self.names, rows["communicator"]),
            "role": (self.roles, rows["communicator"]),
            "operation": (_OPERATIONS, rows["operation"]),
        }
        columns = []
        for name, kind in zip(schema.names, schema.types):
            if name in texts:
                words, codes = texts[name]
                columns.append(pa.array(words, kind).take(codes))
            else:
                is_null = rows[name] == NONE if name in _MAY_BE_UNKNOWN else None
                columns.append(pa.array(rows[name].astype(np.int64), mask=is_null))
        return pa.table(columns, schema=schema)

    def batches(self) -> Iterator[pa.Table]:
        """Yield the table in the order of time, in batches that each merge rows of all parts."""
        if not self.parts:
            yield pa.Table.from_pandas(RunTables.collectives.empty(), preserve_index=False)
            return
        samples = [part.calls.mapped("start_ns")[::_SAMPLED_EVERY].copy() for part in self.parts]
        step = BATCH_ROWS // _SAMPLED_EVERY
        cuts = np.unique(np.sort(np.concatenate(samples))[step::step])
        edges = [
            [0, *np.searchsorted(part.calls.mapped("start_ns"), cuts), len(part.calls)]
            for part in self.parts
        ]
        for stretch in zip(*map(pairwise, edges)):
            parts = [part.calls.part(*own).read() for part, own in zip(self.parts, stretch)]
            rows = joined_rows(parts)
            order = np.argsort(rows["start_ns"], kind="stable")
            yield self._as_arrow({name: values[order] for name, values in rows.items()})

    def write(self, path: Path) -> None:
        """Write the table as Parquet, with one stretch of time in memory at a time."""
        write_batches(self.batches(), path)

    def _rows_in_table(self, part: Array, call: Array, start_ns: Array) -> Array:
        """Return each call's row in the whole table, from its part, its row there and its start."""
        rows = call.astype(np.int64)
        for number, other in enumerate(self.parts):
            starts = other.calls.mapped("start_ns")
            rows[part > number] += np.searchsorted(starts, start_ns[part > number], side="right")
            rows[part < number] += np.searchsorted(starts, start_ns[part < number], side="left")
        return rows

    def _gathered(self, part: Array, call: Array, names: list[str]) -> Rows:
        """Read the named columns for some calls, each given by its part and its row there."""
        rows = {name: np.empty(len(call), np.int64) for name in names}
        for number in np.unique(part).tolist():
            for name in names:
                values = self.parts[number].calls.mapped(name)
                rows[name][part == number] = values[call[part == number]]
        return rows

    def of_rank(self, rank: int) -> tuple[Memberships, Rows]:
        """Find the calls that a rank's kernels are in.

        Returns the memberships, whose `call` is a row of the whole table, and for each of them the
        call's `start_ns`, `end_ns`, `last_rank` and `late_ns`. All calls of one kernel get the same
        `last_rank`: see `_last_of_kernel`.
        """
        found = []
        for each in self.parts:
            ranks = each.memberships.mapped("rank")
            first, stop = np.searchsorted(ranks, np.array([rank, rank + 1], ranks.dtype))
            found.append(each.memberships.part(first, stop).read())
        own = Memberships.concat(found) if found else Memberships.empty()
        part = np.repeat(np.arange(len(found)), np.array(list(map(len, found)), int))
        calls = self._gathered(part, own.call, ["start_ns", "end_ns", "last_rank", "late_ns"])
        calls["last_rank"] = _last_of_kernel(rank, own, calls["last_rank"])
        return replace(own, call=self._rows_in_table(part, own.call, calls["start_ns"])), calls
