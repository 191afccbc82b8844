"""The passes in timeline.json.gz: a track above each rank's others, and the pipeline chart.

Perfetto folds each process, and orders them as it likes. So the chart is one more process,
"Pipeline", which repeats the tracks of one pipeline's ranks in the order of their stages.
"""

import json
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...bundle.drawing import process_of
from ...bundle.outcome import RunData
from ...common.arrays import Array
from ...common.vocabulary import NS_PER_US, PASS_KINDS
from ...trace.model import NONE
from ..figures.shown_pipeline import shown_pipeline
from .trace_lines import field, in_batches, lines, texts, thread_id, track_name

# Perfetto ignores a slice's own colour, and takes a hash of its name without the numbers. With
# these words, as in "fwd 3" or "fwd 3 of chunk 1", the kinds come out blue, orange and green.
_WORDS = {"forward": "fwd", "backward": "bwd", "weight": "wt"}
_BEFORE_CHUNK = " of chunk "

# A rank's other tracks are numbered from 1.
_TRACK_IN_RANK = 0


def _suffix(words: str, values: Array, is_shown: Array) -> pa.Array:
    suffixes = pc.binary_join_element_wise(words, pa.array(values).cast(pa.string()), "")
    return pc.if_else(is_shown, suffixes, "")


def _slices(
    passes: pd.DataFrame, process: int, number: int, category: str, has_chunks: bool
) -> Iterator[bytes]:
    """Format one rank's passes for a process's track.

    Slices on a track must not cross, so a pass that overlaps the next one is cut where that starts.
    """
    passes = passes.sort_values("start_ns")
    start, end = passes["start_ns"].to_numpy(), passes["end_ns"].to_numpy()
    end = np.minimum(end, np.append(start[1:], end[-1]))
    kind = pd.Index(PASS_KINDS).get_indexer(passes["kind"])
    words = pa.array([_WORDS[each] for each in PASS_KINDS]).take(kind)
    keys = ("step", "stage", "chunk", "micro_batch")
    columns = {key: passes[key].to_numpy(np.int64, na_value=NONE) for key in keys}
    for rows in in_batches(np.arange(len(passes))):
        own = {key: values[rows] for key, values in columns.items()}
        yield lines(
            f'{{"ph":"X","pid":{process},"tid":{thread_id(process, number)},"cat":"{category}"',
            *(',"ts":', start[rows] / NS_PER_US, ',"dur":', (end[rows] - start[rows]) / NS_PER_US),
            *(',"name":"', words.take(rows)),
            _suffix(" ", own["micro_batch"], own["micro_batch"] != NONE),
            _suffix(_BEFORE_CHUNK, own["chunk"], (own["chunk"] != NONE) & has_chunks),
            *('","args":{"kind":', texts(kind[rows], PASS_KINDS)),
            *(field(key, values, values != NONE) for key, values in own.items()),
            "}}",
        )


def _in_windows(run: RunData) -> pd.DataFrame:
    """Return the passes, clipped to their ranks' windows like all else in the trace."""
    passes, window_end_ns = run.passes, run.ranks.set_index("rank")["end_ns"]
    return passes.assign(end_ns=passes["end_ns"].clip(upper=passes["rank"].map(window_end_ns)))


def pass_events(run: RunData) -> Iterator[bytes]:
    """Yield the lines of each rank's track of passes, and those of the process "Pipeline"."""
    has_chunks = bool((run.passes["chunk"] > 0).any())
    by_rank = _in_windows(run).groupby("rank")
    for rank, own in by_rank:
        yield track_name(process_of(rank), _TRACK_IN_RANK, "Passes")
        yield from _slices(own, process_of(rank), _TRACK_IN_RANK, "pass", has_chunks)
    if rows := shown_pipeline(run):
        process = process_of(int(run.ranks["rank"].max()) + 1)
        name = {"ph": "M", "pid": process, "name": "process_name", "args": {"name": "Pipeline"}}
        yield f"{json.dumps(name)},\n".encode()
        for number, row in enumerate(rows):
            yield track_name(process, number, row.name)
            yield from _slices(by_rank.get_group(row.rank), process, number, "pipeline", has_chunks)
