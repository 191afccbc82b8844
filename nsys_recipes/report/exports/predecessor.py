"""The tables whose names and columns the predecessor's users rely on.

The two that have a row per kernel or state change are written by the workers, a part for each rank,
and joined a batch at a time.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ...analysis.rank.sweep import Plan, Table
from ...common.vocabulary import STATES, title
from ...intervals import Array
from ...model import Origin
from ...options import TRACE
from ...results.result import Result

_BATCH = 500_000
_TEXT = pa.dictionary(pa.int32(), pa.string())
_KERNELS = pa.schema(
    {"Name": _TEXT}
    | dict.fromkeys(("Start", "End", "PID", "DeviceID"), pa.int64())
    | dict.fromkeys(("Communication Overlap", "Compute Overlap"), pa.float64())
    | dict.fromkeys(("Exclude Compute Overlap Duration", "Rank", "StreamID"), pa.int64())
)
_STATES = pa.schema(
    {"start": pa.int64(), "end": pa.int64(), "OverlapType": _TEXT, "duration": pa.int64(), "Rank": pa.int64()}
)


def _percent(part: Array, whole: Array) -> Array:
    return np.asarray(100 * part / np.maximum(whole, 1))


def _text(codes: Array, values: list[str]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32), pa.array(values, pa.string()))


@contextmanager
def _part(folder: Path, rank: int, schema: pa.Schema) -> Iterator[pa.ipc.RecordBatchStreamWriter]:
    """Dask may run a task twice, so a part appears whole or not at all."""
    scratch = folder / f"{rank}.{os.urandom(8).hex()}"
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with scratch.open("wb") as file, pa.ipc.new_stream(file, schema, options=options) as writer:
        yield writer
    scratch.replace(folder / str(rank))


@contextmanager
def kernel_writer(
    folder: Path | None, plan: Plan, origin: Origin, names: list[str]
) -> Iterator[Callable[[Table], None]]:
    def write(batch: Table) -> None:
        duration, shift = batch["duration_ns"], plan.placement.shift_ns
        pid, device, rank = (np.full(len(duration), value) for value in (origin.pid, origin.device, plan.rank))
        columns = [_text(batch["name"], names), batch["start"] + shift, batch["end"] + shift, pid, device]
        columns += [_percent(batch["communication_ns"], duration), _percent(batch["compute_ns"], duration)]
        columns += [duration - batch["compute_ns"], rank, batch["stream"].astype(np.int64)]
        writer.write_batch(pa.record_batch(columns, schema=_KERNELS))

    if folder is None:
        yield lambda batch: None
    else:
        with _part(folder, plan.rank, _KERNELS) as writer:
            yield write


def write_states(folder: Path, rank: int, edges: Array, states: Array) -> None:
    with _part(folder, rank, _STATES) as writer:
        for first in range(0, len(states), _BATCH):
            at = edges[first : first + _BATCH + 1]
            state = _text(states[first : first + _BATCH], [title(state) for state in STATES])
            writer.write_batch(
                pa.record_batch([at[:-1], at[1:], state, np.diff(at), np.full(len(state), rank)], schema=_STATES)
            )


def _join(parts: list[Path], schema: pa.Schema, index: list[str], target: Path) -> None:
    deltas = [name for name in schema.names if name.lower() in ("start", "end")]
    options = {
        "use_dictionary": [field.name for field in schema if field.type == _TEXT],
        "column_encoding": {field.name: "DELTA_BINARY_PACKED" for field in schema if field.type == pa.int64()},
        "write_statistics": deltas + ["Rank"],
    }
    # Without Arrow's own schema, readers get plain strings instead of categories.
    with target.open("wb") as file, pq.ParquetWriter(file, schema, store_schema=False, **options) as writer:
        for part in parts:
            with part.open("rb") as stream:
                for batch in pa.ipc.open_stream(stream):
                    writer.write_batch(batch)
            part.unlink()
        if index:
            template = pa.Table.from_pandas(
                schema.empty_table().to_pandas().astype({index[0]: object}).set_index(index)
            )
            described = json.loads(template.schema.metadata[b"pandas"])
            for column in described["columns"]:
                if column["name"] in index:
                    column |= {"pandas_type": "unicode", "numpy_type": "object"}
            writer.add_key_value_metadata({"pandas": json.dumps(described)})


def _by_stream(result: Result) -> pd.DataFrame:
    ranged = bool(result.summary["subranges"])
    table = result.tables["subrange_streams"] if ranged else result.streams
    sums = table.groupby(["stream", "subrange"] if ranged else "stream").sum()
    columns = {"Duration": sums["duration_ns"]}
    for kind in ("communication", "compute"):
        columns[f"{title(kind)} Overlap Duration"] = sums[f"{kind}_ns"]
        columns[f"{title(kind)} Overlap Percent"] = _percent(sums[f"{kind}_ns"], sums["duration_ns"])
    columns["Exclude Compute Overlap Duration"] = sums["duration_ns"] - sums["compute_ns"]
    return pd.DataFrame(columns).rename_axis(["StreamID", "SubRange"] if ranged else "StreamID")


def write_tables(result: Result, recipe: str, parts: Path, folder: Path) -> dict[str, pd.DataFrame]:
    """Joins the workers' parts in `folder`, and returns the small tables that are still to be written."""
    ranks = result.ranks
    small = {"files": pd.DataFrame({"Rank": ranks["rank"], "File": ranks["file"]}).set_index("Rank")}
    if recipe != TRACE:
        for label, numbers in ranks.groupby("file")["rank"]:
            _join([parts / str(rank) for rank in numbers], _STATES, [], folder / f"type_{label}.parquet")
        return small
    _join([parts / str(rank) for rank in ranks["rank"]], _KERNELS, ["Name"], folder / "rank_trace.parquet")
    names = result.kernels.set_index("name").rename_axis("Name").sort_index()
    overlaps = {
        f"{title(k)} Overlap": _percent(names[f"{k}_ns"], names["duration_ns"]) for k in ("communication", "compute")
    }
    return small | {
        "grouped_trace": pd.DataFrame({"Count": names["count"]} | overlaps),
        "grouped_stream": _by_stream(result),
    }
