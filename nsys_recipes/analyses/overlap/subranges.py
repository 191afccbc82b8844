"""The figures of --subtimerange. They come from the table `events`, so they need no reports."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ...bundle.tables import SUBRANGE_STREAMS, RunTables
from ...trace.intervals import Spans, spans
from ..events.reading import RankInBundle
from ..rows import RankTables, added_up, stack, with_nulls
from .activity import Activity
from .empty import divide_empty
from .kernels import streams_by_subrange
from .sweep import RankSweep


def measure_subranges(given: Sequence[tuple[int, int]], stored: RankInBundle) -> RankTables:
    """Measure one rank within each sub-range, which is given on the timeline."""
    rank = stored.load()
    subranges = Spans(*map(rank.in_own_time, spans(given)))
    sweep = RankSweep(rank, np.concatenate([*subranges, rank.extent]))
    figures = sweep.figures(subranges) | divide_empty(rank.trace, subranges)
    return {
        "subranges": [figures | {"subrange": np.arange(1, len(given) + 1)}],
        "activity": [Activity(sweep.by_track).of_subranges(subranges)],
        SUBRANGE_STREAMS: list(streams_by_subrange(rank, subranges)),
    }


def subrange_tables(run: RunTables, by_rank: list[RankTables]) -> dict[str, pd.DataFrame]:
    """Join what `measure_subranges` gave for each rank into the run's tables that change."""
    ranks = run.ranks
    parts = stack(ranks["rank"].tolist(), by_rank)
    without_launches = ranks["rank"][ranks["starved_ns"].isna()].tolist()
    of_windows = run.activity[run.activity["subrange"] == 0]
    activity = pd.concat([of_windows, parts["activity"]])
    return {
        "subranges": RunTables.subranges.checked(with_nulls(parts["subranges"], without_launches)),
        "activity": activity.sort_values("rank", kind="stable", ignore_index=True),
        SUBRANGE_STREAMS: added_up(
            parts.get(SUBRANGE_STREAMS), ["stream", "subrange"]
        ).reset_index(),
    }
