"""The tables whose names and columns the predecessor's users rely on: see docs/predecessor.md."""

import json
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ...common.vocabulary import TRACE, title
from ...results.outcome import RunData
from ...results.parts import KERNEL_ROWS, STATE_ROWS, TEXT, consume_part, percent
from .tables import write_parquet

_KINDS = ("communication", "compute")


def _metadata_for_index(schema: pa.Schema, index: str) -> dict[str, str]:
    """What makes pandas read that column of text as the index."""
    empty = schema.empty_table().to_pandas().astype({index: object}).set_index(index)
    described = json.loads(pa.Table.from_pandas(empty).schema.metadata[b"pandas"])
    for column in described["columns"]:
        if column["name"] == index:
            column |= {"pandas_type": "unicode", "numpy_type": "object"}
    return {"pandas": json.dumps(described)}


def _join_parts(
    parts: Path,
    ranks: Iterable[int],
    schema: pa.Schema,
    target: Path,
    index: str | None = None,
) -> None:
    """Statistics are kept only for the columns by which people filter."""
    integers = [field.name for field in schema if field.type == pa.int64()]
    with (
        target.open("wb") as file,
        pq.ParquetWriter(
            file,
            schema,
            use_dictionary=[field.name for field in schema if field.type == TEXT],
            column_encoding=dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
            write_statistics=[
                name for name in integers if name.lower() in ("start", "end", "rank")
            ],
            store_schema=False,  # so that readers get plain strings rather than categories
        ) as writer,
    ):
        for rank in ranks:
            for batch in consume_part(parts, rank):
                writer.write_batch(batch)
        if index:
            writer.add_key_value_metadata(_metadata_for_index(schema, index))


def _grouped_stream(run: RunData) -> pd.DataFrame:
    if run.record.subranges:
        sums = run.tables["subrange_streams"].groupby(["stream", "subrange"]).sum()
        sums = sums.rename_axis(["StreamID", "SubRange"])
    else:
        sums = run.streams.groupby("stream").sum().rename_axis("StreamID")
    columns = {"Duration": sums["duration_ns"]}
    for kind in _KINDS:
        columns[f"{title(kind)} Overlap Duration"] = sums[f"{kind}_ns"]
        columns[f"{title(kind)} Overlap Percent"] = percent(sums[f"{kind}_ns"], sums["duration_ns"])
    columns["Exclude Compute Overlap Duration"] = sums["duration_ns"] - sums["compute_ns"]
    return pd.DataFrame(columns)


def _grouped_trace(run: RunData) -> pd.DataFrame:
    sums = run.kernels.groupby("short_name").sum(numeric_only=True).rename_axis("Name")
    columns = {"Count": sums["count"]}
    for kind in _KINDS:
        columns[f"{title(kind)} Overlap"] = percent(sums[f"{kind}_ns"], sums["duration_ns"])
    return pd.DataFrame(columns)


def write_predecessor_tables(folder: Path, run: RunData, recipe: str, parts: Path) -> None:
    """`parts` is where the workers left each rank's part of the recipe's large table."""
    ranks = run.ranks
    files = pd.DataFrame({"Rank": ranks["rank"], "File": ranks["file"]}).set_index("Rank")
    write_parquet(files, folder / "files.parquet")
    if recipe == TRACE:
        _join_parts(parts, ranks["rank"], KERNEL_ROWS, folder / "rank_trace.parquet", index="Name")
        write_parquet(_grouped_trace(run), folder / "grouped_trace.parquet")
        write_parquet(_grouped_stream(run), folder / "grouped_stream.parquet")
    else:
        for label, numbers in ranks.groupby("file")["rank"]:
            _join_parts(parts, numbers, STATE_ROWS, folder / f"type_{label}.parquet")
