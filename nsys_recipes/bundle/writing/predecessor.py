"""The tables whose names and columns the predecessor's users rely on: see docs/bundle.md."""

from pathlib import Path

import pandas as pd

from ...common.vocabulary import TRACE, title
from ..outcome import RunData
from ..tables import SUBRANGE_STREAMS
from .rank_parts import percent
from .tables import write_parquet

FILES = ("files.parquet", "grouped_trace.parquet", "grouped_stream.parquet")

_KINDS = ("communication", "compute")


def _grouped_stream(run: RunData) -> pd.DataFrame:
    if run.record.subranges:
        sums = run.tables[SUBRANGE_STREAMS].groupby(["stream", "subrange"]).sum()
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


def write_predecessor_tables(folder: Path, run: RunData, recipe: str) -> None:
    """Write the predecessor's tables, except the recipe's large one, which the workers write."""
    ranks = run.ranks
    files = pd.DataFrame({"Rank": ranks["rank"], "File": ranks["file"]}).set_index("Rank")
    write_parquet(files, folder / "files.parquet")
    if recipe == TRACE:
        write_parquet(_grouped_trace(run), folder / "grouped_trace.parquet")
        write_parquet(_grouped_stream(run), folder / "grouped_stream.parquet")
