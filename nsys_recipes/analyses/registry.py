"""What an analysis of one rank gets and gives, and the list of them."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..common.arrays import Array, Rows
from ..common.plugins import import_all
from ..label.kernels.purposes import Purposes
from ..label.matching.waits import Waited
from ..parallel.cores import in_threads
from ..trace.model import Trace
from .plan import Plan


class Subject(NamedTuple):
    """One rank, ready to be measured."""

    trace: Trace
    plan: Plan
    communicates: Array  # for each kernel, whether its name says so
    waited: Waited  # those kernels, in the trace's order
    label: Array  # for each kernel, what it counts as: an index into LABELS
    purposes: Purposes
    # Where to write the rank's part of a large table, if the recipe has that table.
    kernel_parts: Path | None = None
    state_parts: Path | None = None


# Yields a table's name and rows for it, any number of times. The column `rank` is added for it.
RankAnalysis = Callable[[Subject], Iterator[tuple[str, Rows]]]

_ANALYSES: list[RankAnalysis] = []

# On a smaller rank, most time is spent in Python, which runs one thread at a time. A few analyses
# take most of the time, so more threads than those would only need memory.
_KERNELS_WORTH_THREADS = 500_000
_MOST_THREADS = 4


def rank_analysis(analysis: RankAnalysis) -> RankAnalysis:
    """A decorator. The rows go to the coordinator, so there must not be one for each kernel."""
    _ANALYSES.append(analysis)
    return analysis


def rank_analyses() -> list[RankAnalysis]:
    """All of them. Importing this package's modules is what registers them."""
    import_all(__name__.rpartition(".")[0])
    return _ANALYSES


def measure_rank(subject: Subject, threads: int = 1) -> dict[str, list[Rows]]:
    """The rows of each table. An analysis frees its large arrays before the next begins."""
    is_large = len(subject.trace.kernels) >= _KERNELS_WORTH_THREADS
    threads = min(threads, _MOST_THREADS) if is_large else 1
    tables: dict[str, list[Rows]] = {}
    for parts in in_threads(lambda analysis: list(analysis(subject)), rank_analyses(), threads):
        for name, rows in parts:
            tables.setdefault(name, []).append(rows)
    return tables
