"""What an analysis of one rank gets and gives, and the list of them."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ..common.arrays import Rows
from ..common.plugins import import_all
from ..parallel.threads import in_threads
from .rows import RankTables
from .settings import Settings

if TYPE_CHECKING:  # sub-ranges are measured without importing all that labels a job
    from ..label.rank import LabelledRank

# Yields a table's name and rows for it, any number of times. The column `rank` is added for it.
RankAnalysis = Callable[["LabelledRank", Settings], Iterator[tuple[str, Rows]]]

_ANALYSES: list[RankAnalysis] = []

# On a smaller rank, most time is spent in Python, which runs one thread at a time. A few analyses
# take most of the time, so more threads than those would only need memory.
_KERNELS_WORTH_THREADS = 500_000
_MOST_THREADS = 4


def rank_analysis(analysis: RankAnalysis) -> RankAnalysis:
    """Register a function as an analysis of one rank. This is a decorator.

    Its rows are sent to the coordinator, so there must not be one for each kernel.
    """
    _ANALYSES.append(analysis)
    return analysis


def rank_analyses() -> list[RankAnalysis]:
    """List all analyses of one rank. Importing this package's modules is what registers them."""
    import_all(__name__.rpartition(".")[0])
    return _ANALYSES


def measure_rank(rank: "LabelledRank", settings: Settings, threads: int = 1) -> RankTables:
    """Run all analyses on one rank, and return the rows for each table.

    An analysis frees its large arrays before the next begins.
    """
    is_large = len(rank.trace.kernels) >= _KERNELS_WORTH_THREADS
    threads = min(threads, _MOST_THREADS) if is_large else 1
    tables: RankTables = {}
    for parts in in_threads(
        lambda analysis: list(analysis(rank, settings)), rank_analyses(), threads
    ):
        for name, rows in parts:
            tables.setdefault(name, []).append(rows)
    return tables
