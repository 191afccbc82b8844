"""Make one recipe's large table from the events of a bundle that the other recipe wrote."""

from functools import partial
from pathlib import Path

import numpy as np

from ..analyses.events.reading import RankInBundle, memory_need, ranks_in_bundle
from ..analyses.overlap.kernels import write_kernel_rows
from ..analyses.overlap.states import write_states
from ..analyses.overlap.sweep import RankSweep
from ..bundle.outcome import RunData
from ..bundle.writing.rank_parts import joined_files
from ..common.vocabulary import TRACE
from ..parallel.executor import Executor
from ..trace.scratch import Scratch


def _write_part(recipe: str, parts: Path, stored: RankInBundle) -> None:
    rank = stored.load()
    if recipe == TRACE:
        write_kernel_rows(rank, parts)
    else:
        write_states(rank, RankSweep(rank, np.array(rank.extent)), parts)


def write_large_table(run: RunData, recipe: str, folder: Path, executor: Executor) -> None:
    """Write `rank_trace`, or the files `type_REPORT`, into the folder of a new bundle."""
    ranks = ranks_in_bundle(run.tables.folder, run)
    executor.prepare(memory_need(run.tables.folder), [folder])
    with Scratch(folder).temporary() as scratch:
        executor.map(partial(_write_part, recipe, scratch.folder), ranks, "Writing")
        for joined in joined_files(recipe, run.ranks):
            joined.write(scratch.folder, folder)
