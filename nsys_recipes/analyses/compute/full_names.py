"""The table `kernel_names`: the full names that stand behind each name in `kernels`."""

from collections.abc import Iterable
from itertools import chain

import pandas as pd

from ...bundle.tables import RunTables
from ...label.rank import LabelledRank

# A rank's rows of that table.
FullNames = list[tuple[str, str]]


def full_names_of(rank: LabelledRank) -> FullNames:
    """Put before each of a rank's full names the name under which it is listed."""
    return list(zip(rank.names.telling[rank.names.code], rank.trace.kernel_names))


def kernel_names_table(of_ranks: Iterable[FullNames]) -> pd.DataFrame:
    """Make the table of all ranks' distinct rows. It holds one rank's at a time beside those."""
    rows = sorted(set(chain.from_iterable(of_ranks)))
    return pd.DataFrame(rows, columns=RunTables.kernel_names.names)
