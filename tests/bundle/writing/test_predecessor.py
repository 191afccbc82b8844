import csv

import pandas as pd
from helpers import (
    PACE,
    STATES,
    TRACE,
    summary,
)


def test_the_predecessors_tables(bundles):
    def read(name):
        table = pd.read_parquet(bundles / f"{name}.parquet")
        with open(bundles / f"{name}.csv") as file:
            head, *rows = csv.reader(file)
        assert head == [*filter(None, table.index.names), *table] and len(rows) == len(table)
        return table

    overlap, rest = ["Communication Overlap", "Compute Overlap"], "Exclude Compute Overlap Duration"
    files, kernels, names, streams = (
        read(f"{TRACE}/{n}") for n in ("files", "rank_trace", "grouped_trace", "grouped_stream")
    )
    assert files.index.name == "Rank" and files["File"].to_dict() == {
        rank: f"rank{rank}" for rank in range(8)
    }
    assert [kernels.index.name, *kernels] == [
        "Name",
        "Start",
        "End",
        "PID",
        "DeviceID",
        *overlap,
        rest,
        "Rank",
        "StreamID",
    ]
    assert not isinstance(kernels.index, pd.CategoricalIndex)
    assert [names.index.name, *names] == ["Name", "Count", *overlap]
    assert names["Count"].to_dict() == kernels.index.value_counts().to_dict()
    assert list(streams) == [
        "Duration",
        *(f"{o} {unit}" for o in overlap for unit in ("Duration", "Percent")),
        rest,
    ]
    assert streams.index.names == ["StreamID", "SubRange"] and set(
        streams.index.get_level_values(1)
    ) == {0, 1, 2}
    segments, rank = read(f"{PACE}/type_rank3"), summary(bundles / PACE)["ranks"][3]
    assert list(segments) == ["start", "end", "OverlapType", "duration", "Rank"]
    assert segments.groupby("OverlapType")["duration"].sum().to_dict() == {
        s.title(): rank[f"{s}_ns"] for s in STATES[:4]
    }
    assert summary(bundles / PACE) == summary(bundles / TRACE)
